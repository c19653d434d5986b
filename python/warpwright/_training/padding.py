"""Finds the batches whose padding needs no mask, for which SDPA would give up its causal kernel."""

from typing import Any

import torch
from torch import Tensor

from warpwright import _compat
from warpwright._generate.stock import is_stock_function


def _is_causal(decoder: Any) -> bool:
    config = decoder.config
    if getattr(config, "use_bidirectional_attention", False) or getattr(config, "is_causal", None) is False:
        return False
    return all(getattr(getattr(layer, "self_attn", None), "is_causal", False) for layer in decoder.layers)


def is_needless(model: Any, keywords: dict[str, Any], is_scored: Tensor) -> bool:
    """Whether all padding follows the real tokens, which then never see it, and none of it is scored.

    This waits for the GPU, as transformers does for any mask.
    """
    mask, config, decoder = keywords.get("attention_mask"), model.config, model.model
    if (
        type(mask) is not Tensor
        or mask.dim() != 2
        or (mask.shape, mask.device) != (is_scored.shape, is_scored.device)
    ):
        return False
    # Without a mask, positions that start again would mean packed sequences.
    if any(keywords.get(name) is not None for name in ("position_ids", "past_key_values", "is_causal")):
        return False
    if _compat.attention_name(config) != "sdpa" or not _is_causal(decoder):
        return False
    functions = _compat.attention_function(type(model), config), _compat.mask_function(config)
    names, home = ("sdpa_attention_forward", "sdpa_mask"), type(model).__module__
    if not all(map(is_stock_function, functions, names, [home] * 2)) or not _compat.is_bare(decoder):
        return False
    if _compat.needs_stock_operators():
        return False
    if mask.is_cuda and torch.cuda.is_current_stream_capturing():
        return False
    is_real = mask.bool()
    return not bool((is_real[:, 1:] & ~is_real[:, :-1]).any() | (is_scored & ~is_real).any())
