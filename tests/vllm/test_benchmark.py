"""`python -m benchmarks.in_vllm`, on tiny models."""

import json
from functools import partial

import pytest
import torch
from loading import load
from reference import relative_error

from benchmarks.generate import MODELS
from benchmarks.in_vllm import __main__ as command
from benchmarks.in_vllm import engine, extensions, pair
from benchmarks.in_vllm.cases import CASES

SIZES = pair.Sizes(batches=(1, 2), prompt=12, steps=3, few_steps=4, repeats=1)
TINY = {"hidden_size": 256, "intermediate_size": 256, "moe_intermediate_size": 128, "vocab_size": 512}
TINY |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 128}


@pytest.fixture(autouse=True)
def tiny_models(monkeypatch):
    for name, config in MODELS.items():
        experts = {key: 16 for key in ("num_experts", "num_local_experts") if key in config}
        monkeypatch.setitem(MODELS, name, config | TINY | experts)


@pytest.mark.parametrize("name", CASES)
def test_each_case_is_served_and_has_the_same_weights_every_time(tmp_path, said, name):
    (tmp_path / "config.json").write_text(json.dumps(CASES[name].config(1)))
    first, second = (load(tmp_path, load_format="random").logits([5, 9]) for _ in range(2))
    assert torch.equal(first, second)
    assert first.float().std() == pytest.approx(extensions.DEVIATION * 256**0.5, rel=0.2)
    assert len(said()) == 2
    assert said()[0].endswith("Left to vLLM: no linear layers or experts.")


@pytest.mark.parametrize("name", ["fp8", "experts-fp8"])
def test_the_reference_has_the_fp8_models_values(tmp_path, name):
    config = CASES[name].config(1)
    (tmp_path / "config.json").write_text(json.dumps(config))
    narrow = load(tmp_path, load_format="random").logits([5, 9])
    del config["quantization_config"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    widened, other = (load(tmp_path, load_format=form).logits([5, 9]) for form in ("widened", "random"))
    assert relative_error(widened, narrow) < 0.02 < 0.1 < relative_error(other, narrow)


@pytest.mark.parametrize("words", [["--batches", "1", "0"], ["--prompt", "32"]])
def test_sizes_that_cannot_run_are_refused(words):
    with pytest.raises(SystemExit, match="2"):
        command.parse_arguments(words)


def test_the_command_checks_times_and_reports(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Pretend H100")
    monkeypatch.setattr(command, "QUICK_LAYERS", 1)
    monkeypatch.setattr(command, "QUICK_SIZES", SIZES)
    monkeypatch.setattr(pair, "Engine", partial(engine.Engine, enforce_eager=True))
    words = ["--quick", "--cases", "fp8", "int4", "--batches", "3", "1", "--out", str(tmp_path)]
    assert command.main(words) == 0
    table = capsys.readouterr().out
    assert table.strip() == (tmp_path / "results.md").read_text().strip()
    assert "- int4: warpwright serves: linear (int4) x 4" in table
    cases = json.loads((tmp_path / "results.json").read_text())["cases"]
    assert list(cases) == ["fp8", "int4"]
    for case in cases.values():
        assert list(case["batches"]) == ["1", "3"]
        for row in case["batches"].values():
            assert set(row) == {"check", "step_us", "prefill_us", "busy_us", "busy_prefill_us"}
            assert 0 < row["check"]["prefill"] < row["check"]["limit"]


class Scripted:
    """An engine whose log-probabilities are off by `error`, and whose calls take a known time."""

    def __init__(self, _folder, _log, additional_config, error=0.0, **_options):
        self.is_ours = additional_config["warpwright"]
        self.error = error if self.is_ours else 0

    def call(self, function, given, new=0):
        if function is engine.wall_us:
            return 900 + new * (80 if self.is_ours else 100)
        if function is engine.read:
            return [token % 7.0 + self.error for token in given[1:]]
        return [engine.Completion([3] * new, [3.0 + self.error] * new) for _ in given]


@pytest.mark.parametrize("name", ["bf16", "experts"])
@pytest.mark.parametrize(("error", "passes"), [(0.01, True), (0.2, False), (float("nan"), False)])
def test_wrong_logprobs_fail_the_run(monkeypatch, tmp_path, name, error, passes):
    monkeypatch.setattr(pair, "Engine", partial(Scripted, error=error))
    both = pair.Pair(CASES[name].config(1), "bf16", SIZES, tmp_path)
    results = {"bf16": {"batches": {2: {"check": both.check(2)} | both.time(2)}}}
    assert command.is_right(results) == passes
    table = command.markdown("", results)
    assert "| bf16, 2 | 100 / 80 (1.250) |  | 1000 / 980 (1.020) |" in table
    assert ("**wrong**" in table) != passes


@pytest.mark.parametrize(
    ("name", "error", "passes"), [("bf16", 0.5, False), ("experts", 0.5, True), ("experts", 3, False)]
)
def test_only_experts_excuse_a_token_and_not_by_much(monkeypatch, tmp_path, name, error, passes):
    class Tied(Scripted):
        def call(self, function, given, new=0):
            answer = super().call(function, given, new)
            if function is engine.read:
                answer[0] += error * self.is_ours
            return answer

    monkeypatch.setattr(pair, "Engine", Tied)
    assert pair.Pair(CASES[name].config(1), "bf16", SIZES, tmp_path).check(1)["passed"] == passes


def test_kernels_that_overlap_count_once():
    assert engine.covered([(5, 9), (0, 2), (6, 7), (8, 10)]) == 7
