"""The `generate` suites of `python -m benchmarks`, on small models."""

import json
from types import SimpleNamespace

import pretend_gpu
import pytest
import torch
from checkpoints import load

import warpwright as ww
from benchmarks import __main__ as command
from benchmarks import checkpoints, generate, timing
from benchmarks.case import OURS, PYTORCH
from benchmarks.generate import GPT_OSS, LLAMA, QWEN, QWEN_MOE, Job, Models
from benchmarks.measure import relative_error
from benchmarks.suites import JOBS

SMALL = {
    "num_hidden_layers": 1,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "vocab_size": 400,
}
SMALL_EXPERTS = {
    "moe_intermediate_size": 32,
    "num_experts": 8,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
}
WHOLE_GROUPS = {"hidden_size": 128, "intermediate_size": 128, "num_key_value_heads": 2}


@pytest.fixture
def small_models(monkeypatch):
    small = {
        name: {key: SMALL_EXPERTS.get(key, size) for key, size in sizes.items()} | SMALL
        for name, sizes in generate.MODELS.items()
    }
    monkeypatch.setattr(generate, "MODELS", small)
    monkeypatch.setattr(generate, "STEPS", {PYTORCH: 2, OURS: 11})
    aligned = SimpleNamespace(
        quantize=ww.quantize, from_pretrained=lambda folder, device_map: load(folder, device_map)
    )
    monkeypatch.setattr(checkpoints, "ww", aligned)


@pytest.fixture
def run_command(host, small_models, monkeypatch, tmp_path, capsys):
    """Each reading of the clock takes a millisecond. Gives the exit status, the Markdown and our rows."""
    gpu = pretend_gpu.install(monkeypatch, reading_us=1000)
    pretend_gpu.announce(monkeypatch)
    monkeypatch.setattr(command, "Gpu", lambda: gpu)

    def run(*jobs):
        monkeypatch.setitem(JOBS, "generate", jobs)
        status = command.main(["--suites", "generate", "--out", str(tmp_path)])
        saved = json.loads((tmp_path / "results.json").read_text())
        return status, capsys.readouterr().out, [each["rows"][-1] for each in saved["comparisons"]]

    return run


@pytest.mark.parametrize("name", JOBS)
def test_every_job_passes_its_check(name, small_models, hopper_or_host, monkeypatch):
    gpu = timing.Gpu() if hopper_or_host == "cuda" else pretend_gpu.install(monkeypatch, reading_us=10)
    if JOBS[name][0].form:
        generate.MODELS[JOBS[name][0].model] |= WHOLE_GROUPS
    jobs = [
        job._replace(batch=min(job.batch, 2), prompt=min(job.prompt // 100, 9), repeats=1)
        for job in JOBS[name]
    ]
    with gpu.stream():
        rows = [row for _, pair in generate.run(gpu, jobs) for row in pair]
    assert [row.get("reason") for row in rows] == [None] * 2 * len(jobs)
    assert all(row["tokens_per_s"] > 0 and row["speedup"] > 0 for row in rows)


def test_the_table_has_each_sides_figures(run_command):
    status, printed, (ours,) = run_command(Job(LLAMA, 3, 5))
    share = ours["floor_us"] / 1000
    assert status == 0
    assert f"| Llama 3.1 8B, greedy, 3 x 5 | 3000 | 3000 | 1000 | {share:.2f} | 1 | 1 |" in printed
    weights = 2 * (32 * (2 * 128 + 2 * 64 + 3 * 48 + 3) + 400 * 32)
    cache = 3 * (5 + 6) * 2 * 64 * 2
    assert share == pytest.approx((weights + cache) / (2 * 4000))


@pytest.mark.parametrize(("name", "parameters"), [(LLAMA, 8_030_261_248), (QWEN, 596_049_920)])
def test_the_models_have_their_published_sizes(name, parameters):
    model = generate.build_model(name, "meta")
    assert model.num_parameters() == parameters
    unread = 128256 * 4096 if name == LLAMA else 0
    assert generate.least_bytes(Models(model, None, {}), Job(name, 1))[0] == 2 * (parameters - unread)


@pytest.mark.parametrize(
    ("name", "layers", "parameters"), [(QWEN_MOE, 48, 30_532_122_624), (GPT_OSS, 24, 20_914_757_184)]
)
def test_the_mixtures_have_their_published_layers(name, layers, parameters, monkeypatch):
    monkeypatch.setitem(generate.MODELS[name], "num_hidden_layers", layers)
    assert generate.build_model(name, "meta").num_parameters() == parameters


@pytest.mark.parametrize(("name", "form"), [(LLAMA, "FP8"), (LLAMA, "int4"), (GPT_OSS, "MXFP4")])
def test_a_checkpoint_holds_the_plain_models_values(name, form, small_models, host):
    generate.MODELS[name] |= WHOLE_GROUPS
    plain, tokens = generate.build_model(name, "cpu"), torch.arange(6)[None]
    loaded, stored = checkpoints.quantize_and_load(plain, form, "cpu")
    with torch.no_grad():
        assert relative_error(loaded(tokens).logits.float(), plain(tokens).logits.float()) < 0.02
    for key, size in stored.items():
        weight = plain.get_parameter(key)
        assert size / weight.numel() == {"FP8": 1 + 4 / 128**2, "int4": 33 / 64, "MXFP4": 17 / 32}[form]
        assert 0.01 < weight.float().std() < 0.03
    assert len(stored) == (2 if name == GPT_OSS else 7)


def test_the_floor_has_the_touched_experts_and_the_window(run_command):
    generate.MODELS[GPT_OSS] |= WHOLE_GROUPS | {"sliding_window": 4}
    status, printed, (ours,) = run_command(Job(GPT_OSS, 1, 5, form="MXFP4"))
    assert (status, ours["touched_experts"]) == (0, 2 / 8)
    assert "gpt-oss-20b (6 layers), MXFP4, greedy, 1 x 5" in printed
    others = 2 * (4 * 129 * 128 + 2 + 129 * 8 + 3 * 128 + 400 * 128)
    experts = 2 * 3 * 128 * (128 * 17 / 32 + 2)
    cache = 4 * 2 * 128 * 2
    assert ours["floor_us"] / 1000 == pytest.approx((others + experts + cache) / (2 * 4000))


def test_attentions_share_is_that_of_the_added_cache(run_command, monkeypatch):
    def timed(_gpu, _model, job, _prompt):
        return {"name": OURS, "check": "passed", "p50_us": 500 + 128 * job.prompt}

    monkeypatch.setattr(generate, "_time_accelerated", timed)
    _, printed, rows = run_command(Job(QWEN, 2, 4), Job(QWEN, 1, 6), Job(QWEN, 2, 9))
    assert [row.get("attention_share") for row in rows] == [None, None, pytest.approx(0.5)]
    assert "(attention: 0.50)" in printed


def test_wrong_tokens_get_no_time(run_command, host, monkeypatch):
    monkeypatch.setattr(ww._core, "sample", lambda logits, *rest: host.sample(logits.neg_(), *rest))
    status, printed, (ours,) = run_command(Job(LLAMA, 1, 4))
    assert (status, "p50_us" in ours) == (1, False)
    assert "among the plain model's best 3" in printed
    assert "greedy, 1 x 4 |  | 1000 |" in printed


def test_the_plain_loop_is_not_taken_for_ours(run_command):
    generate.MODELS[LLAMA]["head_dim"] = 32
    status, _, (first, second) = run_command(Job(LLAMA, 1, 4), Job(QWEN, 1, 4))
    assert (status, second["check"]) == (1, "passed")
    assert "plain loop" in first["reason"]


def test_what_fails_costs_no_other_row(run_command, monkeypatch):
    def out_of_memory(*_):
        raise torch.OutOfMemoryError("no room")

    monkeypatch.setattr(generate, "_time_plain", out_of_memory)
    status, printed, rows = run_command(Job("unknown", 1, 4), Job(QWEN, 1, 4))
    assert (status, [row["check"] for row in rows]) == (1, ["skipped", "passed"])
    assert "Qwen3-0.6B, greedy, 1 x 4 | 1000 |  |" in printed
    assert "PyTorch has no time: `OutOfMemoryError: no room`" in printed
