"""A training step of DeepSeek-V4, whose hyper-connections `accelerate` serves."""

import copy
import gc
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from benchmarks import training
from benchmarks.case import Case, Setup

# The config's defaults are V4-Flash's sizes. One layer with all its 256 experts would take 13 GB.
SIZES: dict[str, Any] = {"n_routed_experts": 16, "vocab_size": 32000}


def _model(setup: Setup, layers: int) -> Any:
    transformers = import_module("transformers")  # slow to import
    torch.manual_seed(0)
    config = transformers.DeepseekV4Config(num_hidden_layers=layers, **SIZES)
    with torch.device(setup.device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        for name, tensor in model.state_dict().items():
            if name.endswith("tid2eid"):  # its zeros would send every token to one expert
                order = torch.rand(len(tensor), config.n_routed_experts, generator=setup.generator).argsort()
                tensor.copy_(order[:, : config.num_experts_per_tok])
            elif name.endswith("base"):  # zeros would hide a site that ignores them
                tensor.normal_(generator=setup.generator)
    return model.train()


def _run(model: Any, tokens: Tensor) -> list[Tensor]:
    """The loss and the gradients. Those of all vectors are joined: the error of a few numbers is chance."""
    loss = model(tokens, labels=tokens, use_cache=False).loss
    loss.backward()
    gradients = [each.grad for each in model.parameters() if each.grad is not None]  # the indexer has none
    model.zero_grad()
    vectors = torch.cat([gradient for gradient in gradients if gradient.dim() == 1])
    return [loss.detach(), vectors, *(gradient for gradient in gradients if gradient.dim() > 1)]


def _run_in_float32(plain: Any, tokens: Tensor) -> list[Tensor]:
    model = copy.deepcopy(plain).float()
    model.gradient_checkpointing_enable()  # attention saves all its scores
    model.set_experts_implementation("eager")
    return _run(model, tokens)


def step(setup: Setup, layers: int, batch: int, length: int) -> Case:
    gc.collect()  # reference cycles would keep the models of the case before on the GPU
    plain = _model(setup, layers)
    tokens = torch.randint(plain.vocab_size, (batch, length), device=setup.device, generator=setup.generator)
    exact = _run_in_float32(plain, tokens)
    gc.collect()  # and the float32 model
    return training.case_of(setup, plain, partial(_run, tokens=tokens), exact)
