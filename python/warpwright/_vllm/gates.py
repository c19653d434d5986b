"""Moves an MLP's gated activation into the product before it."""

from typing import Any

from torch import nn
from vllm.model_executor.layers.activation import GeluAndMul, SiluAndMul

# Their `forward` gives the result of `gate_up_proj` to `act_fn` and to nothing else. Other families import
# them. src/apps/workload/models/vllm_calls.cpp names the same ones for `tune`.
_MLPS = {
    f"vllm.model_executor.models.{name}"
    for name in (
        "llama.LlamaMLP",
        "mistral.MistralMLP",
        "qwen2.Qwen2MLP",
        "qwen2_moe.Qwen2MoeMLP",
        "qwen3_moe.Qwen3MoeMLP",
        "gemma.GemmaMLP",
        "gemma2.Gemma2MLP",
        "gemma3.Gemma3MLP",
        "deepseek_v2.DeepseekV2MLP",
        "glm4_moe.Glm4MoeMLP",
    )
}


def take_activation(mlp: Any, layer: Any, is_quantised: bool) -> str:
    """The name of the activation that `layer` must apply from now on, or "none" if its parent keeps it."""
    known = f"{type(mlp).__module__}.{type(mlp).__name__}" in _MLPS
    if not known or layer is not mlp.gate_up_proj or layer.bias is not None:
        return "none"
    if type(mlp.act_fn) is SiluAndMul:
        activation = "swiglu"
    elif type(mlp.act_fn) is GeluAndMul and mlp.act_fn.approximate == "tanh" and not is_quantised:
        activation = "geglu"  # such kernels ship for 16-bit weights alone
    else:
        return "none"
    mlp.act_fn = nn.Identity()
    return activation
