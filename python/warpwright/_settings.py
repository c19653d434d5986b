"""What `tuning()` and `options()` change for the calls inside them."""

import asyncio
import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import distributed

from warpwright import _compat


class Settings(NamedTuple):
    """The binding reads these fields by position."""

    tune: bool = False
    sm_limit: int = 0
    batch_invariant: bool = False
    beside_collectives: bool = False


class _Block(NamedTuple):
    settings: Settings
    recomputation: _compat.Notes | None  # of the checkpoint inside which the block was entered


class _Thread(threading.local):
    """What a backward pass needs to find the block that it was started in.

    Autograd's own threads inherit PyTorch's thread-local state and not Python's context. So that state holds
    this object's attributes.
    """

    block: _Block | None = None  # of the last call
    loop: asyncio.AbstractEventLoop | None = None
    function_number: int | None = None  # of the last search for reentrant checkpoints


_KEY = "warpwright"
_DEFAULT = Settings()
_block: ContextVar[_Block | None] = ContextVar(_KEY, default=None)
_thread = _Thread()
_ever_requested = _ever_constrained = False  # until then no call need look


def _open_block() -> _Block | None:
    block = _block.get()
    if block is not _thread.block and not _compat.in_backward():
        _thread.block = block
        with contextlib.suppress(RuntimeError):  # no loop is running
            _thread.loop = asyncio.get_running_loop()
        _compat.set_thread_state(_KEY, vars(_thread))
    elif block is None and _compat.in_backward():
        starter = _compat.thread_state(_KEY, None)
        if starter is not None and starter is not vars(_thread):
            return _block_of(starter)
    return block


def _block_of(waiting: dict[str, Any]) -> _Block | None:
    """Of a thread that waits for its backward pass. Other tasks may have made its last call."""
    task: Any = asyncio.current_task(waiting["loop"]) if "loop" in waiting else None
    block: _Block | None = (
        task.get_context().get(_block) if hasattr(task, "get_context") else waiting["block"]
    )
    return block


def _in_force(entering: bool) -> tuple[Settings, _compat.Notes | None]:
    """The settings, and the checkpoint that is being recomputed, which keeps the options of its forward pass.

    Those are noted at its first constrained call, or before a block inside it changes them.
    """
    block = _open_block()
    settings = block.settings if block else _DEFAULT
    if not _ever_constrained:
        return settings, None
    running, recomputed = _compat.checkpoints()
    if recomputed is not None and (block is None or block.recomputation is not recomputed):
        settings = recomputed.get(_KEY, _DEFAULT)._replace(tune=settings.tune)
    if entering or settings.sm_limit or settings.batch_invariant:
        number = _compat.autograd_function_number()
        if number is not None and number != _thread.function_number:
            _thread.function_number = number
            running += _compat.reentrant_checkpoints()
        for notes in running:
            notes.setdefault(_KEY, settings)
    return settings, recomputed


def notice_collectives() -> None:
    """For a training step to call. Among several ranks, it expects their kernels beside ours from now on."""
    global _DEFAULT
    if not _DEFAULT.beside_collectives and _rank_count() > 1:
        _DEFAULT = Settings(beside_collectives=True)


def _rank_count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def current(tensor: torch.Tensor) -> Settings:
    """The settings for a call on this tensor's device, now."""
    if not _ever_requested:
        return _DEFAULT
    block = _block.get()
    if block is not _thread.block or (
        _compat.in_backward() if block is None else _compat.may_be_in_checkpoint()
    ):
        settings = _in_force(False)[0]
    elif block is None:
        return _DEFAULT
    else:
        settings = block.settings
    if settings.tune and tensor.is_cuda:
        with torch.cuda.device(tensor.device):
            if torch.cuda.is_current_stream_capturing():  # timing would spoil the capture
                return settings._replace(tune=False)
    return settings


@contextlib.contextmanager
def _using(**changes: Any) -> Iterator[None]:
    global _ever_requested, _ever_constrained
    _ever_requested = True
    _ever_constrained |= bool(changes.get("sm_limit") or changes.get("batch_invariant"))
    settings, recomputed = _in_force(True)
    previous = _block.get()
    try:
        _block.set(_Block(settings._replace(**changes), recomputed))
        _open_block()
        yield
    finally:
        _block.set(previous)
        _open_block()


@contextlib.contextmanager
def tuning() -> Iterator[None]:
    """Tunes what the store lacks, for the calls in this context and the backward passes that it starts.

    Nothing is timed outside this block, or while a CUDA graph is being captured.
    """
    with _using(tune=True):
        yield


@contextlib.contextmanager
def options(*, sm_limit: int | None = None, batch_invariant: bool | None = None) -> Iterator[None]:
    """Constrains the products in this context, and those of the backward passes that it starts.

    A checkpoint is recomputed under the options of its forward pass.

    Args:
        sm_limit: Occupy at most this many SMs, to leave room for communication. 0 means all.
        batch_invariant: Make a row's bits independent of the other rows and of their number.

    An option left at None keeps the value that it has outside the block.
    """
    changes: dict[str, Any] = {}
    if sm_limit is not None:
        if type(sm_limit) is not int or not 0 <= sm_limit < 2**31:
            raise ValueError(f"sm_limit must be a number of SMs, or 0 for all, not {sm_limit!r}")
        changes["sm_limit"] = sm_limit
    if batch_invariant is not None:
        changes["batch_invariant"] = bool(batch_invariant)
    with _using(**changes):
        yield
