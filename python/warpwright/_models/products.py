"""The fused products that the adapters hand to a runner. `calls.cpp` lists the same ones for `tune`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from warpwright._dispatch import autocast
from warpwright._models.routing import KERNEL_TYPES
from warpwright._ops.linear import linear
from warpwright._ops.moe import moe

Biases = Sequence[Tensor | None]


def conv1d(x: Tensor, weight: Tensor, bias: Tensor, activation: str | None = None) -> Tensor:
    if weight.dtype not in KERNEL_TYPES:
        weight = autocast(weight)  # autocast keeps the cast of a parameter, but not that of a view
    return linear(x, weight.mT, bias, activation=activation)


def plus_residual(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor) -> Tensor:
    if residual.dtype is x.dtype and residual.shape[:-1] == x.shape[:-1] and residual.device == x.device:
        return linear(x, weight, bias, residual=residual)
    return residual + linear(x, weight, bias)


def gated(x: Tensor, weights: Sequence[Tensor], biases: Biases, activation: str) -> Tensor:
    if activation == "silu":
        return linear(x, weights, joined_bias(weights, biases), activation="swiglu")
    return linear(x, weights[0], biases[0], activation=activation) * linear(x, weights[1], biases[1])


def query_key_value(x: Tensor, weights: Sequence[Tensor], biases: Biases) -> list[Any]:
    widths = [weight.shape[0] for weight in weights]
    query, key, value = linear(x, weights, joined_bias(weights, biases)).split_with_sizes(widths, -1)
    # RoPE copies q and k. As a view, v would slow the cache's `cat` and keep all three in memory.
    return [query, key, value.contiguous()]


def experts(
    x: Tensor,
    chosen: Tensor,
    shares: Tensor,
    gate_up: Tensor,
    down: Tensor,
    biases: tuple[Tensor, Tensor] | None,
    activation: str,
) -> Tensor:
    """With biases they are gpt-oss's: each weight is (E, in, out), and gates and ups take turns."""
    rows, gate_up, down = autocast(x), autocast(gate_up), autocast(down)
    if biases is None:
        return moe(rows, gate_up, down, chosen, shares, activation=activation).to(x.dtype)
    return moe(
        rows,
        gate_up.mT,
        down.mT,
        chosen,
        shares,
        activation=activation,
        gate_up_bias=biases[0].to(rows.dtype),
        down_bias=biases[1].to(rows.dtype),
        interleaved=True,
    ).to(x.dtype)


def joined_bias(weights: Sequence[Tensor], biases: Biases) -> Tensor | None:
    if all(bias is None for bias in biases):
        return None
    pairs = zip(weights, biases, strict=True)
    return torch.cat([weight.new_zeros(len(weight)) if bias is None else bias for weight, bias in pairs])
