"""From the joined product to q, k and v for a training step: the norms of heads, and RoPE."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpwright import _core
from warpwright._operator import Gradients
from warpwright._ops.passes import VECTOR, Norm, gradients_of, needs_definition, packed, parts_for
from warpwright._strides import aligned_contiguous

HEAD_SIZES = (16, 32, 64, 128, 256, 512)
_NO_NORM = (None, 0.0, 0.0, None)


class _Heads(NamedTuple):
    counts: Sequence[int]  # of q, k and v
    size: int
    constants: Sequence[tuple[float, float]]  # of the norms, if there are any

    def norms(self, weights: Sequence[Tensor]) -> list[Norm]:
        return [Norm(weight, *constants) for weight, constants in zip(weights, self.constants, strict=True)]

    def definition(self, joined: Tensor, cos: Tensor, sin: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        *rotated, value = joined.unflatten(2, (-1, self.size)).split(list(self.counts), 2)
        cos, sin = (
            angles.float().repeat(1, 1, self.size // angles.shape[2])[:, :, None] for angles in (cos, sin)
        )
        for index, x in enumerate(rotated):
            x = self.norms(weights)[index].definition(x) if weights else x.float()
            first, second = x.chunk(2, 3)
            rotated[index] = (x * cos + torch.cat((-second, first), 3) * sin).to(joined.dtype)
        return *rotated, value


def rope(
    joined: Tensor, counts: Sequence[int], size: int, cos: Tensor, sin: Tensor, norms: Sequence[Norm] = ()
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives q, k and v as (sequences, length, heads, size), each rounded once.

    Args:
        joined: (sequences, length, all heads * size), in 16 bits and with elements.
        counts: How many heads q, k and v have.
        size: One of `HEAD_SIZES`.
        cos: (sequences or 1, length, size), or half as wide if both halves of a head have the same angles.
        sin: Likewise. Neither gets a gradient.
        norms: Empty, or one each for q and k, which come before RoPE.
    """
    heads = _Heads(counts, size, [norm[1:] for norm in norms])
    results: tuple[Tensor, Tensor, Tensor] = _apply(heads, joined, cos, sin, *(norm.weight for norm in norms))
    return results


def _readable(heads: Tensor) -> Tensor:
    *outer, last = heads.stride()
    in_place = last == 1 and not any(stride % VECTOR for stride in outer) and heads.data_ptr() % 16 == 0
    return heads if in_place else heads.clone(memory_format=torch.contiguous_format)


class _Rope(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, heads: _Heads, joined: Tensor, cos: Tensor, sin: Tensor, *weights: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.heads, ctx.shape = heads, joined.shape
        ctx.save_for_backward(joined if weights else None, cos, sin, *weights)
        apart = tuple(joined.new_empty((*joined.shape[:2], count, heads.size)) for count in heads.counts)
        norms = [norm.arguments() for norm in heads.norms(weights)] or [_NO_NORM] * 2
        joined, cos, sin = map(aligned_contiguous, (joined, cos, sin))
        _core.training_rope(joined, apart, norms, cos, sin, None, apart[1].numel() // heads.size)
        return apart

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        (joined, cos, sin, *weights), heads, wanted = ctx.saved_tensors, ctx.heads, ctx.needs_input_grad[1:]
        if needs_definition(*grads):
            if joined is None:  # without norms the pass is linear
                joined = torch.zeros(ctx.shape, dtype=grads[0].dtype, device=cos.device, requires_grad=True)
            return None, *gradients_of(heads.definition, (joined, cos, sin, *weights), wanted, grads)

        norms, parts = heads.norms(weights), grads[1].numel() // heads.size
        if any(wanted[3:]):
            parts = parts_for(parts, heads.size)
        partials = [
            norm.new_partials(parts) if wants else None for norm, wants in zip(norms, wanted[3:], strict=True)
        ]
        gradient = grads[0].new_empty(ctx.shape)
        _core.training_rope(
            packed(joined),
            [_readable(grad) for grad in grads],
            list(map(Norm.arguments, norms, partials)) or [_NO_NORM] * 2,
            aligned_contiguous(cos),
            aligned_contiguous(sin),
            gradient,
            parts,
        )
        return None, gradient, None, None, *(None if sums is None else sums.sum(0) for sums in partials)


_apply: Callable[..., Any] = _Rope.apply
