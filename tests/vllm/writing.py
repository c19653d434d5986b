"""Checkpoints laid out as the fixtures are, and wide enough for two ranks and for vLLM's own kernels."""

import re
import shutil

import four_bit
import torch
import transformers
from checkpoints import block_fp8, rewrite
from safetensors.torch import save_file
from tiny_models import tiny

from benchmarks.in_vllm.cases import QUANTIZATIONS
from warpwright._checkpoints.formats import Awq, Gptq, PackedInt4, join_nibbles, split_nibbles

SIZES = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "head_dim": 128,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}
SIZES |= {"vocab_size": 200, "initializer_range": 0.05, "max_position_embeddings": 128}
EXPERTS = {"num_experts": 8, "moe_intermediate_size": 256}
FAMILY_SIZES = {
    "qwen3_moe": EXPERTS | {"norm_topk_prob": True},
    "qwen2_moe": EXPERTS | {"shared_expert_intermediate_size": 256},
    "gpt_oss": {"num_local_experts": 8, "head_dim": 64, "num_attention_heads": 4, "intermediate_size": 448},
    "gemma2": {"query_pre_attn_scalar": 128, "attn_logit_softcapping": None},
}
PROMPT_LENGTH = 8
GROUP = 64


def compressed(form, weights, activations=None):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    return QUANTIZATIONS["int4"] | {"format": form, "config_groups": {"layers": group}}


def int4(form, zeros=False, scattered=False):
    def store(weight):
        n, k = weight.shape
        arrays = four_bit.published((n, k), group=GROUP, zeros=zeros)
        codes, scales, points = arrays
        values, stored = four_bit.values_of(*arrays), {}
        if scattered:
            order = torch.randperm(k, generator=torch.Generator().manual_seed(k))
            codes, values = join_nibbles(split_nibbles(codes)[:, order]), values[:, order]
        if isinstance(form, Gptq):
            stored["g_idx"] = (order if scattered else torch.arange(k)).int() // GROUP
        if isinstance(form, PackedInt4):
            stored["weight_shape"] = torch.tensor([n, k])
        points = torch.full(scales.shape, 8, dtype=torch.uint8) if points is None else points
        return values, stored | form.from_arrays(codes, scales, points)

    return store


def fp8(by_row):
    """vLLM requantises a fused layer's parts to their largest scale, so whole tensors all have the same."""

    def store(weight):
        scales = 2.0 ** torch.randint(-9, -6, (len(weight), 1)) if by_row else torch.tensor([2.0**-8])
        codes = (weight / scales).to(torch.float8_e4m3fn)
        return codes.float() * scales, {"weight": codes, "weight_scale": scales}

    return store


def mxfp4(stack):
    """gpt-oss's experts, which are transposed in 16 bits."""
    codes, scales, _ = four_bit.published(stack.mT.shape, "mxfp4")
    scales -= 1
    values = four_bit.values_of(codes, scales, None).mT
    return values, {"_blocks": codes.view(*scales.shape, 16), "_scales": scales}


INT4 = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": GROUP}
FP8 = {"type": "float", "num_bits": 8}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": True}
FORMATS = {
    "int4": (compressed("pack-quantized", INT4), int4(PackedInt4(GROUP, False, False))),
    "int4-zeros": (
        compressed("pack-quantized", INT4 | {"symmetric": False}),
        int4(PackedInt4(GROUP, True, False), zeros=True),
    ),
    "gptq": (GPTQ | {"desc_act": False}, int4(Gptq(GROUP, False, True))),
    "gptq-order": (GPTQ | {"desc_act": True}, int4(Gptq(GROUP, True, True), scattered=True)),
    "awq": (
        {"quant_method": "awq", "bits": 4, "group_size": GROUP, "zero_point": True, "version": "gemm"},
        int4(Awq(GROUP), zeros=True),
    ),
    "mxfp4": (QUANTIZATIONS["MXFP4"], mxfp4),
    "fp8-tensor": (QUANTIZATIONS["FP8"] | {"weight_block_size": None}, fp8(by_row=False)),
    "fp8-row": (
        compressed(
            "float-quantized", FP8 | {"strategy": "channel"}, FP8 | {"strategy": "token", "dynamic": True}
        ),
        fp8(by_row=True),
    ),
}


def quantize(plain, folder, settings, store):
    """The plain checkpoint is given the same values."""
    pattern = re.compile(r"experts\.\w+_proj$" if store is mxfp4 else r"_proj\.weight$")
    parts = {}

    def round_weights(tensors):
        for key in filter(pattern.search, list(tensors)):
            values, parts[key] = store(tensors[key].float())
            tensors[key] = values.float()

    def replace(tensors):
        for key, stored in parts.items():
            del tensors[key]
            tensors.update({key.removesuffix("weight") + name: part for name, part in stored.items()})

    shutil.copytree(rewrite(plain, round_weights), folder)
    rewrite(folder, replace, lambda config: config.update(quantization_config=settings))


def has_near_tie(routed):
    """Between a token's last chosen expert and the next, which rounding could swap."""
    for logits in getattr(routed, "router_logits", None) or ():
        ranked = logits.sort(descending=True).values
        if (ranked[:, 1] - ranked[:, 2]).min() < 0.06 * logits.std():
            return True
    return False


def write(folder, family, form):
    model = tiny(family, **SIZES | FAMILY_SIZES.get(family, {}))
    plain = folder if form == "bf16" else folder.with_suffix(".plain")
    if form == "fp8-block":
        quantized, plain = block_fp8(model, plain)
        rewrite(quantized, config=lambda config: config.update(quantization_config=QUANTIZATIONS["FP8"]))
        quantized.rename(folder)
    else:
        model.save_pretrained(plain)
        if form != "bf16":
            quantize(plain, folder, *FORMATS[form])
    exact = transformers.AutoModelForCausalLM.from_pretrained(plain, dtype=torch.float32)
    while True:
        ids = torch.randint(SIZES["vocab_size"], (1, PROMPT_LENGTH))
        if not has_near_tie(result := exact(ids, output_router_logits=True)):
            break
    save_file({"input_ids": ids, "logits": result.logits.detach()}, folder / "expected.safetensors")
