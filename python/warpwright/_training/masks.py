"""Finds the batches whose padding needs no mask, for which SDPA would give up its causal kernel."""

import sys
from typing import Any

import torch
from torch import Tensor

from warpwright import _compat
from warpwright._generate.stock import (
    Bypassed,
    Declined,
    require_causal,
    require_stock,
    require_stock_attention,
)


def _is_causal(model: Any) -> bool:
    """Whether transformers' own code would make a causal mask, and hand it to SDPA."""
    decoder, config, home = model.model, model.config, sys.modules[type(model).__module__]
    if not hasattr(decoder, "layers"):  # in a model with images, some tokens attend both ways
        return False
    try:
        require_causal(config)
        Bypassed(home.__name__)(decoder, "Model")
        require_stock(home, "create_causal_mask", "create_sliding_window_causal_mask")
        require_stock_attention(type(model), config)
    except Declined:
        return False
    if _compat.attention_name(config) != "sdpa":
        return False
    return all(getattr(getattr(layer, "self_attn", None), "is_causal", False) for layer in decoder.layers)


def is_needless(model: Any, keywords: dict[str, Any], is_scored: Tensor) -> bool:
    """Whether all padding follows the real tokens, which then never see it, and none of it is scored.

    This waits for the GPU, as transformers does for any mask.
    """
    mask = keywords.get("attention_mask")
    if (
        type(mask) is not Tensor
        or mask.dim() != 2
        or (mask.shape, mask.device) != (is_scored.shape, is_scored.device)
    ):
        return False
    # Without a mask, positions that start again would mean packed sequences.
    if any(keywords.get(name) is not None for name in ("position_ids", "past_key_values", "is_causal")):
        return False
    if _compat.needs_stock_operators() or not _is_causal(model):
        return False
    if mask.is_cuda and torch.cuda.is_current_stream_capturing():
        return False
    is_real = mask.bool()
    return not bool((is_real[:, 1:] & ~is_real[:, :-1]).any() | (is_scored & ~is_real).any())
