"""Cases of whole transformer layers from transformers, with and without `accelerate`."""

import copy
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

import warpwright as ww
from benchmarks.case import OURS, PYTORCH, Candidate, Case, Setup
from benchmarks.measure import relative_error

# Llama 3.1 8B's layers. There is no head, and the embedding is small.
LLAMA = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 1024,
    "max_position_embeddings": 8192,
}


@torch.no_grad()
def _run(model: Any, tokens: Tensor) -> Tensor:
    hidden: Tensor = model(tokens, use_cache=False).last_hidden_state
    return hidden


def forward(setup: Setup, layers: int, batch: int, length: int) -> Case:
    """One pass without a KV cache. Ours may be off from float32 by twice as much as the plain layers are."""
    transformers = import_module("transformers")  # slow to import
    torch.manual_seed(0)
    with torch.device(setup.device):
        config = transformers.LlamaConfig(num_hidden_layers=layers, **LLAMA)
        plain = transformers.AutoModel.from_config(config, dtype=torch.bfloat16)
        tokens = torch.randint(config.vocab_size, (batch, length), generator=setup.generator)
    accelerated = ww.accelerate(copy.deepcopy(plain))
    exact = _run(copy.deepcopy(plain).float(), tokens)
    return Case(
        Candidate(PYTORCH, lambda _: _run(plain, tokens), lambda: exact),
        Candidate(OURS, lambda _: _run(accelerated, tokens), lambda: exact),
        tolerance=2 * relative_error(_run(plain, tokens), exact),
    )
