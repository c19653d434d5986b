"""The `mhc-training` suite of `python -m benchmarks`, on a small model."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pretend_gpu
import pytest
import torch
from deepseek import SIZES
from mhc_reference import host_launch

import warpwright as ww
from benchmarks import __main__ as command
from benchmarks import deepseek, peers
from benchmarks.case import OURS, PYTORCH, Setup
from benchmarks.measure import compare
from benchmarks.suites import README, SUITES

CASE = 2, 2, 12
SUITE = SUITES["mhc-training"]
QUICK = replace(SUITE.method, turn_us=0, warm_up_us=0)


@pytest.fixture
def gpu(host, monkeypatch):
    kinds = {"layer_types": ["sliding_attention", "compressed_sparse_attention"]}
    monkeypatch.setattr(deepseek, "SIZES", SIZES | kinds)
    monkeypatch.setattr(deepseek, "gc", SimpleNamespace(collect=lambda: None))  # slower than a case
    monkeypatch.setattr(ww._core, "mhc_launch", host_launch)
    return pretend_gpu.install(monkeypatch, reading_us=1000)


def test_the_model_has_the_real_width():
    model = deepseek._model(SimpleNamespace(device="meta", generator=None), SUITE.cases[0][0])
    assert model.model.layers[0].attn_hc.fn.shape == (24, 4 * 4096)
    assert model.num_parameters() < 2.6e9  # two models, their gradients and the exact ones take 10 bytes each


def test_the_suite_runs_by_name_beside_the_plain_and_the_compiled_model(gpu, monkeypatch, tmp_path):
    assert "mhc-training" not in README
    compiled = []
    pretend_gpu.announce(monkeypatch)
    monkeypatch.setattr(command, "Gpu", lambda: gpu)
    monkeypatch.setattr(torch, "compile", lambda model: compiled.append(model) or model)
    monkeypatch.setitem(peers.PEERS, "compile", replace(peers.PEERS["compile"], load=object))
    monkeypatch.setitem(SUITES, "mhc-training", replace(SUITE, cases=[CASE], method=QUICK))
    assert command.main(["--suites", "mhc-training", "--columns", "untuned", "--out", str(tmp_path)]) == 0
    saved = json.loads((tmp_path / "results.json").read_text())
    timed = [row["name"] for each in saved["comparisons"] for row in each["rows"] if "p50_us" in row]
    assert timed == [PYTORCH, OURS, PYTORCH, "torch.compile"]
    (plain,) = compiled
    assert "fused" not in ww.summary(plain)
    table = plain.model.layers[0].mlp.gate.tid2eid
    assert (table[:, 0] != table[:, 1]).all()


def test_a_wrong_step_gets_no_time(gpu, monkeypatch):
    def spoiled(op, like, sizes, inputs, outputs, upstream, gradients, *rest):
        host_launch(op, like, sizes, inputs, outputs, upstream, gradients, *rest)
        if op == "step" and gradients:
            gradients["weight"].mul_(1.2)

    monkeypatch.setattr(ww._core, "mhc_launch", spoiled)
    case = deepseek.step(Setup("cpu"), *CASE)
    plain, ours = compare(gpu, QUICK, case, [case.ours])
    assert (plain["check"], ours["check"], "p50_us" in ours) == ("passed", "failed", False)
