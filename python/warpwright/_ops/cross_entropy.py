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
    labels, (losses, softmaxes) = aligned_contiguous(labels), new_losses(logits)
    _core.training_loss(aligned_contiguous(logits.detach()), labels, ignore_index, 0.0, losses, softmaxes)
    # A model gives its logits to the caller too, who may change them before the backward pass.
    attached: Tensor = _apply(_compat.copy_on_write(logits), labels, ignore_index, (losses, softmaxes))
    return attached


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
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, ignore_index: int, found: tuple[Tensor, Tensor]
    ) -> Tensor:
        (losses, softmaxes), ctx.ignore_index = found, ignore_index
        ctx.save_for_backward(logits, labels, softmaxes)
        return losses

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        logits, labels, softmaxes = ctx.saved_tensors
        if needs_definition(grad):
            loss = partial(F.cross_entropy, target=labels, ignore_index=ctx.ignore_index, reduction="none")
            return (
                *gradients_of(lambda logits: loss(logits.float()), (logits,), (True,), grad),
                None,
                None,
                None,
            )
        gradient, upstream = logits.new_empty(logits.shape), aligned_contiguous(grad)
        logits = aligned_contiguous(logits)
        _core.training_loss(logits, labels, ctx.ignore_index, 0.0, None, softmaxes, gradient, upstream)
        return gradient, None, None, None


_apply: Callable[..., Any] = _CrossEntropy.apply
