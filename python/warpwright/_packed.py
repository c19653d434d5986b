"""`Packed`, a 4-bit weight in the order that the kernels read."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from warpwright._checks import check_type

STRIP_ROWS = 16
SCALE_NAMES = {torch.bfloat16: "bf16", torch.float16: "fp16"}


def describe(format: str, group: int, scale_dtype: torch.dtype) -> str:
    """What python/bindings/packing.hpp reads: "mxfp4", or for example "int4/128/bf16"."""
    if format == "mxfp4":
        return format
    return f"{format}/{group if group in (32, 64) else 128}/{SCALE_NAMES[scale_dtype]}"


@dataclass(frozen=True, eq=False, repr=False)
class Packed:
    """What `pack` returns: a weight for `linear` and `moe`. Only `shape` and `device` are public.

    Attributes:
        data: uint8 and contiguous, (..., strips of 16 rows, a strip's bytes).
        shape: (..., N, K).
        format: "int4" or "mxfp4".
        group: How many of a row's weights share a scale.
        scale_dtype: bfloat16 or float16, or uint8 for MXFP4.
        has_zeros: Whether `pack` was given zero points.
        packing: Names the layout of `data` in an operator's arguments. Weights in one launch must agree on it.
        unfit: For bfloat16 and float16, why that type cannot hold the weights, or "" if it can.
    """

    data: Tensor
    shape: torch.Size
    format: str
    group: int
    scale_dtype: torch.dtype
    has_zeros: bool
    packing: str
    unfit: Mapping[torch.dtype, str]

    @property
    def device(self) -> torch.device:
        return self.data.device

    def check_suits(self, dtype: torch.dtype, name: str = "weight") -> None:
        """Raises ValueError unless activations of this type may meet the weight. It reads no tensor."""
        reason = self.unfit.get(dtype)
        if reason is None:
            check_type("beside a 4-bit weight, x", dtype, SCALE_NAMES)
        if reason:
            raise ValueError(f"{name} {reason}")

    def __repr__(self) -> str:
        return f"Packed({self.format}, shape={tuple(self.shape)}, group={self.group}, device='{self.device}')"
