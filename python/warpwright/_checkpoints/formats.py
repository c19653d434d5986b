"""The tensors in which each published format stores an (N, K) weight, and the values that they stand for."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from warpwright._checks import type_name

Stored = Mapping[str, Tensor]  # a layer's tensors, by the last part of their names
Shape = tuple[int, ...]
Arrays = tuple[Tensor, Tensor, Tensor | None]  # the codes, scales and zeros of `pack`

SCALINGS = {(0, 0): "tensor", (1, 0): "row", (128, 128): "block"}  # the kernels', by an FP8 weight's block

_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_ONE_IN_EACH_NIBBLE = 0x11111111
_WORDS = (torch.int32,)
_ONE_VALUE = ((), (1,), (1, 1))
_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_AWQ_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)  # the one that holds each of a word's columns


class Part(NamedTuple):
    types: tuple[torch.dtype, ...]
    shapes: tuple[Shape, ...]
    is_required: bool = True


def _count(size: int, group: int) -> int:
    """The groups that cover `size`. A group of 0 is all of it."""
    return -(-size // group) if group else 1


def _group_of(indices: slice, group: int, device: torch.device) -> Tensor:
    return torch.arange(indices.start, indices.stop, device=device) // (group or indices.stop)


def _nibbles(words: Tensor, order: tuple[int, ...] = tuple(range(8))) -> Tensor:
    """Unpacks the last axis. Nibble 0 is in a word's lowest bits."""
    return torch.stack([(words >> 4 * nibble & 15).to(torch.int8) for nibble in order], -1).flatten(-2)


def _nibbles_of_rows(words: Tensor, rows: slice, order: tuple[int, ...] = tuple(range(8))) -> Tensor:
    """(rows, X), from (X, N / 8) words."""
    return _nibbles(words[:, rows.start // 8 : _count(rows.stop, 8)], order)[:, : rows.stop - rows.start].T


def _retyped(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """The same bytes along the last axis."""
    return tensor.contiguous().view(-1).view(dtype).view(*tensor.shape[:-1], -1)


def split_nibbles(packed: Tensor) -> Tensor:
    """The last axis of bytes or words, with a byte for each nibble."""
    pairs = _retyped(packed, torch.uint8)
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


def join_nibbles(nibbles: Tensor, dtype: torch.dtype = torch.uint8) -> Tensor:
    return _retyped(nibbles[..., ::2] | nibbles[..., 1::2] << 4, dtype)


class Format(ABC):
    description: ClassVar[str]
    codes_name: ClassVar[str]
    largest_code: ClassVar[float]
    scale_name = "scales"

    @abstractmethod
    def parts(self, n: int, k: int) -> dict[str, Part]: ...

    def scales(self, stored: Stored) -> Tensor:
        """In float32, and in the file's shape."""
        return stored[self.scale_name].float()

    @abstractmethod
    def widen(self, stored: Stored, rows: slice, k: int) -> Tensor:
        """Those rows of the weight, in float32. The first is a multiple of 8."""

    def bad_values(self, stored: Stored, n: int, k: int) -> str | None:
        """What is wrong with tensors whose types and shapes are right."""
        return None

    @abstractmethod
    def obstacle(self, n: int, k: int) -> str:
        """Why the kernels read no such weight of this size, or ""."""


class FourBit(Format):
    """One that `pack` takes. Both conversions allow leading axes, and need a size without an obstacle."""

    @abstractmethod
    def packed_names(self) -> tuple[str, ...]:
        """The tensors that are converted."""

    @abstractmethod
    def to_arrays(self, stored: Stored) -> Arrays: ...

    @abstractmethod
    def from_arrays(self, codes: Tensor, scales: Tensor, zeros: Any) -> dict[str, Tensor]:
        """The inverse, in any strides."""


@dataclass(frozen=True)
class Fp8(Format):
    """e4m3 times a scale for each block of (rows, columns), where 0 is the whole axis."""

    description = "FP8"
    codes_name = "weight"
    largest_code = 448.0

    block: tuple[int, int]
    scale_name: str = "weight_scale"
    casts_activations: bool = True
    activation_limit: float | None = None

    def parts(self, n: int, k: int) -> dict[str, Part]:
        blocks = _count(n, self.block[0]), _count(k, self.block[1])
        shapes = {(0, 0): _ONE_VALUE, (1, 0): (blocks, (n,))}.get(self.block, (blocks,))
        zeros = (*_FLOATS, torch.float8_e4m3fn)
        return {
            "weight": Part((torch.float8_e4m3fn,), ((n, k),)),
            self.scale_name: Part((*_FLOATS, torch.float8_e8m0fnu), shapes),
            "weight_zero_point": Part(zeros, shapes, False),
            # These are only saved again: activations are scaled by what they hold.
            "input_scale": Part(_FLOATS, _ONE_VALUE, False),
            "activation_scale": Part(_FLOATS, _ONE_VALUE, False),
            "input_zero_point": Part(zeros, _ONE_VALUE, False),
        }

    def widen(self, stored: Stored, rows: slice, k: int) -> Tensor:
        weight, (height, width) = stored["weight"], self.block
        scales = self.scales(stored).reshape(-1, _count(k, width))[_group_of(rows, height, weight.device)]
        return weight[rows].float() * (scales.repeat_interleave(width, 1)[:, :k] if width else scales)

    def bad_values(self, stored: Stored, n: int, k: int) -> str | None:
        if "weight_zero_point" in stored and stored["weight_zero_point"].float().any():
            return "weight_zero_point is not zero, and FP8 must be symmetric"
        return None

    def obstacle(self, n: int, k: int) -> str:
        if self.block not in SCALINGS:
            return f"FP8 weight in {self.block[0]}x{self.block[1]} blocks"
        return "FP8 weight whose rows do not start on 16 bytes" if k % 16 else ""


@dataclass(frozen=True)
class Int4(FourBit):
    """(code - zero) times a scale, for each `group` of a row's columns. 0 is the whole row."""

    description = "int4"
    codes_name = "qweight"
    largest_code = 15.0
    order_name: ClassVar[str] = "g_idx"  # gives each column's group, where groups are scattered

    group: int

    @abstractmethod
    def unpack(self, stored: Stored, rows: slice) -> tuple[Tensor, Tensor, Tensor]:
        """Codes (rows, at least K), and zeros and scales (rows, groups)."""

    def widen(self, stored: Stored, rows: slice, k: int) -> Tensor:
        codes, zeros, scales = self.unpack(stored, rows)
        groups = self.natural_groups(k, codes.device)
        if (order := stored.get(self.order_name)) is not None:
            groups = torch.where(order < 0, groups, order)  # all are -1 where a library has chosen no order
        return (codes[:, :k] - zeros[:, groups]) * scales.float()[:, groups]

    def bad_values(self, stored: Stored, n: int, k: int) -> str | None:
        order, groups = stored.get(self.order_name), _count(k, self.group)
        if order is None or (order == -1).all() or ((order >= 0) & (order < groups)).all():
            return None
        return f"{self.order_name} names a group outside 0 to {groups - 1}"

    def obstacle(self, n: int, k: int) -> str:
        if 0 < self.group < k and not (self.group in (32, 64) or self.group % 128 == 0):
            return f"int4 weight in groups of {self.group}"
        if 0 < self.group < k and k % self.group:
            return "int4 weight with a partial group"
        has_words_along_n = len(self.packed_names()) > 2  # its zeros, at least
        return "int4 weight with partial words" if k % 8 or (has_words_along_n and n % 8) else ""

    def packed_names(self) -> tuple[str, ...]:
        return "qweight", "scales", "qzeros"

    def natural_groups(self, k: int, device: torch.device) -> Tensor:
        return _group_of(slice(0, k), self.group, device)


@dataclass(frozen=True)
class PackedInt4(Int4):
    """compressed-tensors' `pack-quantized`. Codes are packed along K, and zeros along N."""

    codes_name = "weight_packed"
    scale_name = "weight_scale"
    order_name = "weight_g_idx"

    has_zeros: bool
    is_scattered: bool

    def parts(self, n: int, k: int) -> dict[str, Part]:
        groups = _count(k, self.group)
        zeros = {"weight_zero_point": Part(_WORDS, ((_count(n, 8), groups),))} if self.has_zeros else {}
        return zeros | {
            "weight_packed": Part(_WORDS, ((n, _count(k, 8)),)),
            "weight_scale": Part(_FLOATS, ((n, groups),)),
            "weight_shape": Part((torch.int64, torch.int32), ((2,),), False),
            "weight_g_idx": Part((torch.int32, torch.int64), ((k,),), self.is_scattered),
        }

    def unpack(self, stored: Stored, rows: slice) -> tuple[Tensor, Tensor, Tensor]:
        scales = stored["weight_scale"][rows]
        if self.has_zeros:
            zeros = _nibbles_of_rows(stored["weight_zero_point"].T, rows)
        else:
            zeros = torch.full_like(scales, 8, dtype=torch.int8)
        return _nibbles(stored["weight_packed"][rows]), zeros, scales

    def bad_values(self, stored: Stored, n: int, k: int) -> str | None:
        if "weight_shape" in stored and (shape := tuple(stored["weight_shape"].tolist())) != (n, k):
            return f"weight_shape says {shape}, but the model needs {(n, k)}"
        return super().bad_values(stored, n, k)

    def packed_names(self) -> tuple[str, ...]:
        return ("weight_packed", "weight_scale", "weight_zero_point")[: 2 + self.has_zeros]

    def to_arrays(self, stored: Stored) -> Arrays:
        zeros = split_nibbles(stored["weight_zero_point"].mT).mT if self.has_zeros else None
        return _retyped(stored["weight_packed"], torch.uint8), stored["weight_scale"], zeros

    def from_arrays(self, codes: Tensor, scales: Tensor, zeros: Any) -> dict[str, Tensor]:
        points = {"weight_zero_point": join_nibbles(zeros.mT, torch.int32).mT} if self.has_zeros else {}
        return {"weight_packed": _retyped(codes, torch.int32), "weight_scale": scales, **points}


@dataclass(frozen=True)
class Gptq(Int4):
    """Codes are packed along K, and zeros along N."""

    is_scattered: bool
    zeros_are_one_less: bool  # the first format

    def parts(self, n: int, k: int) -> dict[str, Part]:
        groups = _count(k, self.group)
        return {
            "qweight": Part(_WORDS, ((_count(k, 8), n),)),
            "qzeros": Part(_WORDS, ((groups, _count(n, 8)),)),
            "scales": Part(_FLOATS, ((groups, n),)),
            "g_idx": Part((torch.int32, torch.int64), ((k,),), self.is_scattered),
        }

    def _offset(self) -> int:
        """As in GPTQModel, it is added to the whole word, so a stored 15 carries into the next nibble."""
        return _ONE_IN_EACH_NIBBLE if self.zeros_are_one_less else 0

    def unpack(self, stored: Stored, rows: slice) -> tuple[Tensor, Tensor, Tensor]:
        codes = _nibbles(stored["qweight"].T[rows])
        return codes, _nibbles_of_rows(stored["qzeros"] + self._offset(), rows), stored["scales"].T[rows]

    def to_arrays(self, stored: Stored) -> Arrays:
        zeros = split_nibbles(stored["qzeros"] + self._offset()).mT
        return _retyped(stored["qweight"].mT, torch.uint8), stored["scales"].mT, zeros

    def from_arrays(self, codes: Tensor, scales: Tensor, zeros: Any) -> dict[str, Tensor]:
        words = join_nibbles(zeros.mT, torch.int32) - self._offset()
        return {"qweight": _retyped(codes, torch.int32).mT, "scales": scales.mT, "qzeros": words}


@dataclass(frozen=True)
class Awq(Int4):
    """Its `gemm` version. Codes and zeros are both packed along N, the even columns first."""

    def parts(self, n: int, k: int) -> dict[str, Part]:
        groups = _count(k, self.group)
        return {
            "qweight": Part(_WORDS, ((k, _count(n, 8)),)),
            "qzeros": Part(_WORDS, ((groups, _count(n, 8)),)),
            "scales": Part(_FLOATS, ((groups, n),)),
        }

    def unpack(self, stored: Stored, rows: slice) -> tuple[Tensor, Tensor, Tensor]:
        codes, zeros = (_nibbles_of_rows(stored[name], rows, _AWQ_NIBBLES) for name in ("qweight", "qzeros"))
        return codes, zeros, stored["scales"].T[rows]

    def to_arrays(self, stored: Stored) -> Arrays:
        def by_row(words: Tensor) -> Tensor:
            return torch.unflatten(split_nibbles(words), -1, (-1, 2, 4)).mT.flatten(-3).mT

        return join_nibbles(by_row(stored["qweight"])), stored["scales"].mT, by_row(stored["qzeros"])

    def from_arrays(self, codes: Tensor, scales: Tensor, zeros: Any) -> dict[str, Tensor]:
        def words(by_row: Tensor) -> Tensor:
            return join_nibbles(by_row.mT.unflatten(-1, (-1, 4, 2)).mT.flatten(-3), torch.int32)

        return {"qweight": words(split_nibbles(codes)), "scales": scales.mT, "qzeros": words(zeros)}


@dataclass(frozen=True)
class Mxfp4(FourBit):
    """e2m1 times a power of two for each 32 columns."""

    description = "MXFP4"
    codes_name = "blocks"
    largest_code = _E2M1[-1]

    def parts(self, n: int, k: int) -> dict[str, Part]:
        return {
            "blocks": Part((torch.uint8,), ((n, _count(k, 32), 16),)),
            "scales": Part((torch.uint8,), ((n, _count(k, 32)),)),
        }

    def scales(self, stored: Stored) -> Tensor:
        return stored["scales"].view(torch.float8_e8m0fnu).float()

    def widen(self, stored: Stored, rows: slice, k: int) -> Tensor:
        blocks, scales = stored["blocks"][rows], self.scales({"scales": stored["scales"][rows]})
        levels = torch.tensor(
            [*_E2M1, *(-level for level in _E2M1)], dtype=torch.float32, device=blocks.device
        )
        return (levels[_nibbles(blocks, (0, 1)).int()] * scales[..., None]).flatten(1)[:, :k]

    def obstacle(self, n: int, k: int) -> str:
        return "MXFP4 weight with a partial group" if k % 32 else ""

    def packed_names(self) -> tuple[str, ...]:
        return "blocks", "scales"

    def to_arrays(self, stored: Stored) -> Arrays:
        return stored["blocks"].flatten(-2), stored["scales"], None

    def from_arrays(self, codes: Tensor, scales: Tensor, zeros: Any) -> dict[str, Tensor]:
        return {"blocks": codes.unflatten(-1, (-1, 16)), "scales": scales}


def mismatches(parts: Mapping[str, Part], found: Stored) -> list[str]:
    """How the tensors differ from the parts. Each text starts with a tensor's name."""
    problems = [
        f"{name} is missing" for name, part in parts.items() if part.is_required and name not in found
    ]
    for name, tensor in found.items():
        if (part := parts.get(name)) is None:
            problems.append(f"{name} is no tensor of the format that the config names")
        elif tensor.dtype not in part.types:
            wanted = " or ".join(map(type_name, part.types))
            problems.append(f"{name} is {type_name(tensor.dtype)}, not {wanted}")
        elif tensor.shape not in part.shapes:
            problems.append(f"{name} has shape {tuple(tensor.shape)}, not {part.shapes[0]}")
    return problems


def check_values(
    form: Format, stored: Stored, shape: tuple[int, int], dtype: torch.dtype, prefix: str
) -> None:
    if problem := form.bad_values(stored, *shape):
        raise ValueError(f"{prefix}{problem}")
    largest = float(form.scales(stored).abs().max())
    if not largest * form.largest_code <= torch.finfo(dtype).max:
        raise ValueError(
            f"{prefix.rstrip('._')} has a scale of {largest:g}, whose weights {type_name(dtype)} cannot hold"
        )
