"""Copies the tensors that a kernel cannot read where they lie."""

from torch import Tensor


def _has_contiguous_rows(matrices: Tensor) -> bool:
    return matrices.stride(-1) == 1 and matrices.stride(-2) >= matrices.shape[-1]


def row_major(matrices: Tensor) -> Tensor:
    """The matrices, with each row contiguous."""
    return matrices if _has_contiguous_rows(matrices) else matrices.contiguous()


def readable(matrices: Tensor) -> Tensor:
    """The matrices, with each row or each column contiguous."""
    in_place = _has_contiguous_rows(matrices) or _has_contiguous_rows(matrices.mT)
    return matrices if in_place else matrices.contiguous()


def as_rows(tensor: Tensor) -> Tensor:
    """A matrix with one row for each index of the leading dimensions."""
    return tensor.unsqueeze(0) if tensor.dim() == 1 else tensor.flatten(0, -2)
