"""The models, as their `config.json`."""

from typing import Any, NamedTuple

from benchmarks.generate import GPT_OSS, LLAMA, MODELS, QWEN_MOE, SHARED

_ROUTERS = [f"model.layers.{layer}.mlp.gate" for layer in range(MODELS[QWEN_MOE]["num_hidden_layers"])]
_INT4_WEIGHTS = {"type": "int", "num_bits": 4, "symmetric": True, "strategy": "group", "group_size": 128}
QUANTIZATIONS: dict[str, dict[str, Any]] = {
    "FP8": {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
        "modules_to_not_convert": _ROUTERS,
    },
    "int4": {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": {"layers": {"targets": ["Linear"], "weights": _INT4_WEIGHTS}},
        "ignore": ["lm_head", *_ROUTERS],
    },
    "MXFP4": {"quant_method": "mxfp4"},
}
_CLASSES = {LLAMA: "LlamaForCausalLM", QWEN_MOE: "Qwen3MoeForCausalLM", GPT_OSS: "GptOssForCausalLM"}


class Case(NamedTuple):
    model: str
    form: str = "bf16"

    def config(self, layers: int | None) -> dict[str, Any]:
        config = SHARED | MODELS[self.model] | {"architectures": [_CLASSES[self.model]], "dtype": "bfloat16"}
        config |= {"num_hidden_layers": layers} if layers else {}
        return config | ({} if self.form == "bf16" else {"quantization_config": QUANTIZATIONS[self.form]})


CASES = {
    "bf16": Case(LLAMA),
    "fp8": Case(LLAMA, "FP8"),
    "int4": Case(LLAMA, "int4"),
    "experts": Case(QWEN_MOE),
    "experts-fp8": Case(QWEN_MOE, "FP8"),
    "experts-int4": Case(QWEN_MOE, "int4"),
    "experts-mxfp4": Case(GPT_OSS, "MXFP4"),
}
USUAL = ["bf16", "fp8", "int4"]
