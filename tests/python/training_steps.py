"""Small models and batches, and the comparison of a fused training step with a plain one."""

import copy
import statistics
from collections import Counter

import peft
import pytest
import torch
from reference import relative_error
from tiny_models import BF16, LAYERS, tiny, tokens
from torch.utils._python_dispatch import TorchDispatchMode

import warpwright as ww
from warpwright import accelerate

ALL = {"norm": 2 * LAYERS + 1, "rope": LAYERS, "gate": LAYERS, "loss": 1}


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        return operator(*args, **kwargs or {})


@pytest.fixture
def passes(hopper_or_host, monkeypatch):
    """Counts each pass's launches."""
    counts = Counter()

    def counted(name, launch):
        return lambda *given, **named: (counts.update([name]), launch(*given, **named))[1]

    for name in ALL:
        monkeypatch.setattr(
            ww._core, f"training_{name}", counted(name, getattr(ww._core, f"training_{name}"))
        )
    return counts


@pytest.fixture
def make(hopper_or_host):
    def make(family="llama", **changes):
        model = tiny(family, hopper_or_host, **{"head_dim": 16, **changes}).train()
        for name, parameter in model.named_parameters():
            if "norm" in name:
                parameter.data += 0.3 * torch.randn_like(parameter)
        return model

    return make


@pytest.fixture
def batch(hopper_or_host):
    ids = tokens(hopper_or_host, 12)
    return {"input_ids": ids, "labels": ids.masked_fill(ids % 5 == 0, -100), "use_cache": False}


def step(model, batch, autocast=False):
    """The loss, and the logits and gradients by name."""
    model.zero_grad()
    with torch.autocast(batch["input_ids"].device.type, BF16, enabled=autocast):
        output = model(**batch)
    output.loss.backward()
    grads = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    grads = {name: grad.to_local() if hasattr(grad, "to_local") else grad for name, grad in grads.items()}
    return output.loss.item(), grads | ({} if output.logits is None else {"logits": output.logits.detach()})


def assert_trains_alike(plain, batch, fast=None, *, autocast=False, skip=()):
    fast = fast or accelerate(copy.deepcopy(plain))
    exact = copy.deepcopy(plain).float()
    if hasattr(exact, "set_experts_implementation"):
        exact.set_experts_implementation("eager")
    (loss, ours), (_, theirs) = step(fast, batch, autocast), step(plain, batch, autocast)
    exact_loss, wanted = step(exact, batch)
    assert loss == pytest.approx(exact_loss, rel=3e-3)
    assert ours.keys() - skip == theirs.keys() - skip
    ratios = []
    for name in ours.keys() - skip:
        assert ours[name].dtype == theirs[name].dtype, name
        if not (("k_proj" in name or "router" in name) and name.endswith("bias")):  # its terms nearly cancel
            errors = [relative_error(got[name], wanted[name]) + 2e-3 for got in (ours, theirs)]
            ratios.append(errors[0] / errors[1])
            assert ratios[-1] < 3.5, name  # so small a tensor's error is noisy
    assert statistics.geometric_mean(ratios) < 1.6
    return ours


def forward_passes(passes, model, batch):
    passes.clear()
    model(**batch)
    return dict(passes)


def adapted(model, **options):
    config = peft.LoraConfig(**{"r": 8, "target_modules": "all-linear", "init_lora_weights": False} | options)
    return peft.get_peft_model(model, config)
