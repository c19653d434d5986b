"""A linear layer on an FP8 weight and 16-bit activations, which are cast to 8 bits where that is quicker."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from warpwright import _checks, _settings
from warpwright._operator import Gradients, Operator
from warpwright._ops.narrow_linear import input_gradient, widened_linear
from warpwright._ops.quantize import quantize
from warpwright._ops.scaled_linear import scaled_linear
from warpwright._products import Product
from warpwright._strides import as_rows

MOST_UNCAST_ROWS = 64  # up to here the weight is widened, which spares the launch that would cast


def fp8_linear(
    x: Tensor,
    values: Tensor,
    scales: Tensor,
    scaling: str,
    may_cast: bool,
    limit: float | None,
    bias: Tensor | None,
) -> Tensor:
    """`limit` caps the activations before any cast. Their gradient is that of the product without either."""
    _checks.check_depth(x, values.shape)
    if not may_cast or x.numel() <= MOST_UNCAST_ROWS * x.shape[-1]:
        return widened_linear(x, values, scales, scaling, bias)
    return _cast.call(x, values, scales, bias, scaling, limit)


def _launch(
    x: Tensor, values: Tensor, scales: Tensor, bias: Tensor | None, scaling: str, limit: float | None
) -> Tensor:
    with torch.no_grad():
        if _settings.current(x).batch_invariant:  # so the number of rows must not choose
            return widened_linear(x, values, scales, scaling, bias)
        capped = x if limit is None else x.clamp(-limit, limit)
        cast, scale = quantize(capped, torch.float8_e4m3fn, "1x128" if scaling == "block" else "row")
        return scaled_linear(cast, values, scale, scales, bias, out_dtype=x.dtype)


def _backward(saved: Sequence[Tensor], scaling: str, wanted: Sequence[bool], grad: Tensor) -> Gradients:
    (values, scales), (n, k) = saved, saved[0].shape
    grad_x = input_gradient(grad, (values,), (scales,), scaling, (n,), k, "auto") if wanted[0] else None
    return grad_x, None, None, as_rows(grad).sum(0) if wanted[3] else None


def _as_product(x: Tensor, values: Tensor, *_rest: Any) -> Product:
    return Product("_scaled_mm", (math.prod(x.shape[:-1]), x.shape[-1]), values.shape[::-1])


_cast = Operator(
    "_cast_linear",
    "(Tensor x, Tensor values, Tensor scales, Tensor? bias, str scaling, float? limit) -> Tensor",
    fake=lambda x, values, *_: x.new_empty((*x.shape[:-1], values.shape[0])),
    launch=_launch,
    save=lambda _x, values, scales, _bias, scaling, _limit: ((values, scales), scaling),
    backward=_backward,
    product=_as_product,
)
