"""Random 4-bit weights, whose values bf16 holds exactly."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.case import Setup

INT4_GROUP, MXFP4_GROUP = 128, 32
INT4_BYTES, MXFP4_BYTES = 1 / 2 + 2 / INT4_GROUP, 1 / 2 + 1 / MXFP4_GROUP  # of a weight, with its scale
E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


class FourBit(NamedTuple):
    codes: Tensor  # as `pack` takes them
    scales: Tensor
    values: Tensor


def _drawn(setup: Setup, least: int, most: int, *shape: int) -> Tensor:
    return torch.randint(
        least, most + 1, shape, generator=setup.generator, dtype=torch.uint8, device=setup.device
    )


def _joined(nibbles: Tensor, scales: Tensor, values: Tensor) -> FourBit:
    return FourBit((nibbles[..., 0::2] + 16 * nibbles[..., 1::2]).flatten(-2), scales, values.flatten(-2))


def int4(setup: Setup, *shape: int, std: float) -> FourBit:
    groups = *shape[:-1], shape[-1] // INT4_GROUP
    nibbles = _drawn(setup, 1, 15, *groups, INT4_GROUP)  # with 0 too, the weights' mean would not be zero
    fraction, exponent = math.frexp(std / 4.32)  # the codes' own deviation
    steps = _drawn(setup, round(12 * fraction), round(20 * fraction), *groups)  # 5 bits, beside a code's 3
    scales = steps.bfloat16() * 2.0 ** (exponent - 4)
    return _joined(nibbles, scales, (nibbles.bfloat16() - 8) * scales[..., None])


def mxfp4(setup: Setup, *shape: int, std: float) -> FourBit:
    groups = *shape[:-1], shape[-1] // MXFP4_GROUP
    nibbles = _drawn(setup, 0, 15, *groups, MXFP4_GROUP)
    exponent = 127 + round(math.log2(std / 2.93))  # the levels' own deviation
    scales = _drawn(setup, exponent - 1, exponent, *groups)
    levels = torch.tensor(E2M1, dtype=torch.bfloat16, device=setup.device)
    values = torch.cat([levels, -levels])[nibbles.int()] * (scales[..., None] - 127.0).exp2().bfloat16()
    return _joined(nibbles, scales, values)
