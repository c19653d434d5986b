"""PyTorch's wrappers and modes, around an accelerated model or beneath `accelerate`."""

import contextlib
import copy
from unittest import mock

import pytest
import torch
import wrappers
from reference import relative_error
from tiny_models import BF16, LAYERS, assert_as_accurate, tiny, tokens
from torch import nn
from torch.nn.modules import module as global_hooks
from torch.nn.utils import parametrize
from torch.overrides import BaseTorchFunctionMode, TorchFunctionMode
from torch.utils.checkpoint import create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import warpwright as ww
from warpwright._models import forwards

WHEN = pytest.mark.parametrize("when", ["before", "after"])
WRAPPERS = ["hook", "weight_norm", "pruned", "lora", "offload", "replicate", "shard_blocks", "shard_layers"]


def wrapped(model, wrapper, when=None):
    """`when` says whether the wrapper comes before or after `accelerate`, if that is called."""
    if when == "after":
        ww.accelerate(model)
    torch.manual_seed(1)
    model = getattr(wrappers, wrapper)(model)
    return ww.accelerate(model) if when == "before" else model


@WHEN
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.filterwarnings("error:warpwright")
@torch.no_grad()
def test_a_wrapped_model_is_served_until_it_is_restored(device, launches, wrapper, when):
    model, ids = tiny(device=device), tokens(device)
    plain, fast = wrapped(copy.deepcopy(model), wrapper), wrapped(model, wrapper, when)
    want, before = plain(ids).logits, launches()
    assert relative_error(fast(ids).logits, want) < 0.04
    assert launches() - before >= 4 * LAYERS + 1
    assert f"{7 * LAYERS + 1} served: " in ww.summary(fast)

    before = launches()
    assert torch.equal(ww.restore(fast)(ids).logits, want)
    assert launches() == before
    assert [type(m).__name__ for m in fast.modules()] == [type(m).__name__ for m in plain.modules()]
    assert not any("warpwright" in cls.__module__ for m in fast.modules() for cls in type(m).__mro__)
    assert ww.summary(fast) == ww.summary(plain)


def test_restore_leaves_a_model_that_shares_its_wrapper_class(host):
    first = wrapped(nn.Sequential(nn.Linear(8, 8, dtype=BF16)), "weight_norm", "after")
    second, before = copy.deepcopy(first), host.launches()
    ww.restore(first)
    second(torch.ones(8, dtype=BF16))
    assert host.launches() == before + 1


@WHEN
def test_a_wrapper_can_be_taken_off_again(host, when):
    model = wrapped(nn.Sequential(nn.Linear(8, 8, dtype=BF16)), "weight_norm", when)
    parametrize.remove_parametrizations(model[0], "weight")
    assert ww.summary(model).startswith("1 served: 0")
    assert type(ww.restore(model)[0]) is nn.Linear

    merged = wrapped(tiny(), "lora", when).merge_and_unload()
    assert_as_accurate(merged, ww.restore(copy.deepcopy(merged)), tokens())


def test_a_parametrization_runs_once_in_a_call(host):
    fast, calls = ww.accelerate(tiny()), []
    for layer in wrappers.layers_of(fast).values():
        parametrize.register_parametrization(layer, "weight", nn.Identity())
        layer.parametrizations.weight.register_forward_hook(lambda *_: calls.append(1))
    fast(tokens())
    assert len(calls) == 7 * LAYERS


@WHEN
@pytest.mark.parametrize("path", ["", ".self_attn", ".mlp"])
def test_a_compiled_module_is_called(host, path, when):
    torch.compiler.reset()
    plain, graphs = tiny("qwen3", use_cache=False), []
    fast = copy.deepcopy(plain)
    if when == "after":
        ww.accelerate(fast)
    module = fast.get_submodule(f"model.layers.0{path}")
    module.compile(backend=lambda graph, _: graphs.append(graph.code) or graph.forward, fullgraph=True)
    assert_as_accurate(ww.accelerate(fast), plain, tokens())
    assert_as_accurate(ww.restore(fast), plain, tokens())
    assert ["warpwright" in graph for graph in graphs] == [True, False]


@pytest.mark.parametrize("scope", ["each module", "global"])
@pytest.mark.parametrize(
    "kind", ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]
)
@pytest.mark.filterwarnings("ignore:Full backward hook", "ignore:For backward hooks")
def test_every_hook_is_called_as_in_the_plain_model(host, kind, scope):
    def calls(model):
        names, seen = {module: name for name, module in model.named_modules()}, []
        registers = [getattr(module, f"register_{kind}") for module in model.model.layers.modules()]
        with contextlib.ExitStack() as hooks:
            for register in (
                [getattr(global_hooks, f"register_module_{kind}")] if scope == "global" else registers
            ):
                hooks.enter_context(register(lambda module, *_: seen.append(names.get(module, type(module)))))
            model(ids, labels=ids).loss.backward()
        return seen

    plain, ids = tiny(), tokens()
    assert calls(ww.accelerate(copy.deepcopy(plain))) == calls(plain) != []


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_the_flop_counter_counts_the_same(device, family):
    def counts(model):
        with FlopCounterMode(display=False) as counter:
            model(ids, labels=ids).loss.backward()
        return counter.get_flop_counts()

    plain, ids = tiny(family, device, attn_implementation="eager"), tokens(device)
    assert counts(ww.accelerate(copy.deepcopy(plain))) == counts(plain) != {}


class Negating(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), keywords=None):
        result = function(*args, **keywords or {})
        return -result if function is nn.functional.linear else result


@torch.no_grad()
def test_the_compiler_sees_a_mode_come_and_go(device, launches):
    torch.compiler.reset()
    mlp = tiny(device=device).model.layers[0].mlp
    models = mlp, ww.accelerate(copy.deepcopy(mlp))
    plain, fast = (torch.compile(model, backend="aot_eager", fullgraph=True) for model in models)
    x = torch.randn(4, 32, device=device, dtype=BF16)
    for mode, products in ((contextlib.nullcontext(), 2), (Negating(), 0), (torch.device(device), 2)):
        before = launches()
        with mode:
            got, want = fast(x), plain(x)
        assert relative_error(got, want) < 0.02
        assert launches() - before == products


def test_a_mode_that_replaces_products_is_obeyed(device):
    plain, ids = tiny(device=device), tokens(device)
    fast = ww.accelerate(copy.deepcopy(plain))
    with Negating():
        assert torch.equal(fast(ids).logits, plain(ids).logits)


def test_a_default_device_or_batch_invariance_keeps_our_kernels(host):
    fast, ids, before = ww.accelerate(tiny()), tokens(), host.launches()
    with torch.no_grad(), torch.device("cpu"):
        fast(ids)
    with torch.no_grad(), BaseTorchFunctionMode(), ww.options(batch_invariant=True):
        fast(ids)
    assert host.launches() - before == 2 * (4 * LAYERS + 1)


def checkpointed(model, **options):
    model.gradient_checkpointing_enable({"use_reentrant": False, **options})
    return model.train()


@pytest.mark.parametrize("family", ["qwen3", "gpt2"])
@pytest.mark.parametrize("watched", ["forward", "backward"])
@pytest.mark.parametrize("watcher", ["counter", "function mode", "hook"])
def test_a_checkpoint_may_be_watched_in_one_pass_only(device, family, watched, watcher):
    watch = {
        "counter": lambda: FlopCounterMode(display=False),
        "function mode": BaseTorchFunctionMode,
        "hook": lambda: global_hooks.register_module_forward_hook(lambda *_: None),
    }[watcher]
    exact, ids = tiny(family, device, attn_implementation="eager").float(), tokens(device)
    fast = ww.accelerate(checkpointed(copy.deepcopy(exact).to(BF16)))
    with watch() if watched == "forward" else contextlib.nullcontext():
        loss = fast(ids, labels=ids, use_cache=False).loss
    with watch() if watched == "backward" else contextlib.nullcontext():
        loss.backward()
    exact(ids, labels=ids).loss.backward()
    ours, theirs = (torch.cat([p.grad.flatten() for p in model.parameters()]) for model in (fast, exact))
    assert relative_error(ours, theirs) < 0.04


def test_selective_checkpointing_recomputes_no_product(device, launches):
    saved = [torch.ops.aten.mm.default, torch.ops.aten.addmm.default]
    fast, ids = ww.accelerate(tiny(device=device)), tokens(device)
    checkpointed(fast, context_fn=lambda: create_selective_checkpoint_contexts(saved))
    loss, before = fast(ids, labels=ids, use_cache=False).loss, launches()
    loss.backward()
    assert launches() - before == 2  # the head's gradients


def test_a_symbolic_trace_holds_pytorchs_products(host):
    model = nn.Sequential(nn.Linear(8, 8, dtype=BF16))
    x = torch.ones(8, dtype=BF16)
    want = model(x)
    assert torch.equal(torch.fx.symbolic_trace(ww.accelerate(model))(x), want)


@pytest.mark.parametrize("first", ["accelerate", "shard"])
@torch.no_grad()
def test_a_sharded_layer_gains_and_loses_its_adapter(host, first):
    plain, model = tiny(), tiny()
    model.load_state_dict(plain.state_dict())
    model = ww.accelerate(wrappers.shard_blocks(ww.accelerate(model) if first == "accelerate" else model))
    before = host.launches()
    with mock.patch.object(forwards, "added", wraps=forwards.added) as fused:
        model(tokens())
    assert (host.launches() - before, fused.call_count) == (4 * LAYERS + 1, 2 * LAYERS)
    ids = tokens()
    assert torch.equal(ww.restore(model)(ids).logits, plain(ids).logits)


def test_a_fused_layer_is_checkpointed_once(host):
    model, seen = ww.accelerate(tiny().train()), []
    model.gradient_checkpointing_enable({"use_reentrant": True})
    model.model.layers[0].input_layernorm.register_forward_hook(
        lambda *_: seen.append(torch.is_grad_enabled())
    )
    ids = tokens()
    model(ids, labels=ids).loss.backward()
    assert seen == [False, True]
