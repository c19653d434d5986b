"""What the passes between a training step's products share.

They are no operators: a compiler fuses such work itself, and a mode or transform gets PyTorch's operators.
Each has a definition in those operators, which gives the gradients that its kernel cannot.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpwright import _compat
from warpwright._dispatch import DIRECT, route
from warpwright._operator import Gradients
from warpwright._strides import aligned_contiguous

VECTOR = 8  # every width is a multiple of this
# A weight's gradient is summed in parts that have this many numbers together: about enough to fill the GPU.
_PARTIAL_SUMS = 1 << 20


class Norm(NamedTuple):
    """x / sqrt(mean(x^2) + eps) * (offset + weight)."""

    weight: Tensor
    eps: float
    offset: float = 0.0

    def definition(self, x: Tensor) -> Tensor:
        x = x.float()
        return (
            x
            * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps)
            * (self.offset + self.weight.float())
        )

    def arguments(self, partials: Tensor | None = None) -> tuple[Tensor | None, float, float, Tensor | None]:
        return aligned_contiguous(self.weight), self.eps, self.offset, partials

    def new_partials(self, parts: int) -> Tensor:
        return self.weight.new_empty((parts, len(self.weight)), dtype=torch.float32)


def parts_for(rows: int, width: int) -> int:
    return min(rows, _PARTIAL_SUMS // width)


def packed(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else aligned_contiguous(tensor)


def needs_definition(*grads: Tensor | None) -> bool:
    """Whether a backward pass is itself recorded or watched, or its gradients are not plain memory."""
    given = [grad for grad in grads if grad is not None]
    if (
        torch.is_grad_enabled()
        or any(map(_compat.is_batched, given))
        or any(map(_compat.is_zero_tensor, given))
    ):
        return True
    with _compat.without_function_modes():  # such as a default device
        return route(given) is not DIRECT


@_compat.never_compiled  # compiled autograd would lose the graph that it makes
def gradients_of(
    definition: Callable[..., Any], inputs: Sequence[Any], wanted: Sequence[bool], grads: Any
) -> Gradients:
    """Of `definition(*inputs)`, by PyTorch. They can be differentiated again."""
    is_recorded = torch.is_grad_enabled()
    with torch.enable_grad():
        # Through views, since one input may have been computed from another.
        inputs = [
            given.view_as(given) if wants else given for given, wants in zip(inputs, wanted, strict=True)
        ]
        outputs = definition(*inputs)
    pairs = zip(outputs, grads, strict=True) if isinstance(outputs, tuple) else [(outputs, grads)]
    reached, upstream = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
    sources = [given for given, wants in zip(inputs, wanted, strict=True) if wants]
    found = iter(torch.autograd.grad(reached, sources, upstream, create_graph=is_recorded))
    return [next(found) if wants else None for wants in wanted]
