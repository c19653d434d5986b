"""An embedding for a training step, whose gradient is written in one pass."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from warpwright import _core
from warpwright._operator import Gradients
from warpwright._ops.passes import needs_definition
from warpwright._strides import aligned_contiguous


def embedding(ids: Tensor, table: Tensor, padding: int | None) -> Tensor:
    """As `F.embedding`, for ids with elements and rows of a multiple of 8."""
    rows: Tensor = _apply(ids, table, -1 if padding is None else padding % len(table))
    return rows


class _Embedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ids: Tensor, table: Tensor, padding: int) -> Tensor:
        ctx.shape, ctx.padding = table.shape, padding
        ctx.save_for_backward(ids)
        return F.embedding(ids, table)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        (ids,), rows = ctx.saved_tensors, ctx.shape[0]
        if needs_definition(grad):
            return None, torch.ops.aten.embedding_dense_backward(grad, ids, rows, ctx.padding, False), None
        in_order, order = ids.flatten().int().sort(stable=True)
        starts = torch.searchsorted(in_order, torch.arange(rows + 1, dtype=torch.int32, device=ids.device))
        gradient = grad.new_empty(ctx.shape)
        _core.training_embedding(gradient, aligned_contiguous(grad), order, starts, ctx.padding)
        return None, gradient, None


_apply: Callable[..., Any] = _Embedding.apply
