"""A small DeepSeek-V4, and what its tests compare."""

import copy
import re
from collections import defaultdict

import torch
import transformers
from reference import relative_error
from torch import nn

import warpwright as ww

# Every token takes every expert and every compressed key, since a near tie would outweigh all rounding.
SIZES = {
    "hidden_size": 64,
    "moe_intermediate_size": 16,
    "n_routed_experts": 2,
    "num_experts_per_tok": 2,
    "num_attention_heads": 2,
    "head_dim": 16,
    "partial_rotary_factor": 0.25,
    "q_lora_rank": 16,
    "o_groups": 2,
    "o_lora_rank": 8,
    "index_n_heads": 8,
    "index_head_dim": 16,
    "vocab_size": 64,
    "eos_token_id": None,
}
# Far from their defaults, so that one in another's place shows.
CONSTANTS = {"hc_eps": 0.02, "rms_norm_eps": 0.3, "hc_sinkhorn_iters": 2}


def tiny(device, dtype=torch.bfloat16, layers=2, **changes):
    kinds = {
        "layer_types": ["sliding_attention", "compressed_sparse_attention", "sliding_attention"][:layers],
        "mlp_layer_types": ["hash_moe", "moe", "moe"][:layers],
    }
    experts = changes.pop("experts_implementation", "eager")
    config = transformers.DeepseekV4Config(
        num_hidden_layers=layers, initializer_range=0.1, **SIZES | CONSTANTS | kinds | changes
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, experts_implementation=experts)
    for name, parameter in model.named_parameters():
        if name.endswith(("base", "embed_tokens.weight")):
            nn.init.normal_(parameter)
        elif name.endswith("scale"):
            nn.init.uniform_(parameter, 0.5, 1.5)
    model.model.layers[0].mlp.gate.tid2eid[:, 1] = 1
    return model.to(device).train()


def pair(device, **changes):
    plain = tiny(device, **changes)
    return plain, ww.accelerate(copy.deepcopy(plain))


def tokens(device):
    return torch.randint(64, (2, 12), generator=torch.Generator().manual_seed(1)).to(device)


def step(model, autocast=False, **keywords):
    """The logits and the gradients, by name. Those of all layers are joined, and so are the sites' vectors,
    since the error of a few numbers is mostly chance."""
    ids = tokens(next(model.parameters()).device)
    with torch.autocast(ids.device.type, torch.bfloat16, enabled=autocast):
        outputs = model(ids, labels=ids, use_cache=False, **keywords)
    outputs.loss.backward()
    groups = defaultdict(list, logits=[outputs.logits.detach()])
    for name, parameter in model.named_parameters():
        if (gradient := parameter.grad) is not None:
            kind = re.sub(r"\.\d+|_orig_mod\.|_checkpoint_wrapped_module\.", "", name)
            kind = "vectors" if name.endswith(("scale", "base", "sinks")) else kind
            groups[kind].append(gradient.to_local() if hasattr(gradient, "to_local") else gradient)
    model.zero_grad()
    return {name: torch.cat([each.flatten().float() for each in group]) for name, group in groups.items()}


def assert_as_accurate(got, plain, exact):
    """As close to float32 as the plain model on the whole. One part's error varies twofold by chance."""
    assert got.keys() == plain.keys() == exact.keys()
    errors = {name: [relative_error(each[name], exact[name]) for each in (got, plain)] for name in exact}
    for name, (ours, theirs) in errors.items():
        assert ours < min(2 * theirs + 0.01, 0.1), (name, ours, theirs)
    ours, theirs = map(sum, zip(*errors.values(), strict=True))
    assert ours < 1.2 * theirs, (ours, theirs)


def assert_same(got, want, bound=0.0):
    assert got.keys() == want.keys()
    bound = max(bound, 0.03 * got["logits"].is_cuda)  # PyTorch's kernels there may vary with an address
    for name in want:
        assert (error := relative_error(got[name], want[name])) <= bound, (name, error)
