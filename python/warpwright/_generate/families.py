"""What each family of transformers computes, as its differences from Llama."""

from typing import NamedTuple


class Mixture(NamedTuple):
    """A block whose router takes the greatest of a softmax. A family's other blocks are Llama's MLP."""

    block: str = "SparseMoeBlock"  # how the name of its class ends
    router: str = "gate"  # the child's name
    router_bias: bool = False
    always_normalises: bool = (
        False  # the chosen shares, and not only if the router's `norm_topk_prob` says so
    )
    shared: bool = False  # one more expert sees every token, behind a sigmoid gate


class Family(NamedTuple):
    qk_norms: bool = False  # over each head of q and k, before RoPE
    # Each branch's output is normalised too, norms multiply by 1 + weight, and embeddings are scaled.
    gemma: bool = False
    windows: bool = False  # the config's `sliding_window` applies
    layer_types: bool = False  # but only to the layers that the config's `layer_types` calls sliding
    caps_scores: bool = False  # but not in SDPA, which drops the cap
    caps_logits: bool = False
    rope_by_layer_type: bool = False
    decoder: tuple[str, ...] = ("model",)  # the path to the module that holds the layers
    sinks: bool = False
    mixture: Mixture | None = None


_QWEN2 = Family(windows=True, layer_types=True)
_GEMMA3 = _QWEN2._replace(qk_norms=True, gemma=True, rope_by_layer_type=True)
_GPT_OSS = _QWEN2._replace(
    sinks=True, mixture=Mixture("MLP", "router", router_bias=True, always_normalises=True)
)

# By the module under `transformers.models`, and the class.
FAMILIES = {
    ("llama", "LlamaForCausalLM"): Family(),
    ("mistral", "MistralForCausalLM"): Family(windows=True),
    ("qwen2", "Qwen2ForCausalLM"): _QWEN2,
    ("qwen3", "Qwen3ForCausalLM"): _QWEN2._replace(qk_norms=True),
    ("gemma2", "Gemma2ForCausalLM"): _QWEN2._replace(gemma=True, caps_scores=True, caps_logits=True),
    ("gemma3", "Gemma3ForCausalLM"): _GEMMA3._replace(caps_logits=True),
    ("gemma3", "Gemma3ForConditionalGeneration"): _GEMMA3._replace(decoder=("model", "language_model")),
    ("mixtral", "MixtralForCausalLM"): Family(windows=True, mixture=Mixture(always_normalises=True)),
    ("qwen2_moe", "Qwen2MoeForCausalLM"): _QWEN2._replace(mixture=Mixture(shared=True)),
    ("qwen3_moe", "Qwen3MoeForCausalLM"): Family(qk_norms=True, windows=True, mixture=Mixture()),
    ("gpt_oss", "GptOssForCausalLM"): _GPT_OSS,
}


def family_of(cls: type) -> Family | None:
    package, _, rest = cls.__module__.partition(".models.")
    return FAMILIES.get((rest.partition(".")[0], cls.__name__)) if package == "transformers" else None
