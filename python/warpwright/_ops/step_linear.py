"""A linear layer as the decode step launches it, for an engine that compiles and captures its own step.

It promises the kernels that the weight is settled (`GemmProblem::constant_b`). Whether that weight loads
early, and whether activations are cast to FP8, is decided by the rows at each launch, and not by a trace.
"""

from typing import Any

import torch
from torch import Tensor

from warpwright import _checks, _core, _settings
from warpwright._operator import Operator
from warpwright._packed_checks import SCALE_NAMES
from warpwright._strides import aligned_contiguous, as_rows


def _output(x: Tensor, *rest: Any) -> Tensor:
    *_, n, _k, activation = rest
    return x.new_empty((*x.shape[:-1], n if activation == "none" else n // 2))


def _check(
    x: Tensor, weight: Tensor, _scales: object, _order: object, bias: Tensor | None, *rest: Any
) -> None:
    _packing, _scaling, n, k, _activation = rest
    _checks.check_one_gpu({"x": x, "weight": weight})
    _checks.check_type("x", x.dtype, (weight.dtype,) if weight.itemsize > 1 else SCALE_NAMES)
    _checks.check_depth(x, (n, k))
    if bias is not None and bias.shape != (n,):
        raise ValueError(f"bias has shape {tuple(bias.shape)} but the weight has {n} rows")


def _lies_well(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and tensor.data_ptr() % 16 == 0


def _address(tensor: Tensor | None, half: int = 0) -> int:
    """Of its first or second half. A single scale covers both."""
    if tensor is None:
        return 0
    return tensor.data_ptr() + half * (tensor.numel() // 2) * tensor.itemsize


def _launch(
    x: Tensor,
    weight: Tensor,
    scales: Tensor | None,
    order: Tensor | None,
    bias: Tensor | None,
    packing: str,
    scaling: str,
    n: int,
    k: int,
    activation: str,
) -> Tensor | None:
    # A program takes bare addresses, so what it cannot check is checked here.
    suits = x.dtype is weight.dtype if weight.itemsize > 1 else x.dtype in SCALE_NAMES
    if not (
        suits and x.shape[-1] == k and x.device == weight.device and _lies_well(x) and _lies_well(weight)
    ):
        return None
    if bias is not None and not (bias.dtype is x.dtype and bias.shape == (n,) and _lies_well(bias)):
        return None
    out = _output(x, n, k, activation)
    if out.numel() == 0:
        return out
    count = 1 if activation == "none" else 2
    parts = tuple((_address(weight, half), _address(scales, half), n // count) for half in range(count))
    rows, results = as_rows(x), as_rows(out)
    # Its scratch comes from PyTorch's allocator, and goes back there with it.
    program = _core.Program(rows, _settings.current(x))
    form = (packing, scaling, bool(scaling))
    program.linear(
        rows, parts, form, _address(order), _address(bias), results, activation, False, None, rows, False
    )
    program.run()
    return out


def _prepare(
    x: Tensor, weight: Tensor, scales: object, order: object, bias: Tensor | None, *rest: Any
) -> tuple[object, ...]:
    bias = None if bias is None else aligned_contiguous(bias.to(x.dtype))
    return aligned_contiguous(x), weight, scales, order, bias, *rest


# The weight is (n, k) and contiguous. It has x's type; or is e4m3 with `scales` as in `Scaled`, and `scaling`
# is not ""; or is the data of a `Packed`, and `packing` is not "none". `order` is as in `ServedLinear`.
# With a gated activation its rows are [gate; up], and no strip or block of scales holds some of both.
step_linear: Operator[torch.Tensor] = Operator(
    "_step_linear",
    "(Tensor x, Tensor weight, Tensor? scales, Tensor? order, Tensor? bias, str packing, str scaling, "
    "SymInt n, SymInt k, str activation) -> Tensor",
    check=_check,
    fake=_output,
    launch=_launch,
    prepare=_prepare,
    refusal=lambda _x, weight, *_: _checks.layout_error("weight", weight, "contiguous rows with no gaps"),
    flops=lambda x, *rest: 2 * x.numel() * rest[-3],
    variant=lambda *arguments: arguments[-1],
)
