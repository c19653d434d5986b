"""`tune`, `store` and `doctor` as a machine without a GPU sees them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

SHAPES = ["1x256x512", "16x256x512", "4x512x256", "1x105x107"]


@pytest.fixture(scope="module")
def no_gpu(tmp_path_factory):
    return {"CUDA_VISIBLE_DEVICES": "", "WARPWRIGHT_CACHE": str(tmp_path_factory.mktemp("cache"))}


def sizes(result):
    return [f"{row['m']}x{row['n']}x{row['k']}" for row in result["results"]]


def test_without_a_gpu_the_plan_is_predicted_compiled_and_not_stored(cli, tmp_path, no_gpu):
    result = json.loads(cli("tune", *SHAPES, "--json", env=no_gpu).stdout)
    assert result["measured"] is False
    assert sizes(result) == SHAPES
    assert all(row["time_us"] > 0 and "speedup" not in row for row in result["results"])
    assert ["cuBLASLt" in row["winner"] for row in result["results"]] == [False, False, False, True]
    assert list(Path(no_gpu["WARPWRIGHT_CACHE"]).glob("*.cubin"))
    assert not (tmp_path / "store").exists()
    assert "not measured" in cli("tune", SHAPES[0], env=no_gpu).stdout


def test_a_models_total_is_weighted_by_count(cli, no_gpu):
    result = json.loads(cli("tune", "llama-3.1-8b", "--tokens", 1, "--json", env=no_gpu).stdout)
    rows = result["results"]
    assert {(row["n"], row["k"]): row["count"] for row in rows if row["count"]}[28672, 4096] == 32
    assert any(row.get("activation") == "swiglu" for row in rows)
    assert result["total_time_us"] == pytest.approx(sum(row["count"] * row["time_us"] for row in rows))


def test_tp_adds_the_products_of_vllm(cli, no_gpu):
    def token_counts(*flags):  # for this card nothing is compiled
        table = cli("tune", "llama-3.1-8b", "--gpu", "a100", *flags, env=no_gpu).stdout
        return {int(rows) for rows in re.findall(r"^gate_up \(vLLM\) +(\d+)x14336x4096", table, re.MULTILINE)}

    assert token_counts("--tp", 2) >= {2, 4, 8, 24, 248, 256, 272, 496}
    assert token_counts("--tp", 2, "--tokens", "3,40") == {3, 40}
    assert token_counts("--tp", 2, "--tokens", 3, "--training") == set()
    assert "vLLM" not in cli("tune", "llama-3.1-8b", "--gpu", "a100", env=no_gpu).stdout


def test_what_neither_backend_takes_is_skipped_with_the_reason(cli, no_gpu):
    flags = ["--tokens", 4, "--dtype", "e4m3", "--scaling", "block", "--backend", "cublaslt", "--json"]
    result = json.loads(cli("tune", "mixtral-8x7b", *flags, env=no_gpu).stdout)
    assert {(row["m"], row["scaling"], row["winner"]) for row in result["results"]} == {
        (4, "block", "cuBLASLt default")
    }
    assert [(row["m"], row["experts"], row.get("activation")) for row in result["untuned"]] == [
        (8, 8, None),
        (8, 8, "swiglu"),
        (8, 8, None),
    ]
    assert all("no grouped product" in row["reason"] for row in result["untuned"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["8x8x8", "--budget", 0], "budget of 0 s"),
        (["8x8x8", "--backend", "triton"], "'triton'"),
        (["8x8x8", "--gpu", "h1000"], "h1000"),
        (["8x8x8", "--sm-limit", -4], "-4"),
        (["8x8x8", "--dtype", "fp4"], "fp4"),
        (["8x-8x8"], "8x-8x8"),
        (["llama-3.1-8b", "--tp", 7], "7"),
    ],
)
def test_bad_input_is_named_and_leaves_the_store_alone(cli, tmp_path, no_gpu, arguments, cause):
    assert cause in cli("tune", *arguments, status=2, env=no_gpu).stderr
    assert not (tmp_path / "store").exists()


def test_ranks_under_torchrun_share_the_products_out(tmp_path, no_gpu):
    program = os.environ.get("WARPWRIGHT_CLI", str(ROOT / "build" / "warpwright"))
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launcher += ["--log-dir", tmp_path, "--redirects=1", "--no-python"]
    subprocess.run([*launcher, program, "tune", *SHAPES, "--json"], env={**os.environ, **no_gpu}, check=True)
    shares = [json.loads(log.read_text()) for log in tmp_path.rglob("stdout.log")]
    assert sorted(share["rank"] for share in shares) == [0, 1, 2]
    assert all(sizes(share) for share in shares)
    assert sorted(size for share in shares for size in sizes(share)) == sorted(SHAPES)


def test_srun_gives_ranks_and_a_batch_script_does_not(cli, no_gpu):
    def share(**variables):
        return sizes(json.loads(cli("tune", *SHAPES, "--json", env={**no_gpu, **variables}).stdout))

    assert share(SLURM_PROCID="0", SLURM_NTASKS="2") == SHAPES
    assert len(share(SLURM_PROCID="1", SLURM_STEP_NUM_TASKS="2")) == 2
    assert "RANK is 2" in cli("tune", "8x8x8", status=2, env={"RANK": "2", "WORLD_SIZE": "2"}).stderr


def test_the_first_formats_store_opens_and_merges(cli):
    fixture = ROOT / "tests" / "fixtures" / "store-v1"
    listed = json.loads(cli("store", "list", "--store", fixture, "--json").stdout)["records"]
    assert len(listed) == len(list(fixture.glob("records/*/*.json"))) > 0
    assert all(row["time_us"] > 0 for row in listed)
    assert json.loads(cli("store", "merge", fixture, "--json").stdout)["copied"] == len(listed)
    assert json.loads(cli("store", "list", "--json").stdout)["records"] == listed
    assert listed[0]["label"] in cli("store", "list").stdout


def test_doctor_says_what_is_missing(cli, no_gpu):
    checks = {
        check["subject"]: check for check in json.loads(cli("doctor", "--json", env=no_gpu).stdout)["checks"]
    }
    assert not checks["driver"]["ok"]
    assert "driver" in checks["driver"]["detail"]
    assert checks["NVRTC"]["ok"]
    assert checks["shipped kernels"]["ok"]
