"""PyTorch's product with a weight as it is published: with gradients, and no whole 16-bit copy of it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from warpwright import _checks
from warpwright._checkpoints.formats import Format, Stored
from warpwright._dispatch import autocast, needs_gradient

MOST_WIDENED = 1 << 23  # weights at a time


class Weight(NamedTuple):
    format: Format
    stored: Stored
    n: int
    k: int

    def slabs(self, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
        """Runs of rows, widened one after another."""
        height = max(MOST_WIDENED // self.k // 8, 1) * 8
        for start in range(0, self.n, height):
            rows = slice(start, min(start + height, self.n))
            yield rows, self.format.widen(self.stored, rows, self.k).to(dtype)


def _forward(x: Tensor, weight: Weight, bias: Tensor | None) -> Tensor:
    slabs = weight.slabs(x.dtype)
    return torch.cat([F.linear(x, slab, None if bias is None else bias[rows]) for rows, slab in slabs], -1)


class _Product(torch.autograd.Function):
    """Autograd would keep each widened slab. This widens them again."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, bias: Tensor | None, form: Format, names: Any, n: int, *stored: Tensor
    ) -> Any:
        ctx.save_for_backward(*stored)
        ctx.layout = form, names, n, x.shape[-1]
        return _forward(x, Weight(form, dict(zip(names, stored, strict=True)), n, x.shape[-1]), bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        form, names, n, k = ctx.layout
        weight = Weight(form, dict(zip(names, ctx.saved_tensors, strict=True)), n, k)
        grad_x = None
        if ctx.needs_input_grad[0]:
            terms = ((grad[..., rows] @ slab).float() for rows, slab in weight.slabs(grad.dtype))
            grad_x = sum(terms, grad.new_zeros((), dtype=torch.float32)).to(grad.dtype)
        grad_bias = grad.reshape(-1, n).sum(0) if ctx.needs_input_grad[1] else None
        return grad_x, grad_bias, *[None] * (3 + len(names))


def product(x: Tensor, weight: Weight, bias: Tensor | None) -> Tensor:
    """`F.linear`, in the type of x."""
    _checks.check_depth(x, (weight.n, weight.k))
    x = autocast(x)
    _checks.check_type("x", x.dtype, _checks.DTYPES)
    bias = None if bias is None else bias.to(x.dtype)
    if not needs_gradient(x, bias):
        return _forward(x, weight, bias)
    apply: Callable[..., Tensor] = _Product.apply
    return apply(x, bias, weight.format, tuple(weight.stored), weight.n, *weight.stored.values())
