"""Reads from a model what its forward pass computes, on every call, so that any change is seen."""

import sys
from typing import Any

import torch
from torch import Tensor, nn

from warpwright import _compat
from warpwright._checkpoints import layers as quantized
from warpwright._checkpoints.served import Scaled
from warpwright._checks import type_name
from warpwright._compat import children_of, parameters_of
from warpwright._generate.description import Attention, Block, Description, Experts, Mlp, Norm, Stack, Tensors
from warpwright._generate.families import Family, Mixture
from warpwright._generate.stock import (
    Bypassed,
    Declined,
    require_causal,
    require_stock,
    require_stock_attention,
)
from warpwright._generate.weights import Weights
from warpwright._models.classes import running_adapter
from warpwright._models.experts import activation_of, experts_forward, obstacle_of
from warpwright._models.recognise import GATES, activation_name
from warpwright._models.routing import KERNEL_TYPES, has_kernels

_HEAD_SIZES = (64, 128, 256)
_MOST_HIDDEN, _MOST_VOCABULARY = 16384, 1 << 22
_MOST_EXPERTS, _MOST_CHOSEN = 1024, 32
_STACKED = ("gate_up_proj", "down_proj", "gate_up_proj_bias", "down_proj_bias")
_FUNCTIONS = (
    "apply_rotary_pos_emb",
    "rotate_half",
    "_apply_rotary_emb",
    "repeat_kv",
    "eager_attention_forward",
    "create_causal_mask",
    "create_sliding_window_causal_mask",
    "create_masks_for_generate",
    "slice_logits_to_keep",
)


class _Reader:
    def __init__(self, model: Any, family: Family) -> None:
        self.family, self.bypassed = family, Bypassed(type(model).__module__)
        self.model = decoder = self.bypassed(model, type(model).__name__)
        for name in family.decoder:
            decoder = self.bypassed(getattr(decoder, name), "Model")
        self.decoder, self.config = decoder, decoder.config
        self.embedding = self.bypassed(
            decoder.embed_tokens, "ScaledWordEmbedding" if family.gemma else nn.Embedding
        )
        self.device, self.dtype = self.embedding.weight.device, self.embedding.weight.dtype
        self.hidden = self.embedding.weight.shape[-1]
        self.heads, self.kv_heads = self.config.num_attention_heads, self.config.num_key_value_heads
        layers = list(decoder.layers)[: self.config.num_hidden_layers]
        self.layers = [children_of(self.bypassed(layer, "DecoderLayer")) for layer in layers]
        self.head_size = self.bypassed(self.layers[0].get("self_attn"), "Attention").head_dim if layers else 0
        self.caps_scores = family.caps_scores and _compat.attention_name(self.config) != "sdpa"
        self.weights = Weights(self.bypassed, self.embedding.weight)
        self.sinks: list[Tensor] = []
        self.kept: list[object] = []
        self.frequencies: list[Tensor] = []
        self.ropes: dict[str, tuple[int, float]] = {}

    def check(self) -> None:
        config, home = self.config, sys.modules[type(self.model).__module__]
        if self.dtype not in KERNEL_TYPES:
            raise Declined(f"the weights are {type_name(self.dtype)}")
        if not has_kernels(self.device):
            raise Declined("the model is not on a Hopper GPU")
        if self.head_size not in _HEAD_SIZES:
            raise Declined(f"its heads have {self.head_size} elements, not 64, 128 or 256")
        if self.hidden % 8 or self.hidden > _MOST_HIDDEN or self.heads % self.kv_heads:
            raise Declined(
                f"the step has no kernels for {self.hidden} features in {self.heads}/{self.kv_heads} heads"
            )
        require_causal(config)
        if self.embedding.max_norm is not None:
            raise Declined("its embedding has a max_norm")
        if self.decoder.training and getattr(self.decoder, "gradient_checkpointing", False):
            raise Declined("the model is in training mode, with checkpointing")
        if not _compat.is_stock_linear() or not _compat.is_stock_sdpa():
            raise Declined("F.linear or F.scaled_dot_product_attention has been replaced")
        require_stock(home, *_FUNCTIONS)
        require_stock_attention(type(self.model), config)
        if self.family.sinks and (name := _compat.attention_name(config)) != "eager":
            raise Declined(f"its attention, {name}, may not know the sinks")

    def norm(self, module: Any, width: int) -> Norm:
        weight = self.weights.address(parameters_of(self.bypassed(module, "RMSNorm")).get("weight"), width)
        return (
            Norm(weight, module.eps, 1.0) if self.family.gemma else Norm(weight, module.variance_epsilon, 0.0)
        )

    def rope(self, layer_type: str) -> tuple[int, float]:
        prefix = f"{layer_type}_" if self.family.rope_by_layer_type else ""
        if prefix not in self.ropes:
            rotary = self.bypassed(self.decoder.rotary_emb, "RotaryEmbedding")
            kind = rotary.rope_type[layer_type] if prefix else rotary.rope_type
            if "dynamic" in kind or kind == "longrope":
                raise Declined(f"{kind} RoPE changes with the length")
            frequencies = getattr(rotary, f"{prefix}inv_freq")
            if frequencies.shape != (self.head_size // 2,):
                raise Declined("RoPE covers only a part of each head")
            self.ropes[prefix] = len(self.frequencies), float(getattr(rotary, f"{prefix}attention_scaling"))
            self.frequencies.append(frequencies)
        return self.ropes[prefix]

    def attention(self, module: Any, index: int, layer_type: str, window: int) -> Attention:
        parts = children_of(self.bypassed(module, "Attention")).get
        size, family = self.head_size, self.family
        if module.training and module.attention_dropout:
            raise Declined("the model is in training mode, with dropout")
        if _compat.is_kernelized(module):
            raise Declined("its attention has kernels from the hub")
        if (module.layer_idx, module.head_dim, module.is_causal) != (
            index,
            size,
            True,
        ) or module.config is not self.config:
            raise Declined("its layers have been reordered or changed")
        queries, keys = self.heads * size, self.kv_heads * size
        if family.sinks:
            self.sinks.append(parameters_of(module).get("sinks"))
        return Attention(
            self.weights.linear(
                self.hidden, (queries, keys, keys), parts("q_proj"), parts("k_proj"), parts("v_proj")
            ),
            self.weights.linear(queries, (self.hidden,), parts("o_proj")),
            self.norm(parts("q_norm"), size) if family.qk_norms else None,
            self.norm(parts("k_norm"), size) if family.qk_norms else None,
            *self.rope(layer_type),
            float(module.scaling),
            (module.attn_logit_softcapping or 0.0) if self.caps_scores else 0.0,
            window,
            self.weights.address(self.sinks[-1], self.heads) if family.sinks else 0,
        )

    def mlp(self, module: Any) -> Mlp:
        parts = children_of(self.bypassed(module, "MLP")).get
        act, gate = parts("act_fn"), parts("gate_proj")
        activation, width = GATES.get(activation_name(act) or ""), self.weights.width_of(gate)
        if activation is None or not _compat.is_bare(act) or width % 8 or not width:
            raise Declined(f"the step has no MLP of width {width} with this {type(act).__name__}")
        gate_up = self.weights.linear(self.hidden, (width, width), gate, parts("up_proj"))
        return Mlp(gate_up, self.weights.linear(width, (self.hidden,), parts("down_proj")), activation)

    def stacks(self, module: Any, count: int) -> tuple[Stack, Stack, str, bool]:
        """What `Experts` says of the experts themselves."""
        if isinstance(module, quantized.Experts):
            if (served := self.bypassed(module, type(module)).served()) is None:
                raise Declined("its quantised experts run one by one")
            self.kept.append(served)
            gate_up, down, activation, gate_up_bias, down_bias = served
            width, is_transposed = (down.values if isinstance(down, Scaled) else down).shape[-1], False
        else:
            if running_adapter(self.bypassed(module, "Experts")) is not experts_forward:
                raise Declined("its experts are not accelerated, or have other code")
            if obstacle := obstacle_of(module):
                raise Declined(f"it has {obstacle}")
            gate_up, down, gate_up_bias, down_bias = map(parameters_of(module).get, _STACKED)
            activation, is_transposed = activation_of(module), module.is_transposed
            width = module.down_proj.shape[-2 if is_transposed else -1]
        if module.num_experts != count or width % 8 or not width:
            raise Declined(
                f"the step has no {module.num_experts} experts of width {width} for {count} logits"
            )
        return (
            self.weights.stack(gate_up, gate_up_bias, count, 2 * width, self.hidden, is_transposed),
            self.weights.stack(down, down_bias, count, self.hidden, width, is_transposed),
            activation,
            is_transposed,
        )

    def experts(self, block: Any, kind: Mixture) -> Experts:
        parts = children_of(self.bypassed(block, kind.block)).get
        if block.training and getattr(block, "jitter_noise", 0) > 0:
            raise Declined("the model is in training mode, with noise before its routers")
        router = self.bypassed(parts(kind.router), "Router")
        count, top = router.weight.shape[0], router.top_k
        if not 0 < top <= min(count, _MOST_CHOSEN) or count > _MOST_EXPERTS:
            raise Declined(f"the step has no kernel that chooses {top} of {count} experts")
        own = {
            "weight": parameters_of(router).get("weight"),
            "bias": router.bias if kind.router_bias else None,
        }
        layers = (own, parts("shared_expert_gate")) if kind.shared else (own,)
        return Experts(
            self.weights.linear(self.hidden, (count, 1)[: len(layers)], *layers),
            top,
            kind.always_normalises or bool(router.norm_topk_prob),
            *self.stacks(parts("experts"), count),
            self.mlp(parts("shared_expert")) if kind.shared else None,
        )

    def feed_forward(self, module: Any) -> Mlp | Experts:
        kind = self.family.mixture
        return self.experts(module, kind) if kind and hasattr(module, "experts") else self.mlp(module)

    def blocks(self) -> tuple[Block, ...]:
        window = (self.config.sliding_window or 0) if self.family.windows else 0
        types = (
            self.config.layer_types if self.family.layer_types else ["sliding_attention"] * len(self.layers)
        )
        blocks, hidden = [], self.hidden
        for index, layer in enumerate(self.layers):
            kind = types[index]
            attention = self.attention(
                layer.get("self_attn"), index, kind, window if kind == "sliding_attention" else 0
            )
            first, second = (
                self.norm(layer.get("input_layernorm"), hidden),
                self.norm(layer.get("post_attention_layernorm"), hidden),
            )
            if self.family.gemma:
                third = self.norm(layer.get("pre_feedforward_layernorm"), hidden)
                last = self.norm(layer.get("post_feedforward_layernorm"), hidden)
                blocks += [Block(first, attention, second), Block(third, self.mlp(layer.get("mlp")), last)]
            else:
                blocks += [
                    Block(first, attention, None),
                    Block(second, self.feed_forward(layer.get("mlp")), None),
                ]
        return tuple(blocks)


@torch.no_grad()
def describe(model: Any, family: Family) -> tuple[Description, Tensors]:
    """Raises `Declined` unless the step computes what the model would."""
    reader = _Reader(model, family)
    reader.check()
    table, hidden = reader.embedding.weight, reader.hidden
    reader.weights.address(table, len(table), hidden)
    blocks, vocabulary = reader.blocks(), reader.weights.width_of(model.lm_head)
    if not 0 < vocabulary <= min(len(table), _MOST_VOCABULARY):
        raise Declined(f"the head has {vocabulary} tokens, and the embedding {len(table)}")
    description = Description(
        reader.device,
        reader.dtype,
        hidden,
        reader.heads,
        reader.kv_heads,
        reader.head_size,
        blocks,
        reader.norm(reader.decoder.norm, hidden),
        reader.weights.linear(hidden, (vocabulary,), model.lm_head),
        (model.config.final_logit_softcapping or 0.0) if family.caps_logits else 0.0,
    )
    scale = reader.embedding.embed_scale.to(table) if family.gemma else None
    return description, Tensors(
        table, scale, reader.weights.biases, reader.frequencies, reader.sinks, reader.kept
    )
