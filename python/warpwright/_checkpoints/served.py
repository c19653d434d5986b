"""A loaded layer as the kernels read it: what `served()` of a quantised module gives."""

from typing import NamedTuple

from torch import Tensor

from warpwright._packed import Packed


class Scaled(NamedTuple):
    """An FP8 weight.

    Attributes:
        values: e4m3 and contiguous, (N, K) or (E, N, K). K is a multiple of 16.
        scales: float32 and contiguous. After any E come (1, 1), (N, 1) or (N / 128, K / 128), rounded up.
        scaling: "tensor", "row" or "block", in that order.
        casts_activations: Whether the format lets activations be cast to 8 bits. They never must be.
        activation_limit: The magnitude that they are capped at before such a cast.
    """

    values: Tensor
    scales: Tensor
    scaling: str
    casts_activations: bool
    activation_limit: float | None


class ServedLinear(NamedTuple):
    """The layer is `x[..., order] @ weight.T + bias`. `order` is int32 and (K,), or None for x as it is."""

    weight: Packed | Scaled
    order: Tensor | None
    bias: Tensor | None


class ServedExperts(NamedTuple):
    """The arguments of `moe`. The rows of `gate_up`, and its (E, 2I) bias, are [gate; up]."""

    gate_up: Packed | Scaled
    down: Packed | Scaled
    activation: str
    gate_up_bias: Tensor | None
    down_bias: Tensor | None
