"""Models that train with precision="fp8"."""

import copy
import statistics
from contextlib import nullcontext

import pytest
import torch
import training_steps
import wrappers
from reference import relative_error
from tiny_models import BF16, LAYERS
from torch import nn
from training_steps import Watching, adapted, step

import warpwright as ww
from warpwright import accelerate

pytestmark = pytest.mark.filterwarnings("ignore:warpwright")
batch, make, passes = training_steps.batch, training_steps.make, training_steps.passes  # fixtures


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("llama", None),
        ("gemma3", None),
        ("qwen2", "autocast"),
        ("qwen3_moe", None),
        ("qwen3", "lora"),
        ("llama", "checkpointed"),
        ("gemma3", "wide"),
        ("llama", "sharded"),
        ("llama", "offloaded"),
        ("llama", "compiled"),
    ],
)
def test_fp8(make, batch, monkeypatch, family, change):
    sizes = (
        {"intermediate_size": 128} if change in ("wide", "checkpointed", "offloaded") else {}
    )  # gates are cast
    plain = make(
        family, initializer_range=0.03, dtype=torch.float32 if change == "autocast" else BF16, **sizes
    )
    plain = adapted(plain, lora_alpha=1) if change == "lora" else plain
    fast, products, scaled = accelerate(copy.deepcopy(plain), "fp8"), [], ww._core.scaled_linear
    monkeypatch.setattr(ww._core, "scaled_linear", lambda *given: (products.append(1), scaled(*given))[1])
    if change == "checkpointed":
        fast.gradient_checkpointing_enable()
    if change == "sharded":
        wrappers.shard_blocks(fast)
    if change == "compiled":
        torch.compiler.reset()
        fast.compile(backend="eager")
    packing = torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().contiguous(), lambda x: x)
    with packing if change == "offloaded" else nullcontext():
        loss, ours = step(fast, batch, change == "autocast")
    exact_loss, wanted = step(plain.float(), batch)
    assert loss == pytest.approx(exact_loss, rel=3e-3)
    assert ours.keys() == wanted.keys()
    errors = [relative_error(ours[name], wanted[name]) for name in wanted if not name.endswith("k_proj.bias")]
    assert 0.02 < statistics.median(errors) < 0.15 and max(errors) < 0.35
    # A product and its input's gradient for each group of weights, and a gradient for each weight.
    each_layer = {"lora": 8, "checkpointed": 18}.get(change, 8 if "moe" in family else 15)
    assert len(products) == LAYERS * each_layer - (change == "lora")
    assert "and trained in FP8" in ww.summary(fast)


def test_fp8_is_for_training_alone_and_refuses_what_it_cannot_serve(make, batch):
    usual = accelerate(make())
    fast = accelerate(copy.deepcopy(usual), "fp8")
    with torch.no_grad():
        assert torch.equal(fast(**batch).logits, usual(**batch).logits)
    assert torch.equal(fast.eval()(**batch).logits, usual.eval()(**batch).logits)
    with pytest.raises(ValueError, match="unknown precision 'fp4'; use fp8"):
        accelerate(fast, "fp4")
    assert "in FP8" in ww.summary(fast)
    with pytest.raises(
        ValueError, match="needs unquantised decoder layers of a known family, and Linear has none"
    ):
        accelerate(nn.Linear(8, 8), "fp8")


def test_fp8_warns_of_products_that_stay_in_16_bits(make, batch):
    fast = accelerate(make(), "fp8")
    with (
        Watching(),
        pytest.warns(UserWarning, match="leaves some products of a layer in 16"),
    ):
        fast(**batch)
    fast.model.layers[1].mlp.register_forward_hook(lambda *_: None)
    with pytest.warns(UserWarning, match="leaves some products of a layer in 16"):
        fast(**batch)


def test_a_recomputation_keeps_the_precision_of_its_forward_pass(make, batch):
    fast = accelerate(make(), "fp8")
    fast.gradient_checkpointing_enable()
    _, wanted = step(fast, batch)
    fast.zero_grad()
    loss = fast(**batch).loss
    fast.eval()
    loss.backward()
    assert all(torch.equal(parameter.grad, wanted[name]) for name, parameter in fast.named_parameters())
