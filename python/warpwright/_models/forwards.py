"""The adapters. Pickles name them.

A model may be moved, hooked or wrapped at any time, so each call checks the modules that it would bypass, and
calls those that have anything else to run. Bare layers are bypassed even where PyTorch multiplies: the module
calls that this saves pay for the checks.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from warpwright import _core
from warpwright._compat import (
    attention_function,
    calls_only_forward,
    is_any_autocast_enabled,
    is_hub_function,
    is_kernelized,
    rope_function,
)
from warpwright._dispatch import autocast, needs_gradient
from warpwright._models import products, recognise
from warpwright._models.classes import StandIn, adapter, base_class, may_bypass, own_forward, patch_of
from warpwright._models.routing import Runner, as_in_forward, runner_for
from warpwright._ops.linear import linear

_PROJECTIONS = ("q_proj", "k_proj", "v_proj")


def _product(run: Runner | None, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    return F.linear(x, weight, bias) if run is None else run(linear, x, weight, bias)


@adapter("served", recognise.is_linear)
def linear_forward(self: Any, input: Tensor) -> Any:
    weight = self.weight  # read once: a parametrization computes it, and may have a state
    run = as_in_forward(self, runner_for(input, weight))
    return F.linear(input, weight, self.bias) if run is None else run(linear, input, weight, self.bias)


@adapter("served", recognise.is_conv1d)
def conv1d_forward(self: Any, x: Tensor) -> Any:
    bias, weight = self.bias, self.weight
    if run := as_in_forward(self, runner_for(x, weight)):
        return run(products.conv1d, x, weight, bias)
    return torch.addmm(bias, x.view(-1, x.size(-1)), weight).view(*x.size()[:-1], self.nf)


def _are_bare(*layers: Any) -> bool:
    for layer in layers:  # noqa: SIM110 (a generator costs as much again)
        if not may_bypass(layer, linear_forward):
            return False
    return True


def _bypass(module: Any, x: Tensor, *layers: Any) -> tuple[Runner | None, list[Tensor]]:
    """The runner and weights of a module's layers that read `x`. No weights if the layers must be called."""
    weights = [layer.weight for layer in layers] if _are_bare(*layers) else []
    run, bypasses = as_in_forward(module, (runner_for(x, *weights), True) if weights else (None, False))
    return run, (weights or [layer.weight for layer in layers]) if bypasses else []


def _cast_once(x: Tensor) -> Any:
    """Autocast casts a shared input for each layer, which matters only to the precision of its gradient."""
    return autocast(x) if is_any_autocast_enabled() and not torch.is_grad_enabled() else x


def added(residual: Tensor, layer: Any, x: Tensor) -> Any:
    """`residual + layer(x)`."""
    if may_bypass(layer, linear_forward):
        weight, bias = layer.weight, layer.bias
        if run := as_in_forward(layer, runner_for(x, weight)):
            return run(products.plus_residual, x, weight, bias, residual)
        x = F.linear(x, weight, bias)
    else:
        x = layer(x)
    return residual + x


def fusable_activation(module: Any) -> str | None:
    name = recognise.activation_name(module)
    return name if name is not None and calls_only_forward(module) else None


def _gpt2_activation(mlp: Any) -> str | None:
    return fusable_activation(mlp.act) if may_bypass(mlp.c_fc, conv1d_forward) else None


@adapter("activation fused", recognise.is_gpt2_mlp, _gpt2_activation)
def gpt2_mlp_forward(self: Any, hidden_states: Tensor) -> Any:
    first = self.c_fc
    run = runner_for(hidden_states, first.weight) if may_bypass(first, conv1d_forward) else None
    run, activation = as_in_forward(self, (run, run and fusable_activation(self.act)))
    if run and activation:
        hidden_states = run(products.conv1d, hidden_states, first.weight, first.bias, activation)
    else:
        hidden_states = self.act(first(hidden_states))
    return self.dropout(self.c_proj(hidden_states))


def gated_mlp(mlp: Any, x: Tensor) -> Any:
    gate, up = mlp.gate_proj, mlp.up_proj
    run, weights = _bypass(mlp, x, gate, up)
    if not weights:
        return mlp.act_fn(gate(x)) * up(x)
    act, biases = mlp.act_fn, (gate.bias, up.bias)
    # Training must keep both products anyway, and is faster with each of them contiguous.
    if run and not needs_gradient(x, *weights, *biases) and (activation := fusable_activation(act)):
        return run(products.gated, x, weights, biases, activation)
    x = _cast_once(x)
    activated = act(_product(run, x, weights[0], biases[0]))
    x = _product(run, x, weights[1], biases[1])  # frees any cast before the peak
    return activated * x


def _fuses_gate(mlp: Any) -> bool:
    return _are_bare(mlp.gate_proj, mlp.up_proj) and fusable_activation(mlp.act_fn) is not None


@adapter("gated MLP fused", recognise.is_gated_mlp, _fuses_gate)
def gated_mlp_forward(self: Any, x: Tensor) -> Any:
    return self.down_proj(gated_mlp(self, x))


def accepts_stand_in(attention: Any) -> bool:
    """The attention function is handed the module, and only transformers' own are known just to read it."""
    return recognise.is_from(attention_function(patch_of(attention).base, attention.config), "transformers.")


def _has_stock_code(norm: Any) -> bool:
    patch = patch_of(norm)
    is_replaced = patch is not None and type(norm).forward is not patch.adapter
    return not is_replaced and recognise.is_stock(base_class(norm), "transformers.")


def _accepts_views(attention: Any) -> bool:
    """Whether only transformers' code gets q and k. Other code may write to them, or take them for dense."""
    patch = patch_of(attention)
    rope = rope_function(patch.base)
    if not recognise.is_from(rope, "transformers.") and (
        not is_hub_function(rope) or is_kernelized(attention)
    ):
        return False
    if "q_norm" not in patch.names or ("use_qk_norm" in patch.names and not attention.use_qk_norm):
        return True
    q_norm, k_norm = attention.q_norm, attention.k_norm
    return (
        _has_stock_code(q_norm)
        and (type(k_norm) is type(q_norm) or _has_stock_code(k_norm))
        and calls_only_forward(q_norm)
        and calls_only_forward(k_norm)
    )


def _costs_no_more(attention: Any, x: Tensor, weights: list[Tensor], biases: list[Tensor | None]) -> bool:
    """Whether one product for q, k and v adds no gradient, and little to the peak of memory."""
    if needs_gradient(x):
        return True
    # Joined to a trained projection, a frozen one would make attention compute its gradient too.
    if needs_gradient(*weights, *biases):
        return all(map(needs_gradient, weights, biases))
    if "q_norm" not in patch_of(attention).names or is_dynamo_compiling():
        return True
    return bool(x.shape[:-1].numel() * weights[1].shape[0] <= _core.MOST_JOINED_KEYS)


def _projections(attention: Any, x: Tensor) -> dict[str, Any]:
    """What stands in for `q_proj`, `k_proj` and `v_proj`, which are called once each and in that order."""
    layers = attention.q_proj, attention.k_proj, attention.v_proj
    run, weights = _bypass(attention, x, *layers)
    if not weights:
        return dict(zip(_PROJECTIONS, layers, strict=True))
    biases = [layer.bias for layer in layers]
    if run and as_in_forward(
        attention, _accepts_views(attention) and _costs_no_more(attention, x, weights, biases)
    ):
        results = run(products.query_key_value, x, weights, biases)
        return dict.fromkeys(_PROJECTIONS, lambda _: results.pop(0))
    inputs = [_cast_once(x)] * 3  # each is made when asked for, and nothing is held after
    return dict.fromkeys(_PROJECTIONS, lambda _: _product(run, inputs.pop(), weights.pop(0), biases.pop(0)))


def attend(attention: Any, residual: Tensor | None, x: Tensor, args: Any, keywords: Any) -> Any:
    """The module's result, with any residual added to its first part."""
    forward = patch_of(attention).base.forward
    if not accepts_stand_in(attention):
        output, scores = forward(attention, x, *args, **keywords)
        return output if residual is None else residual + output, scores
    children = _projections(attention, x)
    if residual is not None:
        children["o_proj"] = lambda heads: added(residual, attention.o_proj, heads)
    return forward(StandIn(attention, children), x, *args, **keywords)


def _joins(attention: Any) -> bool:
    bare = _are_bare(attention.q_proj, attention.k_proj, attention.v_proj)
    return bare and accepts_stand_in(attention) and _accepts_views(attention)


@adapter("q, k and v fused", recognise.is_attention, _joins)
def attention_forward(self: Any, hidden_states: Tensor, *args: Any, **keywords: Any) -> Any:
    return attend(self, None, hidden_states, args, keywords)


def _adds_residuals(layer: Any) -> bool:
    attention, mlp = layer.self_attn, layer.mlp
    if (
        may_bypass(attention, attention_forward)
        and accepts_stand_in(attention)
        and _are_bare(attention.o_proj)
    ):
        return True
    return may_bypass(mlp, gated_mlp_forward) and _are_bare(mlp.down_proj)


def with_residuals(layer: Any, hidden_states: Tensor, args: Any, keywords: Any) -> Any:
    patch = patch_of(layer)
    # The compiler does better by merging each sum into the next norm.
    if (
        args
        or is_dynamo_compiling()
        or type(hidden_states) is not Tensor
        or not patch.deprecated.isdisjoint(keywords)
    ):
        return own_forward(layer)(hidden_states, *args, **keywords)
    keywords = patch.defaults | keywords
    x, attention = layer.input_layernorm(hidden_states), layer.self_attn
    if may_bypass(attention, attention_forward):
        x = attend(attention, hidden_states, x, (), keywords)[0]
    else:
        x = hidden_states + attention(hidden_states=x, **keywords)[0]
    norm, mlp = layer.post_attention_layernorm, layer.mlp
    if may_bypass(mlp, gated_mlp_forward):
        return added(x, mlp.down_proj, gated_mlp(mlp, norm(x)))
    branch = mlp(norm(x))
    return x + (branch[0] if type(branch) is tuple else branch)  # gpt-oss's gives the router's scores too


@adapter("residuals fused", recognise.is_decoder_layer, _adds_residuals, on_request=True)
def decoder_layer_forward(self: Any, hidden_states: Tensor, *args: Any, **keywords: Any) -> Any:
    """Only older pickles ask for it."""
    return with_residuals(self, hidden_states, args, keywords)
