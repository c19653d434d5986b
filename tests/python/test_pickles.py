"""Objects that a release pickled, each beside an input and the output that it gave."""

from pathlib import Path

import pytest
import torch
from checkpoints import FIXTURES as CHECKPOINTS
from checkpoints import assert_same_bits, tensors_in
from mhc_reference import host_launch
from reference import relative_error

import warpwright as ww
from warpwright._checkpoints import quantized

FIXTURES = Path(__file__).parents[1] / "fixtures" / "pickles-v1"


def load(name, device="cpu"):
    return torch.load(FIXTURES / f"{name}.pt", map_location=device, weights_only=False)


def add_newer_attributes(model):
    """transformers does not keep its own pickles working from one release to the next."""
    for old, fresh in zip(model.modules(), type(model)(model.config).modules(), strict=True):
        vars(old).update(vars(fresh) | vars(old))


@pytest.mark.parametrize(("name", "products"), [("llama", 5), ("gpt2", 5), ("linear", 2)])
@torch.no_grad()
def test_an_accelerated_model_loads_accelerated(hopper_or_host, launches, name, products):
    saved, before = load(name, hopper_or_host), launches()
    if name == "llama":
        add_newer_attributes(saved["model"])
    output = saved["model"](saved["input"])
    assert launches() - before == products
    assert relative_error(getattr(output, "logits", output), saved["output"]) < 0.02
    assert saved["summary"] in ww.summary(saved["model"])


@torch.no_grad()
def test_accelerated_experts_and_their_router_load_accelerated(hopper_or_host):
    saved = load("../pickles-v2/experts", hopper_or_host)
    assert ww.summary(saved["model"]).startswith("2 served: router, experts\n")
    assert relative_error(saved["model"](saved["input"])[0], saved["output"]) < 0.02


@pytest.mark.parametrize(
    "name", ["gptq-order", "ct-fp8-tensor", "ct-int4-experts", "fp8-block-experts", "mxfp4"]
)
@torch.no_grad()
def test_a_quantised_model_loads_with_its_published_tensors(hopper_or_host, name):
    saved = load(f"../pickles-v2/{name}", hopper_or_host)
    assert_same_bits(saved["model"].state_dict(), tensors_in(CHECKPOINTS / name))
    output = saved["model"].model.layers[0].mlp(saved["input"])
    assert relative_error(output[0], saved["output"]) < 0.05


def test_a_quantised_model_of_another_version_is_refused(monkeypatch):
    monkeypatch.setattr(quantized, "_STORED_VERSION", 0)
    with pytest.raises(ValueError, match="version 1, which needs a newer warpwright"):
        load("../pickles-v2/gptq-order")


def test_a_model_keeps_its_precision_and_drops_its_logits(hopper_or_host):
    saved = load("../pickles-v2/training", hopper_or_host)
    add_newer_attributes(saved["model"])
    output = saved["model"](saved["input"], labels=saved["input"])
    assert "1 layer fused, and trained in FP8" in ww.summary(saved["model"])
    assert output.logits is None
    assert output.loss.item() == pytest.approx(saved["loss"], rel=5e-3)


@torch.no_grad()
def test_the_mhc_modules_keep_their_constants(monkeypatch):
    monkeypatch.setattr(ww._core, "mhc_launch", host_launch)
    monkeypatch.setattr(ww._checks, "DEVICE_TYPE", "cpu")
    saved = load("mhc")
    assert type(saved["input"]) is ww.mhc.Carry
    assert saved["model"][0]._constants._asdict() == {
        "norm_eps": 1e-3,
        "pre_eps": 2e-2,
        "sinkhorn_eps": 5e-2,
        "post_multiplier": 1.5,
        "iterations": 3,
    }
    assert relative_error(saved["model"](saved["input"]), saved["output"]) < 5e-3


def test_an_mfu_result():
    saved = load("mfu")
    assert saved["mfu"] == ww.Mfu(**saved["fields"])
    assert str(saved["mfu"]) == saved["text"]


def test_a_model_from_before_the_captured_step_generates_and_can_be_accelerated_again(host):
    saved = load("llama")
    model, options = saved["model"], {"max_new_tokens": 2, "do_sample": False}
    add_newer_attributes(model)
    tokens = model.generate(saved["input"], **options)
    assert "not accelerated" in ww.summary(model)
    assert "not accelerated" not in ww.summary(ww.accelerate(model))
    assert torch.equal(model.generate(saved["input"], **options), tokens)
