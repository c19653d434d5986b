"""Models with quantised layers, among PyTorch's and transformers' tools."""

import copy
import io
from contextlib import nullcontext

import peft
import pytest
import torch
import transformers
from checkpoints import FIXTURES, K_PROJ, assert_same_bits, block_fp8, load, tensors_in
from reference import relative_error
from tiny_models import tiny, tokens

from warpwright._checkpoints import products

KINDS = ["ct-fp8-channel", "ct-int4-zeros", "gptq-order", "awq", "fp8-block-experts", "mxfp4"]


@pytest.mark.parametrize(("hidden", "width"), [(128, 384), (272, 144), (40, 48)])
@torch.no_grad()
def test_partial_blocks_and_biases(hidden, width, tmp_path, hopper_or_host):
    quantized, widened = block_fp8(tiny(hidden_size=hidden, intermediate_size=width, mlp_bias=True), tmp_path)
    ours = load(quantized, hopper_or_host).model.layers[0].mlp
    exact = (
        transformers.AutoModelForCausalLM.from_pretrained(widened, dtype=torch.float32).model.layers[0].mlp
    )
    for name, k in (("up_proj", hidden), ("down_proj", width)):
        for rows in (33, 70):
            x = torch.randn(1, rows, k).bfloat16()
            got = ours.get_submodule(name)(x.to(hopper_or_host))
            assert relative_error(got.cpu(), exact.get_submodule(name)(x.float())) < 0.04
        assert ours.get_submodule(name)(x[:, :0].to(hopper_or_host)).shape == (1, 0, got.shape[-1])


def test_gradients_and_text_are_those_of_the_widened_model(tmp_path, monkeypatch):
    monkeypatch.setattr(products, "MOST_WIDENED", 1)
    quantized, widened = block_fp8(tiny("qwen2_moe"), tmp_path)
    ours, ids = load(quantized, dtype=torch.float32), tokens()
    plain = transformers.AutoModelForCausalLM.from_pretrained(widened, dtype=torch.float32)
    for model in (ours, plain):
        model(ids, labels=ids).loss.backward()
    for name, parameter in ours.named_parameters():
        assert relative_error(parameter.grad, plain.get_parameter(name).grad) < 1e-4, name
    assert torch.equal(ours.generate(ids, max_new_tokens=6), plain.generate(ids, max_new_tokens=6))


def test_a_backward_pass_keeps_no_widened_weight():
    layer, saved = load(FIXTURES / "gptq").get_submodule(K_PROJ), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.data_ptr()) or t, lambda t: t):
        layer(torch.randn(3, 64, dtype=torch.bfloat16, requires_grad=True))
    assert saved == [buffer.data_ptr() for buffer in layer.buffers()]


def test_any_routing_is_right(tmp_path):
    quantized, widened = block_fp8(tiny("mixtral", num_local_experts=4), tmp_path)
    ours = load(quantized, dtype=torch.float32).model.layers[0].mlp.experts
    plain = transformers.AutoModelForCausalLM.from_pretrained(widened, dtype=torch.float32)
    chosen = torch.tensor([[2, 2], [0, 4], [-1, 3], [4, 99], [2, 0]])
    x, shares, is_real = torch.randn(5, 32), torch.rand(5, 2), (chosen >= 0) & (chosen < 4)
    want = plain.model.layers[0].mlp.experts(x, chosen.clamp(0, 3), shares * is_real)
    assert relative_error(ours(x, chosen, shares), want) < 1e-5


@pytest.mark.parametrize("name", KINDS)
def test_lora_trains_and_the_weights_stay(name, hopper_or_host):
    base, ids = load(FIXTURES / name, hopper_or_host), tokens(hopper_or_host)
    before = copy.deepcopy(dict(base.named_buffers()))
    buffers = dict(base.named_buffers())
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"]))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    assert {parameter.dtype for parameter in trained} == {torch.float32}
    optimizer, losses = torch.optim.Adam(trained, lr=0.01), []
    for _ in range(8):
        optimizer.zero_grad()
        losses.append(model(ids, labels=ids).loss)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] - 0.1
    for is_safe in (False, True):
        with pytest.raises(RuntimeError) if name != "mxfp4" else nullcontext():
            model.merge_adapter(safe_merge=is_safe)
    assert_same_bits(buffers, before)


@pytest.mark.parametrize("name", ["fp8-block", "awq"])
@torch.no_grad()
def test_a_saved_adapter_loads_whole(name, tmp_path):
    config, ids = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False), tokens()
    model = peft.get_peft_model(load(FIXTURES / name, dtype=torch.float32), config)
    model.save_pretrained(tmp_path)
    again = load(FIXTURES / name, dtype=torch.float32)
    assert relative_error(again(ids).logits, model(ids).logits) > 0.1
    again.load_adapter(str(tmp_path))
    assert torch.equal(again(ids).logits, model(ids).logits)


def test_experts_refuse_adapters():
    with pytest.raises(ValueError, match="expert's gate_proj takes no adapter"):
        peft.get_peft_model(load(FIXTURES / "ct-int4-experts"), peft.LoraConfig(target_modules="all-linear"))


@pytest.mark.parametrize("name", KINDS)
@torch.no_grad()
def test_copies_pickles_and_casts_keep_the_published_tensors(name):
    model, ids, file = load(FIXTURES / name), tokens(), io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    for other in (copy.deepcopy(model), torch.load(file, weights_only=False)):
        assert torch.equal(other(ids).logits, model(ids).logits)
        assert_same_bits(other.state_dict(), model.state_dict())
    state, stored = model.to(torch.float32).state_dict(), tensors_in(FIXTURES / name)
    buffers = [key for key in dict(model.named_buffers()) if key in stored]
    assert buffers
    assert_same_bits({key: state[key] for key in buffers}, {key: stored[key] for key in buffers})
    assert model(ids).logits.dtype == torch.float32
    assert all(buffer.is_meta for buffer in model.to("meta", torch.float16).buffers())


@pytest.mark.parametrize("name", ["ct-fp8-block", "gptq-order"])
@pytest.mark.parametrize("rows", [4, 70])
def test_autocast_and_the_compiler(name, rows, hopper_or_host):
    torch.compiler.reset()
    layer = load(FIXTURES / name, hopper_or_host).get_submodule(K_PROJ)
    x = torch.randn(rows, layer.in_features, device=hopper_or_host, requires_grad=True)
    results = []
    for function in (layer, torch.compile(layer, backend="aot_eager", fullgraph=True)):
        with torch.autocast(hopper_or_host, torch.bfloat16):
            y = function(x)
        results.append((y, *torch.autograd.grad(y.sum(), x)))
    assert torch.equal(results[0][0], layer(x.bfloat16()))
    torch.testing.assert_close(*results)
