"""The binding's shortcuts do what the general path does, and leave to it all that they must."""

import itertools
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.overrides import BaseTorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

import warpwright as ww

NAMES = ("shortcut_linear", "shortcut_matmul")


@pytest.fixture
def taken(device, monkeypatch):
    """For each call that was offered to a shortcut, whether it took it."""
    answers = []

    def noting(shortcut, *arguments):
        answers.append((result := shortcut(*arguments)) is not None)
        return result

    for name in NAMES:
        monkeypatch.setattr(ww._core, name, partial(noting, getattr(ww._core, name)))
    return answers


@pytest.fixture
def compare(device, monkeypatch):
    def outcome(call, tensors):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(id(t)) or t, lambda t: t):
            y = call()
        leaves = [tensor for tensor in tensors if tensor.requires_grad]
        assert y.requires_grad == bool(leaves)
        if not leaves:
            return [y], saved
        gradients = torch.autograd.grad(y, leaves, y.detach())
        return [y, *gradients], (saved, y.grad_fn.rule, [each.stride() for each in gradients])

    def check(call, tensors):
        for wanted in itertools.product((False, True), repeat=len(tensors)):
            for tensor, wants in zip(tensors, wanted, strict=True):
                tensor.requires_grad_(wants)
            quick, quick_notes = outcome(call, tensors)
            with monkeypatch.context() as patch:
                for name in NAMES:
                    patch.setattr(ww._core, name, lambda *_: None)
                general, general_notes = outcome(call, tensors)
            assert quick_notes == general_notes
            assert all(torch.equal(*pair) for pair in zip(quick, general, strict=True))

    return check


@pytest.mark.parametrize("layout", ["rows", "columns", "one row", "one column", "parts"])
def test_linear_saves_and_gives_what_the_general_path_does(randn, compare, taken, layout):
    weights = {
        "rows": (randn(24, 32),),
        "columns": (randn(32, 24).T,),
        "one row": (randn(32, 1).T,),
        "one column": (randn(1, 24).T,),
        "parts": (randn(16, 32), randn(8, 32)),
    }[layout]
    n, k = sum(map(len, weights)), weights[0].shape[1]
    x, bias, residual = randn(2, 4, k), randn(n), randn(2, 4, n)
    compare(lambda: ww.linear(x, weights), (x, *weights))
    compare(lambda: ww.linear(x, weights, bias, residual=residual), (x, *weights, bias, residual))
    assert set(taken) == {True}


@pytest.mark.parametrize(
    ("left", "right"), [((16,), (16, 8)), ((2, 4, 16), (16, 8)), ((2, 4, 16), (2, 16, 8))]
)
def test_matmul_saves_and_gives_what_the_general_path_does(randn, compare, taken, left, right):
    a, b = randn(*left), randn(*right)
    compare(lambda: ww.matmul(a, b), (a, b))
    assert taken == [True] * 4


def test_an_activation_is_fused_only_where_no_gradient_is_recorded(randn, taken):
    x, weight = randn(8, 16), torch.nn.Parameter(randn(8, 16))
    with torch.no_grad():
        assert not ww.linear(x, weight, activation="relu").requires_grad
    assert ww.linear(x, weight, activation="relu").requires_grad
    assert taken == [True, False]


@pytest.mark.parametrize("call", [ww.linear, ww.matmul])
def test_a_shortcut_follows_the_options(host, call):
    x = torch.ones(8, 8)
    with ww.options(sm_limit=7, batch_invariant=True):
        call(x, x)
    assert host.last_settings() == (False, 7, True)


@pytest.mark.parametrize("call", [ww.linear, ww.matmul])
def test_a_changed_input_is_noticed_by_the_backward_pass(randn, taken, call):
    x = randn(8, 8)
    y = call(x, randn(8, 8, grad=True))
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    assert taken == [True]


def inside(make_context):
    def run(step, x):
        with make_context():
            step(x)

    return run


def in_a_backward_pass(step, x):
    leaf = x.detach().requires_grad_()
    leaf.register_hook(step)
    leaf.backward(x)


class Marked(torch.Tensor):
    pass


DETOURS = {
    "function mode": inside(BaseTorchFunctionMode),
    "dispatch mode": inside(lambda: FlopCounterMode(display=False)),
    "forward AD": inside(forward_ad.dual_level),
    "profiler": inside(torch.autograd.profiler.profile),
    "jit.trace": lambda step, x: torch.jit._trace.trace(step, x, check_trace=False),
    "vmap": lambda step, x: torch.vmap(lambda row: row + step(x))(x),
    "backward": in_a_backward_pass,
    "subclass": lambda step, x: step(x.as_subclass(Marked)),
    "negative view": lambda step, x: step(torch._neg_view(x)),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", DETOURS)
def test_a_shortcut_is_closed_to_what_needs_more(randn, name):
    plain, answers = randn(8, 8), []

    def step(x):
        for pair in ((x, plain), (plain, x)):
            answers.append(ww._core.shortcut_matmul(*pair, "auto", print))
        for first, *rest in ((x, plain, None), (plain, x, None), (plain, plain, x)):
            answers.append(ww._core.shortcut_linear(first, (rest[0],), None, rest[1], "none", "auto", print))
        return x + 1

    DETOURS[name](step, plain)
    step(plain)
    assert [answer is None for answer in answers] == [True] * 5 + [False] * 5
