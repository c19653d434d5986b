"""`warpwright tune MODEL` lists each product that the accelerated model calls."""

import re
from types import SimpleNamespace

import generating
import pytest
import test_generate_quantized
import torch
import transformers
import wrappers
from checkpoints import FIXTURES, WRITTEN, changed, load
from tiny_models import BF16, FAMILIES, tiny

import warpwright as ww
from warpwright._generate.families import FAMILIES as STEPS
from warpwright._ops.narrow_experts import narrow_experts

OTHERS = ["gpt2", "phi3", "olmo2", "granite", "cohere", "gpt_neox", "starcoder2"]
SHAPES = [(1, 1), (3, 1), (1, 6), (2, 5)]

quantized = test_generate_quantized.quantized  # a fixture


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

    dense = ("linear", "linear_backward", "matmul", "matmul_backward", "narrow_linear", "scaled_linear")
    dense += ("shortcut_linear", "shortcut_matmul")
    for name in (*dense, "moe", "grouped_linear", "narrow_experts", "grouped_outer_products"):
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
        skipped = re.findall(r"^skipped (\d+x\d+x.*?): ", table, re.MULTILINE)  # cuBLASLt has none of these
        ours_alone = {shape: "(generate)" if " norm" in shape else "ours alone" for shape in skipped}
        return {shape: name for name, shape in rows} | ours_alone

    return products


def small(family, **changes):
    """No two kinds of layer have one shape."""
    sizes = {"num_hidden_layers": 1, "pad_token_id": 0, "intermediate_size": 56, "vocab_size": 72}
    if family in FAMILIES:
        sizes["head_dim"] = 12
    return tiny(family, **sizes | changes)


def run(model, training, shapes=SHAPES):
    for shape in shapes:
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
        assert {shape for shape, name in products.items() if "(" in name} <= called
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
    products = listed(model, "--training", "--dtype", "bf16").keys()
    if how == "lora":  # its own products depend on the rank, and the bare ones serve those that add them
        is_thin = re.compile(r"(^|x)(8|16|24)[x ]").search
        called = {
            shape for shape in called if not is_thin(shape) and shape.replace(" +C", "") not in products
        }
        assert called <= products
    else:
        assert called and called <= products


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
    assert called <= products.keys()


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


def narrow_ones(shapes):
    return {shape for shape in shapes if re.search(r"\*(e4m3|int4|mxfp4)", shape)}


# In the others, a weight of one block is taken to have a tensor scale. No real one is so small.
@pytest.mark.parametrize("name", [name for name in WRITTEN if "block" not in name])
def test_each_format_as_its_library_writes_it(called, listed, name):
    model = load(FIXTURES / name)
    shapes, tokens = [(1, 1), (1, 65)], (1, 65)
    run(model, training=False, shapes=shapes)
    products = listed(model, tokens=tokens)
    assert narrow_ones(called)
    assert called <= products.keys()
    assert narrow_ones(products) <= called
    model.requires_grad_(False).enable_input_require_grads()
    run(model, training=True, shapes=shapes)
    assert called <= listed(model, "--training", tokens=tokens).keys()


def test_an_activation_limit_and_float16(called, listed, tmp_path):
    def as_fbgemm(config):
        config["quantization_config"] = {"quant_method": "fbgemm_fp8"}

    model = load(changed("ct-fp8-channel", tmp_path, config=as_fbgemm), dtype=torch.float16)
    run(model, training=False, shapes=[(1, 64), (1, 65)])
    assert {shape.split()[2] for shape in called} == {"fp16", "fp16*e4m3", "e4m3->fp16"}
    assert called <= listed(model, "--dtype", "fp16", tokens=(64, 65)).keys()


@pytest.mark.parametrize(
    ("form", "family", "changes", "invariant"),
    [
        ("fp8-block", "qwen3_moe", {"hidden_size": 256, "moe_intermediate_size": 128}, False),
        ("ct-fp8-channel", "gemma3_text", {}, False),
        ("ct-fp8-channel", "mixtral", {}, True),
        ("ct-fp8-tensor", "mixtral", {}, False),
        ("ct-fp8-weight-only", "qwen2", {}, False),
        ("ct-int4", "qwen2_moe", {}, False),
        ("ct-int4", "qwen3", {"hidden_size": 1056, "intermediate_size": 32}, False),  # folds its norms
        ("gptq-order", "qwen3", {"hidden_size": 1056, "intermediate_size": 32}, False),  # cannot
        ("mxfp4", "gpt_oss", {}, False),
    ],
    ids=str,
)
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_quantized_in_generate_and_in_the_plain_loop(
    host, listed, quantized, form, family, changes, invariant
):
    dtype = BF16 if form == "mxfp4" else torch.float16  # that of the scales too
    model = quantized(form, family, dtype=dtype, **changes)[1]
    host.take_launched()
    with ww.options(batch_invariant=invariant):
        generate(model, (1, 1), (1, 3), (1, 128))
        run(model, training=False, shapes=[(1, 3), (1, 128)])
    flags = ["--dtype", "fp16"] * (dtype != BF16) + ["--batch-invariant"] * invariant
    called = host.take_launched()
    assert narrow_ones(called)
    assert called <= listed(model, *flags, tokens=(1, 3, 128)).keys()


@pytest.mark.parametrize("experts", [0, 2])
def test_the_slabs_of_a_large_narrow_weights_gradient(called, listed, experts):
    """Past 2^25 weights, they are widened in three runs of rows."""
    n, k = 8320 if experts else 16768, 4096
    sizes = {"hidden_size": n, "intermediate_size": k, "num_hidden_layers": 1}
    config = generating.tiny_config("mixtral" if experts else "llama", num_local_experts=experts, **sizes)
    config.quantization_config = {"quant_method": "gptq", "bits": 4}
    rows = (experts, n) if experts else (n,)
    weight = ww.pack(torch.zeros(*rows, k // 2, dtype=torch.uint8), torch.ones(*rows, k // 128).half())
    x = torch.ones(max(experts, 1), k, dtype=BF16, requires_grad=True)
    if experts:
        ends = torch.tensor([1, 2], dtype=torch.int32)
        y = narrow_experts.call(x, weight.data, None, ends, weight.packing, n, "auto")
    else:
        y = ww.linear(x, weight)
    called.clear()
    y.backward(torch.ones_like(y))
    assert len(called) == (2 if experts else 3)
    assert called <= listed(SimpleNamespace(config=config), "--training", tokens=(1,)).keys()
