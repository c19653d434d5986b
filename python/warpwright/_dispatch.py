"""What PyTorch's dispatcher would do with a call, for the calls that skip it to save the host's time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling

from warpwright._compat import cached_cast, is_watched

PLAIN_TYPES = (Tensor, torch.nn.Parameter)
DIRECT, RECORDED, DISPATCHED = "direct", "recorded", "dispatched"


def route(tensors: Sequence[Any]) -> str:
    """DIRECT if nothing in PyTorch needs to see a call on these, RECORDED if only autograd does.

    A subclass or a negative view means something other than its memory. Every other kind that PyTorch knows
    (zero, sparse, nested, meta, batched, functional...) has no plain memory or is complex, and the binding
    declines it.
    """
    if is_watched() or tensors[0] is None:
        return DISPATCHED
    chosen, recording = DIRECT, is_grad_enabled()
    for tensor in tensors:
        if tensor is not None:
            if type(tensor) not in PLAIN_TYPES or tensor.is_neg():
                return DISPATCHED
            if recording and tensor.requires_grad:
                chosen, recording = RECORDED, False
    return chosen


def needs_gradient(*tensors: object) -> bool:
    if is_grad_enabled():
        for tensor in tensors:  # a generator costs as much again
            if getattr(tensor, "requires_grad", False):
                return True
    return False


def autocast_type(tensor: Tensor) -> torch.dtype:
    """The type in which one of PyTorch's own products would read this tensor."""
    kind, dtype = "cuda" if tensor.is_cuda else tensor.device.type, tensor.dtype
    eligible = kind != "meta" and dtype.is_floating_point and dtype is not torch.float64
    return torch.get_autocast_dtype(kind) if eligible and torch.is_autocast_enabled(kind) else dtype


def autocast(given: Any) -> Any:
    """A tensor in its `autocast_type`. Anything else is left for the call's checks."""
    if not isinstance(given, Tensor) or (dtype := autocast_type(given)) is given.dtype:
        return given
    # These are what autocast casts once for a whole block.
    is_weight = given.requires_grad and not is_compiling() and given.is_cuda and given.is_leaf
    if is_weight and type(given) in PLAIN_TYPES and given.layout is torch.strided and not given.is_nested:
        return cached_cast(given)
    return given.to(dtype=dtype)  # the keyword spares a search among overloads
