"""Cases of a whole training step, from tokens to every gradient, with and without `accelerate`."""

import copy
import gc
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

import warpwright as ww
from benchmarks.case import OURS, PYTORCH, Candidate, Case, Setup
from benchmarks.generate import LLAMA, QWEN_MOE, build_model
from benchmarks.measure import relative_error
from benchmarks.peers import PEERS

VOCABULARY = 32000  # the model's own head would outweigh a few layers


class Recipe(NamedTuple):
    model: str = LLAMA
    lora: bool = False
    checkpointed: bool = False
    autocast: bool = False  # over float32 weights, as under Trainer(bf16=True)
    padded: bool = False


RECIPES = {
    "bf16": Recipe(),
    "LoRA": Recipe(lora=True),
    "checkpointed": Recipe(checkpointed=True),
    "autocast, padded": Recipe(autocast=True, padded=True),
    "experts": Recipe(QWEN_MOE),
}


def _model(setup: Setup, recipe: Recipe, layers: int) -> Any:
    model = build_model(recipe.model, setup.device, num_hidden_layers=layers, vocab_size=VOCABULARY)
    for name, parameter in model.named_parameters():
        if name.endswith("norm.weight"):  # ones would hide a norm that ignores its weight
            parameter.detach().uniform_(0.5, 1.5, generator=setup.generator)
    if recipe.autocast:
        model.float()
    if recipe.checkpointed:
        model.gradient_checkpointing_enable()
    if recipe.lora:
        peft = import_module("peft")
        # With PEFT's usual B of zeros, A would have no gradient to check.
        config = peft.LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False)
        model = peft.get_peft_model(model, config)
    return model.train()


def _inputs(setup: Setup, recipe: Recipe, batch: int, length: int) -> dict[str, Tensor]:
    tokens = torch.randint(VOCABULARY, (batch, length), device=setup.device, generator=setup.generator)
    if not recipe.padded:
        return {"input_ids": tokens, "labels": tokens}
    mask = torch.ones_like(tokens)
    mask[1::2, round(0.6 * length) :] = 0
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens.where(mask == 1, -100)}


def _run(model: Any, inputs: dict[str, Tensor], autocast: bool) -> list[Tensor]:
    """The loss, and the gradients. The model keeps none, so each step allocates its own."""
    with torch.autocast(inputs["input_ids"].device.type, torch.bfloat16, enabled=autocast):
        loss = model(**inputs, use_cache=False).loss
    loss.backward()
    gradients = [parameter.grad for parameter in model.parameters() if parameter.requires_grad]
    model.zero_grad()
    return [loss.detach(), *gradients]


def _run_in_float32(plain: Any, inputs: dict[str, Tensor]) -> list[Tensor]:
    model = copy.deepcopy(plain).float()
    model.gradient_checkpointing_enable()  # attention in float32 may save all its scores
    model.set_experts_implementation("eager")
    return _run(model, inputs, autocast=False)


def _compiled(run: Callable[[Any], list[Tensor]], plain: Any) -> Callable[[], list[Tensor]]:
    torch.compiler.reset()  # or earlier cases would count towards its limit of recompilations
    model = torch.compile(plain)

    def call() -> list[Tensor]:
        with torch._functorch.config.patch(donated_buffer=True):  # the default, until the peer is loaded
            return run(model)

    return call


def step(setup: Setup, name: str, layers: int, batch: int, length: int) -> Case:
    """The loss and each gradient may be off from float32 by twice the plain model's error, plus 0.2%."""
    gc.collect()  # reference cycles would keep the models of the case before on the GPU
    recipe = RECIPES[name]
    plain, inputs = _model(setup, recipe, layers), _inputs(setup, recipe, batch, length)
    run = partial(_run, inputs=inputs, autocast=recipe.autocast)
    return case_of(setup, plain, run, _run_in_float32(plain, inputs))


def case_of(setup: Setup, plain: Any, run: Callable[[Any], list[Tensor]], exact: list[Tensor]) -> Case:
    """`run` takes a step of a model, and `exact` is its result in float32."""
    tolerances = [2 * relative_error(*pair) + 2e-3 for pair in zip(run(plain), exact, strict=True)]

    def candidate(title: str, call: Callable[[], list[Tensor]]) -> Candidate:
        return Candidate(title, lambda _: call(), lambda: exact)

    peers = [candidate(PEERS["compile"].title, _compiled(run, plain))] if "compile" in setup.peers else []
    ours = candidate(OURS, partial(run, ww.accelerate(copy.deepcopy(plain))))
    return Case(candidate(PYTORCH, partial(run, plain)), ours, peers, tolerance=tolerances)
