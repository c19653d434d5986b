"""The fused training step under PEFT's adapters."""

import copy

import peft
import pytest
import torch
import training_steps
from reference import relative_error
from tiny_models import LAYERS
from torch import nn
from training_steps import adapted, assert_trains_alike, forward_passes, step

from warpwright import accelerate

pytestmark = pytest.mark.filterwarnings("ignore:warpwright")
batch, make, passes = training_steps.batch, training_steps.make, training_steps.passes  # fixtures


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target_modules": ["q_proj", "v_proj", "up_proj"], "r": 3, "lora_alpha": 7},
        {"rank_pattern": {"k_proj": 2}, "use_rslora": True, "lora_alpha": 2, "bias": "all"},
    ],
)
def test_lora(make, batch, passes, monkeypatch, before, options):
    base = make("qwen2")
    plain = adapted(copy.deepcopy(base), **options)
    fast = adapted(accelerate(base), **options) if before else accelerate(adapted(base, **options))
    fast.load_state_dict(plain.state_dict())
    assert_trains_alike(plain, batch, fast)
    called = []
    monkeypatch.setattr(peft.tuners.lora.Linear, "_check_forward_args", lambda *_, **__: called.append(1))
    counts = forward_passes(passes, fast, batch)
    assert (counts["rope"], counts["gate"], called) == (LAYERS, LAYERS, [])


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_lora_s_dropout_draws_the_masks_that_peft_would(make, batch, reentrant):
    plain, seen = adapted(make(), lora_dropout=0.3).train(), set()
    if reentrant is not None:
        plain.gradient_checkpointing_enable({"use_reentrant": reentrant})
    for module in plain.modules():
        if type(module) is nn.Dropout:
            module.register_forward_pre_hook(lambda _, inputs: seen.add(inputs[0].dtype))
    results = []
    for model in (accelerate(copy.deepcopy(plain)), plain):
        torch.manual_seed(1)
        results.append(step(model, batch)[1])
    assert max(relative_error(results[0][name], theirs) for name, theirs in results[1].items()) < 0.15
    assert seen == {torch.float32}


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"use_dora": True}, lambda _: None),
        ({"lora_bias": True}, lambda _: None),
        ({}, lambda model: model.base_model.disable_adapter_layers()),
        ({}, lambda model: model.merge_adapter()),
        (
            {},
            lambda model: (
                model.add_adapter("other", model.peft_config["default"]),
                model.base_model.set_adapter(["default", "other"]),
            ),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*lora_bias")
def test_other_states_of_peft_run_its_own_code(make, batch, passes, options, change):
    plain = adapted(make(), **options)
    fast = accelerate(copy.deepcopy(plain))
    for model in (plain, fast):
        torch.manual_seed(1)
        change(model)
        model.get_input_embeddings().requires_grad_()
    assert_trains_alike(plain, batch, fast)
    assert "rope" not in passes
