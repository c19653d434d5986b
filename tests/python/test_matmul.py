import itertools
import random

import pytest
import torch
from reference import assert_close

import warpwright as ww


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((24, 40), (40, 16)),
        ((1, 107), (107, 105)),
        ((5, 1), (1, 7)),
        ((40,), (40,)),
        ((40,), (3, 40, 8)),
        ((3, 8, 40), (40,)),
        ((2, 3, 8, 16), (16, 24)),
        ((8, 16), (3, 16, 24)),
        ((3, 8, 16), (3, 16, 24)),
        ((2, 1, 8, 16), (3, 16, 24)),
        ((0, 16), (16, 8)),
        ((8, 16), (16, 0)),
        ((8, 0), (0, 16)),
        ((0, 8, 16), (0, 16, 8)),
    ],
)
def test_values_and_gradients_follow_pytorch(randn, left, right):
    a, b = randn(*left, grad=True), randn(*right, grad=True)
    want = a.double() @ b.double()
    with torch.no_grad():
        assert_close(ww.matmul(a, b), want)
    got = ww.matmul(a, b)
    assert_close(got, want)
    upstream = torch.randn_like(got)
    grads = torch.autograd.grad(got, (a, b), upstream), torch.autograd.grad(want, (a, b), upstream.double())
    for ours, theirs in zip(*grads, strict=True):
        assert_close(ours, theirs, roundings=3)


def scattered(rng, randn, shape):
    """A view with its axes in any order, and any of them padded, shifted, spaced or repeated."""
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([1, 1, 1, 2]) for _ in shape]
    view = randn(*(shape[axis] * steps[axis] + rng.choice([0, 0, 3, 8]) for axis in order))
    view = view.permute([order.index(axis) for axis in range(len(shape))])
    for axis, (size, step) in enumerate(zip(shape, steps, strict=True)):
        spaced = view[(slice(None),) * axis + (slice(None, None, step),)]
        view = spaced.narrow(
            axis, rng.randint(0, spaced.shape[axis] - size), 1 if rng.random() < 0.1 else size
        )
    return view.expand(shape)


def test_any_strides(randn):
    rng = random.Random(1)
    for _ in range(200):
        m, n, k = (rng.choice([1, 3, 8, 16]) for _ in range(3))
        batch = [rng.choice([1, 2, 3]) for _ in range(rng.randint(0, 2))]
        a = scattered(rng, randn, (*batch, m, k))
        b = scattered(rng, randn, (*rng.choice([batch, []]), k, n))
        want = a.double() @ b.double()
        assert_close(ww.matmul(a, b), want)
        out = scattered(rng, randn, want.shape)
        if 0 not in out.stride():
            assert ww.matmul(a, b, out=out) is out
            assert_close(out, want)


@pytest.mark.parametrize("layout", ["".join(pair) for pair in itertools.product("nt", repeat=2)])
def test_transposed_operands_are_not_copied(host, layout):
    a = torch.randn(8, 24) if layout[0] == "n" else torch.randn(24, 8).T
    b = torch.randn(24, 32)[:, :16] if layout[1] == "n" else torch.randn(16, 32).T[:24]
    ww.matmul(a, b)
    assert host.last_problem() == f"8x16x24 {layout} fp32 ldb=32"


def test_out_is_written_in_place_and_nothing_around_it(randn):
    a, b, frame = randn(8, 16), randn(16, 24), randn(10, 40).fill_(7)
    version = frame._version
    ww.matmul(a, b, out=frame[1:9, 8:32])
    assert frame._version > version
    assert_close(frame[1:9, 8:32], a.double() @ b.double())
    frame[1:9, 8:32] = 7
    assert (frame == 7).all()


def test_out_may_be_an_input_or_empty(randn):
    a, b = randn(16, 16), randn(16, 16)
    want = a.double() @ b.double()
    assert_close(ww.matmul(a, b, out=randn(0)), want)
    assert_close(ww.matmul(a, b, out=a), want)


def test_fp32_follows_pytorchs_precision_setting(host):
    a = torch.randn(8, 8)
    torch.set_float32_matmul_precision("high")
    try:
        ww.matmul(a, a)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert host.last_problem() == "8x8x8 nn tf32"
    ww.matmul(a, a)
    assert host.last_problem() == "8x8x8 nn fp32"


def test_bad_arguments_are_named(randn):
    a = randn(4, 8)
    for call, message in [
        (lambda: ww.matmul(a, a), r"\(4, 8\) and \(4, 8\)"),
        (lambda: ww.matmul(a, randn()), r"\(4, 8\) and \(\)"),
        (lambda: ww.matmul(randn(2, 4, 8), randn(3, 8, 4)), "do not broadcast"),
        (lambda: ww.matmul(a, a.T.float()), "b is torch.float32 but a is torch.bfloat16"),
        (lambda: ww.matmul(a.double(), a.T.double()), "a is torch.float64"),
        (lambda: ww.matmul(a, None), "b must be a tensor, not NoneType"),
        (lambda: ww.matmul([[1.0]], a), "a must be a tensor, not list"),
        (lambda: ww.matmul(a.float().to_sparse(), a.T.float()), "a must be dense"),
        (lambda: ww.matmul(a, a.T, backend="cublas"), "'cublas'; use auto, native, cublaslt"),
        (lambda: ww.matmul(a, a.T, out=randn(4, 5)), r"\(4, 5\) but the product has \(4, 4\)"),
        (lambda: ww.matmul(a, a.T, out=randn(4, 4).float()), "out is torch.float32"),
        (lambda: ww.matmul(a, randn(8, 4, grad=True), out=randn(4, 4)), "does not support gradients"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_cpu_tensors_are_refused():
    with pytest.raises(ValueError, match="a is on cpu, but warpwright needs CUDA tensors"):
        ww.matmul(torch.ones(2, 2), torch.ones(2, 2))
