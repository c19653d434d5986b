"""Looks at each module as it joins its model, and gives those that we run better our method or kernel."""

import weakref
from typing import Any

import torch
from torch import nn
from vllm import envs
from vllm.distributed import get_pp_group
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead, VocabParallelEmbedding
from vllm.platforms import current_platform

from warpwright._checkpoints.arranging import Unserved
from warpwright._checks import type_name
from warpwright._packed_checks import SCALE_NAMES
from warpwright._vllm.experts import adopt_experts
from warpwright._vllm.linear import adopt_linear
from warpwright._vllm.report import HEAD, TIED_EMBEDDING, Report, log_refusal

_seen: weakref.WeakSet[nn.Module] = weakref.WeakSet()  # a module may have several parents
_report: Report | None = None


def adopt(config: Any, parent: nn.Module, layer: Any) -> None:
    global _report
    kind = _kind_of(config, layer)
    if not kind or layer in _seen:
        return
    _seen.add(layer)
    if reason := _obstacle(config):
        log_refusal(reason)
        return
    if _report is None or _report.is_logged:  # this is another model, such as a draft
        _report = Report(is_eager=config.model_config is not None and config.model_config.enforce_eager)
    try:
        if kind in (HEAD, TIED_EMBEDDING):
            _check_head(config.model_config)
        if isinstance(layer, RoutedExperts):
            form = adopt_experts(config, layer)
        else:
            form = adopt_linear(config, parent, layer)
    except Unserved as reason:
        _report.left[kind, str(reason)] += 1
    else:
        _report.served[kind, form] += 1
    if layer.quant_method is not None:
        _report.log_before_processing(layer.quant_method)


def _kind_of(config: Any, layer: nn.Module) -> str:
    if isinstance(layer, RoutedExperts):
        return "experts"
    if isinstance(layer, LinearBase):
        return "linear"
    if isinstance(layer, ParallelLMHead):
        return HEAD
    # Some models have no head, and multiply by their embedding.
    if isinstance(layer, VocabParallelEmbedding) and config.model_config is not None:
        return TIED_EMBEDDING * bool(
            getattr(config.model_config.hf_text_config, "tie_word_embeddings", False)
        )
    return ""


def _check_head(model: Any) -> None:
    """Raises `Unserved` where vLLM would never call the method of a head or a tied embedding."""
    if model is not None and model.runner_type == "pooling":
        raise Unserved("a pooling model computes no logits")
    if not get_pp_group().is_last_rank:
        raise Unserved("another pipeline rank computes the logits")
    if model is not None and model.head_dtype != model.dtype:
        raise Unserved(f"head_dtype is {type_name(model.head_dtype)}")


def _obstacle(config: Any) -> str:
    """Why this engine is left alone, or ""."""
    model, offload = config.model_config, config.offload_config
    reasons = {
        "the GPU is not Hopper": not (
            current_platform.is_cuda() and current_platform.is_device_capability(90)
        ),
        "PyTorch is not built for CUDA 13": int((torch.version.cuda or "0").partition(".")[0]) < 13,
        "the model's type is not bfloat16 or float16": model is not None and model.dtype not in SCALE_NAMES,
        "LoRA is enabled": config.lora_config is not None,
        "sleep mode is enabled": model is not None and model.enable_sleep_mode,
        "VLLM_BATCH_INVARIANT is set": envs.VLLM_BATCH_INVARIANT,
        # Our kernels read weights before the kernel ahead of them has ended.
        "weights are offloaded": offload.uva.cpu_offload_gb > 0 or offload.prefetch.offload_group_size > 0,
        # That pass looks for PyTorch's products.
        "products are fused with collectives": config.compilation_config.pass_config.fuse_gemm_comms,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")
