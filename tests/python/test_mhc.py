"""Tests that take `place` run on the GPU, and on the CPU with the reference in the kernels' place."""

import copy
import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
import wrappers
from mhc_reference import INPUTS, as_tuple, exact, host_launch, plain, sample, widened
from torch import nn
from torch.utils.checkpoint import checkpoint

import warpwright as ww
from warpwright import mhc

ROOT = Path(__file__).parents[2]
ON_HOPPER = [pytest.mark.gpu, pytest.mark.hopper]


def on_hopper(test):
    return pytest.mark.gpu(pytest.mark.hopper(test))


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(ww._core, "mhc_launch", host_launch)
    monkeypatch.setattr(ww._checks, "DEVICE_TYPE", "cpu")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=ON_HOPPER)])
def place(request):
    if request.param == "cpu":
        request.getfixturevalue("stand_in")
    return request.param


def assert_near(got, want, bound, what=""):
    assert got.shape == want.shape, what
    assert (got.double() - want.double()).norm() <= bound * want.double().norm(), what


def assert_matches_float64(op, tensors, **options):
    dtype, wide = next(iter(tensors.values())).dtype, widened(tensors)
    got, want = as_tuple(getattr(mhc, op)(**tensors, **options)), exact(op, dtype, **wide, **options)
    for output, expected in zip(got, want, strict=True):
        assert_near(output, expected, 3e-3 if output.dtype == torch.bfloat16 else 1e-3)
    upstream = [torch.randn_like(output) for output in got]
    # One output's gradient can drown another's, so each is also taken alone.
    for given in [upstream] + [[g * (g is chosen) for g in upstream] for chosen in upstream]:
        ours = torch.autograd.grad(got, list(tensors.values()), given, retain_graph=True)
        theirs = torch.autograd.grad(
            want, list(wide.values()), [g.double() for g in given], retain_graph=True
        )
        for name, gradient, expected in zip(tensors, ours, theirs, strict=True):
            assert_near(gradient, expected, 5e-2 if name == "alpha" else 1e-2, name)


@pytest.mark.parametrize("op", INPUTS)
@pytest.mark.parametrize(
    ("tokens", "hidden", "streams", "dtype"),
    [
        ((), 8, 4, torch.bfloat16),
        ((3,), 72, 8, torch.bfloat16),
        ((4, 25), 64, 2, torch.float16),
        ((555,), 328, 4, torch.bfloat16),
    ],
)
def test_outputs_and_gradients_match_float64(place, op, tokens, hidden, streams, dtype):
    tensors = sample(op, tokens, hidden, place, streams, dtype, optional=True)
    assert_matches_float64(op, tensors, **({"streams": streams} if op == "expand" else {}))


@pytest.mark.parametrize("op", INPUTS)
def test_second_derivatives_and_batched_gradients_match_float64(place, op):
    def derivatives(outputs, inputs):
        given = [g.to(output.dtype) for g, output in zip(upstream, outputs, strict=True)]
        batched = torch.autograd.grad(outputs, inputs, given, retain_graph=True, is_grads_batched=True)
        loss = sum((output * g[0]).double().square().sum() for output, g in zip(outputs, given, strict=True))
        first = torch.autograd.grad(loss, inputs, create_graph=True)
        return *batched, *torch.autograd.grad(sum(g.double().square().sum() for g in first), inputs)

    tensors = sample(op, (9,), 64, place, optional=True)
    options = {"norm_eps": 0.5, "pre_eps": 0.1, "sinkhorn_eps": 0.02, "post_multiplier": 3, "iterations": 2}
    options = options if op.endswith("step") else {}
    wide, outputs = widened(tensors), as_tuple(getattr(mhc, op)(**tensors, **options))
    upstream = [torch.randn_like(torch.stack([output] * 2)) for output in outputs]
    want = derivatives(exact(op, torch.bfloat16, **wide, **options), list(wide.values()))
    for got, expected in zip(derivatives(outputs, list(tensors.values())), want, strict=True):
        assert_near(got, expected, 3e-2)


def test_a_step_expects_collectives_once_several_ranks_train(place, monkeypatch):
    seen, launch = [], ww._core.mhc_launch
    monkeypatch.setattr(ww._settings, "_DEFAULT", ww._settings.Settings())
    monkeypatch.setattr(ww._settings, "_rank_count", lambda: 2)
    monkeypatch.setattr(
        ww._core, "mhc_launch", lambda *given: (seen.append(given[-1].beside_collectives), launch(*given))[1]
    )
    for _ in range(2):
        mhc.step(**sample("step", (5,), 16, place))[1].sum().backward()
    assert seen == [False, True, True, True]


def test_the_constants_reach_the_kernels(place):
    constants = {"norm_eps": 0.5, "pre_eps": 0.1, "sinkhorn_eps": 0.02, "post_multiplier": 3, "iterations": 2}
    assert_matches_float64("step", sample("step", (5,), 16, place), **constants)


def test_logits_of_size_100_match_float64_and_give_finite_gradients(place):
    logits = (100 * torch.randn(500, 4, 4, device=place)).requires_grad_()
    assert_matches_float64("sinkhorn", {"logits": logits})
    res = mhc.sinkhorn(logits, sinkhorn_eps=0)
    assert res.isfinite().all()
    assert torch.autograd.grad(res, logits, torch.randn_like(res))[0].isfinite().all()


@pytest.mark.parametrize("op", INPUTS)
def test_no_tokens_give_empty_outputs_and_zero_gradients(place, op):
    tensors = sample(op, (2, 0), 16, place, optional=True)
    outputs = as_tuple(getattr(mhc, op)(**tensors))
    assert all(output.shape[:2] == (2, 0) for output in outputs)
    gradients = torch.autograd.grad([output.sum() for output in outputs], list(tensors.values()))
    assert not any(gradient.any() for gradient in gradients)


def test_strided_and_shifted_tensors_give_the_same_bits(place):
    tensors = {name: t.detach() for name, t in sample("step", (7,), 24, place, optional=True).items()}
    shifted = {name: torch.cat([t.new_zeros(1), t.flatten()])[1:].view_as(t) for name, t in tensors.items()}
    strided = {name: torch.stack([t, t], -1)[..., 0] for name, t in tensors.items()}
    for awkward in (shifted, strided):
        assert all(map(torch.equal, mhc.step(**awkward), mhc.step(**tensors)))


def test_lazy_inputs_and_gradients_count_as_their_values(place):
    y = torch.randn(3, 16, device=place).bfloat16().requires_grad_()
    x = mhc.expand(torch._neg_view(y))
    assert torch.equal(x, -y[:, None].expand(3, 4, 16))
    zero = torch._efficientzerotensor(x.shape, dtype=x.dtype, device=place)
    assert not torch.autograd.grad(x, y, zero)[0].any()


def test_a_step_keeps_little_beyond_its_inputs_and_outputs(place):
    tensors, kept = sample("step", (10,), 512, place), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        outputs = mhc.step(**tensors)
    known = {tensor.data_ptr() for tensor in (*tensors.values(), *outputs)}
    assert 0 < sum(tensor.nbytes for tensor in kept if tensor.data_ptr() not in known) <= 10 * 128


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.zeros(3, 16, 4).bfloat16()}, r"x has shape \(3, 16, 4\).*transpose"),
        ({"x": torch.zeros(3, 3, 16).bfloat16()}, "n 2, 4 or 8"),
        ({"x": torch.zeros(3, 4, 12).bfloat16()}, "hidden size is 12"),
        ({"x": torch.zeros(3, 4, 16)}, "x is torch.float32"),
        ({"y": torch.zeros(3, 16).half()}, "y is torch.float16"),
        ({"y": torch.zeros(2, 16).bfloat16()}, r"y has shape \(2, 16\)"),
        ({"y": None}, "y must be a tensor"),
        ({"res": torch.zeros(3, 4, 4).bfloat16()}, "res is torch.bfloat16, but must be torch.float32"),
        ({"weight": torch.zeros(64, 24)}, r"must be \(24, 64\)"),
        ({"beta": torch.zeros(24, device="meta")}, "beta is on meta"),
        ({"bias": torch.zeros(8)}, "bias has shape"),
        ({"iterations": 0}, "iterations"),
        ({"norm_eps": -1}, "norm_eps is -1"),
        ({"post_multiplier": float("nan")}, "post_multiplier"),
        ({}, "needs CUDA tensors"),
    ],
)
def test_a_bad_argument_is_refused_by_name(change, message):
    with pytest.raises(ValueError, match=message):
        mhc.step(**sample("step", (3,), 16, "cpu") | change)


def stack_of(count, place, **options):
    sites = nn.Sequential(
        *(mhc.HyperConnection(nn.Linear(32, 32).bfloat16(), 32, **options) for _ in range(count))
    )
    for site in sites:
        nn.init.ones_(site.alpha)
    return sites.to(place)


@pytest.mark.parametrize("delayed", [False, True])
def test_a_chained_stack_follows_the_definition(place, delayed):
    sites = stack_of(3, place, delayed=delayed)
    x = want = sample("pre_mix", (2, 9), 32, place)["x"]
    earlier = torch.eye(4, device=place)[0]
    for site in sites:
        pre, post, logits = plain.project(want, site.weight, site.alpha, site.beta)
        y = site.sublayer(plain.pre_mix(want, earlier if delayed else pre))
        want, earlier = plain.post_mix(want, y, post, plain.sinkhorn(logits)), pre

    leaves, upstream = [x, *sites.parameters()], torch.randn_like(want)
    expected = torch.autograd.grad(want, leaves, upstream)
    for got in [sites(mhc.Carry(x)).finish()] + ([] if delayed else [sites(x)]):
        assert_near(got, want, 1e-2)
        for gradient, wanted in zip(torch.autograd.grad(got, leaves, upstream), expected, strict=True):
            assert_near(gradient, wanted, 0.1 if wanted.numel() == 3 else 3e-2)


def test_modules_refuse_what_they_cannot_do(stand_in):
    x = torch.zeros(1, 4, 32).bfloat16()
    delayed, usual = stack_of(1, "cpu", delayed=True), stack_of(1, "cpu")
    with pytest.raises(ValueError, match="pass it a Carry"):
        delayed(x)
    with pytest.raises(ValueError, match="all be delayed"):
        usual(delayed(mhc.Carry(x)))
    with pytest.raises(ValueError, match="must return a tensor, not tuple"):
        mhc.HyperConnection(lambda u: (u, None), 32)(x)
    with pytest.raises(ValueError, match="stream count is 3"):
        mhc.Head(32, 3)


def test_a_converted_model_with_further_arguments_trains(place):
    site = mhc.HyperConnection(lambda u, gain, *, shift: u * gain + shift, 32).to(place, torch.bfloat16)
    head = mhc.Head(32).to(place, torch.bfloat16)
    with torch.autocast(place, torch.bfloat16):
        u = head(site(mhc.Carry(mhc.expand(torch.randn(5, 32, device=place))), 2, shift=1))
    u.square().sum().backward()
    assert all(parameter.grad.any() for parameter in (*site.parameters(), *head.parameters()))


def test_checkpointing_gives_the_same_gradients(place):
    sites, x = stack_of(3, place), sample("pre_mix", (6,), 32, place)["x"]
    carry = mhc.Carry(x)
    for site in sites:
        carry = checkpoint(site, carry, use_reentrant=False)
    ours, theirs = (torch.autograd.grad(c.finish().sum(), x)[0] for c in (carry, sites(mhc.Carry(x))))
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_carry_trains_under_the_mixed_precision_of_fsdp2(place, delayed, checkpoints):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            # One unit is a site, and the other a block that holds one.
            first, second = stack_of(2, place, delayed=delayed)
            self.units = nn.ModuleList([first, nn.Sequential(second), mhc.Head(32).to(place)])

        def forward(self, carry, checkpoints=False):
            for unit in self.units:
                carry = checkpoint(unit, carry, use_reentrant=False) if checkpoints else unit(carry)
            return carry

    def sharded():
        model = copy.deepcopy(plain_model).float()
        return wrappers.shard(model, model.units, param_dtype=torch.bfloat16)

    def run(model, **options):
        output = model(mhc.Carry(x), **options)
        return output, *torch.autograd.grad(output, x, upstream)

    plain_model, x = Model().bfloat16(), sample("pre_mix", (16,), 32, place)["x"]
    upstream = torch.randn_like(x[:, 0])
    got = run(sharded(), checkpoints=checkpoints)
    for ours, unchecked, unsharded in zip(got, run(sharded()), run(plain_model), strict=True):
        assert torch.equal(ours, unchecked)
        assert_near(ours, unsharded, 2e-2)


def test_a_stack_traces_into_one_graph(place):
    sites, x = stack_of(2, place), sample("pre_mix", (6,), 32, place)["x"]

    def run(x):
        return sites(mhc.Carry(x)).finish()

    compiled = torch.compile(run, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(x), run(x))
    if place == "cuda":  # the stand-in's backward needs autograd, which is off inside an operator
        assert torch.equal(*(torch.autograd.grad(f(x).square().sum(), x)[0] for f in (compiled, run)))


def test_shapes_are_known_on_the_meta_device():
    tensors = sample("step", (2, 3), 16, "meta")
    outputs = mhc.step(**tensors)
    assert [tuple(output.shape[2:]) for output in outputs] == [(4, 16), (16,), (4,), (4, 4)]
    assert torch.autograd.grad(outputs[1].sum(), tensors["weight"])[0].shape == (24, 64)


def step_and_gradients(tensors):
    outputs = mhc.step(**tensors)
    return [t.detach() for t in (*outputs, *torch.autograd.grad(outputs, list(tensors.values()), outputs))]


@on_hopper
@pytest.mark.parametrize("tokens", [8, 3001])
def test_graphs_replay_on_new_inputs_side_by_side_with_the_same_bits(tokens):
    sets = [sample("step", (tokens,), 2880, "cuda", optional=True) for _ in range(2)]
    graphs, results = [torch.cuda.CUDAGraph() for _ in sets], []
    step_and_gradients(copy.deepcopy(sets[0]))
    for graph, tensors in zip(graphs, sets, strict=True):
        with torch.cuda.graph(graph):
            results.append(step_and_gradients(tensors))
        tensors["x"].detach().neg_()
    torch.cuda.synchronize()
    streams = [torch.cuda.Stream() for _ in graphs]
    for graph, stream in [*zip(graphs, streams, strict=True)] * 20:
        with torch.cuda.stream(stream):
            graph.replay()
    torch.cuda.synchronize()
    for tensors, replayed in zip(sets, results, strict=True):
        assert all(map(torch.equal, replayed, step_and_gradients(copy.deepcopy(tensors))))


@on_hopper
def test_a_nan_stays_in_its_token():
    tensors = sample("step", (1000,), 1024, "cuda")
    tensors["y"].detach().view(torch.int16)[77, 5] = -1  # every bit set, like a sum that has not arrived
    for output in mhc.step(**tensors):
        assert output.isnan().flatten(1).any(1).nonzero().flatten().tolist() == [77]


@on_hopper
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_weights_and_gradients_far_outside_the_range_of_fp16_keep_their_precision(dtype):
    tensors = sample("project", (40,), 256, "cuda", dtype=dtype)
    tensors["weight"].detach().mul_(1e-9)
    tensors["alpha"].detach().mul_(1e9)
    assert_matches_float64("project", tensors)


@on_hopper
def test_a_token_has_the_same_bits_in_any_batch_when_asked():
    tensors = sample("step", (700,), 2880, "cuda")
    few = tensors | {name: tensors[name][500:503] for name in ("x", "y", "post", "res")}
    with ww.options(batch_invariant=True):
        for part, whole in zip(mhc.step(**few), mhc.step(**tensors), strict=True):
            assert torch.equal(part, whole[500:503])


@on_hopper
def test_tuning_stores_winners_for_both_directions():
    tensors = sample("step", (300,), 512, "cuda")
    with ww.tuning():
        step_and_gradients(tensors)
    before = ww.stats()
    step_and_gradients(tensors)
    assert ww.stats() == before | {"hits": before["hits"] + 2}
    assert_matches_float64("step", tensors)


@on_hopper
def test_the_example_learns_like_its_twin(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example"])
    assert runpy.run_path(str(ROOT / "examples/mhc_transformer.py"))["main"]() == 0
    first, *_, last = (float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[1:-1])
    assert last < first / 2


def test_the_page_runs(place):
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs/mhc.md").read_text(), re.DOTALL | re.MULTILINE
    )
    names = {}
    exec("\n".join(blocks).replace('"cuda"', repr(place)), names)
    assert names["sites"][0].weight.grad.any()
