"""The binding's whole backward passes of `linear` and `matmul` launch what the general paths do."""

import itertools
from functools import partial

import pytest
import torch
from reference import exact_linear, relative_error

import warpwright as ww

BINDINGS = ("linear_backward", "matmul_backward")


@pytest.fixture
def taken(device, monkeypatch):
    """For each backward pass that was offered to the binding, whether it took it."""
    answers = []

    def noting(backward, *arguments):
        result = backward(*arguments)
        answers.append(result is not None)
        return result

    for name in BINDINGS:
        monkeypatch.setattr(ww._core, name, partial(noting, getattr(ww._core, name)))
    return answers


@pytest.fixture
def check_gradients(request, device, launches, monkeypatch):
    """Checks the gradients of `y` against the general path's and those of `want`."""
    problems = request.getfixturevalue("host").take_launched if device == "cpu" else set

    def check(y, want, tensors, upstream, bias=None):
        leaves = [t for t in tensors if t is not None and t.requires_grad]

        def backward():
            problems()
            before = launches()
            gradients = torch.autograd.grad(y, leaves, upstream, retain_graph=True)
            return gradients, (problems(), launches() - before)

        quick, quick_work = backward()
        with monkeypatch.context() as patch:
            for name in BINDINGS:
                patch.setattr(ww._core, name, lambda *_: None)
            general, general_work = backward()
        assert quick_work == general_work
        exact = torch.autograd.grad(want, leaves, upstream.double())
        for leaf, ours, theirs, true in zip(leaves, quick, general, exact, strict=True):
            assert (ours.shape, ours.dtype) == (leaf.shape, leaf.dtype)
            if leaf is not bias:  # the order of its sum is PyTorch's choice
                assert torch.equal(ours, theirs)
                assert ours.squeeze().stride() == theirs.squeeze().stride()
            assert relative_error(ours, true) < 0.02 if true.any() else not ours.any()

    return check


@pytest.fixture
def compare(check_gradients):
    def check(x, weights, bias, residual, upstream):
        y, want = (call(x, weights, bias, residual=residual) for call in (ww.linear, exact_linear))
        check_gradients(y, want, (x, *weights, bias, residual), upstream, bias)

    return check


@pytest.fixture
def compare_matmul(check_gradients):
    return lambda a, b, upstream: check_gradients(ww.matmul(a, b), a.double() @ b.double(), (a, b), upstream)


def layouts(randn, m, n):
    return randn(m, n), randn(n, m).T, randn(m, n + 16)[:, 8:-8]


@pytest.mark.parametrize("rows", [(), (1,), (8,), (2, 4), (1, 1)], ids=str)
@pytest.mark.parametrize("widths", [(24,), (16, 8, 24)], ids=str)
def test_any_choice_of_gradients(randn, compare, taken, rows, widths):
    for of_x, *of_weights in itertools.product((False, True), repeat=1 + len(widths)):
        weights = tuple(randn(n, 32, grad=wants) for n, wants in zip(widths, of_weights, strict=True))
        x, bias, shape = randn(*rows, 32, grad=of_x), randn(sum(widths), grad=True), (*rows, sum(widths))
        compare(x, weights, bias, randn(*shape, grad=of_x), randn(*shape))
    assert taken == [True] * 2 ** (1 + len(widths))


@pytest.mark.parametrize("of_x", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_transposed_and_padded_tensors(randn, compare, taken, of_x, dtype):
    randn = partial(randn, dtype=dtype)
    for x, weight, upstream in itertools.product(*(layouts(randn, *s) for s in ((8, 32), (24, 32), (8, 24)))):
        compare(x.requires_grad_(of_x), (weight.requires_grad_(),), None, None, upstream)
    for upstream in layouts(randn, 8, 24):
        weights = tuple(randn(n, 32, grad=True) for n in (16, 8))
        compare(randn(8, 32, grad=of_x), weights, None, None, upstream)
    assert taken == [True] * 30


def test_sizes_of_one(randn, compare, taken):
    for m, n, k in itertools.product((1, 8), repeat=3):
        for weight in (randn(n, k), randn(k, n).T):
            compare(randn(m, k, grad=True), (weight.requires_grad_(),), None, None, randn(m, n))
    assert taken == [True] * 16


def test_what_needs_a_copy_or_is_empty_is_declined(randn, compare, taken):
    x, weight, upstream = randn(2, 4, 16), randn(24, 16), randn(2, 4, 24)
    cases = [
        (x, (weight,), randn().expand(2, 4, 24)),
        (x, (weight,), randn(4, 2, 24).transpose(0, 1)),
        (x, (weight,), randn(2, 4, 48)[..., ::2]),
        (randn(4, 2, 16).transpose(0, 1), (weight,), upstream),
        (x, (weight[:8], randn(16, 32)[:, ::2]), upstream),
        (x, (weight, weight[:0]), upstream),
        (x[:0], (weight,), upstream[:0]),
        (x, (weight[:0],), upstream[..., :0]),
        (x[..., :0], (weight[:, :0],), upstream),
    ]
    for given, weights, grad in cases:
        trained = tuple(each.detach().requires_grad_() for each in weights)
        compare(given.detach().requires_grad_(), trained, randn(grad.shape[-1], grad=True), None, grad)
    assert taken == [False] * len(cases)


@pytest.mark.parametrize(("of_a", "of_b"), [(True, False), (False, True), (True, True)])
def test_matmul_in_any_layout(randn, compare_matmul, taken, of_a, of_b):
    cases = [*itertools.product(*(layouts(randn, *shape) for shape in ((8, 32), (32, 24), (8, 24))))]
    cases += [(randn(*rows, 32), randn(32, 24), randn(*rows, 24)) for rows in ((), (2, 4), (1, 1))]
    for m, n, k in itertools.product((1, 8), repeat=3):
        cases += [(randn(m, k), b, randn(m, n)) for b in (randn(k, n), randn(n, k).T)]
    for a, b, upstream in cases:
        compare_matmul(a.requires_grad_(of_a), b.requires_grad_(of_b), upstream)
    assert taken == [True] * len(cases)


def test_matmul_declines_what_needs_a_copy_or_is_empty(randn, compare_matmul, taken):
    a, b, upstream = randn(2, 4, 16), randn(16, 24), randn(2, 4, 24)
    cases = [
        (a, b, randn().expand(2, 4, 24)),
        (randn(4, 2, 16).transpose(0, 1), b, upstream),
        (a, randn(16, 48)[:, ::2], upstream),
        (a[:0], b, upstream[:0]),
        (a[..., :0], b[:0], upstream),
    ]
    for left, right, grad in cases:
        compare_matmul(left.detach().requires_grad_(), right.detach().requires_grad_(), grad)
    compare_matmul(a.requires_grad_(), randn(2, 16, 24, grad=True), upstream)  # a batch is not offered
    assert taken == [False] * len(cases)


CALLS = {"linear": ww.linear, "matmul": lambda x, weight: ww.matmul(x, weight.T)}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("precision", "dtype"), [("high", "tf32"), ("highest", "fp32")])
def test_float32_follows_pytorchs_precision_in_both_passes(host, name, precision, dtype):
    x, weight = torch.randn(8, 16, requires_grad=True), torch.randn(24, 16, requires_grad=True)
    host.take_launched()
    torch.set_float32_matmul_precision(precision)
    try:
        CALLS[name](x, weight).backward(torch.randn(8, 24))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert [problem.split()[2] for problem in host.take_launched()] == [dtype] * 3


@pytest.mark.parametrize("name", CALLS)
def test_what_pytorch_must_see_is_not_offered(randn, taken, name):
    x, weight, upstream = randn(8, 16, grad=True), randn(24, 16, grad=True), randn(8, 24)
    y = CALLS[name](x, weight)
    assert torch.autograd.grad(y, x, upstream, create_graph=True)[0].requires_grad
    negated = torch.autograd.grad(y, x, torch._neg_view(upstream), retain_graph=True)[0]
    with torch.utils.flop_counter.FlopCounterMode(display=False):
        torch.autograd.grad(y, x, upstream, retain_graph=True)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
        torch.autograd.grad(y, x, upstream, retain_graph=True)
    assert taken == []
    assert relative_error(torch.autograd.grad(y, x, upstream)[0], -negated) < 0.01
    assert taken == [True]
