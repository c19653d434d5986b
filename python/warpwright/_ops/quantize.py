"""`quantize` and its operator."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from warpwright import _checks, _core
from warpwright._operator import Operator
from warpwright._strides import empty_aligned, pitch, strides_over

_SCALINGS = ("tensor", "row", "1x128", "128x128")
_BLOCK = 128


def quantize(x: Tensor, dtype: torch.dtype, scaling: str) -> tuple[Tensor, Tensor]:
    """Casts to 8 bits, and returns `(values, scale)` such that x is about `values * scale`.

    A scale is the largest magnitude in its group over the largest value of `dtype`, and is NaN if the group
    holds an infinity or a NaN. Both results have the strides that `scaled_linear` reads best.

    Args:
        x: (..., K), a CUDA tensor of bfloat16, float16 or float32.
        dtype: `torch.float8_e4m3fn`, `torch.float8_e5m2` or `torch.int8`.
        scaling: What shares a scale, which has the shape: () for "tensor"; (..., 1) for "row"; (..., K / 128)
            for "1x128"; and (..., N / 128, K / 128) for "128x128", where x is (..., N, K). Counts round up.

    Raises:
        ValueError: For a bad argument.
    """
    return _quantize.call_on((x,), (x, dtype, scaling))


def _check(x: Tensor, dtype: torch.dtype, scaling: str) -> None:
    _checks.check_dense({"x": x})
    _checks.check_alike({"x": x})
    _checks.check_type("dtype", dtype, _checks.BYTE_TYPES)
    _checks.check_choice("scaling", scaling, _SCALINGS)
    if x.dim() < (2 if scaling == "128x128" else 1):
        raise ValueError(f"x of shape {tuple(x.shape)} has too few dimensions for {scaling} scales")


def empty_quantized(
    shape: Sequence[int], device: torch.device, dtype: torch.dtype, scaling: str
) -> tuple[Tensor, Tensor]:
    *rows, columns = shape
    blocks = (columns + _BLOCK - 1) // _BLOCK
    if scaling == "128x128":
        scale = empty_aligned((*rows[:-1], (rows[-1] + _BLOCK - 1) // _BLOCK, blocks), torch.float32, device)
    elif scaling == "1x128":
        strides = (*strides_over(rows, 1), pitch(math.prod(rows), torch.float32))
        scale = torch.empty_strided((*rows, blocks), strides, dtype=torch.float32, device=device)
    else:
        scale = torch.empty((*rows, 1) if scaling == "row" else (), dtype=torch.float32, device=device)
    return empty_aligned(shape, dtype, device), scale


def _outputs(x: Tensor, dtype: torch.dtype, scaling: str) -> tuple[Tensor, Tensor]:
    return empty_quantized(x.shape, x.device, dtype, scaling)


def _launch(x: Tensor, dtype: torch.dtype, scaling: str) -> tuple[Tensor, Tensor] | None:
    _check(x, dtype, scaling)  # the binding takes finished outputs, and those need good arguments
    outputs = _outputs(x, dtype, scaling)
    return outputs if _core.quantize(x, *outputs, scaling) else None


_quantize = Operator(
    "quantize",
    "(Tensor x, ScalarType dtype, str scaling) -> (Tensor, Tensor)",
    check=_check,
    fake=_outputs,
    launch=_launch,
    prepare=lambda x, dtype, scaling: (x.contiguous(), dtype, scaling),
)
