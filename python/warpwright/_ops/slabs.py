"""Widens a weight of 4 or 8 bits to 16, a slab of rows at a time, for the gradient of what it multiplied."""

from collections.abc import Iterator

import torch
from torch import Tensor

from warpwright._packed import STRIP_ROWS, widen

BLOCK = 128  # of FP8's scales
MOST_WIDENED = 1 << 25  # weights at a time


def slab_rows(n: int, weights: int, room: int = 0) -> Iterator[slice]:
    """Even shares of n rows that hold `weights` in all. A share holds about `MOST_WIDENED`, or `room`."""
    count = -(-weights // max(MOST_WIDENED, room))
    step = BLOCK if n >= count * BLOCK else STRIP_ROWS
    height = -(-n // (count * step)) * step
    return (slice(start, min(start + height, n)) for start in range(0, n, height))


def widen_slab(
    weight: Tensor,
    scales: Tensor | None,
    packing: str,
    shape: tuple[int, int],
    rows: slice,
    dtype: torch.dtype,
) -> Tensor:
    """Those rows of each (N, K) matrix, rounded once. It is packed, or is e4m3 with a matrix of `scales`."""
    if scales is None:
        return widen(weight, packing, shape, rows, dtype)
    (n, k), (down, across) = shape, scales.shape[-2:]
    if down == n:
        scales = scales[..., rows, :]
    elif down > 1:
        scales = scales.repeat_interleave(BLOCK, -2)[..., rows, :]
    values = weight[..., rows, :]
    wide = values.new_empty((*values.shape[:-1], across, BLOCK if across > 1 else k), dtype=dtype)
    slab = wide.flatten(-2)[..., :k].copy_(values)  # exact, and the product is taken in float32
    wide.mul_(scales[..., None])
    return slab
