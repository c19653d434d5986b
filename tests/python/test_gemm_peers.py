import json
from pathlib import Path

import pytest
import torch

SCRIPTS = Path(__file__).parents[2] / "scripts"
PROBLEM = {"m": 1200, "n": 264, "k": 136, "batch": 1, "dtype": "bf16", "layout": "nt"}


@pytest.fixture
def peers(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.syspath_prepend(SCRIPTS)
    import gemm_peers

    return gemm_peers


def make_run(folder, peers, **info):
    record = {"format": "warpwright-run", "version": 1, "timer": "graph", **info}
    (folder / "run.json").write_text(json.dumps(record))
    peers.run_folder.add_results(
        folder, "0", races=[{"problem": PROBLEM}, {"problem": {**PROBLEM, "bias": True}}]
    )


def test_the_check_fails_a_product_that_misses_a_row(peers):
    a, b = torch.randn(150, 40).half(), torch.randn(40, 24).half()
    exact = a.float() @ b.float()
    assert peers.check(lambda a, b, out: out.copy_(exact), a, b, exact) == {"check": "passed"}
    assert peers.check(lambda a, b, out: out[1:].copy_(exact[1:]), a, b, exact)["check"] == "failed"


def test_figures_are_medians_over_the_repeats(peers):
    rows = [{}, {}]
    peers.record(rows, [[[10, 10], [20, 20]], [[12, 12], [24, 24]], [[11, 11], [99, 99]]], flops=48_000_000)
    assert rows[1] == {
        "p50_us": 24,
        "spread": 0,
        "tflops": 2,
        "speedup": 0.5,
        "samples": 6,
        "repeats_us": [20, 24, 99],
    }


def test_refuses_what_is_no_run_or_was_measured_another_way(peers, tmp_path):
    with pytest.raises(ValueError, match="not a run folder"):
        peers.add_columns(tmp_path)
    make_run(tmp_path, peers, timer="sync", machine={"card": "A"})
    with pytest.raises(ValueError, match="--timer sync"):
        peers.add_columns(tmp_path)
    with pytest.raises(ValueError, match="measured on A, and this is B"):
        peers.run_folder.require_card(tmp_path, "B")


@pytest.mark.gpu
def test_adds_a_race_for_each_plain_product(peers, tmp_path):
    make_run(tmp_path, peers, machine={"card": torch.cuda.get_device_name()})
    peers.add_columns(tmp_path)
    (race,) = peers.run_folder.read_results(tmp_path, "races")[2:]
    finalists = {row["schedule"] for row in race["rows"] if row.get("repeats_us")}
    assert finalists == {"PyTorch", "Triton tiled", "Triton persistent"}
    assert {row["check"] for row in race["rows"]} == {"passed"}
    assert "leaves out 1" in peers.run_folder.read_results(tmp_path, "omitted")[0]
