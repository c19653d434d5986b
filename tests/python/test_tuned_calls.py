"""`warpwright tune MODEL` lists each product that the accelerated model calls."""

import re

import generating
import pytest
import torch
import transformers
import wrappers
from tiny_models import BF16, FAMILIES, tiny

import warpwright as ww
from warpwright._generate.families import FAMILIES as STEPS

OTHERS = ["gpt2", "phi3", "olmo2", "granite", "cohere", "gpt_neox", "starcoder2"]
SHAPES = [(1, 1), (3, 1), (1, 6), (2, 5)]


@pytest.fixture
def called(host, monkeypatch):
    problems = set()

    def noting(launch):
        def call(*arguments):
            host.take_launched()
            result = launch(*arguments)
            problems.update(host.take_launched())
            return result

        return call

    for name in ("linear", "linear_backward", "matmul"):
        monkeypatch.setattr(ww._core, name, noting(getattr(host, name)))
    return problems


@pytest.fixture
def listed(cli, tmp_path):
    """Without a GPU `tune` times nothing, and for this card it compiles nothing."""

    def products(model, *flags, tokens=tuple(batch * length for batch, length in SHAPES)):
        model.config.save_pretrained(tmp_path)
        flags = ("--tokens", ",".join(map(str, tokens)), "--gpu", "a100", *flags)
        table = cli("tune", "config.json", *flags, env={"CUDA_VISIBLE_DEVICES": ""}).stdout
        rows = re.findall(r"^(\S.*?)  +(\d+x\d+x\d+ .*?)  ", table, re.MULTILINE)
        ours_alone = re.findall(r"^skipped (.*?): .*cannot fold", table, re.MULTILINE)
        return {shape: name for name, shape in rows} | dict.fromkeys(ours_alone, "(generate)")

    return products


def small(family, **changes):
    """No two kinds of layer have one shape."""
    sizes = {"num_hidden_layers": 1, "pad_token_id": 0, "intermediate_size": 56, "vocab_size": 72}
    if family in FAMILIES:
        sizes["head_dim"] = 12
    return tiny(family, **sizes | changes)


def run(model, training):
    for shape in SHAPES:
        ids = torch.randint(64, shape)
        with torch.set_grad_enabled(training):
            logits = model(ids).logits
        if training:
            logits.float().square().sum().backward()


@pytest.mark.parametrize("family", FAMILIES + OTHERS)
def test_in_inference_and_in_training(called, listed, family):
    model = ww.accelerate(small(family))
    run(model, training=False)
    products = listed(model)
    assert called
    assert called <= products.keys()
    if family in FAMILIES:  # nothing is tuned in vain
        assert {shape for shape, name in products.items() if "(" in name and "expert_" not in name} <= called
    run(model, training=True)
    assert called <= listed(model, "--training").keys()


@pytest.mark.parametrize(
    "changes", [{"attention_bias": True, "mlp_bias": True}, {"hidden_act": "gelu"}, {"hidden_act": "tanh"}]
)
def test_with_biases_and_other_activations(called, listed, changes):
    model = ww.accelerate(small("llama", **changes))
    run(model, training=False)
    run(model, training=True)
    assert called
    assert called <= listed(model, "--training").keys()


@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
@pytest.mark.parametrize("how", ["lora", "autocast", "checkpointed"])
@pytest.mark.filterwarnings("ignore:warpwright")
def test_in_other_ways_of_training(called, listed, family, how):
    model = ww.accelerate(small(family, dtype=torch.float32 if how == "autocast" else BF16)).train()
    if how == "checkpointed":
        model.gradient_checkpointing_enable()
    if how == "lora":
        model.enable_input_require_grads()
    with torch.autocast("cpu", BF16, enabled=how == "autocast"):
        run(wrappers.lora(model) if how == "lora" else model, training=True)
    assert called
    assert called <= listed(model, "--training", "--dtype", "bf16").keys()


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_both_know_when_many_keys_stay_apart(called, listed, monkeypatch, family):
    model, width = ww.accelerate(small(family)), 24
    most = ww._core.MOST_JOINED_KEYS // width
    products = listed(model, tokens=(most, most + 1))
    monkeypatch.setattr(ww._core, "MOST_JOINED_KEYS", 5 * width)
    for tokens, stands_for in ((5, most), (6, most + 1)):
        model(torch.randint(64, (1, tokens)))
        is_called = any(shape.startswith(f"{tokens}x{width}x32 ") for shape in called)
        is_listed = any(shape.startswith(f"{stands_for}x{width}x32 ") for shape in products)
        assert is_called == is_listed == (tokens == 6 and ("3" in family or family == "glm4_moe"))


def generate(model, *shapes):
    for shape in shapes:
        model.generate(torch.randint(3, 64, shape), max_new_tokens=2, min_new_tokens=2, do_sample=False)
        assert generating.ran_quickly(model)


@pytest.mark.parametrize(
    ("name", "invariant"),
    [*((name, False) for _, name in STEPS if name.endswith("ForCausalLM")), ("Qwen3ForCausalLM", True)],
)
def test_in_generate(host, listed, name, invariant):
    family = getattr(transformers, name).config_class.model_type
    _, model = generating.models("cpu", family, hidden_size=1032, intermediate_size=8)  # folds its norms
    flags = ["--dtype", "fp16"] + ["--batch-invariant"] * invariant
    host.take_launched()
    with ww.options(batch_invariant=invariant):
        generate(model, (1, 1), (1, 3), (1, 6), (3, 2), (6, 1))
    called, products = host.take_launched(), listed(model, *flags, tokens=(1, 3, 6, 12))
    assert any(" norm" in shape for shape in called) != invariant
    assert {shape for shape in called if "experts=" not in shape} <= products.keys()


@pytest.mark.parametrize("family", ["qwen3", "gemma2"])
@pytest.mark.parametrize("tokens", [1, 5, 130, 260])
def test_nothing_is_tuned_in_vain_for_generate(host, listed, family, tokens):
    """A token count is a batch, and the length of a prompt."""
    model = generating.models("cpu", family)[1]
    host.take_launched()
    generate(model, (1, tokens))
    of_prompt = host.take_launched()
    products = listed(model, "--dtype", "fp16", tokens=(1, tokens))
    assert of_prompt <= products.keys()
    generate(model, (tokens, 1), (1, 1))
    assert {
        shape for shape, name in products.items() if "(generate)" in name
    } <= of_prompt | host.take_launched()


@pytest.mark.parametrize("changes", [{"head_dim": 32}, {"hidden_act": "relu"}])
def test_a_model_without_a_step_has_none_of_its_products(host, listed, changes):
    model = generating.models("cpu", "llama", **changes)[1]
    assert not generating.ran_quickly(model)
    assert [name for name in listed(model).values() if "(generate)" in name] == []
