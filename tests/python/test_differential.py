"""Random models, wrappers and modes: an accelerated model is about as close to float32 as the plain one.

WARPWRIGHT_TEST_DRAWS sets how many are drawn. A test's number is its seed, and a failure prints its draws.
"""

import copy
import functools
import os
import random
import re
from contextlib import nullcontext

import pytest
import torch
import wrappers
from tiny_models import BF16, FAMILIES, tiny
from torch.distributed.tensor import DTensor
from torch.utils.checkpoint import create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import warpwright as ww

DRAWS = int(os.environ.get("WARPWRIGHT_TEST_DRAWS", "24"))
KEEP_PRODUCTS = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
CHECKPOINTS = {
    "reentrant": {"use_reentrant": True},
    "checkpointed": {"use_reentrant": False},
    "selective": {"use_reentrant": False, "context_fn": KEEP_PRODUCTS},
}
INFERENCE = {"no_grad": torch.no_grad, "inference_mode": torch.inference_mode, "decode": torch.no_grad}
SURROUNDINGS = {
    "nothing": lambda *_: nullcontext(),
    "autocast": torch.autocast,
    "counter": lambda *_: FlopCounterMode(display=False),
    "default device": lambda device, _: torch.device(device),
}


def halved(value):
    """Of a tuple, the first member."""
    if isinstance(value, tuple) and value:
        return halved(value[0]), *value[1:]
    return value * 0.5 if torch.is_tensor(value) else value


def halving(forward):
    return functools.wraps(forward)(lambda *args, **keywords: halved(forward(*args, **keywords)))


CHANGES = {
    "hook": lambda module: module.register_forward_hook(lambda _, __, output: halved(output)),
    "pre-hook": lambda module: module.register_forward_pre_hook(lambda _, inputs: halved(inputs)),
    "backward hook": lambda module: module.register_full_backward_pre_hook(lambda _, grads: halved(grads)),
    "instance": lambda module: setattr(module, "forward", halving(module.forward)),
    "freeze": lambda module: module.requires_grad_(False),
    "weight_norm": torch.nn.utils.parametrizations.weight_norm,
    "compile": lambda module: module.compile(backend="eager"),
}


def draw_model(draw, device, around):
    family, scale = draw.choice([*FAMILIES, "gpt2", "gpt2", "phi3", "olmo2"]), 4 if device == "cuda" else 1
    heads, head_dim = draw.choice([2, 4]), draw.choice([8, 16]) * scale
    config = {
        "hidden_size": heads * head_dim,
        "head_dim": head_dim,
        "num_attention_heads": heads,
        "num_key_value_heads": draw.choice([1, heads]),
        "intermediate_size": draw.choice([24, 40, 43]) * scale,
        "vocab_size": draw.choice([64, 67]),
        "num_hidden_layers": draw.choice([1, 2]),
        "tie_word_embeddings": draw.random() < 0.3,
        # The counter refuses SDPA with grouped heads, and other experts take only some sizes and types.
        "attn_implementation": "eager" if around == "counter" else draw.choice(["eager", "sdpa"]),
        "experts_implementation": "eager",
        "initializer_range": 0.1 / scale**0.5,
        "pad_token_id": None,
    }
    if family == "llama":
        config |= {"attention_bias": draw.random() < 0.5, "mlp_bias": draw.random() < 0.5}
        config |= {"hidden_act": draw.choice(["silu", "gelu", "gelu_new", "tanh"])}
    if family in ("gemma2", "gpt_oss"):  # SDPA has neither caps nor sinks
        config["attn_implementation"] = "eager"
    print(family, config)
    return tiny(family, device, draw.choice([BF16, BF16, torch.float16]), **config)


def draw_steps(draw, model, mode, around):
    """Each is the name of a change, a wrapper or `accelerate`, and then what it applies to."""
    layers, names = list(wrappers.layers_of(model)), [name for name, _ in model.named_modules()]
    anything = layers + [name for name in names if name.endswith((".0", "attn", "mlp", "act_fn", "act"))]
    places = {"weight_norm": layers, "compile": [name for name in names if name.endswith(".mlp")]}
    # Under the counter nothing is compiled, so a recomputation without it would be another program.
    kinds = [kind for kind in CHANGES if (kind, around) != ("compile", "counter")]
    kinds = ["class"] * (draw.random() < 0.2) + draw.sample(kinds, draw.randrange(4))
    steps = [(kind, draw.choice(places.get(kind, anything))) for kind in kinds]
    if draw.random() < 0.3:
        steps.append(("lora", draw.sample(layers, 2)))
    if draw.random() < 0.4:
        outermost = ["offload"] if mode in INFERENCE else ["replicate", "shard_blocks", "shard_layers"]
        if mode == "selective":  # around a sharded layer, PyTorch 2.16 fails in the plain model
            outermost[-1] = "shard_blocks"
        steps.append((draw.choice(outermost),))
    steps.insert(draw.randint(0, len(steps)), ("accelerate",))
    return steps


def take_step(models, monkeypatch, kind, *arguments):
    """Only the last model is accelerated."""
    if kind == "accelerate":
        ww.accelerate(models[-1])
    elif kind == "class":
        cls = type(models[0].get_submodule(*arguments))
        monkeypatch.setattr(cls, "forward", halving(cls.forward))
    else:
        for index, model in enumerate(models):
            torch.manual_seed(0)
            if kind in CHANGES:
                CHANGES[kind](model.get_submodule(*arguments))
            else:
                models[index] = getattr(wrappers, kind)(model, *arguments)


def local(tensors):
    return {
        name: t.to_local() if isinstance(t, DTensor) else t for name, t in tensors.items() if t is not None
    }


def results(model, ids, mode, surroundings):
    """The logits, and any gradients, by name."""
    with INFERENCE.get(mode, nullcontext)(), surroundings:
        output = model(ids, labels=ids, use_cache=mode == "decode")
        if mode == "decode":
            output = model(ids[:, :1], past_key_values=output.past_key_values)
    if mode not in INFERENCE:
        (output.loss * 64).backward()  # keeps float16's gradients from underflowing
    return local({"logits": output.logits.detach()} | {name: p.grad for name, p in model.named_parameters()})


@pytest.mark.parametrize("number", range(DRAWS))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_accelerated_agrees_with_plain(device, launches, monkeypatch, number):
    draw = random.Random(number)
    torch.manual_seed(number)
    torch.compiler.reset()
    mode = draw.choice([*INFERENCE, "training", "training", *CHECKPOINTS])
    around = draw.choice(["nothing", *SURROUNDINGS])
    if (mode, around) == ("inference_mode", "counter"):  # there the counter fails on any parametrization
        mode = "no_grad"
    model = draw_model(draw, device, around).train(mode not in INFERENCE)
    if mode in CHECKPOINTS:
        model.gradient_checkpointing_enable(CHECKPOINTS[mode])
    # `randint` would take more bits for a wider range, and the devices would then draw different steps.
    shape = draw.randint(1, 3), 3 + int(draw.random() * (148 if device == "cuda" else 7))
    ids, dtype = torch.randint(64, shape, device=device), model.dtype
    stored = torch.float32 if around == "autocast" else dtype
    models = [copy.deepcopy(model).to(each) for each in (torch.float32, stored, stored)]
    print(mode, around, dtype, shape, steps := draw_steps(draw, model, mode, around))
    for step in steps:
        take_step(models, monkeypatch, *step)

    exact, before = results(models[0], ids, mode, nullcontext()), launches()
    plain, fast = (results(each, ids, mode, SURROUNDINGS[around](device, dtype)) for each in models[1:])
    assert fast.keys() == plain.keys()
    for name, want in exact.items():
        assert (fast[name].dtype, fast[name].shape) == (plain[name].dtype, plain[name].shape), name
        ours, theirs = (float((got[name] - want).norm()) for got in (fast, plain))
        assert ours <= 3 * theirs + 4 * torch.finfo(dtype).eps * float(want.norm()), name
    if around == "counter" or (around == "autocast" and mode in INFERENCE):
        assert mode == "reentrant" or launches() == before
    elif re.search(r"^\d+ served.*lm_head", ww.summary(models[2]), re.MULTILINE):
        assert launches() > before
    theirs, ours = (local(each.state_dict()) for each in models[1:])
    assert list(ours) == list(theirs)
    assert all(value.is_meta or torch.equal(value, theirs[name]) for name, value in ours.items())
