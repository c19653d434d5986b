"""The captured step over quantised weights computes what a plain model of the same values does."""

import re

import pytest
import torch
from checkpoints import FIXTURES, PROJECTION, config_in, load, rewrite
from generating import (
    assert_near,
    assert_ran_quickly,
    exact_logits,
    fresh_tokens,
    plain_model,
    prompt,
    tiny_config,
    with_logits,
)

import warpwright as ww
from warpwright._generate import prefill

FP16 = torch.float16
SIZES = {"hidden_size": 128, "intermediate_size": 256, "initializer_range": 0.07}
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])

# Each of these gives a weight's tensors by the last part of their names, and the values that they stand for.


def fp8(height, width, scale_name="weight_scale"):
    def store(weight, _name):
        n, k = weight.shape
        rows, columns = height or n, width or k
        scale = 2.0 ** torch.randint(-9, -5, (-(-n // rows), -(-k // columns)))
        spread = scale.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[:n, :k]
        codes = (weight / spread).to(torch.float8_e4m3fn)
        return {"weight": codes, scale_name: scale}, codes.float() * spread

    return store


def words_of(codes):
    return (codes[..., ::2] | codes[..., 1::2] << 4).to(torch.uint8).contiguous().view(torch.int32)


def rounded_to_int4(weight, groups):
    """Codes with a zero of 8, and scales, where `groups` names each column's group of 32."""
    largest = weight[:, groups.argsort()].unflatten(1, (-1, 32)).abs().amax(2)
    scales = (largest.clamp(min=1e-3) / 7).log2().ceil().exp2()
    signed = (weight / scales[:, groups]).round()
    return signed.int() + 8, scales.to(FP16), signed * scales[:, groups]


def int4(weight, _name):
    codes, scales, values = rounded_to_int4(weight, torch.arange(weight.shape[1]) // 32)
    return {"weight_packed": words_of(codes), "weight_scale": scales}, values


def gptq_in_order(weight, name):
    """Layers that read one input share an order, as they do after a calibration."""
    seed = sum(re.sub("[qkv]_proj|gate|up", "", name).encode())
    groups = torch.randperm(weight.shape[1], generator=torch.Generator().manual_seed(seed)) // 32
    codes, scales, values = rounded_to_int4(weight, groups)
    zeros = words_of(torch.full(scales.T.shape, 7))
    return {"qweight": words_of(codes).T, "qzeros": zeros, "scales": scales.T, "g_idx": groups.int()}, values


def mxfp4(weight, _name):
    blocks = weight.mT.unflatten(2, (-1, 32))
    exponents = (blocks.abs().amax(3, keepdim=True).clamp(min=1e-3) / 6).log2().ceil()
    levels = ((blocks.abs() / exponents.exp2())[..., None] - E2M1).abs().argmin(-1)
    codes = words_of(levels + 8 * (blocks < 0)).view(torch.uint8)
    values = (E2M1[levels] * blocks.sign() * exponents.exp2()).flatten(2).mT
    return {"blocks": codes, "scales": (exponents[..., 0] + 127).to(torch.uint8)}, values


# By the fixture whose `quantization_config` describes them. Most fixtures' heads are too small for the step.
FORMATS = {
    "fp8-block": fp8(128, 128, "weight_scale_inv"),
    "ct-fp8-channel": fp8(1, 0),
    "ct-fp8-tensor": fp8(0, 0),
    "ct-fp8-weight-only": fp8(1, 0),
    "ct-int4": int4,
    "gptq-order": gptq_in_order,
    "mxfp4": mxfp4,
}


@pytest.fixture
def quantized(hopper_or_host, tmp_path):
    """Makes a plain model, and a loaded quantised one of the same values."""

    def make(form, family, pattern=PROJECTION, store=None, dtype=FP16, **changes):
        model = plain_model(tiny_config(family, **SIZES | changes), dtype)
        folders, parts = (tmp_path / "plain", tmp_path / form), {}
        pattern = r"experts\.\w+_proj$" if form == "mxfp4" else pattern

        def round_weights(tensors):
            for key in filter(re.compile(pattern).search, list(tensors)):
                stored, values = (store or FORMATS[form])(tensors[key].float(), key)
                tensors[key] = values.to(dtype)
                start = f"{key}_" if form == "mxfp4" else key.removesuffix("weight")
                parts[key] = {start + name: tensor for name, tensor in stored.items()}

        def exchange_weights(tensors):
            for key, stored in parts.items():
                del tensors[key]
                tensors.update(stored)

        for folder in folders:
            model.save_pretrained(folder)
        described = config_in(FIXTURES / form)["quantization_config"]
        rewrite(folders[0], round_weights)
        rewrite(folders[1], exchange_weights, lambda config: config.update(quantization_config=described))
        plain, fast = (load(folder, hopper_or_host, dtype) for folder in folders)
        return ww.restore(plain), fast

    return make


def check(plain, fast, given, roundings=1):
    output = with_logits(fast, 3, **given)
    assert_ran_quickly(fast)
    want = exact_logits(plain, output.sequences, given["attention_mask"], 3)
    assert_near(torch.stack(output.logits, 1), want, plain.dtype, roundings)


@pytest.mark.parametrize(
    ("form", "family", "changes"),
    [
        ("fp8-block", "llama", {}),
        ("ct-fp8-channel", "gemma3_text", {}),
        ("ct-fp8-tensor", "qwen2", {}),
        ("ct-int4", "qwen3", {}),
        ("gptq-order", "qwen2", {}),
        ("fp8-block", "qwen3_moe", {"moe_intermediate_size": 128}),
        ("ct-fp8-channel", "mixtral", {}),
        ("ct-int4", "qwen2_moe", {}),
        (
            "mxfp4",
            "gpt_oss",
            {"dtype": torch.bfloat16},
        ),  # transformers loads its norms in float32 beside float16
    ],
    ids=str,
)
def test_each_format_in_both_kinds_of_prefill(quantized, hopper_or_host, monkeypatch, form, family, changes):
    pair, given = quantized(form, family, **changes), prompt(hopper_or_host, 4, (0, 1))
    check(*pair, given)
    monkeypatch.setattr(prefill, "MOST_SHORT_ROWS", 0)
    check(*pair, given)


@pytest.mark.parametrize("form", ["fp8-block", "ct-fp8-channel", "ct-fp8-tensor", "ct-fp8-weight-only"])
def test_many_rows_are_cast_if_the_format_does(quantized, hopper_or_host, request, form):
    plain, fast = quantized(form, "llama", num_hidden_layers=1)
    casts = form != "ct-fp8-weight-only"
    host = request.getfixturevalue("host") if hopper_or_host == "cpu" else None
    if host:
        host.take_launched()
    check(plain, fast, prompt(hopper_or_host, 16, (0, 3, 0, 9, 0)), 16 if casts else 1)
    if host:
        kinds = {(text.split("x")[0], text.split()[2]) for text in host.take_launched() if "e4m3" in text}
        assert kinds == {("5", "fp16*e4m3"), ("80", "e4m3->fp16" if casts else "fp16*e4m3")}


def test_no_row_is_cast_where_its_bits_must_not_depend_on_the_batch(quantized, hopper_or_host):
    with ww.options(batch_invariant=True):
        check(*quantized("fp8-block", "llama", num_hidden_layers=1), prompt(hopper_or_host, 16, (0,) * 5))


@pytest.mark.parametrize("form", ["fp8-block", "ct-int4", "gptq-order"])
def test_a_layer_wide_enough_to_fold_its_norms(quantized, hopper_or_host, form):
    sizes = {"hidden_size": 1152, "intermediate_size": 128, "initializer_range": 0.03, "num_hidden_layers": 1}
    check(*quantized(form, "qwen3", **sizes), prompt(hopper_or_host, 2, (0,)))


def test_weights_that_are_loaded_between_calls_are_seen(quantized, hopper_or_host):
    given = prompt(hopper_or_host, 2, (0,))
    fast = quantized("gptq-order", "qwen3", num_hidden_layers=1)[1]
    fresh_tokens(fast, given, 2)
    plain, other = quantized("gptq-order", "qwen3", num_hidden_layers=1)
    fast.load_state_dict(other.state_dict())
    check(plain, fast, given)


@pytest.mark.parametrize(
    ("reason", "how"),
    [
        ("differ in format", {"pattern": r"[qk]_proj\.weight$"}),
        ("order of their columns", {"store": lambda weight, name: gptq_in_order(weight, name.upper())}),
    ],
)
def test_projections_that_cannot_be_joined_run_the_plain_loop(quantized, hopper_or_host, reason, how):
    plain, fast = quantized("gptq-order", "qwen3", num_hidden_layers=1, **how)
    given = prompt(hopper_or_host, 2, (0,))
    output = with_logits(fast, 2, **given)
    assert re.search(f"plain loop: .*{reason}", ww.summary(fast).splitlines()[0])
    assert_near(
        torch.stack(output.logits, 1), exact_logits(plain, output.sequences, given["attention_mask"], 2)
    )
