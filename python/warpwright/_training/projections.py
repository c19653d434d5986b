"""One product for the linear layers that read the same input, with PEFT's LoRA on any of them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from warpwright._compat import calls_only_forward, lora_input
from warpwright._dispatch import autocast_type
from warpwright._models import forwards, products
from warpwright._models.classes import may_bypass, running_adapter
from warpwright._models.recognise import is_linear
from warpwright._models.routing import as_in_forward, runner_for
from warpwright._ops import fp8_training
from warpwright._ops.gate import gate
from warpwright._ops.linear import linear
from warpwright._ops.passes import VECTOR
from warpwright._training import recognise
from warpwright._training.norms import is_plain, may_fuse


class Active(NamedTuple):
    """What a layer of PEFT's adds to its base layer."""

    name: str  # of the adapter, or "" for none
    calls_dropout: bool = False


Adapters = tuple[Active | None, ...]  # None for a bare layer


class LowRank(NamedTuple):
    """Adds dropout(x) A^T B^T * scaling."""

    a: Tensor
    b: Tensor
    scaling: float
    dropout: Callable[[Tensor], Any] | None


class Projection(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    low_rank: LowRank | None


def _is_thin_layer(layer: Any, device: torch.device) -> bool:
    return (
        is_linear(type(layer))
        and calls_only_forward(layer)
        and layer.bias is None
        and is_plain(layer.weight, device)
    )


def _active_adapter(layer: Any, device: torch.device) -> Active | None:
    """None unless this is a layer of PEFT's that computes no more than its base layer and one plain LoRA."""
    if not (recognise.is_lora(type(layer)) and calls_only_forward(layer)):
        return None
    if layer.disable_adapters or layer.merged or not may_bypass(layer.base_layer, forwards.linear_forward):
        return None
    name, *others = [name for name in layer.active_adapters if name in layer.lora_A] or [""]
    if not name:
        return Active(name)
    if others or name in layer.lora_variant or not isinstance(layer.scaling[name], (int, float)):
        return None
    if not all(_is_thin_layer(thin[name], device) for thin in (layer.lora_A, layer.lora_B)):
        return None
    dropout = layer.lora_dropout[name]
    is_idle = type(dropout) is nn.Identity or (type(dropout) is nn.Dropout and not dropout.training)
    return Active(name, not (is_idle and calls_only_forward(dropout)))


def is_known(layer: Any) -> bool:
    """Whether this is an accelerated linear layer, or LoRA on one."""
    return (
        running_adapter(layer.base_layer if recognise.is_lora(type(layer)) else layer)
        is forwards.linear_forward
    )


def adapters_of(x: Tensor, *layers: Any) -> Adapters | None:
    """What `read` needs, if our kernels can take the place of these layers for an input like x."""
    adapters: list[Active | None] = []
    for layer in layers:
        if may_bypass(layer, forwards.linear_forward):
            adapters.append(None)
        elif active := _active_adapter(layer, x.device):
            adapters.append(active)
        else:
            return None
    weights = weights_of(layers, adapters)
    return tuple(adapters) if runner_for(x, *weights) and all(weight.numel() for weight in weights) else None


def weights_of(layers: Sequence[Any], adapters: Sequence[Active | None]) -> list[Tensor]:
    return [
        (layer.base_layer if active else layer).weight for layer, active in zip(layers, adapters, strict=True)
    ]


def _low_rank(layer: Any, active: Active) -> LowRank:
    a, b = layer.lora_A[active.name].weight, layer.lora_B[active.name].weight
    if more := -len(a) % VECTOR:  # our kernels take rows that start on 16 bytes
        a, b = F.pad(a, (0, 0, 0, more)), F.pad(b, (0, more))

    def dropout(x: Tensor) -> Any:
        # On a GPU the mask depends on the type, and a reentrant checkpoint's first pass is PEFT's own.
        return layer.lora_dropout[active.name](lora_input(layer, x, a.dtype))

    return LowRank(a, b, layer.scaling[active.name], dropout if active.calls_dropout else None)


def read(layers: Sequence[Any], adapters: Sequence[Active | None]) -> list[Projection]:
    projections = []
    for layer, active in zip(layers, adapters, strict=True):
        base = layer.base_layer if active else layer
        low_rank = _low_rank(layer, active) if active and active.name else None
        projections.append(Projection(base.weight, base.bias, low_rank))
    return projections


def _low_rank_terms(x: Tensor, projections: Sequence[Projection]) -> Tensor | None:
    """Side by side, in two thin products. Their matrices are rounded for them, and keep their own types."""
    dtype, parts = autocast_type(x), [each.low_rank for each in projections if each.low_rank]
    if not parts:
        return None
    if any(part.dropout for part in parts):  # each has its own mask
        inputs = (part.dropout(x).to(dtype) if part.dropout else x for part in parts)
        thin = torch.cat(
            [linear(each, part.a.to(dtype)) for each, part in zip(inputs, parts, strict=True)], -1
        )
    else:
        thin = linear(x, torch.cat([part.a for part in parts]).to(dtype))
    blocks = [
        low_rank.b * low_rank.scaling if low_rank else parts[0].b.new_zeros(len(weight), 0)
        for weight, _, low_rank in projections
    ]
    return linear(thin, torch.block_diag(*blocks).to(dtype))


def joined(x: Tensor, projections: Sequence[Projection], in_fp8: bool) -> Tensor:
    """The layers' results side by side. In 16 bits, low-rank terms meet the sums before those are rounded."""
    weights, biases, _ = zip(*projections, strict=True)
    bias, low_rank = products.joined_bias(weights, biases), _low_rank_terms(x, projections)
    if not (in_fp8 and fp8_training.fits(weights)):
        return linear(x, weights, bias, residual=low_rank)
    result = fp8_training.fp8_training_linear(x, weights, bias)
    return result if low_rank is None else result + low_rank


def projected(layer: Any, x: Tensor, residual: Tensor | None, in_fp8: bool) -> Any:
    """`layer(x)`, plus any residual."""
    adapters = as_in_forward(layer, adapters_of(x, layer) if may_fuse(x) else None)
    if adapters is not None and (adapters[0] or in_fp8):
        # Rounded together with the far larger residual, a small low-rank term would be lost.
        result = joined(x, read([layer], adapters), in_fp8)
        return result if residual is None else residual + result
    return layer(x) if residual is None else forwards.added(residual, layer, x)


def gated_mlp(
    x: Tensor, first: Sequence[Projection], activation: str, down: Any, residual: Tensor | None, in_fp8: bool
) -> Any:
    """From gate and up, which are `first`, through the layer `down`, plus any residual."""
    weights = [each.weight for each in first]
    if in_fp8 and all(each.bias is None and each.low_rank is None for each in first):
        is_bare = adapters_of(x, down) == (None,) and fp8_training.fits_mlp(weights, down.weight)
        if as_in_forward(down, is_bare):
            result = fp8_training.fp8_training_mlp(x, weights, activation, down.weight, down.bias)
            return result if residual is None else residual + result
    return projected(down, gate(joined(x, first, in_fp8), None, activation, False), residual, in_fp8)
