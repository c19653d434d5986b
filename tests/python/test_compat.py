"""Each private name of PyTorch that the operators use still means what they take it to mean."""

import re
import threading
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from warpwright import _compat


def test_no_other_file_reaches_into_pytorch():
    private = re.compile(
        r"\btorch(\.\w+)*\._(?!_)|^from (torch|transformers)\S* import (.*\W)?_", re.MULTILINE
    )
    package = Path(_compat.__file__).parent
    assert [file.name for file in package.rglob("*.py") if private.search(file.read_text())] == ["_compat.py"]


def test_a_constant_function_is_marked_as_pytorch_marks_it():
    assert vars(_compat.constant_when_compiled(lambda: 0)) == vars(
        torch.compiler.assume_constant_result(lambda: 0)
    )


def test_autocast_is_noticed():
    with torch.autocast("cpu"):
        assert _compat.is_any_autocast_enabled()
    assert not _compat.is_any_autocast_enabled()


def test_the_allocator_makes_a_tensor_on_the_device_that_it_names(device):
    empty_strided, current_device = _compat.allocator(device == "cuda")
    made = empty_strided((2, 3), (1, 2), torch.float16)
    assert (made.shape, made.stride(), made.dtype) == ((2, 3), (1, 2), torch.float16)
    assert (made.device.type, made.device.index or 0) == (device, current_device())


def test_zero_tensors_are_noticed():
    assert _compat.is_zero_tensor(torch._efficientzerotensor(2))
    assert not _compat.is_zero_tensor(torch.zeros(2))


def test_a_backward_pass_is_noticed():
    x, seen = torch.ones((), requires_grad=True), [_compat.in_backward()]
    x.register_hook(lambda _: seen.append(_compat.in_backward()))
    x.backward()
    assert seen == [False, True]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_recomputation_finds_the_notes_of_its_forward_pass(reentrant):
    seen = []

    def block(x):
        running, recomputed = _compat.checkpoints()
        for notes in running + _compat.reentrant_checkpoints():
            notes["test"] = "noted"
        seen.append((_compat.may_be_in_checkpoint(), recomputed and recomputed["test"]))
        assert (_compat.recomputation_hook() is not None) == (recomputed is not None and not reentrant)
        return x.sin()

    checkpoint(block, torch.ones((), requires_grad=True), use_reentrant=reentrant).backward()
    assert seen == [(True, None), (True, "noted")]
    assert not _compat.may_be_in_checkpoint()


def test_each_autograd_function_has_a_number():
    numbers = []

    class Note(torch.autograd.Function):
        forward = staticmethod(lambda _ctx: numbers.append(_compat.autograd_function_number()))

    with torch.no_grad():
        Note.apply()
        Note.apply()
    assert len({*numbers, None}) == 3
    assert _compat.autograd_function_number() is None


def inside(make_context):
    def run(function, x):
        with make_context():
            function(x)

    return run


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("run", "watched", "transformed"),
    [
        (lambda function, x: function(x), False, False),
        (inside(BaseTorchFunctionMode), True, False),
        (inside(lambda: FlopCounterMode(display=False)), True, False),
        (inside(forward_ad.dual_level), True, True),
        (lambda function, x: torch.vmap(function)(x), True, True),
        (lambda function, x: torch.jit._trace.trace(function, x, check_trace=False), True, False),
        (lambda function, x: torch.compile(function, backend="eager", fullgraph=True)(x), True, False),
    ],
    ids=["nothing", "function mode", "dispatch mode", "forward AD", "vmap", "jit.trace", "compile"],
)
def test_watchers_are_noticed(run, watched, transformed):
    seen = []

    def look(x):
        seen.append((_compat.is_watched(), _compat.in_transform()))
        return x + 1

    run(look, torch.ones(2))
    assert seen == [(watched, transformed)]


def test_a_call_goes_on_below_autograd():
    library = torch.library.Library("warpwright_test", "FRAGMENT")
    library.define("double(Tensor x) -> Tensor")
    overload = torch.ops.warpwright_test.double.default
    library.impl("double", lambda x: x * 2, "CPU")
    library.impl(
        "double", lambda *given: _compat.below_autograd(overload, *given), "Autograd", with_keyset=True
    )
    result = overload(torch.ones((), requires_grad=True))
    assert result == 2 and not result.requires_grad


def test_a_function_is_applied_without_its_python_wrapper():
    class Double(torch.autograd.Function):
        forward = backward = staticmethod(lambda _ctx, x: x * 2)

    x = torch.ones((), requires_grad=True)
    y = _compat.plain_apply(Double)(x)
    assert y.grad_fn.name() == "DoubleBackward"
    assert (y, *torch.autograd.grad(y, x)) == (2, 2)


def test_thread_state_belongs_to_its_thread_and_keeps_its_value_alive():
    for number in range(3):
        _compat.set_thread_state("test", [number])
    seen = []
    thread = threading.Thread(target=lambda: seen.append(_compat.thread_state("test", "unset")))
    thread.start()
    thread.join()
    assert seen == ["unset"]
    assert _compat.thread_state("test", "unset") == [2]


def test_batched_gradients_are_noticed():
    x, seen = torch.ones(2, requires_grad=True), []
    y = x * 2
    y.register_hook(lambda grad: seen.append(_compat.is_batched(grad)))
    torch.autograd.grad(y, x, torch.ones(2), retain_graph=True)
    torch.autograd.grad(y, x, torch.eye(2), is_grads_batched=True)
    assert seen == [False, True]


def test_an_assertion_carries_its_message():
    _compat.assert_on_device(torch.tensor(True), "fine")
    with pytest.raises(RuntimeError, match="not fine"):
        _compat.assert_on_device(torch.tensor(False), "not fine")
