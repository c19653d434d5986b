"""Copies the tensors that a kernel cannot read where they lie.

What may be a gradient is not given to `mT` or `flatten`, which `is_grads_batched` has no rule for.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def _has_contiguous_rows(matrices: Tensor) -> bool:
    return matrices.stride(-1) == 1 and matrices.stride(-2) >= matrices.shape[-1]


def row_major(matrices: Tensor) -> Tensor:
    """The matrices, with each row contiguous."""
    return matrices if _has_contiguous_rows(matrices) else matrices.contiguous()


def readable(matrices: Tensor) -> Tensor:
    """The matrices, with each row or each column contiguous."""
    in_place = _has_contiguous_rows(matrices) or _has_contiguous_rows(matrices.transpose(-1, -2))
    return matrices if in_place else matrices.contiguous()


def as_rows(tensor: Tensor) -> Tensor:
    """A matrix with one row for each index of the leading dimensions."""
    return tensor if tensor.dim() == 2 else tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def strides_over(sizes: Sequence[int], step: int) -> list[int]:
    """The strides of contiguous axes whose last moves by `step`."""
    strides = []
    for size in reversed(sizes):
        strides.append(step)
        step = step * size
    return strides[::-1]


def pitch(count: int, dtype: torch.dtype) -> int:
    """The count, rounded up to whole 16 bytes."""
    unit = 16 // dtype.itemsize
    return (count + unit - 1) // unit * unit


def empty_aligned(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A new tensor whose rows are padded to start on 16 bytes."""
    strides = [*strides_over(shape[:-1], pitch(shape[-1], dtype)), 1]
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def aligned_rows(tensor: Tensor) -> Tensor:
    """The tensor, with its rows contiguous, evenly spaced and starting on 16 bytes."""
    rows = as_rows(tensor)
    if not _has_contiguous_rows(rows) or (rows.data_ptr() | rows.stride(0) * rows.itemsize) % 16:
        rows = empty_aligned(rows.shape, rows.dtype, rows.device).copy_(rows)
    return rows if tensor.dim() == 2 else rows.view(tensor.shape)  # a view would forget one row's padding


def aligned_contiguous(tensor: Tensor) -> Tensor:
    """The tensor, contiguous and starting on 16 bytes."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % 16 else tensor
