"""The `training` suite of `python -m benchmarks`, on small models."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pretend_gpu
import pytest
import torch
from reference import attend_each
from tiny_models import tiny

import warpwright as ww
from benchmarks import __main__ as command
from benchmarks import curves, generate, peers, timing, training
from benchmarks.case import OURS, PYTORCH, Setup
from benchmarks.measure import compare, verdict
from benchmarks.suites import README, SUITES

# Every token takes every expert, since among so few one near tie would outweigh all rounding.
SMALL = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "moe_intermediate_size": 32,
    "num_experts": 4,
    "num_experts_per_tok": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
}
SIZES = 1, 2, 10
QUICK = replace(SUITES["training"].method, turn_us=0, warm_up_us=0)


@pytest.fixture(autouse=True)
def small_models(monkeypatch):
    small = {
        name: {key: SMALL.get(key, size) for key, size in (generate.SHARED | sizes).items()}
        for name, sizes in generate.MODELS.items()
    }
    monkeypatch.setattr(generate, "MODELS", small)
    monkeypatch.setattr(training, "VOCABULARY", 64)
    monkeypatch.setattr(training, "gc", SimpleNamespace(collect=lambda: None))  # slower than a case


@pytest.fixture
def gpu(host, monkeypatch):
    return pretend_gpu.install(monkeypatch, reading_us=1000)


@pytest.mark.parametrize("name", training.RECIPES)
def test_every_recipe_runs_our_products_and_passes_its_check(name, hopper_or_host, launches, monkeypatch):
    if hopper_or_host == "cpu":
        monkeypatch.setattr(ww._compat, "attend_packed", attend_each)
    gpu = timing.Gpu() if hopper_or_host == "cuda" else pretend_gpu.install(monkeypatch, reading_us=10)
    with gpu.stream():
        before = launches()
        case = training.step(Setup(gpu.device), name, *SIZES)
        assert launches() == before  # the plain model and the float32 one have run
        rows = compare(gpu, QUICK, case, [case.ours])
    assert launches() > before
    assert [row.get("reason") for row in rows] == [None, None]
    assert all(row["speedup"] > 0 and row["peak_bytes"] > 0 and row["error"] > 0 for row in rows)
    assert max(case.tolerance) < (0.8 if name == "FP8" else 0.1)


def test_the_loss_passes_its_check(hopper_or_host, launches, monkeypatch):
    gpu = timing.Gpu() if hopper_or_host == "cuda" else pretend_gpu.install(monkeypatch, reading_us=10)
    with gpu.stream():
        before, case = launches(), training.head_and_loss(Setup(gpu.device), 20, 72, 32)
        rows = compare(gpu, QUICK, case, [case.ours])
    assert launches() > before
    assert [row.get("reason") for row in rows] == [None, None]


def test_the_curves_start_together_and_fall(host, monkeypatch):
    monkeypatch.setattr(curves, "BATCH", 1)
    model = tiny(dtype=torch.float32, num_hidden_layers=1, head_dim=16)
    with pytest.warns(UserWarning, match="under autocast"):
        _, _, *rows = curves.table(model, torch.arange(6).repeat(9, 1), 10).splitlines()
    (first, *starts), (last, *ends) = ([float(cell) for cell in rows[i].split("|")[1:-1]] for i in (0, -1))
    assert (first, last, len(ends)) == (0, 10, len(curves.RUNS))
    assert starts == pytest.approx(starts[:1] * len(starts), rel=1e-2)
    assert max(ends) < min(starts)


@pytest.mark.parametrize(
    ("name", "gradients", "dtype", "passes", "padding"),
    [
        ("bf16", 12, torch.bfloat16, 1, 0),
        ("LoRA", 14, torch.float32, 1, 0),
        ("checkpointed", 12, torch.bfloat16, 2, 0),
        ("autocast, padded", 12, torch.float32, 1, 4),
        ("experts", 14, torch.bfloat16, 1, 0),
    ],
)
def test_a_recipe_is_what_its_name_says(name, gradients, dtype, passes, padding):
    recipe, setup, seen = training.RECIPES[name], Setup("cpu"), []
    model, inputs = training._model(setup, recipe, 1), training._inputs(setup, recipe, 2, 10)
    (attention,) = (module for path, module in model.named_modules() if path.endswith("self_attn"))
    attention.register_forward_hook(lambda _, __, output: seen.append(output[0].dtype))
    _, *got = training._run(model, inputs, recipe.autocast)
    assert [gradient.dtype for gradient in got] == [dtype] * gradients
    assert seen == [torch.bfloat16] * passes
    assert (inputs["labels"] == -100).sum() == padding
    assert all(parameter.grad is None for parameter in model.parameters())


def test_one_wrong_gradient_gets_no_time(gpu, monkeypatch):
    def spoil(model, _precision):
        model.lm_head.weight.register_hook(lambda gradient: gradient * 1.05)
        return ww.accelerate(model)

    monkeypatch.setattr(training, "ww", SimpleNamespace(accelerate=spoil))
    case = training.step(Setup("cpu"), "bf16", *SIZES)
    _, ours = compare(gpu, QUICK, case, [case.ours])
    assert (ours["check"], "p50_us" in ours) == ("failed", False)
    assert "in output 12" in ours["reason"]


@pytest.mark.parametrize(
    ("limits", "check"), [([0.2, 0.01], "passed"), ([0.01, 0.2], "failed"), ([0.2, torch.inf], "failed")]
)
def test_each_output_has_its_own_finite_tolerance(limits, check):
    ones = torch.ones(4)
    assert verdict([1.1 * ones, ones], [ones, ones], limits)["check"] == check


def test_the_suite_runs_by_name_with_memory_and_its_peer(gpu, monkeypatch, tmp_path, capsys):
    def compile_(model):
        assert ww.summary(model) == ww.summary(ww.restore(model))
        compiled.append(model)
        return model

    assert "training" in README
    compiled = []
    pretend_gpu.announce(monkeypatch)
    monkeypatch.setattr(command, "Gpu", lambda: gpu)
    monkeypatch.setattr(torch, "compile", compile_)
    monkeypatch.setitem(peers.PEERS, "compile", replace(peers.PEERS["compile"], load=object))
    monkeypatch.setitem(
        SUITES, "training", replace(SUITES["training"], cases=[("bf16", *SIZES)], method=QUICK)
    )
    assert command.main(["--suites", "training", "--columns", "untuned", "--out", str(tmp_path)]) == 0
    assert "| bf16 1x2x10 | 1000, 2 MiB | 1000, 2 MiB (" in capsys.readouterr().out.replace("1000.0", "1000")
    saved = json.loads((tmp_path / "results.json").read_text())
    timed = [row["name"] for each in saved["comparisons"] for row in each["rows"] if "p50_us" in row]
    assert (timed, len(compiled)) == ([PYTORCH, OURS, PYTORCH, "torch.compile"], 1)
