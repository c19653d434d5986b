"""`accelerate` on DeepSeek-V4's hyper-connections."""

import copy
import inspect
import pickle
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest
import torch
import transformers
import wrappers
from deepseek import assert_as_accurate, assert_same, pair, step, tiny, tokens
from mhc_reference import host_launch
from reference import relative_error
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import fully_shard
from torch.utils.flop_counter import FlopCounterMode

import warpwright as ww
from warpwright._models import shields

pytestmark = pytest.mark.filterwarnings("ignore:.*of the weight bytes are served")

BF16 = torch.bfloat16
# The launches of two layers: with every site but the first a step, and with each layer on its own.
CHAINED = Counter(project=1, sinkhorn=1, pre_mix=1, step=3, post_mix=1, head=1)
BY_LAYER = Counter(project=2, sinkhorn=2, pre_mix=2, step=2, post_mix=2, head=1)
APART = Counter(project=4, sinkhorn=4, pre_mix=4, head=1)

on_the_host = pytest.mark.parametrize("device", ["cpu"], indirect=True)  # for what no kernel bears on


@pytest.fixture
def place(hopper_or_host):
    return hopper_or_host


@pytest.fixture(autouse=True)
def ran(place, monkeypatch):
    """A function that gives the mHC launches of one direction since it was last asked."""
    launch, counts = host_launch if place == "cpu" else ww._core.mhc_launch, (Counter(), Counter())

    def counting(op, *arguments):
        counts[bool(arguments[5])][op] += 1
        launch(op, *arguments)

    def take(backward=False):
        taken = counts[backward].copy()
        counts[backward].clear()
        return taken

    monkeypatch.setattr(ww._core, "mhc_launch", counting)
    return take


def exact_step(plain):
    return step(copy.deepcopy(plain).float())


def checkpointed(model, reentrant):
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    return model


def left_alone(model, reason):
    lines = [line for line in ww.summary(model).splitlines()[:-1] if f"left alone ({reason}" in line]
    return ", ".join(line.rpartition(": ")[2] for line in lines)


def test_outputs_and_gradients_are_as_close_to_float32_as_the_plain_models(place, ran):
    plain, fast = pair(place, layers=3)
    assert_as_accurate(step(fast), step(plain), exact_step(plain))
    assert ran() == ran(backward=True) == CHAINED + Counter(step=2)


@pytest.mark.parametrize("dtype", [torch.float32, BF16])
def test_autocast_keeps_the_types_that_the_model_would_have(place, ran, dtype):
    """With bf16 weights the norms and sites are float32, as `from_pretrained` leaves them."""
    plain, seen = tiny(place, dtype), []
    for name, module in plain.named_modules():
        if name.endswith(("norm", "_hc", "hc_head")):
            module.float()
    fast, exact = ww.accelerate(copy.deepcopy(plain)), exact_step(plain)
    for model in (fast, plain):
        for module in (*(layer.input_layernorm for layer in model.model.layers), model.model.norm):
            module.register_forward_pre_hook(lambda _, args: seen.append(args[0].dtype))
    assert_as_accurate(step(fast, autocast=True), step(plain, autocast=True), exact)
    assert ran() == CHAINED
    assert seen[:3] == seen[3:]


def test_inference_with_a_cache_is_fused_too(place, ran):
    plain, fast = (model.eval() for model in pair(place))
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
    got = fast.generate(tokens(place), **options)
    assert ran() == CHAINED + CHAINED
    with torch.no_grad():
        want = plain.float()(got.sequences[:, :-1]).logits[:, -2:]
    assert relative_error(torch.stack(got.logits, 1), want) < 0.02


def test_returned_hidden_states_are_finished_and_later_calls_are_chained_again(place, ran):
    plain, fast = pair(place)
    with torch.no_grad():
        for _ in range(2):
            got, want = (model(tokens(place), output_hidden_states=True) for model in (fast, plain))
            assert ran() == BY_LAYER
            for ours, theirs in zip(got.hidden_states, want.hidden_states, strict=True):
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
                assert relative_error(ours, theirs) < 0.02
        assert len(fast(tokens(place), output_router_logits=True).router_logits) == 1
    assert ran() == CHAINED


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_layers_stay_chained_and_give_the_same_gradients(place, ran, reentrant):
    fast = pair(place)[1]
    want = step(fast)
    ran(), ran(backward=True)
    assert_same(step(checkpointed(fast, reentrant)), want, 0.02 if reentrant else 0)
    assert ran() == CHAINED + CHAINED - Counter(post_mix=1, head=1)
    assert ran(backward=True) == CHAINED


@pytest.mark.parametrize("reentrant", [False, True])
@on_the_host
def test_a_hook_that_comes_between_a_checkpoints_passes_changes_no_gradient(place, reentrant):
    fast, ids = checkpointed(pair(place)[1], reentrant), tokens(place)
    site, gradients = fast.model.layers[0].ffn_hc, []
    for hooks in (False, True):
        loss = fast(ids, labels=ids, use_cache=False).loss
        if hooks:
            site.input_norm.register_forward_hook(lambda *_: None)
        loss.backward()
        gradients.append(site.fn.grad)
        fast.zero_grad()
    assert relative_error(*gradients) < 0.03


@pytest.mark.parametrize(
    ("first", "reentrant", "outputs"),
    [(True, None, None), (False, None, BF16), (True, True, None), (False, False, None)],
)
def test_fsdp2_with_mixed_precision_rounds_no_gate(place, ran, first, reentrant, outputs):
    def sharded(model):
        model = model if reentrant is None else checkpointed(model, reentrant)
        return wrappers.shard(model, model.model.layers, param_dtype=BF16, output_dtype=outputs)

    wide = tiny(place, torch.float32)
    rounded = ww.accelerate(copy.deepcopy(wide))
    for parameter in rounded.parameters():
        parameter.data = parameter.data.to(BF16)
    fast = sharded(ww.accelerate(wide)) if first else ww.accelerate(sharded(wide))
    got = step(fast)
    assert ran(backward=True) == CHAINED
    assert_same(got, step(rounded if reentrant is None else checkpointed(rounded, reentrant)))
    assert "fused across layers: model\n" in ww.summary(fast)


@pytest.mark.parametrize(
    ("policy", "launches"),
    [({}, CHAINED), ({"output_dtype": torch.float32}, BY_LAYER)],
    ids=["sites apart", "outputs cast"],
)
@on_the_host
def test_fsdp2_may_keep_the_sites_in_float32_or_cast_the_layers_outputs(place, ran, policy, launches):
    plain = tiny(place, torch.float32)
    exact, fast = step(plain), ww.accelerate(copy.deepcopy(plain))
    for model in (plain, fast):
        sites = [module for module in model.modules() if hasattr(module, "hc_mult")]
        for site in sites:
            fully_shard(site, mesh=wrappers.mesh(place))
        wrappers.shard(model, model.model.layers, param_dtype=BF16, **policy)
    assert_as_accurate(step(fast, bool(policy)), step(plain, bool(policy)), exact)
    assert ran() == launches


def test_the_checkpointed_model_compiles_with_its_layers_chained(place, ran):
    options = {"experts_implementation": "batched_mm", "layer_types": ["sliding_attention"] * 2}
    fast = checkpointed(pair(place, **options)[1], reentrant=False)
    with torch.no_grad():
        fast(tokens(place), output_hidden_states=True)  # leaves its hooks
    want = step(fast)
    ran(), ran(backward=True)
    torch.compiler.reset()
    assert_same(step(torch.compile(fast, fullgraph=True, backend="aot_eager")), want, 0.03)
    assert ran(backward=True) == CHAINED


@on_the_host
def test_shielded_gates_may_enter_and_leave_a_compiled_region(place):
    def turn(*tensors):
        return shields.shielded(shields.unshielded(tensors), BF16)

    given = [torch.randn(2, 3, 4, 4, requires_grad=True) for _ in range(4)]
    compiled = torch.compile(turn, fullgraph=True, backend="aot_eager")
    got = shields.unshielded(compiled(*compiled(*shields.shielded(given, BF16))))
    assert all(map(torch.equal, got, given))


def test_second_derivatives_are_as_accurate_as_the_plain_models(place):
    def curvature(model):
        ids, weight = tokens(place), model.model.layers[0].ffn_hc.fn
        (gradient,) = torch.autograd.grad(model(ids, labels=ids).loss, weight, create_graph=True)
        return torch.autograd.grad(gradient.float().square().sum(), weight)[0]

    plain, fast = pair(place)
    exact = curvature(copy.deepcopy(plain).float())
    assert relative_error(curvature(fast), exact) < 2 * relative_error(curvature(plain), exact)


def halve_output(layer):
    layer.register_forward_hook(lambda _, __, streams: streams / 2)


def halve_input(module):
    module.register_forward_pre_hook(lambda _, args: (args[0] / 2,))


def wrap_forward(layer):
    forward = layer.forward
    layer.forward = lambda streams, **keywords: forward(streams, **keywords) / 2


def checkpoint_one_tensor(model):
    model._set_gradient_checkpointing(True, lambda function, streams: function(streams) / 2)


ONE_SITE_APART = CHAINED + Counter(project=1, sinkhorn=1, pre_mix=1, post_mix=1) - Counter(step=1)
CHANGES = {
    "a hook on a layer": (lambda model: halve_output(model.layers[0]), BY_LAYER),
    "a hook before a layer": (lambda model: halve_input(model.layers[1]), BY_LAYER),
    "a layer's own forward": (lambda model: wrap_forward(model.layers[1]), BY_LAYER),
    "a wrapped layer": (lambda model: model.layers.append(checkpoint_wrapper(model.layers.pop(1))), BY_LAYER),
    "another checkpoint function": (checkpoint_one_tensor, BY_LAYER),
    "a hook on a site": (lambda model: halve_input(model.layers[0].ffn_hc), ONE_SITE_APART),
    "a hook on the head": (lambda model: halve_input(model.hc_head), CHAINED),
    "a hook on a site's norm": (
        lambda model: halve_output(model.layers[0].ffn_hc.input_norm),
        CHAINED + Counter(post_mix=1) - Counter(step=1),
    ),
}


@pytest.mark.parametrize("name", CHANGES)
@on_the_host
def test_what_reads_the_streams_gets_them_finished(place, ran, name):
    (change, launches), (plain, fast) = CHANGES[name], pair(place)
    change(plain.float().model), change(fast.model)
    got, want = (model(tokens(place), use_cache=False).logits for model in (fast, plain))
    assert relative_error(got, want) < 0.02
    assert ran() == launches


@on_the_host
def test_float32_and_modes_get_the_models_own_bits(place, ran):
    plain, fast = pair(place)
    with FlopCounterMode(display=False):
        assert torch.equal(fast(tokens(place)).logits, plain(tokens(place)).logits)
    assert_same(step(fast.float()), step(plain.float()))
    assert not ran()


@on_the_host
def test_the_model_keeps_its_state_and_signature_and_is_pickled_and_restored(place, ran):
    plain = tiny(place)
    fast = copy.deepcopy(plain)
    parameters = dict(fast.named_parameters())
    ww.accelerate(fast)
    assert list(fast.state_dict()) == list(plain.state_dict())
    assert all(parameter is parameters[name] for name, parameter in fast.named_parameters())
    assert inspect.signature(fast.model.forward) == inspect.signature(plain.model.forward)
    pickle.loads(pickle.dumps(fast))(tokens(place))
    assert ran() == CHAINED
    ww.restore(fast)
    assert list(map(type, fast.modules())) == list(map(type, plain.modules()))
    assert torch.equal(fast(tokens(place)).logits, plain(tokens(place)).logits)
    assert "_hc" in left_alone(fast, "not accelerated")


def test_summary_names_the_sites_and_their_fusions(place):
    fast = pair(place)[1]
    fast.model.hc_head.float()
    lines = dict(line.partition(" ")[2].split(": ", 1) for line in ww.summary(fast).splitlines()[:-1])
    assert {"model.layers.*.attn_hc", "model.layers.*.ffn_hc", "model.hc_head"} < set(
        lines["served"].split(", ")
    )
    assert lines["hyper-connections fused"] == "model.layers.*"
    assert lines["hyper-connections fused across layers"] == "model"
    assert not [
        line for line in ww.summary(fast.float()).splitlines() if "_hc" in line and " served: " in line
    ]


def with_other_code(cls):
    return type(cls.__name__, (cls,), {"forward": lambda *args, **keywords: cls.forward(*args, **keywords)})


@pytest.mark.parametrize(
    ("kind", "reason", "names", "launches"),
    [
        ("HyperConnection", "hyper-connections with other", "ffn_hc", Counter(head=1)),
        ("HyperHead", "hyper-connections with other", "model.hc_head", CHAINED - Counter(head=1)),
        ("DecoderLayer", "other code around", "model.layers.*", APART),
        ("V4Model", "other code around", "model", BY_LAYER),
        ("UnweightedRMSNorm", "its norm has hooks or other code", "model.hc_head", Counter(post_mix=4)),
    ],
)
@on_the_host
def test_a_variant_is_left_alone_and_summary_says_so(place, ran, kind, reason, names, launches):
    plain = tiny(place)
    fast = copy.deepcopy(plain)
    for module in fast.modules():
        if type(module).__name__.endswith(kind):
            module.__class__ = with_other_code(type(module))
    assert left_alone(ww.accelerate(fast), reason).endswith(names)
    assert relative_error(fast(tokens(place)).logits, plain.float()(tokens(place)).logits) < 0.02
    assert ran() == launches


@on_the_host
def test_three_streams_are_left_alone(place, ran):
    plain, fast = pair(place, hc_mult=3)
    assert left_alone(fast, "the stream count is 3").endswith("ffn_hc, model.hc_head")
    assert relative_error(fast(tokens(place)).logits, plain.float()(tokens(place)).logits) < 0.02
    assert not ran()


@pytest.mark.parametrize(
    ("family", "name", "launches"), [("glm5_next", "Glm5NextText", 3), ("hy_v4", "HYV4", 0)]
)
@on_the_host
def test_another_familys_site_is_served_only_if_it_has_the_same_code(place, ran, family, name, launches):
    home = import_module(f"transformers.models.{family}.modeling_{family}")
    site = getattr(home, f"{name}HyperConnection")(getattr(transformers, f"{name}Config")(hidden_size=64))
    for parameter in site.to(place).parameters():
        nn.init.normal_(parameter, std=0.2)
    x = torch.randn(2, 12, 4, 64, device=place, dtype=BF16)
    want = site(x)
    for got, expected in zip(ww.accelerate(site)(x), want, strict=True):
        assert got.dtype == expected.dtype
        assert relative_error(got, expected) < 0.01
    assert ran().total() == launches
    assert bool(left_alone(site, "hyper-connections with other code")) == (not launches)


@on_the_host
def test_a_stored_model_loads_accelerated(ran):
    saved = torch.load(Path(__file__).parents[1] / "fixtures/pickles-v2/deepseek.pt", weights_only=False)
    model = saved["model"]
    for old, fresh in zip(model.modules(), type(model)(model.config).modules(), strict=True):
        vars(old).update(vars(fresh) | vars(old))  # those that a later transformers needs
    assert relative_error(model(tokens("cpu"), use_cache=False).logits, saved["output"]) < 0.03
    assert ran() == CHAINED - Counter(step=2)
