"""The adapter of a decoder layer in training. Each half is fused if all that it bypasses is bare."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from warpwright import _compat
from warpwright._dispatch import autocast_type
from warpwright._models import forwards
from warpwright._models.classes import StandIn, adapter, may_bypass, own_forward, patch_of
from warpwright._models.recognise import GATES
from warpwright._models.routing import as_in_forward
from warpwright._ops.gate import gate
from warpwright._ops.moe_steps import FUSES_GATE
from warpwright._ops.passes import VECTOR
from warpwright._ops.rope import HEAD_SIZES, rope
from warpwright._training import norms, projections, recognise
from warpwright._training.projections import Adapters

Branch = Callable[[Tensor, Tensor | None], Any]  # takes its input, and any residual to add


def _rotates_as_usual(attention: Any, x: Tensor, angles: Any) -> bool:
    sharing = recognise.elements_of_an_angle(patch_of(attention).base)
    if sharing is None or _compat.is_kernelized(attention) or attention.head_dim not in HEAD_SIZES:
        return False
    if not isinstance(angles, (tuple, list)) or len(angles) != 2:
        return False
    shapes = [(sequences, x.shape[1], attention.head_dim // sharing) for sequences in (1, len(x))]
    are_plain = all(norms.is_plain(each, x.device) and not each.requires_grad for each in angles)
    return are_plain and angles[0].shape == angles[1].shape and angles[0].shape in shapes


def _head_norms(attention: Any) -> list[Any]:
    return (
        [attention.q_norm, attention.k_norm]
        if recognise.normalizes_heads(patch_of(attention).written)
        else []
    )


def _attention_adapters(attention: Any, x: Tensor, keywords: dict[str, Any]) -> Adapters | None:
    if not may_bypass(attention, forwards.attention_forward) or not forwards.accepts_stand_in(attention):
        return None
    patch, size = patch_of(attention), attention.head_dim
    if recognise.normalizes_heads(patch.written) is None or not patch.deprecated.isdisjoint(keywords):
        return None
    if not _rotates_as_usual(attention, x, keywords.get("position_embeddings")):
        return None
    if not all(norms.may_read(norm, size, x.device) for norm in _head_norms(attention)):
        return None
    layers = attention.q_proj, attention.k_proj, attention.v_proj
    if (adapters := projections.adapters_of(x, *layers)) is None:
        return None
    return None if any(len(each.weight) % size for each in projections.read(layers, adapters)) else adapters


def _fused_attention(attention: Any, adapters: Adapters, keywords: dict[str, Any], in_fp8: bool) -> Branch:
    def branch(x: Tensor, residual: Tensor | None) -> Any:
        layers = projections.read((attention.q_proj, attention.k_proj, attention.v_proj), adapters)
        size, (cos, sin) = attention.head_dim, keywords["position_embeddings"]
        counts = [len(layer.weight) // size for layer in layers]
        head_norms = list(map(norms.read, _head_norms(attention)))
        finished = list(rope(projections.joined(x, layers, in_fp8), counts, size, cos, sin, head_norms))
        # The module's own code gets finished heads from its projections, and its other steps do nothing.
        members: dict[str, Any] = dict.fromkeys(("q_proj", "k_proj", "v_proj"), lambda _: finished.pop(0))
        members |= dict.fromkeys(("q_norm", "k_norm"), lambda heads: heads)
        members["o_proj"] = lambda heads: projections.projected(attention.o_proj, heads, residual, in_fp8)
        forward = _compat.with_rope(patch_of(attention).written, lambda query, key, _cos, _sin: (query, key))
        return forward(StandIn(attention, members), x, **keywords)[0]

    return branch


def _attention(attention: Any, x: Tensor, keywords: dict[str, Any], in_fp8: bool) -> tuple[Branch, bool]:
    """And whether it is fused."""
    if adapters := as_in_forward(attention, _attention_adapters(attention, x, keywords)):
        return _fused_attention(attention, adapters, keywords, in_fp8), True

    def branch(x: Tensor, residual: Tensor | None) -> Any:
        if may_bypass(attention, forwards.attention_forward):
            return forwards.attend(attention, residual, x, (), keywords)[0]
        result = attention(hidden_states=x, **keywords)[0]
        return result if residual is None else residual + result

    return branch, False


def _mlp_choices(mlp: Any, x: Tensor, norm: Any) -> tuple[Adapters, str] | None:
    if not may_bypass(mlp, forwards.gated_mlp_forward):
        return None
    activation = GATES.get(forwards.fusable_activation(mlp.act_fn) or "")
    if activation is None or (adapters := projections.adapters_of(x, mlp.gate_proj, mlp.up_proj)) is None:
        return None
    gates, ups = projections.read((mlp.gate_proj, mlp.up_proj), adapters)
    if len(gates.weight) != len(ups.weight) or len(gates.weight) % VECTOR:
        return None
    is_trained = projections.records_gradient(x, (gates, ups)) or any(
        p.requires_grad for p in norm.parameters()
    )
    return (adapters, activation) if is_trained else None  # the product's own epilogue is quicker otherwise


def _mlp(mlp: Any, x: Tensor, norm: Any, in_fp8: bool) -> tuple[Branch, bool]:
    """And whether it is fused."""
    choices = as_in_forward(mlp, _mlp_choices(mlp, x, norm))

    def branch(x: Tensor, residual: Tensor | None) -> Any:
        if choices:
            product = projections.joined(
                x, projections.read((mlp.gate_proj, mlp.up_proj), choices[0]), in_fp8
            )
            return projections.projected(
                mlp.down_proj, gate(product, None, choices[1], False), residual, in_fp8
            )
        if may_bypass(mlp, forwards.gated_mlp_forward):
            return projections.projected(mlp.down_proj, forwards.gated_mlp(mlp, x), residual, in_fp8)
        before = FUSES_GATE.set(True)
        try:
            result = mlp(x)
        finally:
            FUSES_GATE.reset(before)
        result = result[0] if type(result) is tuple else result  # gpt-oss's gives the router's scores too
        return result if residual is None else residual + result

    return branch, choices is not None


def _residual_block(x: Tensor, before: Any, branch: Branch, is_fused: bool, after: Any) -> Any:
    """x + after(branch(before(x))). Only our own products may be given autocast's type ahead."""
    normed, x = norms.beside_residual(before, x, autocast_type(x) if is_fused else None)
    return branch(normed, x) if after is None else x + after(branch(normed, None))


def _run_layer(layer: Any, x: Tensor, args: Any, keywords: Any, in_fp8: bool) -> Any:
    patch = patch_of(layer)
    fuses = not args and norms.may_fuse(x) and x.dim() == 3 and patch.deprecated.isdisjoint(keywords)
    if not as_in_forward(layer, fuses):
        if "post_feedforward_layernorm" in patch.names:
            return own_forward(layer)(x, *args, **keywords)
        return forwards.with_residuals(layer, x, args, keywords)
    names: Any = recognise.layer_norms(patch.base)
    first, second, third, last = (getattr(layer, name) if name else None for name in names)
    in_fp8 = in_fp8 and layer.training
    x = _residual_block(x, first, *_attention(layer.self_attn, x, patch.defaults | keywords, in_fp8), second)
    return _residual_block(x, third, *_mlp(layer.mlp, x, third, in_fp8), last)


def _recognises(cls: Any) -> bool:
    return recognise.layer_norms(cls) is not None


@adapter("fused in training", _recognises, lambda _layer: True, on_request=True)
def training_layer_forward(self: Any, hidden_states: Tensor, *args: Any, **keywords: Any) -> Any:
    return _run_layer(self, hidden_states, args, keywords, in_fp8=False)


@adapter("fused in training, in FP8", _recognises, lambda _layer: True, on_request=True)
def fp8_layer_forward(self: Any, hidden_states: Tensor, *args: Any, **keywords: Any) -> Any:
    return _run_layer(self, hidden_states, args, keywords, in_fp8=True)
