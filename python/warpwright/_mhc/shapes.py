"""What each operator's tensors look like, and the checks on a call. Each raises ValueError."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from warpwright import _checks

STREAM_COUNTS = (2, 4, 8)
STREAM_TYPES = (torch.bfloat16, torch.float16)
STREAM_TENSORS = ("x", "y", "u")

OUTPUTS = {
    "project": ("pre", "post", "logits", "saved"),
    "sinkhorn": ("res",),
    "pre_mix": ("u",),
    "post_mix": ("x",),
    "step": ("x", "u", "post", "res", "saved"),
    "delayed_step": ("x", "u", "pre", "post", "res", "saved"),
    "expand": ("x",),
    "head": ("u", "saved"),
}


class Constants(NamedTuple):
    """The binding reads these fields by position."""

    norm_eps: float = 1e-6
    pre_eps: float = 1e-6
    sinkhorn_eps: float = 1e-6
    post_multiplier: float = 2.0
    iterations: int = 20


def token_shape(op: str, first: Tensor) -> tuple[int, ...]:
    """The leading dimensions of an operator's first input: `x`, the logits or the embedding."""
    return tuple(first.shape[: -1 if op == "expand" else -2])


def shape_of(name: str, op: str, first: Tensor, streams: int) -> tuple[int, ...]:
    tokens, hidden = token_shape(op, first), first.shape[-1]
    gates = streams if op == "head" else streams * (streams + 2)
    if name in ("y", "u"):
        return (*tokens, hidden)
    if name in ("pre", "post"):
        return (*tokens, streams)
    if name in ("res", "logits"):
        return (*tokens, streams, streams)
    return {
        "x": (*tokens, streams, hidden),
        "weight": (gates, streams * hidden),
        "alpha": (1 if op == "head" else 3,),
        "beta": (gates,),
        "norm_weight": (streams * hidden,),
        "bias": (hidden,),
        "saved": (*tokens, streams + gates + 1),
    }[name]


def type_of(name: str, first: Tensor) -> torch.dtype:
    return first.dtype if name in STREAM_TENSORS else torch.float32


def check_sizes(streams: int, hidden: int) -> None:
    if type(streams) is not int or streams not in STREAM_COUNTS:
        raise ValueError(f"the stream count is {streams!r}; use 2, 4 or 8")
    if hidden <= 0 or hidden % 8:
        raise ValueError(f"the hidden size is {hidden}, and must be a positive multiple of 8")


def check_constants(constants: Constants) -> None:
    *numbers, iterations = constants
    if type(iterations) is not int or not 1 <= iterations < 2**31:
        raise ValueError(f"iterations must be a whole number from 1 up, not {iterations!r}")
    for name, value in zip(Constants._fields, numbers, strict=False):
        if not isinstance(value, (int, float)) or not -math.inf < value < math.inf:
            raise ValueError(f"{name} must be a finite number, not {value!r}")
        if name.endswith("eps") and value < 0:
            raise ValueError(f"{name} is {value}, and must not be negative")


def count_streams(op: str, name: str, first: Tensor) -> int:
    layout = "(..., n, n)" if op == "sinkhorn" else "(..., n, hidden)"
    if first.dim() < 2 or first.shape[-2] not in STREAM_COUNTS:
        last = first.dim() >= 2 and op != "sinkhorn" and first.shape[-1] in STREAM_COUNTS
        advice = "; its streams seem to come last, so transpose it" if last else ""
        raise ValueError(
            f"{name} has shape {tuple(first.shape)}, but must be {layout} with n 2, 4 or 8{advice}"
        )
    return int(first.shape[-2])


def check_tensors(op: str, tensors: dict[str, Tensor], streams: int) -> None:
    first_name, first = next(iter(tensors.items()))
    if op != "sinkhorn":
        if first.dim() == 0:
            raise ValueError(f"{first_name} has no dimensions, but must be (..., hidden)")
        if first.dtype not in STREAM_TYPES:
            raise ValueError(f"{first_name} is {first.dtype}; use bfloat16 or float16")
        check_sizes(streams, first.shape[-1])
    for name, tensor in tensors.items():
        if tensor.device != first.device:
            raise ValueError(f"{name} is on {tensor.device} but {first_name} is on {first.device}")
        if tensor.dtype != type_of(name, first):
            raise ValueError(f"{name} is {tensor.dtype}, but must be {type_of(name, first)}")
        shape = shape_of(name, op, first, streams)
        if tensor.shape != shape:
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape)}, but with {first_name} of shape "
                f"{tuple(first.shape)} it must be {shape}"
            )
    _checks.check_alike({first_name: first})
