"""Spares attention a dense mask, for which SDPA would give up its causal kernel."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from warpwright import _compat
from warpwright._generate.stock import Declined, require_causal, require_stock, require_stock_attention

_MAKERS = ("create_causal_mask", "create_sliding_window_causal_mask")
_USUAL_ARGUMENTS = {"config", "inputs_embeds", "position_ids"}
_MOST_HEAD_SIZE = 256  # of PyTorch's kernel for packed sequences


class Packing(NamedTuple):
    """What a mask of packed sequences holds. It is an attribute of that mask."""

    starts: Tensor  # among all the batch's tokens, and then their number
    longest: int
    version: int  # of the mask, which a hook may change

    def attend(self, stock: Callable[..., Any], module: Any, *given: Tensor, **options: Any) -> Any:
        """Stands in for transformers' function for SDPA."""
        query = given[0]
        if options.get("dropout") or query.shape[3] > _MOST_HEAD_SIZE:
            return stock(module, *given, **options)
        heads = (each.transpose(1, 2).flatten(0, 1) for each in given[:3])
        output = _compat.attend_packed(*heads, self.starts, self.longest, options.get("scaling"))
        return output.unflatten(0, (len(query), -1)), None


def packing_of(mask: Any) -> Packing | None:
    packing: Packing | None = getattr(mask, "_warpwright_packing", None)
    return packing if packing and packing.version == _compat.version_of(mask) else None


def _is_causal(model: Any, home: ModuleType) -> bool:
    """Whether transformers' own code would make a causal mask, and hand it to SDPA."""
    try:
        require_causal(model.config)
        require_stock(home, *_MAKERS)
        require_stock_attention(type(model), model.config)
    except Declined:
        return False
    attentions = (getattr(layer, "self_attn", None) for layer in model.model.layers)
    is_sdpa = _compat.attention_name(model.config) == "sdpa"
    return is_sdpa and all(getattr(attention, "is_causal", False) for attention in attentions)


def _is_needless(mask: Any, is_scored: Tensor) -> bool:
    """Whether all padding follows the real tokens, which then never see it, and none of it is scored."""
    if (
        type(mask) is not Tensor
        or mask.dim() != 2
        or (mask.shape, mask.device) != (is_scored.shape, is_scored.device)
    ):
        return False
    is_real = mask.bool()
    return not bool((is_real[:, 1:] & ~is_real[:, :-1]).any() | (is_scored & ~is_real).any())


def _unmasked(stock: Callable[..., Any], **given: Any) -> Any:
    """Without positions, transformers does not wait for the GPU to learn whether sequences are packed."""
    return stock(**given | {"attention_mask": None, "position_ids": None})


def _with_packing(stock: Callable[..., Any], **given: Any) -> Any:
    mask = stock(**given)
    if type(mask) is Tensor and {name for name in given if given[name] is not None} <= _USUAL_ARGUMENTS:
        goes_on = given["position_ids"].expand(len(given["inputs_embeds"]), -1).diff() == 1
        starts = F.pad(~F.pad(goes_on, (1, 0)).flatten(), (0, 1), value=True).nonzero()[:, 0]
        packing = Packing(starts.int(), int(starts.diff().max()), _compat.version_of(mask))
        mask._warpwright_packing = packing  # type: ignore[attr-defined]
    return mask


def makers(model: Any, home: ModuleType, given: dict[str, Any], is_scored: Tensor) -> dict[str, Any]:
    """Stand-ins for the functions of `home` that make the masks, for this call of the model's decoder.

    With a mask or positions they wait for the GPU, as transformers does.
    """
    if any(given.get(name) is not None for name in ("past_key_values", "cache", "is_causal")):
        return {}
    if not _is_causal(model, home) or (is_scored.is_cuda and torch.cuda.is_current_stream_capturing()):
        return {}
    stock = {name: getattr(home, name) for name in _MAKERS if hasattr(home, name)}
    mask = given.get("attention_mask")
    if given.get("position_ids") is None if mask is None else _is_needless(mask, is_scored):
        return {name: partial(_unmasked, function) for name, function in stock.items()}
    may_pack = _compat.is_stock_sdpa() and torch.backends.cuda.flash_sdp_enabled()
    if mask is None and may_pack and _MAKERS[0] in stock:
        return {_MAKERS[0]: partial(_with_packing, stock[_MAKERS[0]])}
    return {}
