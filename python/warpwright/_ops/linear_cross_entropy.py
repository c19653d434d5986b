"""`linear_cross_entropy`, its operator and its gradients.

The tokens that count are sorted to the front and taken in chunks. Each chunk's logits are overwritten by
their gradient, and both backward products follow at once. Grouped products with one expert read the count on
the GPU, so they skip the ignored tokens, and the host waits for nothing.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from warpwright import _checks, _compat, _core, _settings
from warpwright._dispatch import autocast, needs_gradient
from warpwright._operator import Gradients, Operator
from warpwright._ops.cross_entropy import check_labels, new_losses
from warpwright._ops.grouped_linear import grouped_product, outer_products
from warpwright._ops.passes import VECTOR, gradients_of, needs_definition
from warpwright._strides import aligned_contiguous, aligned_rows, as_rows, empty_aligned

_TYPES = (torch.bfloat16, torch.float16)
_REDUCTIONS = ("mean", "sum", "none")
_MOST_CHUNK = 4096  # tokens
_MOST_UNDIVIDED = 1024
_MOST_ROUNDINGS = 4  # of the weight's gradient. More chunks are summed in float32


class _Options(NamedTuple):
    ignore_index: int
    reduction: str
    cap: float  # 0 for none

    def definition(self, x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        logits = F.linear(x, weight).float()
        logits = self.cap * torch.tanh(logits / self.cap) if self.cap else logits
        return F.cross_entropy(logits, labels, ignore_index=self.ignore_index, reduction=self.reduction)


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    labels: Tensor,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    softcap: float | None = None,
) -> Tensor:
    """`F.cross_entropy(F.linear(x, weight).float(), labels)`, holding the logits of at most 4096 tokens.

    Args:
        x: (..., H), a CUDA tensor of bfloat16 or float16.
        weight: (V, H), of the same type.
        labels: (...), int64 or int32. One out of range fails an assertion on the GPU, as in PyTorch.
        ignore_index: The label of tokens that do not count.
        reduction: "mean" over the tokens that count, "sum" or "none".
        softcap: The logits become `softcap * tanh(logits / softcap)` first.

    Raises:
        ValueError: For a bad argument.
    """
    _checks.check_choice("reduction", reduction, _REDUCTIONS)
    if type(ignore_index) is not int or not -(2**63) <= ignore_index < 2**63:
        raise ValueError(f"ignore_index must be an integer of 64 bits, not {ignore_index!r}")
    if softcap is not None and not (isinstance(softcap, (int, float)) and 1e-30 < softcap < 1e30):
        raise ValueError(f"softcap must be None or a number above 0, not {softcap!r}")
    if _compat.is_any_autocast_enabled():
        x, weight = autocast(x), autocast(weight)
    _check(x, weight, labels)
    # Gradients are found ahead where one number is all that they lack. float16 needs that one first, since it
    # holds the loss scale.
    ahead = reduction != "none" and x.dtype is torch.bfloat16
    wanted = ahead and needs_gradient(x), ahead and needs_gradient(weight)
    options = _Options(ignore_index, reduction, float(softcap or 0))
    loss = _loss.call(as_rows(x), weight, labels.reshape(-1).long(), None, *options, *wanted)[0]
    return loss.view(labels.shape) if reduction == "none" else loss


def _check(x: Tensor, weight: Tensor, labels: Tensor, *_rest: object) -> None:
    tensors = {"x": x, "weight": weight, "labels": labels}
    _checks.check_dense(tensors)
    _checks.check_one_gpu(tensors)
    _checks.check_type("x", x.dtype, _TYPES)
    _checks.check_type("weight", weight.dtype, (x.dtype,))
    _checks.check_type("labels", labels.dtype, (torch.int64, torch.int32))
    _checks.check_depth(x, weight.shape)
    if weight.numel() == 0:
        raise ValueError(f"weight of shape {tuple(weight.shape)} has no elements")
    if labels.shape != x.shape[:-1]:
        raise ValueError(
            f"labels has shape {tuple(labels.shape)} but x has {tuple(x.shape)}: expected one a row"
        )


def _fake(x: Tensor, weight: Tensor, labels: Tensor, *rest: Any) -> list[Tensor]:
    *_, reduction, _cap, wants_x, wants_weight = rest
    loss = x.new_empty(labels.shape if reduction == "none" else (), dtype=torch.float32)
    return [loss, x.new_empty(x.shape if wants_x else 0), x.new_empty(weight.shape if wants_weight else 0)]


def _added(total: Tensor | None, errors: Tensor, rows: Tensor, ends: Tensor) -> Tensor:
    """The weight's gradient with one more chunk. Adding in the epilogue cannot skip the ignored tokens."""
    if total is None:
        return outer_products(errors, rows, ends)[0]
    if total.dtype is torch.float32:
        return total.add_(outer_products(errors, rows, ends)[0])
    if not _core.add_product(errors.mT, rows, total, _settings.current(rows)):
        raise RuntimeError("the head's gradient could not be added in place")
    return total


@torch.no_grad()
def _launch(
    x: Tensor, weight: Tensor, labels: Tensor, upstream: Tensor | None, *rest: Any
) -> list[Tensor] | None:
    ignore_index, reduction, cap, wants_x, wants_weight = rest
    if x.is_meta or _compat.is_zero_tensor(x) or _compat.is_zero_tensor(weight):
        return None
    check_labels(labels, len(weight), ignore_index)
    is_ignored = labels == ignore_index
    order, count = is_ignored.argsort(stable=True), (~is_ignored).sum()
    scale = x.new_ones((), dtype=torch.float32) if upstream is None else upstream.float()
    scale = scale / count if reduction == "mean" else scale.clone()
    head = aligned_rows(weight)[None]
    chunks = max(math.ceil(len(x) / _MOST_CHUNK), 2 if len(x) > _MOST_UNDIVIDED else 1)
    size = max(math.ceil(len(x) / chunks), 1)
    losses, of_x = x.new_empty(len(x), dtype=torch.float32), x.new_empty(x.shape if wants_x else 0)
    of_weight = None
    if wants_weight and (chunks > _MOST_ROUNDINGS or not len(x)):
        of_weight = x.new_zeros(weight.shape, dtype=torch.float32)

    for start in reversed(range(0, len(x), size)):  # the ignored tokens are last
        chosen = order[start : start + size]
        rows, ends = aligned_rows(x[chosen]), (count - start).clamp(0, len(chosen)).int().view(1)
        logits = empty_aligned((len(rows), len(weight)), x.dtype, x.device)  # as the next products read them
        if not _core.grouped_into(rows, head, ends, logits, _settings.current(x)):
            raise RuntimeError("the head's product could not be launched")
        (found, softmaxes), factors = new_losses(logits), scale[chosen] if scale.dim() else scale
        errors = logits if wants_x or wants_weight else None
        _core.training_loss(logits, labels[chosen], ignore_index, cap, found, softmaxes, errors, factors)
        losses[chosen] = found
        if wants_x:
            of_x[chosen] = grouped_product(logits, head.mT, ends, "auto")
        if wants_weight:
            of_weight = _added(of_weight, logits, rows, ends)
        del logits, errors  # before the next chunk's are made
    loss = losses if reduction == "none" else losses.sum() / (count if reduction == "mean" else 1)
    return [loss, of_x, x.new_empty(0) if of_weight is None else of_weight.to(x.dtype)]


def _scaled(gradient: Tensor, factor: Tensor) -> Tensor:
    """Times a float32 number, which a plain product would round to 16 bits first."""
    if needs_definition(factor) or gradient.numel() % VECTOR:
        return (gradient.float() * factor).to(gradient.dtype)
    scaled = gradient.new_empty(gradient.shape)
    _core.training_scale(aligned_contiguous(gradient), aligned_contiguous(factor), scaled)
    return scaled


def _backward(
    saved: Sequence[Tensor],
    notes: tuple[_Options, bool],
    wanted: Sequence[bool],
    grad: Tensor | None,
    *_: object,
) -> Gradients:
    (x, weight, labels, *ahead), (options, are_ahead) = saved, notes
    if grad is None:
        return [None] * 4
    if torch.is_grad_enabled() or _compat.is_batched(grad):
        return *gradients_of(options.definition, (x, weight, labels), wanted[:3], grad), None
    found = ahead if are_ahead else _loss.call(x, weight, labels, grad, *options, *wanted[:2])[1:]
    gradients = [
        (_scaled(gradient, grad) if are_ahead else gradient) if wants else None
        for gradient, wants in zip(found, wanted, strict=False)
    ]
    return *gradients, None, None


# Gives the loss, and those of its gradients that are wanted, times any `upstream`.
_loss = Operator(
    "_linear_cross_entropy",
    "(Tensor x, Tensor weight, Tensor labels, Tensor? upstream, int ignore_index, str reduction, float cap, "
    "bool wants_x, bool wants_weight) -> Tensor[]",
    check=_check,
    fake=_fake,
    launch=_launch,
    save=lambda x, weight, labels, _upstream, *rest: (
        (x, weight, labels),
        (_Options(*rest[:3]), any(rest[3:])),
    ),
    save_outputs=lambda outputs, _notes: outputs[1:],
    backward=_backward,
    flops=lambda x, weight, *rest: 2 * x.shape[0] * weight.numel() * (1 + sum(rest[-2:])),
)
