"""Cases of training: a whole step, with and without `accelerate`, and the head with its loss."""

import copy
import gc
import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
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
    packed: bool = False  # four sequences in each row
    precision: str | None = None


RECIPES = {
    "bf16": Recipe(),
    "FP8": Recipe(precision="fp8"),
    "LoRA": Recipe(lora=True),
    "checkpointed": Recipe(checkpointed=True),
    "autocast, padded": Recipe(autocast=True, padded=True),
    "packed": Recipe(packed=True),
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
    if recipe.packed:
        positions = torch.arange(length, device=setup.device)[None] % math.ceil(length / 4)
        return {"input_ids": tokens, "position_ids": positions, "labels": tokens}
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


def _accelerated(plain: Any, precision: str | None = None) -> Any:
    return ww.accelerate(copy.deepcopy(plain), precision)


def step(setup: Setup, name: str, layers: int, batch: int, length: int) -> Case:
    gc.collect()  # reference cycles would keep the models of the case before on the GPU
    recipe = RECIPES[name]
    plain, inputs = _model(setup, recipe, layers), _inputs(setup, recipe, batch, length)
    run = partial(_run, inputs=inputs, autocast=recipe.autocast)
    speed_up, slack = partial(_accelerated, precision=recipe.precision), 20 if recipe.precision else 2
    return case_of(setup, plain, run, _run_in_float32(plain, inputs), speed_up, slack)


def case_of(
    setup: Setup,
    plain: Any,
    run: Callable[[Any], list[Tensor]],
    exact: list[Tensor],
    speed_up: Callable[[Any], Any] = _accelerated,
    slack: float = 2,
) -> Case:
    """`run` takes a step of a model, and `exact` is its result in float32.

    Each output may be off from that by `slack` times the plain model's error, plus 0.2%.
    """
    tolerances = [slack * relative_error(*pair) + 2e-3 for pair in zip(run(plain), exact, strict=True)]

    def candidate(title: str, call: Callable[[], list[Tensor]]) -> Candidate:
        return Candidate(title, lambda _: call(), lambda: exact)

    peers = [candidate(PEERS["compile"].title, _compiled(run, plain))] if "compile" in setup.peers else []
    ours = candidate(OURS, partial(run, speed_up(plain)))
    return Case(candidate(PYTORCH, partial(run, plain)), ours, peers, tolerance=tolerances)


def head_and_loss(setup: Setup, tokens: int, vocabulary: int, hidden: int) -> Case:
    """A tenth of the tokens are ignored."""
    inputs = setup.normal(tokens, hidden), setup.normal(vocabulary, hidden, std=3 * hidden**-0.5)
    labels = torch.randint(vocabulary, (tokens,), device=setup.device, generator=setup.generator)
    labels[::10] = -100

    def usual(x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(F.linear(x, weight).float(), labels)

    def run(loss_of: Callable[..., Tensor], dtype: torch.dtype = torch.bfloat16) -> list[Tensor]:
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
        loss = loss_of(*leaves, labels)
        return [loss.detach(), *torch.autograd.grad(loss, leaves)]

    return case_of(setup, usual, run, run(usual, torch.float32), lambda _: ww.linear_cross_entropy)
