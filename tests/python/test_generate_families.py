"""The captured step computes what each family's own code does."""

import pytest
import torch
import transformers
from generating import (
    FAMILIES,
    assert_logits_are_right,
    assert_near,
    assert_ran_quickly,
    cache_of,
    exact_logits,
    filled_cache,
    models,
    pair_of,
    prompt,
    tiny_config,
    with_logits,
)

from warpwright._generate import kv, prefill


@pytest.fixture(params=["short", "long"])
def any_prefill(request, monkeypatch):
    """Small prompts through both ways of running one."""
    if request.param == "long":
        monkeypatch.setattr(prefill, "MOST_SHORT_ROWS", 0)


def check(plain, fast, given, new=4):
    output = with_logits(fast, new, **given)
    assert_ran_quickly(fast)
    assert_logits_are_right(plain, output, given["attention_mask"])
    return output


@pytest.mark.usefixtures("any_prefill")
@pytest.mark.parametrize(
    ("family", "attention"), [*((family, None) for family in FAMILIES), ("gemma2", "eager")]
)
def test_two_turns_of_a_padded_batch(hopper_or_host, family, attention, monkeypatch):
    monkeypatch.setattr(kv, "_LEAST_GROWTH", 1)  # so that the cache moves often
    plain, fast = models(hopper_or_host, family, attention=attention)
    given = prompt(hopper_or_host, 9)
    first = check(plain, fast, given, 5)

    more = prompt(hopper_or_host, 3, (0, 0))["input_ids"]
    ids = torch.cat([first.sequences, more], 1)
    mask = torch.nn.functional.pad(given["attention_mask"], (0, 8), value=1)
    second = check(
        plain, fast, {"input_ids": ids, "attention_mask": mask, "past_key_values": cache_of(first)}
    )
    assert cache_of(second) is cache_of(first)

    # The plain model can go on from our cache.
    mask = torch.nn.functional.pad(mask, (0, 4), value=1)
    third = with_logits(
        plain, 2, input_ids=second.sequences, attention_mask=mask, past_key_values=cache_of(second)
    )
    assert_logits_are_right(plain, third, mask)


@pytest.mark.parametrize("family", ["mistral", "gpt_oss"])
def test_a_prompt_whose_queries_attend_in_pieces(hopper_or_host, family, monkeypatch):
    monkeypatch.setattr(prefill, "MOST_SHORT_ROWS", 0)
    monkeypatch.setattr(prefill, "_MOST_MASKED_QUERIES", 8)
    plain, fast = models(hopper_or_host, family)
    given = prompt(hopper_or_host, 21)
    check(plain, fast, given, 1)
    check(plain, fast, {**given, "past_key_values": filled_cache(plain, given, 7)}, 1)


def test_shares_that_are_not_normalised(hopper_or_host):
    check(*models(hopper_or_host, "qwen3_moe", norm_topk_prob=False), prompt(hopper_or_host))


def test_gates_that_reach_the_clamp(hopper_or_host):
    plain, fast = models(hopper_or_host, "gpt_oss", num_hidden_layers=1, layer_types=["full_attention"])
    for model in (plain, fast):
        experts = model.model.layers[0].mlp.experts
        experts.gate_up_proj.data *= 8
        experts.down_proj.data /= 32
    check(plain, fast, prompt(hopper_or_host))


@pytest.mark.usefixtures("any_prefill")
def test_a_row_of_nans_spoils_no_other(hopper_or_host):
    plain, fast = models(hopper_or_host, "mixtral")
    given = prompt(hopper_or_host, 5, (2, 0))
    given["input_ids"][1] = 1
    fast.model.embed_tokens.weight.data[:2] = torch.nan  # of that row's tokens, and of padding
    output = with_logits(fast, 3, **given, suppress_tokens=[0, 1])
    assert_ran_quickly(fast)
    want = exact_logits(plain, output.sequences[:1], given["attention_mask"][:1], 3)
    assert_near(torch.stack(output.logits, 1)[:1], want, roundings=1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    "changes", [{"head_dim": 128, "num_attention_heads": 1}, {"head_dim": 256, "tie_word_embeddings": True}]
)
def test_each_head_size_and_type(hopper_or_host, dtype, changes):
    check(
        *models(hopper_or_host, "qwen3", dtype, num_hidden_layers=1, **changes),
        prompt(hopper_or_host, 3, (0,)),
    )


@pytest.mark.parametrize(
    "rope",
    [
        {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 16,
        },
        {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 64},
    ],
)
def test_scaled_rope(hopper_or_host, rope):
    check(
        *models(hopper_or_host, "llama", rope_parameters={"rope_theta": 500.0, **rope}),
        prompt(hopper_or_host),
    )


@pytest.mark.parametrize("family", ["qwen2", "gemma2", "qwen2_moe"])
def test_a_layer_wide_enough_to_fold_its_norms(hopper_or_host, family):
    check(
        *models(hopper_or_host, family, hidden_size=1032, initializer_range=0.03),
        prompt(hopper_or_host, 2, (0, 1)),
        2,
    )


@pytest.mark.parametrize("family", ["gemma2", "mistral"])
def test_flash_attention_has_the_caps_and_windows_of_eager(hopper_or_host, family):
    plain, fast = models(hopper_or_host, family, attention="eager")
    fast.config._attn_implementation = "flash_attention_2"  # the step does not need its package
    check(plain, fast, prompt(hopper_or_host))


def test_gemma3_with_a_vision_tower_on_text(hopper_or_host):
    vision = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "image_size": 8,
        "patch_size": 4,
    }
    config = transformers.Gemma3Config(
        text_config=tiny_config("gemma3_text"), vision_config=vision, mm_tokens_per_image=1
    )
    given = prompt(hopper_or_host)
    check(*pair_of(config, hopper_or_host), {**given, "token_type_ids": torch.zeros_like(given["input_ids"])})


@pytest.mark.hopper
@pytest.mark.parametrize("family", ["llama", "qwen2", "gemma3_text"])
@pytest.mark.parametrize(("length", "padding"), [(700, (0,)), (100, range(0, 99, 3)), (1, (0,) * 200)])
def test_longer_texts_and_larger_batches(family, length, padding):
    sizes = {
        "hidden_size": 1152,
        "intermediate_size": 1408,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "initializer_range": 0.03,
    }
    check(*models("cuda", family, **sizes), prompt("cuda", length, padding), 300)
