"""The call of a causal model's decoder in training: its embedding, and the functions that make its masks."""

import sys
from typing import Any

from torch import Tensor, nn

from warpwright import _compat
from warpwright._generate.stock import Bypassed, Declined
from warpwright._ops.embedding import embedding
from warpwright._ops.passes import VECTOR
from warpwright._training import masks
from warpwright._training.norms import may_fuse


def _may_bypass(model: Any, module: Any, kind: str | type) -> bool:
    try:
        Bypassed(type(model).__module__)(module, kind)
    except Declined:
        return False
    return _compat.calls_only_forward(module)


def _embeds_as_usual(model: Any, ids: Any) -> bool:
    table = getattr(model.model, "embed_tokens", None)
    if type(table) is not nn.Embedding or type(ids) is not Tensor or ids.numel() == 0:
        return False
    if table.max_norm is not None or table.scale_grad_by_freq or table.sparse:
        return False
    weight = table.weight
    fits = may_fuse(weight) and weight.requires_grad and weight.shape[1] % VECTOR == 0
    return fits and ids.device == weight.device and _may_bypass(model, table, nn.Embedding)


def decoder_of(model: Any, is_scored: Tensor) -> Any:
    """What stands in for `model.model`."""
    decoder = model.model
    # In a model with images, it holds the one that has the layers, and some tokens attend both ways.
    if _compat.needs_stock_operators() or not hasattr(decoder, "layers"):
        return decoder
    if not _may_bypass(model, decoder, "Model"):
        return decoder

    def call(*args: Any, **given: Any) -> Any:
        if args:
            return decoder(*args, **given)
        if given.get("inputs_embeds") is None and _embeds_as_usual(model, given.get("input_ids")):
            table = decoder.embed_tokens
            rows = embedding(given["input_ids"], table.weight, table.padding_idx)
            given |= {"input_ids": None, "inputs_embeds": rows}
        makers = masks.makers(model, sys.modules[type(model).__module__], given, is_scored)
        return _compat.with_globals(type(decoder).forward, makers)(decoder, **given)

    return call
