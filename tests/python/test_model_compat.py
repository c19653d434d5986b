"""The private names of modules and of transformers still mean what the adapters take them to."""

import inspect
import sys
from unittest import mock

import pytest
import torch
import transformers
import wrappers
from tiny_models import LAYERS, tiny, tokens
from torch import nn
from torch.nn.modules import module as global_hooks
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode
from transformers.utils.deprecation import deprecate_kwarg

from warpwright import _compat

HOOKS = ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]


@pytest.mark.parametrize("kind", HOOKS)
def test_each_kind_of_hook_is_seen(kind):
    layer = nn.Linear(2, 2)
    for register in (getattr(layer, f"register_{kind}"), getattr(global_hooks, f"register_module_{kind}")):
        assert _compat.calls_only_forward(layer)
        with register(lambda *_: None):
            assert not _compat.calls_only_forward(layer)


def test_a_compiled_module_is_seen():
    layer = nn.Linear(2, 2)
    layer.compile()
    assert not _compat.calls_only_forward(layer)


def test_the_attention_function_is_the_one_that_is_called():
    model = tiny(attn_implementation="eager")
    cls = type(model.model.layers[0].self_attn)
    assert (
        _compat.attention_function(cls, model.config) is sys.modules[cls.__module__].eager_attention_forward
    )
    model.set_attn_implementation("sdpa")
    assert _compat.attention_function(cls, model.config) is transformers.AttentionInterface()["sdpa"]


def test_the_rope_function_is_the_one_that_is_called(monkeypatch):
    model = tiny()
    cls = type(model.model.layers[0].self_attn)
    spy = mock.Mock(wraps=_compat.rope_function(cls))
    monkeypatch.setattr(sys.modules[cls.__module__], "apply_rotary_pos_emb", spy)
    model(tokens())
    assert _compat.rope_function(cls) is spy
    assert spy.call_count == LAYERS


def test_only_transformers_own_wrappers_are_looked_through():
    def written(new=None): ...

    twice = deprecate_kwarg("older", "99.0")(deprecate_kwarg("old", "99.0", new_name="new")(written))
    assert _compat.as_written(twice) == (written, {"old", "older"})
    other = torch.no_grad()(twice)
    assert _compat.as_written(other) == (other, set())
    for module in tiny().model.layers[0].modules():
        assert not hasattr(_compat.as_written(type(module).forward)[0], "__wrapped__")


def test_a_rope_that_can_be_or_has_been_exchanged_is_seen():
    attention = tiny().model.layers[0].self_attn
    rope = _compat.rope_function(type(attention))
    assert _compat.is_hub_function(rope) == isinstance(rope, nn.Module)
    assert not _compat.is_kernelized(attention)
    # The module has these only where the `kernels` package is installed.
    (function,) = (attention._kernel_funcs if isinstance(rope, nn.Module) else {"": nn.Identity()}).values()
    attention._kernel_funcs, function.forward = {"rope": function}, lambda *_: None
    assert _compat.is_kernelized(attention)


def test_a_default_device_is_the_only_mode_that_does_not_count():
    with torch.device("cpu"):
        assert not _compat.has_mode()
        with _compat.without_function_modes():
            assert not _compat.is_watched()
    for mode in (BaseTorchFunctionMode(), FlopCounterMode(display=False)):
        with mode:
            assert _compat.has_mode()


def test_the_passes_of_a_checkpoint_share_their_notes():
    seen = []

    def block(x):
        seen.append(_compat.checkpoint_notes())
        return x.sin()

    y = checkpoint(block, torch.ones(1, requires_grad=True), use_reentrant=False)
    y.backward(retain_graph=True)
    y.backward()
    forward, first, second = seen
    assert forward[0] is first[0] is second[0]
    assert forward[1] is None
    assert first[1] is not second[1]
    with torch.autograd.graph.save_on_cpu():
        assert _compat.checkpoint_notes() is None


def test_wrappers_are_known_by_their_marks():
    normed, offloaded, sharded = (nn.Linear(2, 2) for _ in range(3))
    assert not _compat.is_wrapper_class(type(normed))
    assert (_compat.execution_device(offloaded), _compat.fsdp_policy(sharded)) == (None, None)
    assert _compat.is_wrapper_class(type(nn.utils.parametrizations.weight_norm(normed)))
    assert _compat.execution_device(wrappers.offload(offloaded)) == torch.device("cpu")
    assert _compat.is_wrapper_class(type(wrappers.shard(sharded, param_dtype=torch.half)))
    assert _compat.fsdp_policy(sharded).param_dtype is torch.half


def test_the_code_beneath_a_model_s_decorators_and_a_hub_function_is_found():
    model = tiny()
    forward = type(model).forward
    assert _compat.without_decorators(forward).__code__.co_name == "forward"
    assert _compat.without_decorators(torch.no_grad()(forward)) is None
    rope = _compat.rope_function(type(model.model.layers[0].self_attn))
    assert _compat.unwrapped_hub_function(rope).__code__.co_name == "apply_rotary_pos_emb"


def test_gemma_s_inner_norm_is_found():
    norm = tiny("gemma2").model.norm
    assert not _compat.has_own_inner_norm(norm)
    assert torch.equal(_compat.inner_norm(type(norm))(norm, torch.full((4,), 1024.0)), torch.ones(4))
    norm._norm = torch.neg
    assert _compat.has_own_inner_norm(norm)


def test_a_capturing_hook_is_idle_unless_its_output_is_asked_for():
    model, seen = tiny(attn_implementation="eager"), []
    layer, ids = model.model.layers[0], torch.ones(1, 2, dtype=torch.long)
    layer.register_forward_pre_hook(lambda *_: seen.append(_compat.calls_only_forward(layer.self_attn, True)))
    for keyword in ("output_hidden_states", "output_attentions", "use_cache"):
        model(ids, **{keyword: True})
    assert seen == [True, False, True]
    assert not _compat.calls_only_forward(layer.self_attn)


def test_a_copy_sees_other_globals_beneath_its_decorators():
    model, seen = tiny().model, []
    stock = inspect.getmodule(model).create_causal_mask
    names = {"create_causal_mask": lambda **given: (seen.append(1), stock(**given))[1]}
    output = _compat.with_globals(type(model).forward, names)(model, tokens(), output_hidden_states=True)
    model(tokens())
    assert seen == [1] and output.hidden_states


def test_a_change_in_place_raises_the_version():
    tensor = torch.ones(4)
    assert (_compat.version_of(tensor), _compat.version_of(tensor.zero_())) == (0, 1)
