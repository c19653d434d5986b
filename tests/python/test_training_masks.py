"""Which padded and packed batches a training step runs without a dense mask."""

import copy
import inspect

import pytest
import torch
import torch.nn.functional as F
import training_steps
import transformers
from reference import attend_each, relative_error
from tiny_models import BF16, LAYERS
from training_steps import assert_trains_alike

import warpwright as ww
from warpwright import accelerate

pytestmark = pytest.mark.filterwarnings("ignore:warpwright")
batch, make, passes = training_steps.batch, training_steps.make, training_steps.passes  # fixtures


@pytest.mark.parametrize(
    ("mask", "scores_padding", "keywords", "is_dropped"),
    [
        ([1] * 7 + [0] * 5, False, {}, True),
        ([1] * 7 + [0] * 5, False, {"use_cache": True}, True),
        ([1] * 7 + [0] * 5, True, {}, False),
        ([1] * 7 + [0] * 5, False, {"position_ids": [[0, 1, 2, 0, 1, 2, 3, 4, 5, 6, 7, 8]]}, True),
        ([1] * 7 + [0] * 5, False, {"is_causal": False}, False),
        ([0] * 5 + [1] * 7, False, {}, False),
        ([1] * 4 + [0] * 4 + [1] * 4, False, {}, False),
    ],
)
def test_only_padding_that_nothing_sees_loses_its_mask(
    make, batch, monkeypatch, mask, scores_padding, keywords, is_dropped
):
    device, plain, masks = batch["input_ids"].device, make(), []
    mask = torch.tensor([[1] * 12, mask], device=device)
    batch |= {
        name: torch.tensor(value, device=device) if type(value) is list else value
        for name, value in keywords.items()
    }
    batch["attention_mask"] = mask
    batch["labels"] = batch["input_ids"].masked_fill(
        (mask * mask.roll(1, 1) == 0) & (not scores_padding), -100
    )
    fast = accelerate(copy.deepcopy(plain))
    ours = assert_trains_alike(plain, batch, fast, skip={"logits"})
    assert relative_error(ours["logits"][mask == 1], plain(**batch).logits[mask == 1]) < 0.03
    attend = F.scaled_dot_product_attention
    monkeypatch.setattr(
        F,
        "scaled_dot_product_attention",
        lambda *qkv, **rest: (masks.append(rest["attn_mask"]), attend(*qkv, **rest))[1],
    )
    fast(**batch)
    assert [mask is None for mask in masks] == [is_dropped] * LAYERS


@pytest.mark.parametrize(
    ("family", "changes", "keywords", "unmasked"),
    [
        ("qwen3", {}, {}, LAYERS),
        ("llama", {}, {"position_ids": [[3, 4, 5, 0, 0, 1, 2, 9, 10, 11, 12, 13]]}, LAYERS),
        ("llama", {}, {"position_ids": [list(range(12))]}, 0),
        ("llama", {}, {"use_cache": True}, 0),  # transformers then takes them for one sequence
        ("mistral", {"sliding_window": 3}, {}, 0),
        ("gemma3", {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}, {}, 1),
    ],
)
def test_packed_sequences_need_no_mask(make, batch, device, monkeypatch, family, changes, keywords, unmasked):
    calls, attend = [], attend_each if device == "cpu" else ww._compat.attend_packed
    monkeypatch.setattr(ww._compat, "attend_packed", lambda *given: (calls.append(1), attend(*given))[1])
    batch |= {"position_ids": [[0, 1, 2, 3, 4] * 2 + [0, 1], list(range(12))]} | keywords
    batch["position_ids"] = torch.tensor(batch["position_ids"], device=device)
    assert_trains_alike(make(family, **changes), batch)
    assert len(calls) == unmasked


def test_a_hook_may_change_the_mask_of_packed_sequences(make, batch, device):
    plain = make()
    fast = accelerate(copy.deepcopy(plain))
    for model in (plain, fast):
        model.model.layers[0].register_forward_pre_hook(
            lambda _, __, keywords: keywords["attention_mask"].fill_(True).shape and None, with_kwargs=True
        )
    assert_trains_alike(plain, batch | {"position_ids": torch.arange(12, device=device)[None] % 5}, fast)


def test_float32_keeps_its_mask(make, batch):
    plain = make(dtype=torch.float32)
    batch["attention_mask"] = (torch.arange(12, device=plain.device) < 7).expand(2, -1)
    batch["labels"] = batch["labels"].where(batch["attention_mask"], -100)
    assert torch.equal(accelerate(copy.deepcopy(plain))(**batch).logits, plain(**batch).logits)


def test_a_mask_that_other_code_makes_is_kept(make, batch, monkeypatch):
    plain, mask = make(), torch.ones_like(batch["input_ids"])
    mask[1, 6:] = 0

    def both_ways(attention_mask, **_):
        return None if attention_mask is None else attention_mask.bool()[:, None, None].expand(-1, 1, 12, -1)

    monkeypatch.setattr(inspect.getmodule(plain), "create_causal_mask", both_ways)
    assert_trains_alike(
        plain, batch | {"attention_mask": mask, "labels": batch["labels"].where(mask == 1, -100)}
    )


@pytest.mark.parametrize("keep_logits", [True, False])
def test_gemma_3_with_a_vision_tower_and_a_mask_by_position(make, batch, passes, keep_logits):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma3Config(text_config=make("gemma3").config.to_dict(), vision_config=vision)
    ids = batch["input_ids"]
    plain = transformers.Gemma3ForConditionalGeneration(config).to(ids.device, BF16).train()
    fast = accelerate(copy.deepcopy(plain), keep_logits=keep_logits)
    ours, theirs = (model(ids, None, torch.ones_like(ids), labels=ids) for model in (fast, plain))
    assert ours.loss.item() == pytest.approx(theirs.loss.item(), rel=5e-3)
    assert (passes["loss"], ours.logits is not None) == (1, keep_logits)
