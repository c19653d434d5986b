"""The gated activation for a training step, from the joined product of gate and up."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from warpwright import _core
from warpwright._activations import gated
from warpwright._operator import Gradients
from warpwright._ops.passes import gradients_of, needs_definition, packed
from warpwright._strides import aligned_contiguous


def gate(product: Tensor, factors: Tensor | None, activation: str, interleaved: bool) -> Tensor:
    """`gated`, rounded once. The product has 16 bits, and each of its halves a multiple of 8 columns."""
    result: Tensor = _apply(product, factors, activation, interleaved)
    return result


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, product: Tensor, factors: Tensor | None, activation: str, interleaved: bool
    ) -> Tensor:
        ctx.activation, ctx.interleaved = activation, interleaved
        ctx.save_for_backward(product, factors)
        y = product.new_empty((*product.shape[:-1], product.shape[-1] // 2))
        _core.training_gate(aligned_contiguous(product), y, packed(factors), activation, interleaved)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        (product, factors), wanted = ctx.saved_tensors, ctx.needs_input_grad[:2]
        if needs_definition(grad):
            definition = partial(gated, activation=ctx.activation, interleaved=ctx.interleaved)
            return *gradients_of(definition, (product, factors), wanted, grad), None, None

        gradient = product.new_empty(product.shape)
        of_factors = factors.new_empty(factors.shape, dtype=torch.float32) if wanted[1] else None
        _core.training_gate(
            aligned_contiguous(product),
            aligned_contiguous(grad),
            packed(factors),
            ctx.activation,
            ctx.interleaved,
            gradient,
            of_factors,
        )
        return gradient, of_factors, None, None


_apply: Callable[..., Any] = _Gate.apply
