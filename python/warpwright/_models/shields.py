"""FSDP2 rounds the real numbers that enter or leave a unit, so there a site's gates pass as complex ones.

They are copied each way, since torch.compile cannot take an input that views numbers of the other kind.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from warpwright._compat import fsdp_policy


class Casts(NamedTuple):
    inputs: torch.dtype | None = None
    outputs: torch.dtype | None = None


def casts_of(module: nn.Module) -> Casts:
    if (policy := fsdp_policy(module)) is None:
        return Casts()
    return Casts(policy.param_dtype if policy.cast_forward_inputs else None, policy.output_dtype)


def _as_complex(gate: Tensor) -> Tensor:
    return torch.view_as_complex(gate.float().contiguous().unflatten(-1, (-1, 2))).clone()


def shielded(tensors: Sequence[Tensor], cast: torch.dtype | None) -> tuple[Tensor, ...]:
    """The streams, then any sublayer's input or output and its gates, ready for such a cast."""
    return (*tensors[:2], *map(_as_complex, tensors[2:])) if cast else tuple(tensors)


def unshielded(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(
        torch.view_as_real(each).clone().flatten(-2) if each.is_complex() else each for each in tensors
    )
