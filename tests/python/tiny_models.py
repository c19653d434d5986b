"""Small transformers models, and how an accelerated one is judged."""

import copy

import torch
import transformers
from reference import relative_error
from torch import nn

BF16 = torch.bfloat16
LAYERS = 2
# Those whose q, k and v are fused.
FAMILIES = [
    "llama",
    "mistral",
    "mixtral",
    "qwen2",
    "qwen2_moe",
    "qwen3",
    "qwen3_moe",
    "gemma",
    "gemma2",
    "gemma3",
    "gpt_oss",
    "glm4_moe",
]


def tiny(family="llama", device="cpu", dtype=BF16, **changes):
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 48,
        "head_dim": 8,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "num_hidden_layers": LAYERS,
        "vocab_size": 64,
        "initializer_range": 0.1,
        "bos_token_id": 1,
        "eos_token_id": None,
    }
    if family.endswith("moe"):
        sizes |= {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    if family == "qwen2_moe":
        sizes |= {"shared_expert_intermediate_size": 16}
    if family == "gpt2":
        sizes |= {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    if family in ("mixtral", "gpt_oss"):
        sizes |= {"num_local_experts": 2, "num_experts_per_tok": 2}
    if family == "glm4_moe":
        sizes |= {"n_routed_experts": sizes.pop("num_experts"), "first_k_dense_replace": 0}
    sizes |= changes
    if family in ("gpt2", "gpt_neox"):  # their code would ignore these
        del sizes["head_dim"], sizes["num_key_value_heads"]
    if family == "gpt2":
        sizes["n_inner"] = sizes.pop("intermediate_size")
    config = transformers.AutoConfig.for_model({"gemma3": "gemma3_text"}.get(family, family), **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).to(device).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(parameter, std=0.3)
    return model


def tokens(device="cpu", length=8):
    return torch.randint(64, (2, length), device=device)


@torch.no_grad()
def assert_as_accurate(fast, plain, ids):
    exact = copy.deepcopy(plain).float()(ids).logits
    assert relative_error(fast(ids).logits, exact) < 1.5 * relative_error(plain(ids).logits, exact)
