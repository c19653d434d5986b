"""Small models of each family, and ways to compare an accelerated `generate` with the plain one."""

import copy
from typing import Any, NamedTuple
from unittest import mock

import torch
import transformers

import warpwright as ww
from warpwright import _compat
from warpwright._generate import loop

VOCABULARY = 67
SLIDING = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
MIXTURES = {
    "mixtral": {"sliding_window": 5, "num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen2_moe": {"num_experts": 5, "shared_expert_intermediate_size": 64, **EXPERTS},
    "qwen3_moe": {"num_experts": 4, "norm_topk_prob": True, "mlp_only_layers": [1], **EXPERTS},
    "gpt_oss": {"num_local_experts": 3, "num_experts_per_tok": 2, **SLIDING},
}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"sliding_window": 5},
    "qwen2": {"use_sliding_window": True, **SLIDING},
    "qwen3": {},
    "gemma2": {
        "attn_logit_softcapping": 1.5,
        "final_logit_softcapping": 4.0,
        "query_pre_attn_scalar": 40,
        **SLIDING,
    },
    "gemma3_text": {"query_pre_attn_scalar": 40, **SLIDING},
    **MIXTURES,
}
QUICK = "generate replays a captured step for greedy and sampled decoding\n"


def tiny_config(family, **changes):
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "tie_word_embeddings": False}
    return transformers.AutoConfig.for_model(
        family, **{**sizes, **heads, **tokens, "initializer_range": 0.15, **FAMILIES[family], **changes}
    )


@torch.no_grad()
def decide_routers(model):
    """A near tie in a router would turn rounding into another expert.

    So each token's first features rank the experts, in steps of 1. No layer adds to them.
    """
    blocks = [layer for layer in model.model.layers if hasattr(layer.mlp, "experts")]
    count = blocks[0].mlp.experts.num_experts
    table = model.model.embed_tokens.weight
    table[:, :count] = torch.rand(len(table), count).argsort(1) - count // 2
    for name, parameter in model.named_parameters():
        if name.endswith("experts.down_proj"):
            is_transposed = blocks[0].mlp.experts.is_transposed
            (parameter.mT if is_transposed else parameter)[:, :count] = 0
        elif name.endswith("down_proj_bias"):
            parameter[:, :count] = 0
        elif "o_proj" in name or "down_proj" in name:
            parameter[:count] = 0
        elif name.endswith("router.bias"):
            parameter.uniform_(0, 0.15)
    for layer in blocks:
        weight = (getattr(layer.mlp, "router", None) or layer.mlp.gate).weight.zero_()
        weight[torch.randperm(count), range(count)] = 1 / layer.post_attention_layernorm.weight[:count]


def plain_model(config, dtype=torch.float16, attention=None):
    """Norms of ones and biases of zeros would hide a missing one, and so would small sinks."""
    plain = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention, dtype=dtype)
    for name, parameter in plain.named_parameters():
        if "norm" in name or "bias" in name:
            parameter.data += torch.randn_like(parameter) * 0.2
        if name.endswith("sinks"):
            parameter.data += torch.linspace(1, 3, len(parameter))
    if config.model_type in MIXTURES:
        decide_routers(plain)
        plain.set_experts_implementation("eager")  # the others take only some types on a GPU
    return plain.eval()


def pair_of(config, device, dtype=torch.float16, attention=None):
    """A plain model and an accelerated copy."""
    plain = plain_model(config, dtype, attention).to(device)
    return plain, ww.accelerate(copy.deepcopy(plain))


def models(device, family="qwen3", dtype=torch.float16, attention=None, **changes):
    return pair_of(tiny_config(family, **changes), device, dtype, attention)


def prompt(device, length=7, padding=(0, 3)):
    mask = (torch.arange(length) >= torch.tensor(padding)[:, None]).long()
    return {
        "input_ids": (torch.randint(3, VOCABULARY, mask.shape) * mask).to(device),
        "attention_mask": mask.to(device),
    }


def ran_quickly(model):
    return ww.summary(model).startswith(QUICK)


def assert_ran_quickly(model):
    assert ran_quickly(model), ww.summary(model)


def with_logits(model, new=4, **arguments):
    return model.generate(
        max_new_tokens=new,
        min_new_tokens=new,
        return_dict_in_generate=True,
        output_logits=True,
        **{"do_sample": False, **arguments},
    )


def exact_logits(plain, sequences, mask, new):
    """What the plain model, in float32 and with no cache, gives before each of the last `new` tokens."""
    mask = torch.nn.functional.pad(mask, (0, sequences.shape[1] - mask.shape[1]), value=1)
    wide = copy.deepcopy(plain).float()
    wide.set_experts_implementation("eager")
    with torch.no_grad():
        exact = wide(
            sequences, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(0), use_cache=False
        )
    return exact.logits[:, -new - 1 : -1]


def assert_near(got, want, dtype=torch.float16, roundings=2):
    """Row by row, given how many of the two were computed in that type."""
    assert got.shape == want.shape
    errors = (got.float() - want.float()).norm(dim=-1) / want.float().norm(dim=-1)
    assert errors.max() < roundings * (0.06 if dtype is torch.bfloat16 else 0.008), errors


def assert_logits_are_right(plain, output, mask):
    got = torch.stack(output.logits, 1)
    want = exact_logits(plain, output.sequences, mask, got.shape[1])
    assert_near(got, want, plain.dtype, roundings=1)


def cache_of(output):
    return output[_compat.cache_keyword()]


class Run(NamedTuple):
    output: Any
    arguments: dict[str, Any]  # its own copies, as the call left them
    next_draw: float | None = None
    chooser: str | None = None

    @property
    def tokens(self):
        return getattr(self.output, "sequences", self.output)


def seeded_run(model, arguments):
    arguments = copy.deepcopy(arguments)
    torch.manual_seed(5)
    run = Run(model.generate(**arguments), arguments)
    return run._replace(next_draw=torch.rand((), device=run.tokens.device).item())


def watched_run(fast, arguments):
    """Also gives the logits from which each token was chosen."""
    logits, kinds, chooser_for = [], [], loop.chooser_for

    def watch(engine, request):
        chooser = chooser_for(engine, request)
        kinds.append(type(chooser).__name__.removesuffix("Chooser").lower())
        choose = chooser.choose
        if len(kinds) == 1:  # any other is of a call within this one
            chooser.choose = lambda: (logits.append(engine.logits.clone()), choose())
        return chooser

    with mock.patch.object(loop, "chooser_for", watch):
        run = seeded_run(fast, arguments)
    assert_ran_quickly(fast)
    return run._replace(chooser=kinds[0]), logits


def compare(plain, fast, **arguments):
    """Runs our loop and then the plain one, which must give the same tokens and leave the same generator.

    In each step the plain model's logits must be near ours, and are then replaced by ours. So rounding cannot
    turn a near tie, and whatever else the loops give can be compared exactly.
    """
    arguments = {"max_new_tokens": 6, "do_sample": False, **arguments}
    ours, logits = watched_run(fast, arguments)

    def replace(_head, _inputs, own):
        assert logits, "the plain loop goes on for longer"
        assert_near(logits[0], own[:, -1], plain.dtype)
        return logits.pop(0)[:, None]

    with plain.lm_head.register_forward_hook(replace):
        theirs = seeded_run(plain, arguments)
    assert not logits, "the plain loop stops sooner"
    assert type(ours.output) is type(theirs.output)
    torch.testing.assert_close(ours.tokens, theirs.tokens)
    assert ours.next_draw == theirs.next_draw
    return ours, theirs


def fresh_tokens(model, given, new=6):
    """What a greedy call with no end token adds."""
    return model.generate(**given, max_new_tokens=new, do_sample=False, eos_token_id=None)[:, -new:].tolist()


def filled_cache(model, given, length):
    mask = given["attention_mask"][:, :length]
    with torch.no_grad():
        return cache_of(model(given["input_ids"][:, :length], mask, (mask.cumsum(1) - 1).clamp(0)))
