"""`Packed`, a 4-bit weight in the order that the kernels read, and the ways into and out of that order."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from warpwright import _checks, _core
from warpwright._compat import is_reading_legacy_file
from warpwright._packed_checks import SCALE_NAMES, check_published, unfit_types
from warpwright._strides import pitch

STRIP_ROWS = 16
_STORED_VERSION = 1


def describe(format: str, group: int, scale_dtype: torch.dtype) -> str:
    """What python/bindings/packing.hpp reads: "mxfp4", or for example "int4/128/bf16"."""
    if format == "mxfp4":
        return format
    is_named = group in (32, 64) or group % 128 == 0
    return f"{format}/{group if is_named else 0}/{SCALE_NAMES[scale_dtype]}"  # any other is a whole row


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
        packing: Names the layout of `data` in an operator's arguments. A launch's weights must agree on it.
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
            _checks.check_type("beside a 4-bit weight, x", dtype, SCALE_NAMES)
        if reason:
            raise ValueError(f"{name} {reason}")

    def __repr__(self) -> str:
        return f"Packed({self.format}, shape={tuple(self.shape)}, group={self.group}, device='{self.device}')"

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_stored, (_STORED_VERSION, self.format, *unpack(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Packed":
        return replace(self, data=copy.deepcopy(self.data, memo))


def pack(codes: Tensor, scales: Tensor, zeros: Tensor | None = None, *, format: str = "int4") -> Packed:
    """Copies a 4-bit weight into the order that `linear` and `moe` read. It waits for the GPU.

    Args:
        codes: uint8 (..., N, K / 2), on a Hopper GPU. A byte has the even element in its low four bits.
        scales: For "int4", bfloat16 or float16 (..., N, K / group), where the group is 32, 64, a multiple of
            128, or K. For "mxfp4", uint8 (..., N, K / 32).
        zeros: For "int4", uint8 from 0 to 15, in the shape of `scales`. If absent, all are 8.
        format: "int4" means (code - zero) * scale, and "mxfp4" means e2m1(code) * 2 ** (scale - 127).

    Raises:
        ValueError: For a bad argument.
    """
    group = check_published(codes, scales, zeros, format)
    *batch, n, k = shape = torch.Size((*codes.shape[:-1], 2 * codes.shape[-1]))
    published = describe(format, group, scales.dtype)
    strip_bytes = _core.strip_bytes(published, n, k, math.prod(batch))
    codes, scales = codes.contiguous(), scales.detach().resolve_neg().contiguous()
    zeros = None if zeros is None else zeros.contiguous()
    unfit = unfit_types(codes, scales, zeros, format)
    data = codes.new_empty((*batch, -(-n // STRIP_ROWS), strip_bytes))
    _core.pack(data, published, n, k, codes, scales, zeros)
    packing = describe(format, group if group in (32, 64) else 128, scales.dtype)
    return Packed(data, shape, format, group, scales.dtype, zeros is not None, packing, unfit)


def unpack(weight: Packed) -> tuple[Tensor, Tensor, Tensor | None]:
    """The codes, scales and zeros that `pack` was given."""
    *rows, k = weight.shape
    codes = weight.data.new_empty((*rows, k // 2))
    scales = weight.data.new_empty((*rows, k // weight.group), dtype=weight.scale_dtype)
    zeros = weight.data.new_empty(scales.shape) if weight.has_zeros else None
    published = describe(weight.format, weight.group, weight.scale_dtype)
    _core.unpack(weight.data, published, rows[-1], k, codes, scales, zeros)
    return codes, scales, zeros


def widen(data: Tensor, packing: str, shape: tuple[int, int], rows: slice, dtype: torch.dtype) -> Tensor:
    """Those rows of each (N, K) matrix, from a multiple of 16. This is for an operator's launch to call."""
    n, k = shape
    # The layout is that of a whole row's group too, and only that takes any K.
    published = packing.replace("/128/", "/0/")
    wide = data.new_empty((*data.shape[:-2], rows.stop - rows.start, pitch(k, dtype)), dtype=dtype)
    _core.widen(data, published, n, k, rows.start, wide)
    return wide[..., :k]


def _from_stored(version: int, format: str, *arrays: Any) -> Packed:
    """Pickles name this function."""
    if version != _STORED_VERSION:
        raise ValueError(f"this packed weight is stored in version {version}, which needs a newer warpwright")
    if is_reading_legacy_file():
        raise ValueError("a packed weight cannot be read from PyTorch's legacy file format")
    return pack(*arrays, format=format)


torch.serialization.add_safe_globals([_from_stored])
