"""The adapter of a decoder layer in training. Each half is fused if all that it bypasses is bare."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from warpwright import _compat, _settings
from warpwright._dispatch import autocast_type, needs_gradient
from warpwright._models import forwards
from warpwright._models.classes import StandIn, adapter, may_bypass, own_forward, patch_of
from warpwright._models.recognise import GATES, LLAMA_NORMS
from warpwright._models.routing import as_in_forward
from warpwright._ops.moe_steps import FUSES_GATE
from warpwright._ops.passes import VECTOR
from warpwright._ops.rope import HEAD_SIZES, rope
from warpwright._training import masks, norms, projections, recognise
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
    if not may_bypass(attention, forwards.attention_forward, idle_hooks=True):
        return None
    if not forwards.accepts_stand_in(attention):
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
    return (
        None if any(len(weight) % size for weight in projections.weights_of(layers, adapters)) else adapters
    )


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
        names: dict[str, Any] = {"apply_rotary_pos_emb": lambda query, key, _cos, _sin: (query, key)}
        if packing := masks.packing_of(keywords.get("attention_mask")):
            names |= _compat.with_sdpa(patch_of(attention).base, packing.attend)
        forward = _compat.with_globals(patch_of(attention).written, names)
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
    activation = GATES.get(forwards.fusable_activation(mlp.act_fn) or "")
    if activation is None or (adapters := projections.adapters_of(x, mlp.gate_proj, mlp.up_proj)) is None:
        return None
    gates, ups = projections.weights_of((mlp.gate_proj, mlp.up_proj), adapters)
    if len(gates) != len(ups) or len(gates) % VECTOR:
        return None
    is_trained = x.requires_grad or needs_gradient(*norm.parameters(), *mlp.parameters())
    return (adapters, activation) if is_trained else None  # the product's own epilogue is quicker otherwise


def _runs_once(block: Any) -> bool:
    """Whether nothing could recompute a block's experts apart from their layer, and so with another gate."""
    modules: Any = block, getattr(block, "experts", None)
    are_stock = all(type(each).__module__.startswith(("transformers.", "warpwright.")) for each in modules)
    return are_stock and all(_compat.calls_only_forward(each, idle_hooks=True) for each in modules)


def _mlp(mlp: Any, x: Tensor, norm: Any, in_fp8: bool) -> tuple[Branch, bool]:
    """And whether it is fused."""
    is_bare = may_bypass(mlp, forwards.gated_mlp_forward)
    choices = _mlp_choices(mlp, x, norm) if is_bare else None
    choices, is_bare, runs_once = as_in_forward(mlp, (choices, is_bare, not is_bare and _runs_once(mlp)))

    def branch(x: Tensor, residual: Tensor | None) -> Any:
        if choices:
            first = projections.read((mlp.gate_proj, mlp.up_proj), choices[0])
            return projections.gated_mlp(x, first, choices[1], mlp.down_proj, residual, in_fp8)
        if is_bare:
            return projections.projected(mlp.down_proj, forwards.gated_mlp(mlp, x), residual, in_fp8)
        before = FUSES_GATE.set(runs_once)
        try:
            result = mlp(x)
        finally:
            FUSES_GATE.reset(before)
        result = result[0] if type(result) is tuple else result  # gpt-oss's gives the router's scores too
        return result if residual is None else residual + result

    return branch, choices is not None


def _residual_block(
    x: Tensor, before: Any, branch: Branch, is_fused: bool, after: Any, is_private: bool
) -> Any:
    """x + after(branch(before(x))). Only our own products may be given autocast's type ahead."""
    normed, x = norms.beside_residual(before, x, autocast_type(x) if is_fused else None, is_private)
    return branch(normed, x) if after is None else x + after(branch(normed, None))


def _warn_of_16_bits() -> None:
    warnings.warn(
        'warpwright: precision="fp8" leaves some products of a layer in 16 bits. It needs a Hopper GPU, '
        "16-bit or autocast inputs, bare or LoRA layers, and no mode, such as a selective checkpoint's",
        stacklevel=1,
    )


def _run_layer(layer: Any, x: Tensor, args: Any, keywords: Any, in_fp8: bool) -> Any:
    patch = patch_of(layer)
    is_gemma = recognise.GEMMA_NORMS[-1] in patch.names
    fuses = not args and norms.may_fuse(x) and x.dim() == 3 and patch.deprecated.isdisjoint(keywords)
    fuses, in_fp8 = as_in_forward(layer, (fuses, in_fp8))
    if not fuses:
        if in_fp8:
            _warn_of_16_bits()
        if is_gemma:
            return own_forward(layer)(x, *args, **keywords)
        return forwards.with_residuals(layer, x, args, keywords)
    _settings.notice_collectives()
    names = recognise.GEMMA_NORMS if is_gemma else LLAMA_NORMS
    first, second, third, last = (getattr(layer, name) if name else None for name in names)
    attend, fuses_attention = _attention(layer.self_attn, x, patch.defaults | keywords, in_fp8)
    x = _residual_block(x, first, attend, fuses_attention, second, is_private=False)
    feed, fuses_mlp = _mlp(layer.mlp, x, third, in_fp8)
    if in_fp8 and not (
        fuses_attention and (fuses_mlp or hasattr(layer.mlp, "experts") or not x.requires_grad)
    ):
        _warn_of_16_bits()
    return _residual_block(x, third, feed, fuses_mlp, last, is_private=True)


_run_uncompiled = _compat.never_compiled(_run_layer)


def _has_known_projections(layer: Any) -> bool:
    return projections.is_known(getattr(layer.self_attn, "q_proj", None))


@adapter("layer fused", recognise.is_decoder_layer, _has_known_projections, on_request=True)
def training_layer_forward(self: Any, hidden_states: Tensor, *args: Any, **keywords: Any) -> Any:
    return _run_layer(self, hidden_states, args, keywords, False)


@adapter(
    "layer fused, and trained in FP8", recognise.is_decoder_layer, _has_known_projections, on_request=True
)
def fp8_layer_forward(self: Any, hidden_states: Tensor, *args: Any, **keywords: Any) -> Any:
    in_fp8 = self.training and torch.is_grad_enabled()
    # A compiler would get PyTorch's passes, and with them 16 bits.
    run = _run_uncompiled if in_fp8 and is_dynamo_compiling() else _run_layer
    return run(self, hidden_states, args, keywords, in_fp8)
