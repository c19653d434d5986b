"""The `forward` methods of served modules.

Each checks on every call that its shortcut still holds, since a model may later be moved, hooked or given
adapters. Where it does not, the module's own code runs.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from warpwright import _checks
from warpwright._dispatch import PLAIN_TYPES, autocast_type, in_transform, needs_gradient
from warpwright._linear import linear
from warpwright._models.classes import may_bypass, original_class, stand_in
from warpwright._models.recognise import activation_name

_KERNEL_TYPES = (torch.bfloat16, torch.float16)
# These only read the module's attributes, so a stand-in will do for it.
_KNOWN_ATTENTION = ("eager", "sdpa", "flex_attention", "flash_attention_2", "flash_attention_3")


def _takes(x: Tensor, weight: Tensor) -> bool:
    """Whether our kernels could run this product. PyTorch keeps the rest."""
    if type(x) not in PLAIN_TYPES or type(weight) not in PLAIN_TYPES or x.device.type != _checks.DEVICE_TYPE:
        return False
    if x.is_nested or x.layout != torch.strided or weight.layout != torch.strided or in_transform():
        return False
    if x.dtype == weight.dtype and x.dtype in _KERNEL_TYPES:
        return True
    if weight.dtype not in _KERNEL_TYPES and not torch.is_grad_enabled():
        return False  # PyTorch keeps a weight's cast from one token to the next, and we cannot share that
    return autocast_type(x) in _KERNEL_TYPES and autocast_type(x) == autocast_type(weight)


def _may_fuse(x: Tensor, layer: Any) -> bool:
    return type(layer).forward is linear_forward and may_bypass(layer) and _takes(x, layer.weight)


def _fusable_activation(module: Any) -> str | None:
    name = activation_name(module)
    return name if name is not None and may_bypass(module) else None


def _joined_bias(layers: tuple[Any, ...]) -> Tensor | None:
    biases = [layer.bias for layer in layers]
    if all(bias is None for bias in biases):
        return None
    pairs = zip(layers, biases, strict=True)
    return torch.cat([layer.weight.new_zeros(len(layer.weight)) if b is None else b for layer, b in pairs])


class _PendingProduct:
    """Stands for `layer(x)` in a `forward` whose next step is known to be `residual + layer(x)`."""

    def __init__(self, layer: Any, x: Tensor) -> None:
        self.layer, self.x = layer, x

    @classmethod
    def __torch_function__(cls, _add: Any, _types: Any, operands: Any, _keywords: Any = None) -> Any:
        residual, pending = operands
        layer, x = pending.layer, pending.x
        if (
            _may_fuse(x, layer)
            and residual.device == x.device
            and autocast_type(residual) == autocast_type(x)
        ):
            return linear(x, layer.weight, layer.bias, residual=residual)
        return residual + layer(x)


def linear_forward(self: Any, input: Tensor) -> Any:
    weight = self.weight
    if _takes(input, weight):
        return linear(input, weight, self.bias)
    return original_class(self).forward(self, input)


def conv1d_forward(self: Any, x: Tensor) -> Any:
    weight = self.weight
    return linear(x, weight.mT, self.bias) if _takes(x, weight) else original_class(self).forward(self, x)


def gpt2_mlp_forward(self: Any, hidden_states: Tensor) -> Any:
    first, activation = self.c_fc, _fusable_activation(self.act)
    served = type(first).forward is conv1d_forward and may_bypass(first)
    if activation is None or not served or not _takes(hidden_states, first.weight):
        return original_class(self).forward(self, hidden_states)
    return self.dropout(
        self.c_proj(linear(hidden_states, first.weight.mT, first.bias, activation=activation))
    )


def _gated(mlp: Any, x: Tensor) -> Any:
    gate, up, activation = mlp.gate_proj, mlp.up_proj, _fusable_activation(mlp.act_fn)
    if activation is None or not _may_fuse(x, gate) or not _may_fuse(x, up):
        return mlp.act_fn(gate(x)) * up(x)
    weights = (gate.weight, up.weight)
    # Training must keep both products anyway, and is faster with each of them contiguous.
    if activation == "silu" and not needs_gradient(x, *weights):
        return linear(x, weights, _joined_bias((gate, up)), activation="swiglu")
    return linear(x, weights[0], gate.bias, activation=activation) * linear(x, weights[1], up.bias)


def gated_mlp_forward(self: Any, x: Tensor) -> Any:
    return self.down_proj(_gated(self, x))


def _attend(attention: Any, pending_output: bool, hidden_states: Tensor, *args: Any, **keywords: Any) -> Any:
    forward = original_class(attention).forward
    layers = (attention.q_proj, attention.k_proj, attention.v_proj)
    known = attention.config._attn_implementation in _KNOWN_ATTENTION
    if not known or not all(_may_fuse(hidden_states, layer) for layer in layers):
        return forward(attention, hidden_states, *args, **keywords)

    weights = tuple(layer.weight for layer in layers)
    joined = linear(hidden_states, weights, _joined_bias(layers))
    query, key, value = joined.split_with_sizes([weight.shape[0] for weight in weights], -1)
    children: dict[str, Any] = {"q_proj": lambda _: query, "k_proj": lambda _: key, "v_proj": lambda _: value}
    if pending_output:
        children["o_proj"] = functools.partial(_PendingProduct, attention.o_proj)
    return forward(stand_in(attention, children), hidden_states, *args, **keywords)


def attention_forward(self: Any, hidden_states: Tensor, *args: Any, **keywords: Any) -> Any:
    return _attend(self, False, hidden_states, *args, **keywords)


def decoder_layer_forward(self: Any, hidden_states: Tensor, *args: Any, **keywords: Any) -> Any:
    forward = original_class(self).forward
    if is_compiling() or type(hidden_states) is not Tensor:  # the compiler merges each sum into the next norm
        return forward(self, hidden_states, *args, **keywords)
    attention, mlp = self.self_attn, self.mlp
    children: dict[str, Any] = {}
    if type(attention).forward is attention_forward and may_bypass(attention):
        children["self_attn"] = functools.partial(_attend, attention, True)
    if type(mlp).forward is gated_mlp_forward and may_bypass(mlp):
        children["mlp"] = lambda x: _PendingProduct(mlp.down_proj, _gated(mlp, x))
    return forward(stand_in(self, children), hidden_states, *args, **keywords)
