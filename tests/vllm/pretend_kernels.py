"""Those of vLLM's CUDA kernels that the tests reach, in PyTorch for the CPU."""

import torch
from vllm import _custom_ops
from vllm.model_executor.layers.fused_moe.runner import shared_experts

from warpwright._checkpoints.formats import split_nibbles

_library = torch.library.Library("_C", "IMPL")


def on_the_cpu(function):
    _library.impl(function.__name__, function, "CPU")


def spread(scales, like):
    """Each over its block."""
    scales = torch.atleast_2d(scales)
    for axis in (0, 1):
        scales = scales.repeat_interleave(like.shape[axis] // scales.shape[axis], axis)
    return scales


@on_the_cpu
def static_scaled_fp8_quant(out, x, scale, _group_shape=None):
    out.copy_((x.float() / scale).clamp(-448, 448))


@on_the_cpu
def dynamic_scaled_fp8_quant(out, x, scale):
    scale.copy_(x.float().abs().max() / 448)
    out.copy_((x.float() / scale).clamp(-448, 448))


@on_the_cpu
def cutlass_scaled_mm(out, a, b, a_scales, b_scales, bias=None):
    product = (a.float() * spread(a_scales, a)) @ (b.float() * spread(b_scales, b))
    out.copy_(product if bias is None else product + bias)


@on_the_cpu
def permute_cols(x, order):
    return x[:, order]


@on_the_cpu
def machete_prepack_B(words, *_types):
    return words.clone()


@on_the_cpu
def machete_mm(x, words, _kind, _out_type, scales, zeros, *_rest):
    assert zeros is None
    codes = split_nibbles(words.T).T - 8.0
    return (x.float() @ (codes * spread(scales, codes)).float()).to(x.dtype)


def topk_softmax(shares, chosen, _indices, logits, renormalize=False, *_rest, **_options):
    values, indices = logits.float().softmax(1).topk(chosen.shape[1])
    shares.copy_(values / values.sum(1, keepdim=True) if renormalize else values)
    chosen.copy_(indices)


_custom_ops.topk_softmax = topk_softmax
shared_experts.aux_stream = lambda: None
