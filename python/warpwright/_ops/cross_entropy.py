"""The cross-entropy of 16-bit logits for a training step, with no copy of them in float32."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from warpwright import _compat, _core
from warpwright._operator import Gradients
from warpwright._ops.passes import gradients_of, needs_definition
from warpwright._strides import aligned_contiguous


def cross_entropy(logits: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
    """Each row's loss in float32, for (T, V) logits and (T,) labels of int64."""
    check_labels(labels, logits.shape[1], ignore_index)
    losses: Tensor = _apply(logits, aligned_contiguous(labels), ignore_index)[0]
    return losses


def check_labels(labels: Tensor, vocabulary: int, ignore_index: int) -> None:
    """On the device, as PyTorch's loss does, so that the host need not wait."""
    are_good = (labels == ignore_index) | ((labels >= 0) & (labels < vocabulary))
    message = f"a label is neither ignore_index ({ignore_index}) nor from 0 to {vocabulary - 1}"
    _compat.assert_on_device(are_good.all(), message)


def new_losses(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Room for each row's loss, and for what its gradient needs of its softmax."""
    empty = partial(logits.new_empty, dtype=torch.float32)
    return empty(len(logits)), empty((len(logits), 2))


class _CrossEntropy(torch.autograd.Function):
    """Keeps a copy of the logits, which a model's caller may change. As an output it has a gradient too."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
        (losses, softmaxes), copy = new_losses(logits), logits.new_empty(logits.shape)
        _core.training_loss(
            aligned_contiguous(logits), labels, ignore_index, 0.0, losses, softmaxes, copy=copy
        )
        ctx.ignore_index = ignore_index
        ctx.save_for_backward(copy, labels, softmaxes)
        ctx.set_materialize_grads(False)
        return losses, copy

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, of_copy: Tensor | None) -> Gradients:
        logits, labels, softmaxes = ctx.saved_tensors
        if grad is None:
            return of_copy, None, None
        if needs_definition(grad):
            loss = partial(F.cross_entropy, target=labels, ignore_index=ctx.ignore_index, reduction="none")
            gradient: Any = gradients_of(lambda logits: loss(logits.float()), (logits,), (True,), grad)[0]
        else:
            gradient, upstream = logits.new_empty(logits.shape), aligned_contiguous(grad)
            logits = aligned_contiguous(logits)
            _core.training_loss(logits, labels, ctx.ignore_index, 0.0, None, softmaxes, gradient, upstream)
        return gradient if of_copy is None else gradient + of_copy, None, None


_apply: Callable[..., Any] = _CrossEntropy.apply
