"""Loaded models whose weights are arranged for the kernels."""

import copy
import gc
import io
import pickle
import re
import weakref

import pytest
import torch
import transformers
from checkpoints import (
    FIXTURES,
    K_PROJ,
    WRITTEN,
    assert_same_bits,
    block_fp8,
    changed,
    expected,
    load,
    rewrite,
    tensors_in,
)
from reference import relative_error
from tiny_models import tiny, tokens

import warpwright as ww
from warpwright._checkpoints.quantized import Quantized

EXPERTS = "model.layers.0.mlp.experts"
KINDS = [
    "ct-fp8-tensor",
    "ct-int4-zeros",
    "gptq-order",
    "awq",
    "ct-int4-experts",
    "fp8-block-experts",
    "mxfp4",
]
WIDE = {"hidden_size": 128, "moe_intermediate_size": 128, "num_hidden_layers": 1}


def quantized_modules(model):
    return [module for module in model.modules() if isinstance(module, Quantized)]


def is_served(model):
    modules = quantized_modules(model)
    return bool(modules) and all(module.served() is not None for module in modules)


def assert_same_experts(experts, reference, hidden, bound):
    """`reference` is in float32 on the CPU."""
    device = next(experts.buffers()).device
    x, shares = torch.randn(6, hidden).bfloat16(), torch.rand(6, 2).bfloat16()
    chosen = torch.rand(6, experts.num_experts).topk(2).indices
    got = experts(x.to(device), chosen.to(device), shares.to(device))
    assert relative_error(got.cpu(), reference(x.float(), chosen, shares.float())) < bound


@pytest.mark.parametrize("name", [name for name in WRITTEN if "k_proj" in expected(name)])
def test_a_layer_is_one_product_of_ours_with_a_gradient(name, hopper_or_host, launches):
    model, want = load(FIXTURES / name, hopper_or_host), expected(name)["k_proj"].double()
    assert "100% of the weight bytes are served" in ww.summary(model)
    x, before = torch.randn(2, 3, want.shape[1]).bfloat16().requires_grad_(), launches()
    y = model.get_submodule(K_PROJ)(x.to(hopper_or_host)).cpu()
    assert launches() == before + 1
    assert relative_error(y, x.double() @ want.T) < 0.006
    assert relative_error(torch.autograd.grad(y, x, y.detach())[0], y.double() @ want) < 0.006


@pytest.mark.parametrize(("name", "casts"), [("ct-fp8-channel", True), ("ct-fp8-weight-only", False)])
def test_activations_are_cast_past_64_rows_if_the_format_allows(name, casts, host):
    layer, want = load(FIXTURES / name).get_submodule(K_PROJ), expected(name)["k_proj"].double()
    x = torch.randn(65, 64).bfloat16().requires_grad_()
    few = layer(x[:64])
    assert "bf16*e4m3" in host.last_problem()
    many = layer(x)
    assert ("bf16*e4m3" not in host.last_problem()) == casts
    assert relative_error(many, x.double() @ want.T) < (0.04 if casts else 0.006)
    assert relative_error(torch.autograd.grad(many, x, many.detach())[0], many.double() @ want) < 0.006
    with ww.options(batch_invariant=True):
        assert torch.equal(layer(x)[:64], few)


@pytest.mark.parametrize("name", ["ct-int4-experts", "fp8-block-experts", "mxfp4"])
@torch.no_grad()
def test_experts_are_stacked(name, hopper_or_host):
    model, reference = load(FIXTURES / name, hopper_or_host), load(FIXTURES / name, dtype=torch.float32)
    assert is_served(model)
    assert re.search(r"^\d+ served: .*mlp\.experts", ww.summary(model), re.MULTILINE)
    experts, hidden = model.get_submodule(EXPERTS), model.config.hidden_size
    assert_same_experts(experts, reference.get_submodule(EXPERTS), hidden, 0.04 if "fp8" in name else 0.01)


def test_gpt_oss_biases_keep_their_order_and_have_gradients(host):
    models = load(FIXTURES / "mxfp4"), load(FIXTURES / "mxfp4", dtype=torch.float32)
    ours, reference = experts = [model.get_submodule(EXPERTS) for model in models]
    x, chosen, shares = torch.randn(6, 64).bfloat16(), torch.rand(6, 4).topk(2).indices, torch.rand(6, 2)
    for each in experts:
        each(x.to(each.compute_dtype), chosen, shares).sum().backward()
    assert relative_error(ours.gate_up_proj_bias.grad, reference.gate_up_proj_bias.grad) < 0.02
    with torch.no_grad():
        first = ours.served().gate_up_bias
        ours.gate_up_proj_bias.data[:, ::2] = 3
        assert ours.served().gate_up_bias is first
    assert (first.chunk(2, 1)[0] == 3).all()


@pytest.mark.parametrize("do_differ", [False, True])
@torch.no_grad()
def test_tensor_scales_of_gate_and_up_become_rows_where_they_differ(do_differ, tmp_path, host):
    quantized, _ = block_fp8(tiny("qwen3_moe", **WIDE), tmp_path)

    def to_single_values(tensors):
        for key in [key for key in tensors if key.endswith("scale_inv")]:
            tensors[key] = tensors[key][0, 0].clone()
            if not do_differ and "experts" in key and "up_proj" in key:
                tensors[key] = tensors[key.replace("up_proj", "gate_proj")].flatten()[0].clone()
        tensors[f"{EXPERTS}.0.up_proj.weight_scale_inv"] *= 1.5 if do_differ else 1

    rewrite(quantized, to_single_values, lambda c: c["quantization_config"].pop("weight_block_size"))
    model = load(quantized)
    served = model.get_submodule(EXPERTS).served()
    assert (served.gate_up.scaling, served.down.scaling) == ("row" if do_differ else "tensor", "tensor")
    reference = load(quantized, dtype=torch.float32).get_submodule(EXPERTS)
    assert_same_experts(model.get_submodule(EXPERTS), reference, 128, 0.04)
    assert_same_bits(model.state_dict(), tensors_in(quantized))


@pytest.mark.parametrize("source", ["gptq", "awq"])
@torch.no_grad()
def test_experts_in_the_older_formats_are_stacked(source, tmp_path, host):
    def convert(tensors):
        for key in [key for key in tensors if key.endswith("weight_packed")]:
            layer = key.removesuffix(".weight_packed")
            n, k = tensors.pop(f"{layer}.weight_shape").tolist()
            del tensors[key]
            shapes = {
                "qweight": (k // 8, n) if source == "gptq" else (k, n // 8),
                "qzeros": (k // 32, n // 8),
            }
            tensors |= {
                f"{layer}.{name}": torch.randint(2**32, shape).int() for name, shape in shapes.items()
            }
            tensors[f"{layer}.scales"] = tensors.pop(f"{layer}.weight_scale").T.half()
            if source == "gptq":
                tensors[f"{layer}.g_idx"] = torch.arange(k, dtype=torch.int32) // 32
                tensors[f"{layer}.bias"] = torch.zeros(n, dtype=torch.bfloat16)

    settings = {"quant_method": source, "bits": 4, "group_size": 32}
    folder = changed("ct-int4-experts", tmp_path, convert, lambda c: c.update(quantization_config=settings))
    model = load(folder)
    assert is_served(model)
    assert_same_bits(model.state_dict(), tensors_in(folder))
    reference = load(folder, dtype=torch.float32).get_submodule(EXPERTS)
    assert_same_experts(model.get_submodule(EXPERTS), reference, 64, 0.01)


def with_an_order(tensors):
    tensors[f"{EXPERTS}.1.up_proj.weight_g_idx"] = torch.randperm(64).int() // 32


def with_one_in_16_bits(tensors):
    for part in ("packed", "scale", "shape"):
        del tensors[f"{EXPERTS}.1.up_proj.weight_{part}"]
    tensors[f"{EXPERTS}.1.up_proj.weight"] = torch.randn(64, 64).bfloat16() / 8


def with_other_scales(tensors):
    tensors[f"{EXPERTS}.1.up_proj.weight_scale"] = tensors[f"{EXPERTS}.1.up_proj.weight_scale"].half()


@pytest.mark.parametrize(
    ("tensors", "config", "reason"),
    [
        (with_an_order, None, "experts with an activation order"),
        (with_one_in_16_bits, None, "experts that are not all quantised"),
        (with_other_scales, None, "experts in mixed formats"),
        (
            lambda t: t.update({f"{EXPERTS}.2.down_proj.bias": torch.ones(64).bfloat16()}),
            None,
            "experts with biases",
        ),
        (None, lambda c: c.update(hidden_act="gelu"), "experts with another activation"),
    ],
)
@torch.no_grad()
def test_other_experts_run_one_by_one_on_our_products(tensors, config, reason, tmp_path, host):
    folder = changed("ct-int4-experts", tmp_path, tensors, config)
    model, reference = load(folder), load(folder, dtype=torch.float32)
    for each in (
        model,
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model).to(torch.float32).to(torch.bfloat16),
    ):
        assert f"left alone ({reason}, which run one by one)" in ww.summary(each)
        experts, *layers = quantized_modules(each.get_submodule(EXPERTS))
        assert experts.served() is None
        assert all(layer.served() for layer in layers)
        assert_same_experts(experts, reference.get_submodule(EXPERTS), 64, 0.01)
    assert_same_bits(model.state_dict(), tensors_in(folder))


def each_tensor(ending, change):
    return lambda tensors: tensors.update(
        {key: change(t) for key, t in tensors.items() if key.endswith(ending)}
    )


@pytest.mark.parametrize(
    ("name", "tensors", "group", "dtype", "reason"),
    [
        ("awq", each_tensor("scales", torch.Tensor.float), 32, torch.bfloat16, ""),
        (
            "awq",
            each_tensor("scales", lambda s: s.float() * 1.0001),
            32,
            torch.bfloat16,
            "with float32 scales",
        ),
        (
            "awq",
            each_tensor(("scales", "qzeros"), lambda t: t.repeat(2, 1)),
            16,
            torch.float16,
            "in groups of 16",
        ),
        (
            "gptq",
            each_tensor("g_idx", lambda g: g.clamp(max=0)),
            32,
            torch.float16,
            "in groups of unequal sizes",
        ),
        (
            "awq",
            each_tensor("k_proj.scales", lambda s: s.bfloat16().fill_diagonal_(1e-9)),
            32,
            torch.float16,
            "with scales that do not suit float16",
        ),
    ],
)
@torch.no_grad()
def test_what_cannot_be_packed_is_left_to_pytorch(name, tensors, group, dtype, reason, tmp_path, host):
    folder = changed(name, tmp_path, tensors, lambda c: c["quantization_config"].update(group_size=group))
    model, reference = load(folder, dtype=dtype), load(folder, dtype=torch.float32)
    line = f"left alone (int4 weight {reason}, which PyTorch widens on each call)"
    assert (line if reason else "100% of the weight bytes are served") in ww.summary(model)
    x, before = torch.randn(3, 64).to(dtype), host.launches()
    y = model.get_submodule(K_PROJ)(x)
    assert host.launches() - before == (not reason)
    assert relative_error(y, reference.get_submodule(K_PROJ)(x.float())) < 0.02
    assert_same_bits(model.get_submodule(K_PROJ).state_dict(), reference.get_submodule(K_PROJ).state_dict())


@pytest.mark.filterwarnings("ignore:.* of the weight bytes are served")
@pytest.mark.parametrize("name", KINDS)
def test_the_arranged_weights_are_the_only_copy(name, hopper_or_host, monkeypatch):
    arrange, codes = Quantized.arrange, []

    def watched(module):
        layers = quantized_modules(module)
        weights = [weight for layer in layers if not layer.is_arranged for weight in layer.weights().values()]
        names = [(weight.stored, weight.format.codes_name) for weight in weights]
        codes.extend(
            weakref.ref(stored[name].untyped_storage()) for stored, name in names if not stored[name].is_meta
        )
        arrange(module)

    monkeypatch.setattr(Quantized, "arrange", watched)
    model = ww.from_pretrained(FIXTURES / name, device_map=hopper_or_host)
    gc.collect()
    in_place = {
        id(module.weight.untyped_storage())
        for module in quantized_modules(model)
        if hasattr(module, "weight")
    }
    assert codes
    assert all(each() is None or id(each()) in in_place for each in codes)
    assert is_served(model)


@pytest.mark.parametrize("name", KINDS)
@torch.no_grad()
def test_copies_files_and_moves_give_the_published_tensors(name, hopper_or_host):
    model, ids, file = load(FIXTURES / name, hopper_or_host, "auto"), tokens(hopper_or_host), io.BytesIO()
    state, logits, dtype = model.state_dict(), model(ids).logits, model.dtype
    assert_same_bits(state, tensors_in(FIXTURES / name))
    torch.save(model, file)
    packed = [
        tensor for key, tensor in model.named_buffers() if key not in state and tensor.dtype is torch.uint8
    ]
    assert not any(tensor.cpu().numpy().tobytes() in file.getvalue() for tensor in packed)
    file.seek(0)

    emptied = copy.deepcopy(model).to("meta")
    assert set(emptied.state_dict()) == set(state)
    emptied.to_empty(device=hopper_or_host).load_state_dict(state)
    emptied.model.rotary_emb = model.model.rotary_emb
    widened = copy.deepcopy(model)
    for module in quantized_modules(widened):
        assert module.to("cpu", torch.float32).served() is None
        module.to(hopper_or_host, dtype)
    for other in (copy.deepcopy(model), torch.load(file, weights_only=False), emptied, widened):
        assert is_served(other)
        assert torch.equal(other(ids).logits, logits)
        assert_same_bits(other.state_dict(), state)


@pytest.mark.parametrize("name", ["gptq-order", "fp8-block-experts"])
@torch.no_grad()
def test_a_pickle_loads_where_there_are_no_kernels(name, host, monkeypatch):
    model, ids, file = load(FIXTURES / name), tokens(), io.BytesIO()
    logits = model(ids).logits
    torch.save(model, file)
    file.seek(0)
    monkeypatch.setattr(ww._checks, "DEVICE_TYPE", "cuda")
    other = torch.load(file, weights_only=False)
    assert "only when on a Hopper GPU" in ww.summary(other)
    assert relative_error(other(ids).logits, logits) < 0.05
    assert_same_bits(other.state_dict(), model.state_dict())


@pytest.mark.parametrize("name", ["ct-fp8-channel", "awq", "ct-int4-experts"])
@torch.no_grad()
def test_loading_a_state_changes_the_product_and_a_partial_one_does_not(name, host):
    model, ids = load(FIXTURES / name), tokens()
    logits, state = model(ids).logits, copy.deepcopy(model.state_dict())
    assert set(model.load_state_dict({}, strict=False).missing_keys) == set(state)
    assert torch.equal(model(ids).logits, logits)
    doubled = {key: tensor * 2 if "scale" in key else tensor for key, tensor in state.items()}
    model.load_state_dict(doubled)
    assert is_served(model)
    assert_same_bits(model.state_dict(), doubled)
    reference = load(FIXTURES / name, dtype=torch.float32)
    reference.load_state_dict(doubled)
    assert (
        relative_error(model(ids).logits, reference(ids).logits)
        < relative_error(model(ids).logits, logits) / 4
    )


@torch.no_grad()
def test_a_packed_layer_takes_float32_and_refuses_another_depth(host):
    layer, want = (
        load(FIXTURES / "gptq-order").get_submodule(K_PROJ),
        expected("gptq-order")["k_proj"].float(),
    )
    x = torch.randn(3, 64)
    assert relative_error(layer(x), x @ want.T) < 1e-3
    with pytest.raises(ValueError, match=r"x of shape \(3, 128\) does not fit"):
        layer(x.repeat(1, 2).bfloat16())


@torch.no_grad()
def test_a_family_with_shared_experts_matches_its_16_bit_model(tmp_path, host):
    quantized, widened = block_fp8(tiny("qwen2_moe", **WIDE), tmp_path)
    model, ids = load(quantized), tokens()
    plain = transformers.AutoModelForCausalLM.from_pretrained(widened, dtype=torch.float32)
    assert is_served(model)
    assert relative_error(model(ids).logits, plain(ids).logits) < 0.05
    model.save_pretrained(tmp_path / "saved")
    assert_same_bits(tensors_in(tmp_path / "saved"), tensors_in(quantized))
