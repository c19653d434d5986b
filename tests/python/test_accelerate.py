import copy
import pickle
from unittest import mock

import pytest
import torch
import transformers
from reference import relative_error
from tiny_models import BF16, FAMILIES, LAYERS, assert_as_accurate, tiny, tokens
from torch import nn

import warpwright as ww


@pytest.mark.parametrize("family", [*FAMILIES, "gpt2"])
def test_every_family_is_fused_and_as_accurate_as_before(device, family):
    plain = tiny(family, device)
    fast = ww.accelerate(copy.deepcopy(plain))
    assert f"{LAYERS} {'activation' if family == 'gpt2' else 'q, k and v'} fused" in ww.summary(fast)
    assert ("left alone" in ww.summary(fast)) == (family == "glm4_moe")  # its router is float32
    assert_as_accurate(fast, plain, tokens(device))


@pytest.mark.parametrize(
    "changes", [{}, {"attention_bias": True, "mlp_bias": True}, {"attn_implementation": "eager"}]
)
def test_a_llama_layer_is_four_launches(device, launches, changes):
    plain = tiny("llama", device, **changes)
    fast, ids = ww.accelerate(copy.deepcopy(plain)), tokens(device)
    before = launches()
    with torch.no_grad():
        fast(ids)
    assert launches() - before == 4 * LAYERS + 1
    assert_as_accurate(fast, plain, ids)


def test_the_residual_goes_into_the_product(host):
    fast = ww.accelerate(tiny())
    assert f"{LAYERS} layer fused: model.layers.*" in ww.summary(fast)
    with torch.no_grad():
        fast.model(tokens())
    assert host.last_problem() == "16x32x48 nt bf16 +C"


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2"])
@pytest.mark.parametrize("dtype", [BF16, torch.float32])
def test_cpu_tensors_get_pytorchs_own_bits(family, dtype):
    plain, ids = tiny(family, dtype=dtype), tokens()
    assert torch.equal(ww.accelerate(copy.deepcopy(plain))(ids).logits, plain(ids).logits)


def test_parameters_names_and_ties_stay_and_restore_undoes_all():
    model = tiny(tie_word_embeddings=True)

    def identity():
        return {name: id(tensor) for name, tensor in model.state_dict(keep_vars=True).items()}, repr(model)

    before, classes = identity(), [type(module) for module in model.modules()]
    assert ww.accelerate(ww.accelerate(model)) is model
    assert identity() == before
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert ww.restore(model) is model
    assert [type(module) for module in model.modules()] == classes


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_accelerated_and_uses_its_own_weights(device, duplicate):
    fast, ids = ww.accelerate(tiny(device=device)), tokens(device)
    twin = duplicate(fast)
    assert ww.summary(twin) == ww.summary(fast)
    with torch.no_grad():
        before = fast(ids).logits
        twin.model.layers[0].self_attn.v_proj.weight.neg_()
        assert torch.equal(fast(ids).logits, before)
    assert_as_accurate(twin, ww.restore(copy.deepcopy(twin)), ids)


def test_save_pretrained(tmp_path):
    fast, ids = ww.accelerate(tiny()), tokens()
    fast.save_pretrained(tmp_path)
    assert torch.equal(
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)(ids).logits, fast(ids).logits
    )


def test_generate_with_a_cache(device):
    plain = tiny(device=device)
    fast = ww.accelerate(copy.deepcopy(plain))
    options = {
        "max_new_tokens": 4,
        "do_sample": False,
        "return_dict_in_generate": True,
        "output_logits": True,
    }
    generated = fast.generate(tokens(device), **options)
    want = plain.float()(generated.sequences).logits[:, -5:-1]
    assert relative_error(torch.stack(generated.logits, 1), want) < 0.03


@pytest.mark.parametrize("how", ["plain", "checkpointed", "autocast"])
def test_gradients_reach_every_parameter(device, launches, how):
    exact, ids = tiny("qwen2", device).float().train(), tokens(device)
    fast = ww.accelerate(copy.deepcopy(exact).to(torch.float32 if how == "autocast" else BF16))
    if how == "checkpointed":
        fast.gradient_checkpointing_enable()
    before = launches()
    with torch.autocast(device, BF16, enabled=how == "autocast"):
        loss = fast(ids, labels=ids, use_cache=False).loss
    forward = launches() - before
    loss.backward()
    products = 7 * LAYERS + 1  # each has two gradients; checkpointing also repeats forward products
    assert (launches() - before - forward > 2 * products) == (how == "checkpointed")
    exact(ids, labels=ids).loss.backward()
    for (name, ours), theirs in zip(fast.named_parameters(), exact.parameters(), strict=True):
        assert relative_error(ours.grad, theirs.grad) < 0.06, name


@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
def test_compiles_to_one_graph(device, launches, family):
    torch.compiler.reset()
    plain = tiny(family, device, num_hidden_layers=1, use_cache=False)
    compiled = torch.compile(
        ww.accelerate(copy.deepcopy(plain)), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for length in (5, 9):
        before = launches()
        assert_as_accurate(compiled, plain, tokens(device, length))
        assert launches() - before == 5


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    "child",
    [
        "self_attn",
        "self_attn.k_proj",
        "self_attn.o_proj",
        "mlp",
        "mlp.act_fn",
        "mlp.up_proj",
        "mlp.down_proj",
    ],
)
def test_hooks_keep_their_effect(host, when, child):
    def negate(module, inputs, output):
        return (-output[0], output[1]) if isinstance(output, tuple) else -output

    plain = tiny()
    fast = copy.deepcopy(plain)
    if when == "after":
        ww.accelerate(fast)
    for model in (plain, fast):
        model.model.layers[0].get_submodule(child).register_forward_hook(negate)
    assert_as_accurate(ww.accelerate(fast), plain, tokens())


def test_hidden_states_and_attentions_are_still_recorded(host):
    fast = ww.accelerate(tiny(attn_implementation="eager"))
    output = fast(tokens(), output_hidden_states=True, output_attentions=True)
    assert [state.shape for state in output.hidden_states] == [(2, 8, 32)] * (LAYERS + 1)
    assert [weights.shape for weights in output.attentions] == [(2, 4, 8, 8)] * LAYERS


class Adapter(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.base_layer = layer

    def forward(self, x):
        return self.base_layer(x).flip(-1)


def test_an_adapter_added_later_is_used(host):
    plain = tiny()
    fast = ww.accelerate(copy.deepcopy(plain))
    for model in (plain, fast):
        layer = model.model.layers[0]
        layer.self_attn.v_proj, layer.mlp.down_proj = (
            Adapter(layer.self_attn.v_proj),
            Adapter(layer.mlp.down_proj),
        )
    assert_as_accurate(fast, plain, tokens())


class GatedMlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = (nn.Linear(8, 8, dtype=BF16) for _ in range(3))
        self.act_fn = nn.SiLU()

    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


class Lookalike(GatedMlp):
    def forward(self, x):
        return self.down_proj(self.act_fn(self.up_proj(x)) * self.gate_proj(x))


def test_fusion_follows_the_code_and_not_the_names(host):
    assert "gated MLP fused" in ww.summary(ww.accelerate(GatedMlp()))
    assert "fused" not in ww.summary(ww.accelerate(Lookalike()))


def test_transforms_fall_to_pytorch(host):
    layer, x = ww.accelerate(nn.Linear(8, 8, dtype=BF16)), torch.ones(8, dtype=BF16)
    assert torch.equal(torch.func.jacrev(layer)(x), layer.weight)


def test_only_modules_are_taken():
    with pytest.raises(ValueError, match="not dict"):
        ww.accelerate({})


def test_float32_weights_are_not_cast_again_for_every_token(device, launches):
    layer, x = ww.accelerate(nn.Linear(8, 8, device=device)), torch.ones(8, device=device)
    before = launches()
    with torch.no_grad(), torch.autocast(device, BF16):
        assert layer(x).dtype == BF16
    assert launches() == before


@pytest.mark.parametrize("family", ["llama", "qwen3"])
@pytest.mark.parametrize("shape", [(3, 1), (2, 5)])
@torch.no_grad()
def test_the_cache_gets_keys_and_values_laid_out_as_before(device, family, shape):
    def layouts(model):
        cache = transformers.DynamicCache()
        with mock.patch.object(cache, "update", wraps=cache.update) as update:
            model(torch.randint(64, shape, device=device), past_key_values=cache)
        given = [tensor for call in update.call_args_list for tensor in call.args[:2]]
        return [
            (t.is_contiguous(), t.transpose(1, 2).is_contiguous(), t.untyped_storage().size()) for t in given
        ]

    plain = tiny(family, device)
    assert layouts(ww.accelerate(copy.deepcopy(plain))) == layouts(plain) != []


def test_second_derivatives(device):
    def curvature(model):
        weight = model.model.layers[0].self_attn.v_proj.weight
        (slope,) = torch.autograd.grad(model(ids, labels=ids).loss, weight, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), weight)[0]

    plain, ids = tiny(device=device, attn_implementation="eager"), tokens(device)
    fast = ww.accelerate(copy.deepcopy(plain))
    assert relative_error(curvature(fast), curvature(plain.float())) < 0.06


def test_a_frozen_projection_is_not_given_a_gradient_by_a_trained_one(host):
    fast, seen = ww.accelerate(tiny().requires_grad_(False)), transformers.DynamicCache()
    fast.model.layers[0].self_attn.v_proj.requires_grad_()
    fast(tokens(), past_key_values=seen)
    assert (seen.layers[0].keys.requires_grad, seen.layers[0].values.requires_grad) == (False, True)


@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
@torch.no_grad()
def test_autocast_inference_gives_pytorchs_own_bits(device, family):
    plain, ids = tiny(family, device, torch.float32), tokens(device)
    with torch.autocast(device, BF16):
        assert torch.equal(ww.accelerate(copy.deepcopy(plain))(ids).logits, plain(ids).logits)


@pytest.mark.gpu
def test_another_kind_of_gpu_gets_pytorchs_own_bits(monkeypatch):
    monkeypatch.setattr(ww._models.routing, "_known_to_have_kernels", lambda *_: False)
    plain, ids, before = tiny(device="cuda"), tokens("cuda"), ww.stats()
    with pytest.warns(UserWarning, match="Hopper"):
        fast = ww.accelerate(copy.deepcopy(plain))
    assert torch.equal(fast(ids).logits, plain(ids).logits)
    assert ww.stats() == before
