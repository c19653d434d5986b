"""`python -m benchmarks`: its timing, its checks, its output, and every suite on small cases."""

import json
import os
from dataclasses import replace
from types import SimpleNamespace

import pretend_gpu
import pytest
import torch
import torch.nn.functional as F
from mhc_reference import host_launch

import warpwright as ww
from benchmarks import __main__ as command
from benchmarks import gemm, layers, moe, peers, roofline, runner, timing
from benchmarks.case import OURS, PYTORCH, Candidate, Case, Setup, Suite
from benchmarks.measure import add_times, compare
from benchmarks.results import PEERS, TUNED, UNTUNED, Results
from benchmarks.suites import SUITES

ONES = torch.ones(4)


@pytest.fixture
def gpu(monkeypatch):
    return pretend_gpu.install(monkeypatch)


def taking(gpu, name, time_us, factor=1.0, variant=""):
    def call(_copy):
        gpu.now_us += time_us
        return ONES * factor

    return Candidate(name, call, lambda: ONES, variant)


def test_a_clock_that_keeps_falling_favours_nobody(gpu):
    def step():
        gpu.now_us += 1000 + gpu.now_us / 1000

    first, second = timing.take_turns(gpu, timing.GRAPH, [step, step])
    assert min(first) > 1100  # the warm-up is left out
    assert sum(first) == pytest.approx(sum(second), rel=1e-5)


@pytest.mark.parametrize("method", [timing.GRAPH, timing.SUSTAINED, timing.EAGER, timing.HOST])
def test_times_are_for_one_call(gpu, method):
    case = Case(taking(gpu, PYTORCH, 300), taking(gpu, OURS, 200), copies=3)
    theirs, ours = compare(gpu, method, case, [case.ours])
    assert (theirs["p50_us"], ours["p50_us"], ours["speedup"]) == pytest.approx((300, 200, 1.5))


def test_figures_are_medians_over_the_repeats():
    rows = [{}, {}]
    add_times(rows, [[[10, 10], [20, 20]], [[12, 12], [24, 24]], [[11, 11], [99, 99]]], calls=2)
    assert rows[1] == {"p50_us": 12, "spread": 0, "speedup": 0.5, "samples": 6, "repeats_us": [10, 12, 49.5]}


@pytest.mark.parametrize("factor", [1.01, float("nan")])
def test_a_wrong_result_is_not_timed(gpu, factor):
    case = Case(taking(gpu, PYTORCH, 300), taking(gpu, OURS, 200, factor))
    _, ours, peer = compare(gpu, timing.GRAPH, case, [case.ours, taking(gpu, "peer", 600)])
    assert (ours["check"], "p50_us" in ours) == ("failed", False)
    assert peer["speedup"] == pytest.approx(0.5)


def test_a_graph_that_does_nothing_fails(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "capture", lambda step: (lambda: None, step()))
    case = Case(taking(gpu, PYTORCH, 300), taking(gpu, OURS, 200))
    assert [row["check"] for row in compare(gpu, timing.GRAPH, case, [case.ours])] == ["failed"] * 2


@pytest.fixture
def run_command(gpu, monkeypatch, tmp_path):
    """Runs the command on one suite, whose case (size,) takes PyTorch 400 µs, and us `size` when tuned."""

    def build(setup, size):
        if size < 0:
            raise KeyboardInterrupt
        ours = taking(gpu, OURS, size if setup.backend == "native" else 500 * size // size)
        tilings = [taking(gpu, "Triton", us, variant=str(us)) for us in (1600, 800) if setup.peers]
        return Case(taking(gpu, PYTORCH, 400), ours, tilings)

    pretend_gpu.announce(monkeypatch)
    monkeypatch.setattr(command, "Gpu", lambda: gpu)
    monkeypatch.setitem(peers.PEERS, "triton", peers.Peer("Triton", "torch", object))
    monkeypatch.setitem(peers.PEERS, "deepgemm", peers.Peer("DeepGEMM", "absent", lambda: 1 / 0))

    def run(sizes, *flags):
        suite = Suite("a title", build, [(size,) for size in sizes], peers=("triton", "deepgemm"))
        monkeypatch.setitem(SUITES, "decode", suite)
        return command.main(["--suites", "decode", "--commit", "abc1234", "--out", str(tmp_path), *flags])

    return run


def test_the_table_names_the_card_the_commit_and_the_losses(run_command, tmp_path, capsys):
    assert run_command([100, 400]) == 0
    printed = capsys.readouterr().out
    assert printed == (tmp_path / "results.md").read_text()
    assert printed.startswith("Pretend H100, commit `abc1234`; warpwright ")
    assert "| a title | 2.00 | 1.00 | **0.800** | **0.800** |" in printed
    assert "| 100 | 400.0 | 100.0 (4.00) | 500.0 (**0.800**) | 800.0 (**0.500**) |" in printed
    assert "DeepGEMM did not run: `ZeroDivisionError" in printed

    saved = json.loads((tmp_path / "results.json").read_text())
    assert (saved["format"], saved["version"], saved["complete"]) == ("warpwright-benchmarks", 1, True)
    assert [each["column"] for each in saved["comparisons"][::2]] == [UNTUNED, TUNED, PEERS]
    with pytest.raises(SystemExit, match="earlier run"):
        run_command([100])


def test_the_roofline_is_the_slower_of_bytes_and_flops(run_command, gpu, monkeypatch, tmp_path, capsys):
    def build(_setup, least_bytes, flops):
        return Case(taking(gpu, PYTORCH, 400), taking(gpu, OURS, 100), work=(least_bytes, flops))

    monkeypatch.setattr(roofline, "copy_rate", lambda _: 10)
    monkeypatch.setattr(roofline, "product_rate", lambda _: 20)
    monkeypatch.setitem(SUITES, "moe", Suite("a title", build, [(900, 200), (100, 800)]))
    assert command.main(["--suites", "moe", "--columns", UNTUNED, "--out", str(tmp_path)]) == 0
    assert capsys.readouterr().out.endswith(
        "| MxNxK | PyTorch | Untuned | Untuned, share of the roofline |\n|---|--:|--:|--:|\n"
        "| 900x200 | 400.0 | 100.0 (4.00) | 0.90 |\n"
        "| 100x800 | 400.0 | 100.0 (4.00) | 0.40 |\n"
        "| geometric mean |  | 4.00 | 0.60 |\n"
    )


def test_a_blocks_work_counts_the_chosen_experts_alone(host):
    weights = 2 * 3 * 32 * 64
    assert moe.forward(Setup("cpu", most_copies=2), 1, 8, 2, 32, 64).work == (2 * weights, 2 * weights)


def test_a_case_that_raises_is_named_and_fails_the_command(run_command, capsys):
    assert run_command([0, 100], "--columns", UNTUNED, "--peers") == 1
    printed = capsys.readouterr().out
    assert "| a title | **0.800** (1 of 2 cases) | **0.800** |" in printed
    assert "`decode` 0, untuned: warpwright has no time: `ZeroDivisionError" in printed


def test_a_cut_run_keeps_what_it_measured(run_command, tmp_path):
    store = os.environ["WARPWRIGHT_STORE"]
    with pytest.raises(KeyboardInterrupt):
        run_command([100, -1])
    saved = json.loads((tmp_path / "results.json").read_text())
    assert (saved["complete"], [each["case"] for each in saved["comparisons"]]) == (False, ["100"])
    assert "did not finish" in (tmp_path / "results.md").read_text()
    assert os.environ["WARPWRIGHT_STORE"] == store


def test_without_a_gpu_the_command_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="need a Hopper GPU"):
        command.main(["--out", str(tmp_path)])


def test_a_rotation_outgrows_the_l2_and_a_large_product_has_two_copies():
    setup = Setup("cpu")
    assert setup.copies(2 * 4096**2, 2 * 16 * 4096**2) == 60
    assert setup.copies(2 * 28672 * 4096, 2 * 8192 * 28672 * 4096) == 2


def shrunk(suite):
    """Each kind of case once, at sizes that the stand-ins manage."""
    sizes = {
        gemm.linear: (8, 32, 32),
        gemm.grouped: (3, 24, 32, 32),
        moe.forward: (5, 4, 2, 32, 64),
        moe.forward_mxfp4: (5, 4, 2, 32, 64),
        moe.training_step: (5, 4, 2, 32, 64),
        layers.forward: (1, 1, 3),
        SUITES["mhc"].build: (6, 64),
        SUITES["host"].build: (1, 32, 32),
    }.get(suite.build, (32, 128, 128))
    cases = dict.fromkeys((*(word for word in case if isinstance(word, str)), *sizes) for case in suite.cases)

    def build(setup, *arguments):
        setup.most_copies = min(setup.most_copies, 2)
        return suite.build(setup, *arguments)

    return replace(
        suite, build=build, cases=list(cases), method=timing.Method(suite.method.clock, 2, warm_up_us=0)
    )


def scaled_mm(a, b, a_scale, b_scale, out_dtype):
    return ((a.float() * a_scale) @ (b.float() * b_scale)).to(out_dtype)


def block_scaled_mm(a, b, a_scale, _a_recipe, b_scale, _b_recipe, output_dtype):
    assert (a_scale.stride(0), b_scale.stride(0), len(b_scale) % 4) == (1, 1, 0)
    b_scale = b_scale.repeat_interleave(128, 0).repeat_interleave(128, 1)[: len(b)]
    return scaled_mm(a, b, a_scale.repeat_interleave(128, 1), b_scale, output_dtype)


@pytest.fixture
def any_gpu(hopper_or_host, monkeypatch):
    if hopper_or_host == "cuda":
        return timing.Gpu()
    monkeypatch.setattr(ww._core, "mhc_launch", host_launch)
    monkeypatch.setattr(torch, "_scaled_mm", scaled_mm)
    monkeypatch.setattr(F, "scaled_mm", block_scaled_mm)
    return pretend_gpu.install(monkeypatch, reading_us=10)


@pytest.mark.parametrize(
    "name", [name for name in SUITES if name not in ("training", "loss", "mhc-training")]
)  # which have files of their own
def test_every_suite_passes_its_checks(name, any_gpu, monkeypatch):
    small = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    monkeypatch.setattr(layers, "LLAMA", layers.LLAMA | small)
    suite = shrunk(SUITES[name])
    # Tuning on a GPU takes seconds a case, and one suite shows that it works.
    tuned = any_gpu.device == "cpu" or name == "decode" or suite.tuned_only
    columns = [UNTUNED] * (not suite.tuned_only) + [TUNED] * tuned
    with any_gpu.stream():
        found = list(runner.run(any_gpu, runner.Request({name: suite}, columns, [], 2), Results("", "", {})))
    assert [row for each in found for row in each.failures()] == []
    assert len(found) == len(suite.cases) * len(columns)
    assert all(each.rows[1]["name"] == OURS and each.rows[1]["speedup"] > 0 for each in found)


def test_tuning_ahead_tunes_our_kernels_alone_on_one_copy(gpu):
    seen = []

    def build(setup, size):
        def call(_copy):
            seen.append((size, setup.backend, setup.most_copies, ww._settings.current(ONES).tune))

        return Case(None, Candidate(OURS, call, None))

    runner._tune_ahead(gpu, Suite("", build, [(1,), (2,)]), threads=2)
    assert sorted(seen) == [(1, "native", 1, True), (2, "native", 1, True)]


def test_peers_get_the_operands_that_their_libraries_take(host, monkeypatch):
    def fp8_gemm_nt(x, weight, out):
        out.copy_(ww.scaled_linear(x[0], weight[0], x[1], weight[1]))

    def linear(x, weight, out, tiling=None):
        out.copy_(F.linear(x, weight))

    loaded = {
        "triton": SimpleNamespace(linear=linear, tilings_for=lambda _: ["narrow", "wide"]),
        "deepgemm": SimpleNamespace(bf16_gemm_nt=linear, fp8_gemm_nt=fp8_gemm_nt),
    }
    monkeypatch.setattr(F, "scaled_mm", block_scaled_mm)
    gpu = pretend_gpu.install(monkeypatch, reading_us=10)
    timed = []
    for suite in map(shrunk, (SUITES["decode"], SUITES["fp8-block"])):
        case = suite.build(Setup("cpu", peers=loaded), *suite.cases[0])
        timed += [row["name"] for row in compare(gpu, suite.method, case, case.peers)[1:] if "p50_us" in row]
    assert timed == ["Triton", "Triton", "DeepGEMM", "DeepGEMM"]
