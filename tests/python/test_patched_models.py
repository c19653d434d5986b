"""An accelerated model runs whatever code its modules are given, before or after `accelerate`."""

import copy
import functools
import pickle
import sys

import pytest
import torch
import transformers
from reference import assert_close
from tiny_models import BF16, LAYERS, assert_as_accurate, tiny, tokens
from torch import nn
from transformers.utils.deprecation import deprecate_kwarg

import warpwright as ww

PLACES = [
    *(
        ("llama", f"model.layers.0{child}")
        for child in ("", ".self_attn", ".self_attn.v_proj", ".mlp", ".mlp.act_fn")
    ),
    ("gemma", "model.layers.0.mlp.act_fn"),
    *(("gpt2", f"transformer.h.0.mlp{child}") for child in ("", ".c_fc", ".act")),
]
WHEN = pytest.mark.parametrize("when", ["before", "after"])


def scaled(output):
    return (output[0] * -0.5, *output[1:]) if isinstance(output, tuple) else output * -0.5


def on_output(forward):
    return lambda *args, **keywords: scaled(forward(*args, **keywords))


def on_input(forward):
    def wrapper(*args, **keywords):
        if "hidden_states" in keywords:
            return forward(*args, **keywords | {"hidden_states": -keywords["hidden_states"]})
        return forward(*args[:-1], -args[-1], **keywords)

    return wrapper


def pair(family, when, device="cpu", **changes):
    """A plain model, and its twin. With "after", the test's change comes after `accelerate`."""
    plain = tiny(family, device, **changes)
    fast = copy.deepcopy(plain)
    return plain, ww.accelerate(fast) if when == "after" else fast


@WHEN
@pytest.mark.parametrize("change", [on_input, on_output])
@pytest.mark.parametrize(("family", "path"), PLACES)
def test_a_wrapper_on_a_class_runs(device, monkeypatch, family, path, change, when):
    plain, fast = pair(family, when, device)
    cls = type(plain.get_submodule(path))
    monkeypatch.setattr(cls, "forward", functools.wraps(cls.forward)(change(cls.forward)))
    assert_as_accurate(ww.accelerate(fast), plain, tokens(device))


@WHEN
@pytest.mark.parametrize(("family", "path"), PLACES)
@torch.no_grad()
def test_a_forward_on_an_instance_runs(host, family, path, when):
    plain, fast = pair(family, when)
    for module in (plain.get_submodule(path), fast.get_submodule(path)):
        module.forward = on_output(module.forward)
    ids = tokens()
    torch.testing.assert_close(ww.accelerate(fast)(ids).logits, plain(ids).logits, atol=0.05, rtol=0.05)


@pytest.mark.parametrize("path", ["self_attn", "self_attn.k_proj", "mlp", "mlp.act_fn", "mlp.down_proj"])
def test_a_call_method_on_a_class_runs(host, monkeypatch, path):
    plain, fast = pair("llama", "after")
    cls = type(plain.model.layers[0].get_submodule(path))
    monkeypatch.setattr(cls, "__call__", on_output(cls.__call__))
    assert_as_accurate(fast, plain, tokens())


def deprecate_positions(monkeypatch, module, forward=None):
    cls = type(module)
    deprecate = deprecate_kwarg("positions", "99.0", new_name="position_embeddings")
    monkeypatch.setattr(cls, "forward", deprecate(forward or cls.forward))


@torch.no_grad()
def test_a_deprecated_keyword_reaches_a_fused_layer(host, monkeypatch):
    plain, fast = pair("llama", "before")
    layer = plain.model.layers[0]
    for module in (layer, layer.self_attn):
        deprecate_positions(monkeypatch, module)
    assert f"{LAYERS} layer fused" in ww.summary(ww.accelerate(fast))
    x = plain.model.embed_tokens(tokens())
    positions = plain.model.rotary_emb(x, torch.arange(x.shape[1])[None])
    with pytest.warns(FutureWarning, match="LlamaDecoderLayer"):
        got = fast.model.layers[0](x, positions=positions)
    torch.testing.assert_close(got, layer(x, position_embeddings=positions), atol=0.02, rtol=0.02)


@pytest.mark.parametrize("path", ["", "self_attn"])
def test_other_code_under_the_same_deprecation_wrapper_runs(host, monkeypatch, path):
    """All such wrappers share one code object."""
    plain, fast = pair("llama", "before")
    module = plain.model.layers[0].get_submodule(path)
    deprecate_positions(monkeypatch, module)
    ww.accelerate(fast)
    deprecate_positions(monkeypatch, module, on_output(type(module).forward))
    assert_as_accurate(fast, plain, tokens())


def test_code_that_is_reloaded_in_place_runs(host, monkeypatch):
    plain, fast = pair("llama", "after")
    reloaded = (lambda self, x: self.down_proj(self.up_proj(x))).__code__
    monkeypatch.setattr(type(plain.model.layers[0].mlp).forward, "__code__", reloaded)
    assert_as_accurate(fast, plain, tokens())


def test_a_patch_may_take_other_arguments(host, monkeypatch):
    layer = ww.accelerate(nn.Linear(8, 8))
    monkeypatch.setattr(nn.Linear, "forward", staticmethod(lambda a, *, b: a + b))
    assert layer(1, b=2) == 3


def test_an_activation_may_hold_another_function(host):
    plain, fast = pair("gemma", "after")
    for model in (plain, fast):
        model.model.layers[0].mlp.act_fn.act = torch.sin
    assert_as_accurate(fast, plain, tokens())


def test_an_attention_function_of_the_users_gets_the_module_itself(host, monkeypatch):
    plain, fast = pair("llama", "after", attn_implementation="eager")
    home, seen = sys.modules[type(plain).__module__], []
    stock = home.eager_attention_forward

    @functools.wraps(stock)
    def recording(module, *args, **keywords):
        seen.append(module)
        return stock(module, *args, **keywords)

    monkeypatch.setattr(home, "eager_attention_forward", recording)
    fast(tokens())
    assert seen == [layer.self_attn for layer in fast.model.layers]
    assert_as_accurate(fast, plain, tokens())


def test_the_layer_hands_attention_the_same_arguments(host):
    seen = []
    for model in pair("llama", "after"):
        layer = model.model.layers[0]
        layer.self_attn.forward = lambda hidden_states, **keywords: (
            seen.append(keywords) or hidden_states,
            None,
        )
        layer(torch.ones(1, 2, 32, dtype=torch.bfloat16), position_ids=3, other=4)
        layer(torch.ones(1, 2, 32, dtype=torch.bfloat16), 5, 6)
    assert seen[:2] == seen[2:]


@torch.no_grad()
def test_fusion_returns_when_a_patch_is_taken_off(host, monkeypatch):
    fast, cls = ww.accelerate(tiny()), transformers.models.llama.modeling_llama.LlamaMLP
    with monkeypatch.context() as patches:
        patches.setattr(cls, "forward", on_output(cls.forward))
        assert "gated MLP fused" not in ww.summary(fast)
    before = host.launches()
    fast(tokens())
    assert host.launches() - before == 4 * LAYERS + 1


def test_a_pickle_is_recognised_again(host, monkeypatch):
    plain, fast = pair("llama", "after")
    saved, cls = pickle.dumps(fast), type(plain.model.layers[0].mlp)
    monkeypatch.setattr(cls, "forward", functools.wraps(cls.forward)(on_output(cls.forward)))
    loaded = pickle.loads(saved)
    assert type(loaded.model.layers[0].mlp) is cls
    assert_as_accurate(loaded, plain, tokens())


def test_a_compiled_model_sees_a_later_patch(host, monkeypatch):
    torch.compiler.reset()
    plain, fast = pair("gemma", "after", num_hidden_layers=1, use_cache=False)
    compiled, cls = torch.compile(fast, fullgraph=True, backend="eager"), type(plain.model.layers[0].mlp)
    assert_as_accurate(compiled, plain, tokens())
    monkeypatch.setattr(cls, "forward", on_output(cls.forward))
    assert_as_accurate(compiled, plain, tokens())


def test_a_class_that_is_put_over_ours_survives_copying_and_restore(host):
    layer, x = ww.accelerate(nn.Linear(8, 8, dtype=BF16)), torch.ones(8, dtype=BF16)
    want = -layer(x)

    class Negated(type(layer)):
        def forward(self, x):
            return -super().forward(x)

    layer.__class__ = Negated
    assert torch.equal(copy.deepcopy(layer)(x), want)
    before = host.launches()
    assert_close(ww.restore(layer)(x), want)
    assert host.launches() == before


def test_a_replaced_functional_linear_runs(host, monkeypatch):
    plain, fast = pair("llama", "after")
    monkeypatch.setattr(nn.functional, "linear", on_output(nn.functional.linear))
    assert_as_accurate(fast, plain, tokens())
    assert "left alone (F.linear has been replaced)" in ww.summary(fast)


@pytest.mark.parametrize(
    ("activation", "function"),
    [("silu", "silu"), ("relu", "relu"), ("gelu", "gelu"), ("gelu_pytorch_tanh", "gelu")],
)
def test_a_replaced_activation_function_runs(host, monkeypatch, activation, function):
    monkeypatch.setattr(nn.functional, function, on_output(getattr(nn.functional, function)))
    plain, fast = pair("llama", "after", hidden_act=activation)
    assert_as_accurate(fast, plain, tokens())
    assert "gated MLP fused" not in ww.summary(fast)


@pytest.mark.parametrize("how", ["rope", "norm's class", "norm's hook"])
def test_other_code_gets_q_and_k_as_tensors_of_their_own(host, monkeypatch, how):
    fast, seen = pair("llama" if how == "rope" else "qwen3", "after")[1], []
    attention = fast.model.layers[0].self_attn

    def noting(function, place):
        def wrapper(*args):
            seen.append(args[place].untyped_storage().size() / args[place].nbytes)
            return function(*args)

        return functools.wraps(function)(wrapper)

    if how == "rope":
        home = sys.modules[type(fast).__module__]
        monkeypatch.setattr(home, "apply_rotary_pos_emb", noting(home.apply_rotary_pos_emb, 0))
    elif how == "norm's class":
        monkeypatch.setattr(type(attention.k_norm), "forward", noting(type(attention.k_norm).forward, 1))
    else:
        attention.k_norm.register_forward_pre_hook(lambda _, inputs: noting(torch.clone, 0)(*inputs))
    fast(tokens())
    assert set(seen) == {1}
    assert f"{LAYERS} q, k and v fused" not in ww.summary(fast)
