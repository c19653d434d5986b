"""A causal model's `forward` in training: its loss, any logits that it may drop, and its decoder's call."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from warpwright import _compat
from warpwright._models import forwards
from warpwright._models.classes import Forward, StandIn, may_bypass
from warpwright._models.routing import KERNEL_TYPES, as_in_forward, runner_for
from warpwright._ops.cross_entropy import cross_entropy
from warpwright._ops.linear_cross_entropy import linear_cross_entropy
from warpwright._training import recognise
from warpwright._training.decoder import decoder_of
from warpwright._training.norms import may_fuse


def _targets(labels: Tensor, keywords: dict[str, Any]) -> Tensor:
    """What each position predicts."""
    given: Tensor | None = keywords.get("shift_labels")
    return (
        F.pad(labels, (0, 1), value=keywords.get("ignore_index", -100))[..., 1:] if given is None else given
    )


class _Loss:
    """Stands in for one call's `lm_head` and `loss_function`."""

    def __init__(self, model: Any, targets: Tensor, keywords: dict[str, Any], cap: float | None) -> None:
        self.model, self.targets, self.cap = model, targets.flatten(), cap
        self.ignored, self.items = keywords.get("ignore_index", -100), keywords.get("num_items_in_batch")
        self.hidden: Tensor | None = None

    def head(self, hidden: Tensor) -> Any:
        """Gives no logits, if the loss can do without."""
        head = self.model.lm_head
        fits = may_fuse(hidden) and may_bypass(head, forwards.linear_forward) and head.bias is None
        fits = (
            fits
            and hidden.shape[:-1].numel() == len(self.targets)
            and runner_for(hidden, head.weight) is not None
        )
        if as_in_forward(head, fits):
            self.hidden = hidden.flatten(0, -2)
            return None
        return head(hidden) if self.cap is None else torch.tanh(head(hidden) / self.cap) * self.cap

    def __call__(self, logits: Any, labels: Tensor, vocab_size: int, **keywords: Any) -> Any:
        if self.hidden is not None:
            targets, weight = self.targets.to(self.hidden.device), self.model.lm_head.weight
            reduction = "mean" if self.items is None else "sum"
            loss = linear_cross_entropy(
                self.hidden, weight, targets, ignore_index=self.ignored, reduction=reduction, softcap=self.cap
            )
            return loss if self.items is None else loss / self._items(loss)
        fits = may_fuse(logits) and logits.dtype in KERNEL_TYPES and logits.shape[-1] == vocab_size
        if not as_in_forward(self.model, fits and logits.shape[:-1].numel() == len(self.targets)):
            return self.model.loss_function(logits=logits, labels=labels, vocab_size=vocab_size, **keywords)
        targets = self.targets.to(logits.device)
        total = cross_entropy(logits.flatten(0, -2), targets, self.ignored).sum()
        return total / ((targets != self.ignored).sum() if self.items is None else self._items(total))

    def _items(self, loss: Tensor) -> Any:
        return self.items.to(loss.device) if isinstance(self.items, Tensor) else self.items


def _stand_in(model: Any, caps_logits: bool, drops_logits: bool, keywords: dict[str, Any]) -> Any:
    labels = keywords.get("labels")
    if type(labels) is not Tensor or labels.dim() == 0 or not recognise.is_causal_loss(model.loss_function):
        return model
    targets = _targets(labels, keywords)
    if type(targets) is not Tensor or targets.dtype is not torch.int64:
        return model
    drops_logits = drops_logits and model.training
    cap = model.config.final_logit_softcapping if caps_logits and drops_logits else None
    loss = _Loss(model, targets, keywords, cap)
    members: dict[str, Any] = {"loss_function": loss}
    if drops_logits:
        members |= {"lm_head": loss.head, "config": StandIn(model.config, {"final_logit_softcapping": None})}
    if may_fuse(getattr(model.lm_head, "weight", None)):
        members["model"] = decoder_of(model, targets != loss.ignored)
    return StandIn(model, members)


def _wrapped(base: Any) -> Forward:
    stock: Callable[..., Any] = base.forward
    _, *names = inspect.signature(stock).parameters
    caps_logits = recognise.caps_logits(_compat.without_decorators(stock))

    @functools.wraps(stock)  # Trainer reads the signature
    def forward_with_fused_loss(self: Any, *args: Any, **keywords: Any) -> Any:
        fuses = caps_logits is not None and base.forward is stock and torch.is_grad_enabled()
        # Accelerate holds on to this function, through any later `accelerate` or `restore`.
        if not fuses or is_dynamo_compiling() or not (wrap := getattr(type(self), "_warpwright_loop", ())):
            return base.forward(self, *args, **keywords)
        drops_logits = wrap == (dropping_logits,)
        given = dict(zip(names, args, strict=False)) | keywords
        return stock(_stand_in(self, bool(caps_logits), drops_logits, given), *args, **keywords)

    return forward_with_fused_loss


# The forward pass reads the option from which of these two a model's class has. Pickles name them.
def keeping_logits(base: Any) -> Forward:
    return _wrapped(base)


def dropping_logits(base: Any) -> Forward:
    return _wrapped(base)
