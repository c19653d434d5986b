import csv
import json
import shutil
import subprocess

import pytest

SUITE = "h200-matmul-autotune"
NO_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}


def has_hopper():
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    return shutil.which(query[0]) and subprocess.run(query, capture_output=True).stdout.startswith(b"9.0")


needs_hopper = pytest.mark.skipif(not has_hopper(), reason="needs a Hopper GPU")


def dry_run(cli, *arguments):
    return json.loads(cli("bench", *arguments, "--dry-run", "--json", env=NO_GPU).stdout)


def kinds(shape):
    return {(candidate["schedule"], candidate["variant"]) for candidate in shape["candidates"]}


def test_a_dry_run_lists_the_study_and_writes_nothing(cli, tmp_path):
    shapes = dry_run(cli, SUITE)["shapes"]
    sizes = [(512, 11008, 4096), (512, 4096, 11008), (4096, 4096, 4096)]
    wanted = [(*size, dtype) for dtype in ("bf16", "fp16") for size in sizes]
    assert [(shape["m"], shape["n"], shape["k"], shape["dtype"]) for shape in shapes] == wanted
    for shape in shapes:
        assert {("cuBLASLt", "baseline"), ("tiled", "group_m 1"), ("persistent", "4 waves")} <= kinds(shape)
    assert list(tmp_path.iterdir()) == []


def test_schedules_and_waves_choose_the_candidates(cli):
    (shape,) = dry_run(cli, "--schedules", "persistent", "--persistent-waves", "1,3,3", "4096x4096x4096")[
        "shapes"
    ]
    assert kinds(shape) == {("cuBLASLt", "baseline"), ("persistent", "1 wave"), ("persistent", "3 waves")}
    kernels = [candidate["kernel"] for candidate in shape["candidates"]]
    assert len(kernels) == len(set(kernels))


def test_a_schedule_far_behind_the_best_is_still_compared(cli):
    (shape,) = dry_run(cli, "--schedules", "stream-k", "512x4096x4096")["shapes"]
    assert "stream-k" in {schedule for schedule, _ in kinds(shape)}


def test_a_model_is_a_source(cli):
    shapes = dry_run(cli, "llama-3.1-8b", "--tokens", 16)["shapes"]
    assert (16, 4096, 14336) in [(shape["m"], shape["n"], shape["k"]) for shape in shapes]


def test_a_dry_run_says_where_there_is_no_baseline(cli):
    shapes = dry_run(cli, "mixtral-8x7b", "--tokens", 16, "--dtype", "e4m3")["shapes"]
    assert sum("experts" in shape for shape in shapes) == 2
    for shape in shapes:
        assert (("cuBLASLt", "baseline") in kinds(shape)) == ("experts" not in shape)
        assert ("no_cublaslt" in shape) == ("experts" in shape)


def test_the_fp8_suite_takes_weights_and_token_counts(cli):
    assert len(dry_run(cli, "fp8")["shapes"]) == 4
    shapes = dry_run(cli, "fp8", "--shape", "512x1024,512x1024", "--tokens", "1,16,512,4096")["shapes"]
    assert shapes == [{"n": 512, "k": 1024, "tokens": [1, 16, 512, 4096]}]


def test_operations_bring_their_own_problems(cli):
    every = dry_run(cli, "--ops", "all")["shapes"]
    assert {"gemm", "mhc", "quantize"} <= {shape["operation"] for shape in every}
    assert len({(shape["operation"], shape["problem"]) for shape in every}) == len(every)
    chosen = dry_run(cli, "--ops", "quantize,quantize")["shapes"]
    assert chosen == [shape for shape in every if shape["operation"] == "quantize"]


def test_a_dry_run_says_why_only_the_vendor_would_run(cli):
    done = cli("bench", "1x105x107", "--dry-run", env=NO_GPU)
    assert "cuBLASLt alone: our kernels need strides" in done.stdout
    assert "assumed: there is no GPU" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs a suite"),
        ([SUITE, "64x64x64"], "no other source"),
        ([SUITE, "--schedules", "tiled,fast"], "unknown schedule 'fast'"),
        ([SUITE, "--persistent-waves", "5"], "takes 1, 2, 3, 4, not 5"),
        ([SUITE, "--timer", "wall"], "unknown timer 'wall'"),
        ([SUITE, "--run-id", "../up"], "run id"),
        ([SUITE, "--run-id", "old"], "never overwritten"),
        ([SUITE, "--dtype", "e4m3"], "nothing to time"),
        ([SUITE, "--shape", "64x64"], "--shape is for the mhc and fp8 suites"),
        (["fp8", "--shape", "64x100"], "multiples of 16 bytes"),
        (["fp8", "--tokens", "0,16"], "at least 1, not 0"),
        (["fp8", "--scaling", "row"], "under every scaling"),
        (["mhc", "--shape", "64x60"], "multiple of 8"),
        (["mhc", "--timer", "graph"], "one method"),
        (["--ops", "all,softmax"], "unknown operation 'softmax': --ops takes all, gemm"),
        (["--ops", "all", "64x64x64"], "no source"),
        (["--ops", "all", "--tokens", "16"], "own problems"),
    ],
)
def test_bad_input_is_named_before_any_gpu_is_needed(cli, tmp_path, arguments, cause):
    (tmp_path / "runs" / "old").mkdir(parents=True)
    assert cause in cli("bench", *arguments, status=2, env=NO_GPU).stderr


def test_without_a_gpu_the_run_id_stays_free(cli, tmp_path):
    assert "warpwright: error" in cli("bench", SUITE, "--run-id", "first", status=1, env=NO_GPU).stderr
    assert not (tmp_path / "runs").exists()


@needs_hopper
@pytest.mark.parametrize("timer", ["graph", "kernel", "sync"])
def test_every_candidate_is_checked_and_timed(cli, tmp_path, timer):
    flags = ["--timer", timer, "--schedules", "persistent", "--repeats", 2, "--run-id", "run", "--json"]
    answer = json.loads(cli("bench", "512x4096x1024", "1x105x107", *flags).stdout)
    assert answer["complete"]
    with (tmp_path / "runs" / "run" / "gemm.csv").open() as file:
        *timed, skipped = csv.DictReader(file)
    assert {row["check"] for row in timed} == {"passed"}
    assert all(float(row["p50_us"]) > 0 for row in timed)
    assert (skipped["check"], skipped["m"]) == ("skipped", "1")
    watts = [1e6 * float(row["joules"]) / float(row["sustained_us"]) for row in timed if row["joules"]]
    assert len(watts) == (3 if timer == "graph" else 0)
    assert all(50 < each < 1000 for each in watts)


@needs_hopper
def test_without_ncu_the_run_stays_timing_only(cli, tmp_path):
    flags = ["--schedules", "tiled", "--repeats", 2, "--with-profiling", "--json"]
    answer = json.loads(cli("bench", "512x4096x1024", *flags, env={"PATH": str(tmp_path)}).stdout)
    assert answer["outcome"] is not None
    assert any("ncu is not on PATH" in limit for limit in answer["limits"])


@needs_hopper
def test_fp8_is_timed_and_judged_in_every_form(cli, tmp_path):
    flags = ["--shape", "1040x2064", "--tokens", "3,200", "--run-id", "run", "--json"]
    rows = json.loads(cli("bench", "fp8", *flags).stdout)["fp8"]
    assert [row["form"] for row in rows] == 2 * ["bf16", "tensor", "row", "block"]
    assert {row["check"] for row in rows} == {"passed"}
    for row in rows:
        assert row["time_us"] > 0
        assert (row["error"] > 0.01) == ("quantizing_speedup" in row) == (row["form"] != "bf16")
    assert (tmp_path / "runs" / "run" / "fp8.csv").exists()


@needs_hopper
def test_eight_bit_products_are_timed_with_or_without_a_baseline(cli):
    flags = ["--dtype", "e4m3", "--scaling", "block", "--schedules", "persistent", "--repeats", 2, "--json"]
    paired, alone = json.loads(cli("bench", "256x1024x1024", "255x1024x1024", *flags).stdout)["results"]
    assert paired["speedup"] > 0
    assert alone["time_us"] > 0
    assert "speedup" not in alone


@needs_hopper
def test_every_operation_is_checked_and_timed(cli, tmp_path):
    rows = json.loads(cli("bench", "--ops", "all", "--run-id", "run", "--json").stdout)["rows"]
    planned = dry_run(cli, "--ops", "all")["shapes"]
    assert [{key: row[key] for key in ("operation", "problem")} for row in rows] == planned
    assert all(row["check"] == "passed" and row["p50_us"] > 0 for row in rows)
    assert (tmp_path / "runs" / "run" / "rows.csv").exists()


@needs_hopper
def test_mhc_times_each_operator_both_ways(cli, tmp_path):
    cli("bench", "mhc", "--shape", "256x1024", "--run-id", "run")
    with (tmp_path / "runs" / "run" / "mhc.csv").open() as file:
        passed = {
            (row["operation"], row["direction"]) for row in csv.DictReader(file) if row["check"] == "passed"
        }
    operations = ["project", "sinkhorn", "pre_mix", "post_mix", "sum", "step"]
    assert passed == {(operation, way) for operation in operations for way in ("forward", "backward")}
