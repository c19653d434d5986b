import csv
import json

import pytest

JOB = ("llama-3.1-8b", "--gpu", "h100", "--seq-len", 8192, "--gpus", 16, "--global-batch", 64)
ROW = {
    "id": "mine", "layers": 32, "hidden": 4096, "ffn": 14336, "heads": 32, "kv_heads": 8, "vocab": 128256,
    "gated_mlp": 1, "seq_len": 8192, "global_batch": 64, "gpu": "H100-SXM", "gpus": 16, "tp": 1,
    "dp_mode": "zero3", "recompute": "none", "source": "", "tokens_per_s_per_gpu": "",
}  # fmt: skip


@pytest.fixture
def forecast(cli):
    return lambda *flags: json.loads(cli("forecast", *flags, "--json").stdout)


@pytest.fixture
def table(tmp_path):
    def write(*rows, **dialect):
        with (tmp_path / "runs.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), **dialect)
            writer.writeheader()
            writer.writerows(rows)
        return "runs.csv"

    return write


def test_the_parts_add_up_to_the_step(forecast):
    result = forecast(*JOB)
    assert sum(result["parts_s"].values()) == pytest.approx(result["step_s"])
    assert result["tokens_per_second"] == pytest.approx(64 * 8192 / result["step_s"])
    assert "micro-batch 1" in result["assumed"]


def test_each_suggested_change_gains_what_it_says(forecast):
    job = ("--tp", 8, "--dp-mode", "zero3", "--recompute", "full", "--attention-kernel", "flash2")
    before = forecast(*JOB, *job)
    assert len(before["changes"]) >= 4
    for change in before["changes"]:
        words = change["flags"].split()
        kept = [
            word for pair in zip(job[::2], job[1::2], strict=True) if pair[0] not in words for word in pair
        ]
        after = forecast(*JOB, *kept, *words)
        assert after["fits"]
        assert before["step_s"] / after["step_s"] - 1 == pytest.approx(change["gain"])


def test_a_job_that_does_not_fit_gets_a_warning_and_a_way_out(cli):
    done = cli("forecast", *JOB, "--dp-mode", "ddp", "--recompute", "none")
    assert "does not fit in memory" in done.stderr
    assert "--dp-mode" in done.stdout.split("make the job fit")[1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--tp", 3), "= 3 does not divide the 16 GPUs"),
        (("--tp", 2, "--dp", 4), "makes 8 GPUs, not 16"),
        (("--tp", 0), "tensor-parallel size must be from 1"),
        (("--micro-batch", 8), "micro-batch of 8 exceeds the 4 sequences"),
        (("--pp", 16, "--vp", 4), "32 layers cannot fill 16 pipeline stages"),
        (("--vp", 2), "needs a pipeline"),
        (("--ep", 2), "needs a model with experts"),
        (("--dp-mode", "hsdp", "--shard-size", 3), "shard size of 3 does not divide"),
        (("--network-gbit", -1), "must be a positive number"),
        (("--runs", "runs.csv"), "excludes"),
    ],
)
def test_an_impossible_layout_is_named(cli, flags, cause):
    assert cause in cli("forecast", *JOB, *flags, status=2).stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--gpu", "h100", "--tp", 3), "does not divide the model's 32 attention heads"),
        (("--gpu", "h100", "--dp", 3, "--ep", 3), "does not divide the model's 8 experts"),
        (("--gpu", "h100", "--dp", 4, "--global-batch", 6), "does not divide the global batch of 6"),
        (("--gpu", "h100", "--cp", 3), "does not divide the sequence length"),
        (("--gpu", "a100", "--precision", "fp8"), "has no FP8"),
    ],
)
def test_a_layout_must_suit_the_model_and_the_gpu(cli, flags, cause):
    assert cause in cli("forecast", "mixtral-8x7b", *flags, status=2).stderr


def test_the_page_has_the_waterfall_and_the_roofline(cli, tmp_path):
    cli("forecast", *JOB, "--html", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "From the rated peak to the achieved rate" in page
    assert "The most that each operation can reach" in page


def test_a_row_is_forecast_like_the_same_job_given_by_flags(forecast, table):
    (run,) = forecast("--runs", table(ROW, delimiter=";"))["runs"]
    by_flags = forecast(*JOB, "--dp-mode", "zero3", "--recompute", "none")
    assert (run["id"], run["tokens_per_s_per_gpu"]) == (
        "mine",
        pytest.approx(by_flags["tokens_per_s_per_gpu"]),
    )


def test_sources_and_results_set_the_error_but_never_the_forecast(forecast, table):
    results = [("", ""), ("a", 5000), ("a", 10000), ("b", "about 9k")]
    result = forecast("--runs", table(*({**ROW, "source": s, "tokens_per_s_per_gpu": r} for s, r in results)))
    (rate,) = {run["tokens_per_s_per_gpu"] for run in result["runs"]}
    assert list(result["error_by_source"]) == ["a"]
    assert result["error"]["mean"] == pytest.approx((abs(rate / 5000 - 1) + abs(rate / 10000 - 1)) / 2)
    assert "about 9k" in result["warnings"][0]


def test_blank_cells_take_stated_defaults(forecast, table):
    (run,) = forecast("--runs", table({**dict.fromkeys(ROW, ""), "layers": 12, "hidden": 768}))["runs"]
    assert run["id"] == "1"
    assert {"GPU h100", "sequence length 4096", "the default ffn"} <= set(run["assumed"])


def test_a_bad_row_is_named_and_the_rest_are_kept(cli, table):
    done = cli("forecast", "--runs", table({**ROW, "id": "bad", "tp": 3}, ROW), "--json")
    result = json.loads(done.stdout)
    assert ([run["id"] for run in result["runs"]], result["skipped"][0]["id"]) == (["mine"], "bad")
    assert "line 2: tp 3" in done.stderr
    assert "'layers' is blank" in cli("forecast", "--runs", table({**ROW, "layers": ""}), status=2).stderr


def test_the_page_never_replaces_the_table(cli, table, tmp_path):
    assert "would overwrite" in cli("forecast", "--runs", table(ROW), "--html", "./runs.csv", status=2).stderr
    assert (tmp_path / "runs.csv").read_text().startswith("id,")


def test_published_runs_are_forecast_within_a_tenth(forecast, sample):
    result = forecast("--runs", sample("training-runs.csv"))
    assert result["skipped"] == []
    assert result["error"]["runs"] > 200
    assert result["error"]["mean"] < 0.10
    assert all(run["fits"] for run in result["runs"] if run["measured"])
