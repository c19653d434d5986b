"""RMSNorm for a training step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warpwright import _core
from warpwright._dispatch import needs_gradient
from warpwright._operator import Gradients
from warpwright._ops.passes import Norm, gradients_of, needs_definition, packed, parts_for
from warpwright._strides import aligned_contiguous

MOST_WIDTH = 8192


def rms_norm(x: Tensor, norm: Norm, dtype: torch.dtype) -> Tensor:
    """In float32, and rounded once to `dtype`. x has elements."""
    return rms_norm_beside(x, norm, dtype, False)[0]


def rms_norm_beside(x: Tensor, norm: Norm, dtype: torch.dtype, is_private: bool) -> tuple[Tensor, Tensor]:
    """The same, and x's values for a residual. The norm's kernel then adds their two gradients.

    As transformers' norms do, it keeps a copy of x, which may then be changed, unless x `is_private`.
    """
    y, kept = _apply(x, *norm, dtype, not is_private and needs_gradient(x, norm.weight))
    return y, kept if x.requires_grad else x


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, eps: float, offset: float, dtype: torch.dtype, copies: bool
    ) -> tuple[Tensor, Tensor]:
        ctx.constants = eps, offset
        y, copy = x.new_empty(x.shape, dtype=dtype), x.new_empty(x.shape) if copies else None
        _core.training_norm(aligned_contiguous(x), Norm(weight, eps, offset).arguments(), y, copy=copy)
        kept = x if copy is None else copy
        ctx.save_for_backward(kept, weight)
        ctx.set_materialize_grads(False)
        return y, kept

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, addend: Tensor | None) -> Gradients:
        (x, weight), wanted, others = ctx.saved_tensors, ctx.needs_input_grad[:2], [None] * 4
        if grad is None:
            return addend, None, *others
        if needs_definition(grad, addend):
            dx, of_weight = gradients_of(
                lambda x, weight: Norm(weight, *ctx.constants).definition(x),
                (x, weight),
                wanted,
                grad.float(),
            )
            return dx if dx is None or addend is None else dx + addend, of_weight, *others

        norm, rows = Norm(weight, *ctx.constants), x.numel() // len(weight)
        parts = parts_for(rows, len(weight)) if wanted[1] else rows
        dx, partials = x.new_empty(x.shape), norm.new_partials(parts) if wanted[1] else None
        _core.training_norm(
            aligned_contiguous(x),
            norm.arguments(partials),
            aligned_contiguous(grad),
            packed(addend),
            dx,
            parts,
        )
        return dx, None if partials is None else partials.sum(0), *others


_apply: Callable[..., Any] = _RmsNorm.apply
