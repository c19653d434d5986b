"""From a checkpoint's tensors to the weights that the kernels read, and back without loss."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from warpwright._checkpoints.formats import (
    SCALINGS,
    Arrays,
    FourBit,
    Fp8,
    Int4,
    Stored,
    join_nibbles,
    split_nibbles,
)
from warpwright._checkpoints.products import Weight
from warpwright._checkpoints.served import Scaled
from warpwright._checks import type_name
from warpwright._packed import Packed, pack, unpack
from warpwright._packed_checks import SCALE_NAMES

Rows = Callable[[Tensor], Tensor]  # moves the rows of (..., N, X)


class Unserved(Exception):
    """Says which kind of weight the kernels do not read."""


class Repacked(NamedTuple):
    """A 4-bit weight, with what it takes to give the checkpoint's tensors back."""

    format: FourBit
    weight: Packed
    order: Tensor | None  # which of the checkpoint's columns each one is
    scale_type: torch.dtype  # the checkpoint's

    def published(self, rows: Rows = lambda array: array) -> dict[str, Tensor]:
        """`rows` undoes the one of `repack`."""
        codes, scales, zeros = _with_rows(unpack(self.weight), rows)
        if self.order is not None:
            codes = _with_columns(codes, self.order.argsort())
        stored = self.format.from_arrays(codes, scales.to(self.scale_type), zeros)
        return {name: tensor.contiguous() for name, tensor in stored.items()}


def repack(
    form: FourBit,
    stored: Stored,
    dtype: torch.dtype,
    order: Tensor | None = None,
    rows: Rows = lambda array: array,
) -> Repacked:
    """For activations of that type. Raises `Unserved`."""
    codes, scales, zeros = _with_rows(form.to_arrays(stored), rows)
    narrow = scales
    if scales.dtype is torch.float32:
        exact = (
            each for other in (dtype, *SCALE_NAMES) if torch.equal((each := scales.to(other)).float(), scales)
        )
        if (narrow := next(exact, scales)) is scales:
            raise Unserved("int4 weight with float32 scales")
    codes = codes if order is None else _with_columns(codes, order)
    try:
        weight = pack(codes, narrow, zeros, format="int4" if isinstance(form, Int4) else "mxfp4")
    except ValueError as error:  # `to_empty` and `load_state_dict` may leave any values
        raise Unserved(f"{form.description} weight whose {error}") from None
    if weight.unfit[dtype]:
        raise Unserved(f"{form.description} weight with scales that do not suit {type_name(dtype)}")
    return Repacked(form, weight, order, scales.dtype)


def _with_rows(arrays: Arrays, rows: Rows) -> Arrays:
    codes, scales, zeros = arrays
    return rows(codes), rows(scales), None if zeros is None else rows(zeros)


def _with_columns(codes: Tensor, order: Tensor) -> Tensor:
    return join_nibbles(split_nibbles(codes).index_select(-1, order))


def _scattered_groups(weights: Sequence[Weight]) -> tuple[Tensor, Tensor] | None:
    """Each column's group, and the group of its place, unless the two agree in all these weights."""
    form = weights[0].format
    if not isinstance(form, Int4):
        return None
    given = [weight.stored[form.order_name] for weight in weights if form.order_name in weight.stored]
    if not given:
        return None
    groups = torch.stack(given)
    natural = form.natural_groups(groups.shape[-1], groups.device)
    groups = torch.where(groups < 0, natural, groups)
    return None if bool((groups == natural).all()) else (groups, natural)


def column_order(weight: Weight) -> Tensor | None:
    """The one that brings each group's columns together, if they are apart. Raises `Unserved`."""
    if (scattered := _scattered_groups([weight])) is None:
        return None
    groups, order = scattered[0][0].sort(stable=True)
    if not torch.equal(groups, scattered[1]):
        raise Unserved("int4 weight in groups of unequal sizes")
    return order.int()


def scaled(form: Fp8, values: Tensor, scales: Tensor, scaling: str | None = None) -> Scaled:
    """`scales` has the checkpoint's type, and may lack axes of size 1."""
    blocks = -(-values.shape[-1] // form.block[1]) if form.block[1] else 1
    scales = scales.float().reshape(*values.shape[:-2], -1, blocks).contiguous()
    return Scaled(
        values, scales, scaling or SCALINGS[form.block], form.casts_activations, form.activation_limit
    )


def stack(weights: Sequence[Weight], count: int, dtype: torch.dtype) -> Repacked | Scaled:
    """`count` experts, each with the rows of a run of these weights of one format. Raises `Unserved`."""
    form, n = weights[0].format, weights[0].n

    def stacked(name: str) -> Tensor:
        tensors = [weight.stored[name] for weight in weights]
        if len({(tensor.dtype, tensor.shape) for tensor in tensors}) > 1:
            raise Unserved("experts in mixed formats")
        as_bytes = torch.cat(
            [tensor.reshape(-1).view(torch.uint8) for tensor in tensors]
        )  # not all types join
        return as_bytes.view(tensors[0].dtype).view(-1, *tensors[0].shape)

    def by_expert(array: Tensor) -> Tensor:
        return array.reshape(count, -1, array.shape[-1])

    if isinstance(form, FourBit):
        if _scattered_groups(weights):
            raise Unserved("experts with an activation order")
        return repack(form, {name: stacked(name) for name in form.packed_names()}, dtype, rows=by_expert)
    assert isinstance(form, Fp8)
    values, scales = by_expert(stacked("weight")), stacked(form.scale_name).float()
    if form.block != (0, 0):
        return scaled(form, values, scales)
    scales = scales.view(count, -1)
    if bool((scales == scales[:, :1]).all()):
        return scaled(form, values, scales[:, 0])
    return scaled(form, values, scales.repeat_interleave(n, 1), "row")


def unstack(held: Repacked | Scaled, n: int) -> dict[str, Tensor]:
    """What `stack` took of its weights, which have n rows each, along a new first axis."""

    def by_weight(array: Tensor) -> Tensor:
        return array.view(-1, n, array.shape[-1])

    return held.published(by_weight) if isinstance(held, Repacked) else {"weight": by_weight(held.values)}
