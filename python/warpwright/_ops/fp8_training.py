"""A linear layer whose three products run in FP8 with block scales. Its tensors keep their own types.

| Product | Left, scaled by 1 x 128 | Right, scaled by 128 x 128 |
|---|---|---|
| the result | x | W |
| x's gradient | dy | W^T |
| W's gradient | dy^T | x^T |

Only x^T is kept. Weights are cast for each product, since nothing tells when an optimizer has changed them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpwright import _compat, _core
from warpwright._dispatch import autocast_type, needs_gradient
from warpwright._operator import Gradients
from warpwright._ops.passes import VECTOR, packed
from warpwright._ops.quantize import empty_quantized
from warpwright._ops.scaled_linear import scaled_linear
from warpwright._strides import aligned_contiguous, aligned_rows, as_rows, pitch

Cast = tuple[Tensor, Tensor]  # values, and their scales
_ROWS, _TILES = "1x128", "128x128"
_BLOCK = 128


def _empty_cast(rows: int, columns: int, device: torch.device, scaling: str | None) -> Any:
    """The kernel writes whole vectors, even in the last row."""
    if scaling is None:
        return None
    values, scales = empty_quantized(
        (rows, pitch(columns, torch.float8_e4m3fn)), device, torch.float8_e4m3fn, scaling
    )
    return values[:, :columns], scales, scaling == _TILES


def _casts(
    launch: Callable[..., None], rows: int, columns: int, like: Tensor, plain: str | None, turned: str | None
) -> tuple[Any, Any]:
    first, second = (
        _empty_cast(rows, columns, like.device, plain),
        _empty_cast(columns, rows, like.device, turned),
    )
    launch(first, second)
    return first and first[:2], second and second[:2]


def cast(parts: Sequence[Tensor], plain: str | None, transposed: str | None) -> tuple[Any, Any]:
    """`quantize` of up to three stacked matrices, and of their transpose, for each scaling that is given.

    float32 is rounded to bfloat16 first.
    """
    launch = partial(_core.training_cast, [aligned_contiguous(part) for part in parts])
    return _casts(launch, sum(map(len, parts)), parts[0].shape[1], parts[0], plain, transposed)


def gate_cast(
    product: Tensor, activation: str, grad: Tensor | None, plain: str | None, transposed: str | None
) -> tuple[Any, Any]:
    """`cast` of the product's gated activation, or, with the gradient of that, of the product's own."""
    launch = partial(_core.training_gate_cast, aligned_contiguous(product), activation, packed(grad))
    return _casts(
        launch, len(product), product.shape[1] // (2 if grad is None else 1), product, plain, transposed
    )


def _product(left: Cast, right: Cast, dtype: torch.dtype, bias: Tensor | None = None) -> Tensor:
    return scaled_linear(left[0], right[0], left[1], right[1], bias, out_dtype=dtype)


def fits(weights: Sequence[Tensor]) -> bool:
    sizes = (size for weight in weights for size in weight.shape)
    return len({weight.dtype for weight in weights}) == 1 and not any(size % VECTOR for size in sizes)


def fits_mlp(gate_and_up: Sequence[Tensor], down: Tensor) -> bool:
    inner = down.shape[1]
    return fits(gate_and_up) and fits([down]) and inner == len(gate_and_up[0]) and inner % _BLOCK == 0


def _transposed_for(*weights: Tensor) -> str | None:
    return _TILES if needs_gradient(*weights) else None


def _linear(x: Tensor, casts: tuple[Any, Any], weights: Sequence[Tensor], bias: Tensor | None) -> Tensor:
    dtype = autocast_type(x)
    # The node comes first, so that a checkpoint's recomputation can stop short of its last product.
    node = _keep(_Kept(casts[1], dtype), x, bias, *weights)
    with torch.no_grad():
        result = _product(
            casts[0], cast(weights, _TILES, None)[0], dtype, None if bias is None else bias.to(dtype)
        )
    attached: Tensor = _attach(node, [result])
    return attached


def fp8_training_linear(x: Tensor, weights: Sequence[Tensor], bias: Tensor | None) -> Tensor:
    """As `linear`, for up to three weights that `fits` accepts and an x with elements."""
    casts = cast([as_rows(x.detach())], _ROWS, _transposed_for(*weights))
    return _linear(x, casts, weights, bias).view(*x.shape[:-1], -1)


def fp8_training_mlp(
    x: Tensor, gate_and_up: Sequence[Tensor], activation: str, down: Tensor, bias: Tensor | None
) -> Tensor:
    """Two such layers that `fits_mlp` accepts. The gate between them is stored only in 8 bits, each way."""
    rows, columns = cast([as_rows(x.detach())], _ROWS, _transposed_for(*gate_and_up))
    with torch.no_grad():
        product = _product(rows, cast(gate_and_up, _TILES, None)[0], autocast_type(x))
    activated = _keep(_Kept(columns, product.dtype, product, activation), x, None, *gate_and_up)
    casts = gate_cast(product, activation, None, _ROWS, _transposed_for(down))
    return _linear(activated, casts, [down], bias).view(*x.shape[:-1], -1)


class _Kept(NamedTuple):
    columns: Cast | None  # of x
    dtype: torch.dtype  # of the result
    product: Tensor | None = None  # if the result is its gated activation
    activation: str = ""


class _Gradients(torch.autograd.Function):
    """Gives a tensor with the result's shape and no memory."""

    @staticmethod
    def forward(ctx: Any, kept: _Kept, x: Tensor, _bias: Tensor | None, *weights: Tensor) -> Tensor:
        ctx.like_x, ctx.activation = (x.shape, x.dtype), kept.activation
        ctx.save_for_backward(kept.product, *(kept.columns or (None, None)), *weights)
        width = sum(map(len, weights)) // (2 if kept.activation else 1)
        return x.new_empty_strided((x.shape[:-1].numel(), width), (0, 0), dtype=kept.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        if torch.is_grad_enabled() or _compat.is_batched(grad) or _compat.in_transform():
            raise RuntimeError('precision="fp8" has neither second derivatives nor batched gradients')
        (product, values, scales, *weights), (shape, dtype) = ctx.saved_tensors, ctx.like_x
        if values is not None:
            values = aligned_rows(values)  # offloading drops the rows' padding
        _, wants_x, wants_bias, *wants_weights = ctx.needs_input_grad
        scalings = _ROWS if wants_x else None, _ROWS if any(wants_weights) else None
        rows, columns = (
            cast([grad], *scalings)
            if product is None
            else gate_cast(product, ctx.activation, grad, *scalings)
        )
        of_x = _product(rows, cast(weights, None, _TILES)[1], dtype).view(shape) if wants_x else None
        of_weights = []
        for weight, end, wants in zip(weights, accumulate(map(len, weights)), wants_weights, strict=True):
            own = slice(end - len(weight), end)
            of_weights.append(
                _product((columns[0][own], columns[1][own]), (values, scales), weight.dtype)
                if wants
                else None
            )
        return None, of_x, grad.sum(0) if wants_bias else None, *of_weights


class _Attached(torch.autograd.Function):
    @staticmethod
    def forward(_ctx: Any, _node: Tensor, result: list[Tensor]) -> Tensor:
        return result[0]

    @staticmethod
    def backward(_ctx: Any, *grads: Tensor) -> Gradients:
        return grads[0], None


_keep: Callable[..., Any] = _Gradients.apply
_attach: Callable[..., Any] = _Attached.apply
