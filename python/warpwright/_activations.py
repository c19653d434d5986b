"""The kernels' activations, as PyTorch computes them."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda product: F.gelu(product, approximate="tanh"),
    "silu": F.silu,
    "swiglu": lambda product: gated(product, None, "swiglu", False),
}
CHOICES = (None, *ACTIVATIONS)


def _clamped_swiglu(gate: Tensor, up: Tensor) -> Tensor:
    gate = gate.clamp(max=7)
    return gate * torch.sigmoid(1.702 * gate) * (up.clamp(-7, 7) + 1)


GATES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "swiglu": lambda gate, up: F.silu(gate) * up,
    "geglu": lambda gate, up: F.gelu(gate, approximate="tanh") * up,
    "clamped_swiglu": _clamped_swiglu,
}


def gated(product: Tensor, factors: Tensor | None, activation: str, interleaved: bool) -> Tensor:
    """One of `GATES`, of columns that are [gate, up] or take turns, times any factor for each row."""
    gate, up = product.unflatten(-1, (-1, 2)).unbind(-1) if interleaved else product.chunk(2, dim=-1)
    result = GATES[activation](gate, up)
    return result if factors is None else (result * factors).to(product.dtype)


def output_width(width: int, activation: str) -> int:
    return width // 2 if activation == "swiglu" else width


def gradient_before(activation: str, product: Tensor, grad: Tensor) -> Tensor:
    """The gradient of the product, from that of its activation."""
    result: Tensor = torch.func.vjp(ACTIVATIONS[activation], product)[1](grad)[0]
    return result
