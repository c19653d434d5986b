"""Blocks of experts. vLLM routes, runs any shared expert and reduces across ranks, and `moe` does the rest.

vLLM calls a block from inside an operator of its own, so nothing here is traced.
"""

import functools
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase
from vllm.model_executor.utils import replace_parameter

from warpwright._checkpoints.arranging import Unserved, repack
from warpwright._checkpoints.formats import Awq, FourBit, Fp8, Mxfp4, PackedInt4
from warpwright._checks import type_name
from warpwright._ops.moe import MOST_EXPERTS, moe
from warpwright._ops.slabs import BLOCK
from warpwright._packed import STRIP_ROWS, Packed
from warpwright._vllm.repacking import check_size, drop_parameters, packed_or_left

_ACTIVATIONS = {"silu": "swiglu", "gelu_tanh": "geglu", "swigluoai": "clamped_swiglu"}
_INTERLEAVED = "swigluoai"  # gpt-oss's, whose rows are gate, up, gate, up
_STACKS = ("w13", "w2")


def _block(layer: Any, x: Tensor, chosen: Tensor, shares: Tensor, *weights: Any, **options: Any) -> Tensor:
    gate_up, down = weights
    return moe(
        x,
        gate_up,
        down,
        chosen,
        shares,
        activation=_ACTIVATIONS[layer.activation.value],
        gate_up_bias=getattr(layer, "w13_bias", None),
        down_bias=getattr(layer, "w2_bias", None),
        **options,
    )


class _Experts(FusedMoEMethodBase):
    """Goes before vLLM's method among a class's bases. It runs every call, so vLLM builds no kernel."""

    vllm_config: Any
    serves: bool | None = None  # until weights are loaded

    @staticmethod
    def describe(method: Any, layer: Any) -> str:
        """The format's name. Raises `Unserved`."""
        return type_name(layer.params_dtype)

    def _take(self, layer: Any) -> bool:
        return True

    def _run(self, layer: Any, x: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        interleaved = layer.activation.value == _INTERLEAVED
        return _block(layer, x, chosen, shares, layer.w13_weight, layer.w2_weight, interleaved=interleaved)

    def process_weights_after_loading(self, layer: Any) -> None:
        self.serves = self._take(layer)
        if not self.serves:
            super().process_weights_after_loading(layer)

    def apply(self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, **shared: Any) -> Any:
        if self.serves:
            return self._run(layer, x, topk_ids, topk_weights)
        return super().apply(layer, x, topk_weights, topk_ids, **shared)

    @property
    def is_monolithic(self) -> bool:
        return not self.serves and super().is_monolithic

    def get_fused_moe_quant_config(self, layer: Any) -> Any:
        return None if self.serves else super().get_fused_moe_quant_config(layer)

    def maybe_make_prepare_finalize(self, routing_tables: Any = None) -> Any:
        return None if self.serves else super().maybe_make_prepare_finalize(routing_tables)


class _FourBitExperts(_Experts):
    """Each stack is packed into the parameter that held its codes."""

    names: tuple[str, ...]  # of the tensors in the format's `packed_names`, after "w13_" or "w2_"
    unread: tuple[str, ...] = ()

    @staticmethod
    def form(method: Any) -> FourBit:
        """Raises `Unserved`."""
        raise NotImplementedError

    @staticmethod
    def as_published(name: str, tensor: Tensor) -> Tensor:
        return tensor.mT

    @classmethod
    def describe(cls, method: Any, layer: Any) -> str:
        form, inner = cls.form(method), layer.intermediate_size_per_partition
        check_size(form, 2 * inner, layer.hidden_size)
        check_size(form, layer.hidden_size, inner)
        if inner % STRIP_ROWS:
            raise Unserved(f"a size that is no multiple of {STRIP_ROWS}")
        return form.description

    def _packed(self, layer: Any, stack: str) -> Packed:
        form = self.form(self)
        stored = {
            part: self.as_published(name, getattr(layer, f"{stack}_{name}").data)
            for part, name in zip(form.packed_names(), self.names, strict=False)
        }
        rows = (
            _gates_first if stack == "w13" and layer.activation.value == _INTERLEAVED else lambda array: array
        )
        return repack(form, stored, layer.params_dtype, rows=rows).weight

    def _take(self, layer: Any) -> bool:
        both = packed_or_left(
            self.vllm_config, layer.layer_name, self.serves, lambda: [self._packed(layer, s) for s in _STACKS]
        )
        if both is None:
            return False
        for stack, packed in zip(_STACKS, both, strict=True):
            drop_parameters(layer, (f"{stack}_{name}" for name in (*self.names[1:], *self.unread)))
            replace_parameter(layer, f"{stack}_{self.names[0]}", packed.data)
        if layer.activation.value == _INTERLEAVED and hasattr(layer, "w13_bias"):
            replace_parameter(layer, "w13_bias", _gates_first(layer.w13_bias[..., None]).squeeze(-1))
        # Without their data: when vLLM loads weights again, it copies them into the first ones' memory.
        self._layouts = [replace(packed, data=torch.empty(0)) for packed in both]
        return True

    def _run(self, layer: Any, x: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        weights = (
            replace(layout, data=getattr(layer, f"{stack}_{self.names[0]}"))
            for stack, layout in zip(_STACKS, self._layouts, strict=True)
        )
        return _block(layer, x, chosen, shares, *weights)


def _gates_first(array: Tensor) -> Tensor:
    return torch.cat((array[:, ::2], array[:, 1::2]), 1)


def _check_int4(bits: int, is_scattered: bool, input_type: torch.dtype | None) -> None:
    if bits != 4:
        raise Unserved(f"int{bits} weights")
    if is_scattered:
        raise Unserved("int4 in activation order")
    if input_type is not None:
        raise Unserved(f"int4 beside {type_name(input_type)}")


class _CompressedTensorsExperts(_FourBitExperts):
    names = ("weight_packed", "weight_scale", "weight_zero_point")
    unread = ("weight_g_idx", "g_idx_sort_indices")

    @staticmethod
    def form(method: Any) -> FourBit:
        _check_int4(method.num_bits, method.actorder in ("group", "dynamic"), method.marlin_input_dtype)
        return PackedInt4(max(method.group_size, 0), not method.symmetric, False)


class _GptqExperts(_FourBitExperts):
    """vLLM takes only symmetric files, whose codes and scales are the transposes of compressed-tensors'."""

    names = ("qweight", "scales")
    unread = ("qzeros", "g_idx", "g_idx_sort_indices")

    @staticmethod
    def form(method: Any) -> FourBit:
        config = method.quant_config
        _check_int4(config.weight_bits, config.desc_act, method.input_dtype)
        return PackedInt4(max(config.group_size, 0), False, False)


class _AwqExperts(_FourBitExperts):
    names = ("qweight", "scales", "qzeros")

    @staticmethod
    def form(method: Any) -> FourBit:
        _check_int4(method.quant_config.weight_bits, False, method.input_dtype)
        return Awq(max(method.quant_config.group_size, 0))

    @staticmethod
    def as_published(name: str, tensor: Tensor) -> Tensor:
        return tensor


class _Mxfp4Experts(_FourBitExperts):
    names = ("weight", "weight_scale")

    @staticmethod
    def form(method: Any) -> FourBit:
        return Mxfp4()

    @staticmethod
    def as_published(name: str, tensor: Tensor) -> Tensor:
        return tensor.view(*tensor.shape[:-1], -1, 16) if name == "weight" else tensor


class _Fp8Experts(FusedMoEMethodBase):
    """Shares the weights with vLLM's kernel, which keeps all but the smallest batches.

    `moe` widens FP8 weights, so it spares the launches that cast, and forgoes the 8-bit tensor cores.
    """

    @staticmethod
    def describe(method: Any, layer: Any) -> str:
        if method.fp8_backend.name not in ("TRITON", "VLLM_CUTLASS"):  # the others rearrange the weights
            raise Unserved(f"FP8 for {method.fp8_backend.name}")
        if layer.params_dtype is not torch.bfloat16:
            raise Unserved(f"FP8 beside {type_name(layer.params_dtype)}")
        rows, columns = method.weight_block_size or (0, 0)
        form, inner = Fp8((rows, columns)), layer.intermediate_size_per_partition
        check_size(form, 2 * inner, layer.hidden_size)
        check_size(form, layer.hidden_size, inner)
        if method.block_quant and inner % BLOCK:
            raise Unserved("FP8 with a partial block")
        return f"FP8, up to {layer.local_num_experts // layer.top_k} tokens"

    def apply(self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, **shared: Any) -> Any:
        if topk_ids.numel() > layer.local_num_experts:
            return super().apply(layer, x, topk_weights, topk_ids, **shared)
        name = getattr(self, "weight_scale_name", "weight_scale")
        return _block(
            layer,
            x,
            topk_ids,
            topk_weights,
            layer.w13_weight,
            layer.w2_weight,
            gate_up_scale=getattr(layer, f"w13_{name}"),
            down_scale=getattr(layer, f"w2_{name}"),
            interleaved=layer.activation.value == _INTERLEAVED,
        )


_METHODS: dict[str, type[_Experts | _Fp8Experts]] = {
    "UnquantizedFusedMoEMethod": _Experts,
    "Fp8MoEMethod": _Fp8Experts,
    "CompressedTensorsW8A8Fp8MoEMethod": _Fp8Experts,
    "CompressedTensorsWNA16MarlinMoEMethod": _CompressedTensorsExperts,
    "AutoGPTQMoEMethod": _GptqExperts,
    "AutoAWQMoEMethod": _AwqExperts,
    "GptOssMxfp4MoEMethod": _Mxfp4Experts,
}


@functools.cache
def _extended(stock: type) -> type:
    """It keeps the name, by which vLLM's loader tells how a method's weights lie."""
    return type(stock.__name__, (_METHODS[stock.__name__], stock), {"__module__": __name__})


def adopt_experts(config: Any, layer: Any) -> str:
    """Gives the name of their format, or raises `Unserved` and changes nothing."""
    method, ranks = layer.quant_method, layer.moe_config.moe_parallel_config
    gate_settings = (layer.swiglu_limit, layer.swiglu_alpha, layer.swiglu_beta)
    obstacles = {
        type(method).__name__: type(method).__name__ not in _METHODS,
        "another kernel was asked for": config.kernel_config.moe_backend != "auto",
        "expert or data parallelism": ranks.use_ep
        or ranks.enable_eplb
        or max(ranks.dp_size, ranks.pcp_size, ranks.sp_size) > 1,
        f"the activation {layer.activation.value}": layer.activation.value not in _ACTIVATIONS,
        "a clamped activation": any(setting is not None for setting in gate_settings),
        "shares applied to the input": layer.apply_router_weight_on_input,
        "a size that is no multiple of 8": layer.hidden_size % 8 or layer.intermediate_size_per_partition % 8,
        f"over {MOST_EXPERTS} experts": layer.local_num_experts > MOST_EXPERTS,
    }
    if reason := next((reason for reason, holds in obstacles.items() if holds), ""):
        raise Unserved(reason)
    description = _METHODS[type(method).__name__].describe(method, layer)
    method.__class__ = _extended(method.__class__)
    method.vllm_config = config
    return description
