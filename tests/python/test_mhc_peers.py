import argparse
import json
import subprocess
import sys

import pretend_gpu
import pytest
import torch

from benchmarks import mhc_peers as peers
from benchmarks.case import Setup

SHAPE = (3, 2, 16)


@pytest.fixture(autouse=True)
def restore_precision():
    before = torch.backends.cuda.matmul.fp32_precision
    yield
    torch.backends.cuda.matmul.fp32_precision = before


def rows_of(source):
    rows = peers.measure_source("peer", source, SHAPE, list(peers.INPUTS), lambda *_: {"p50_us": 2.0}, "cpu")
    return {(row["operation"], row["direction"]): row for row in rows}


def test_the_compiled_source_loads_in_a_new_process():
    code = "from benchmarks import mhc_sources; print(*mhc_sources.compiled().operators)"
    assert "step" in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_a_sound_source_is_timed_and_summed():
    rows = rows_of(peers.SOURCES["pytorch"].load())
    assert {row["check"] for row in rows.values()} == {"passed"}
    assert rows["sum", "backward"]["p50_us"] == 8
    assert rows["sum", "forward"]["tokens"] == 6


def test_a_transposed_matrix_fails_and_an_error_skips():
    source = peers.SOURCES["pytorch"].load()
    right = source.operators["post_mix"]
    source.operators["post_mix"] = lambda x, y, post, res: right(x, y, post, res.mT)
    source.operators["sinkhorn"] = lambda _: 1 / 0
    rows = rows_of(source)
    assert rows["post_mix", "forward"]["check"] == "failed"
    assert "p50_us" not in rows["post_mix", "forward"]
    assert "ZeroDivisionError" in rows["sinkhorn", "backward"]["reason"]
    assert rows["sum", "forward"]["check"] == "skipped"
    assert rows["pre_mix", "backward"]["check"] == "passed"


@pytest.mark.parametrize("text", ["4096x7168", "1,2", "1,0,8", "1,-2,8"])
def test_a_bad_shape_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError, match="SEQ,BATCH,HIDDEN"):
        peers.parse_shape(text)


@pytest.mark.gpu
def test_a_missing_library_is_named_and_the_rest_are_timed(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "liger_kernel", None)
    arguments = ["--source", "liger", "--source", "pytorch", "--shape", "8,2,64", "--operator", "pre_mix"]
    monkeypatch.setattr(sys, "argv", ["mhc_peers", *arguments])
    assert peers.main() == 0
    printed = capsys.readouterr()
    assert "skipped Liger" in printed.err
    assert printed.out.count(" us\n") == 2


def test_rows_and_absent_libraries_are_added_to_a_run(monkeypatch, tmp_path):
    record = {"format": "warpwright-run", "version": 1, "machine": {"card": "Pretend H100"}}
    (tmp_path / "run.json").write_text(json.dumps(record))
    peers.run_folder.add_results(tmp_path, "0", mhc=[{"tokens": 6, "hidden": 16}])
    pretend_gpu.announce(monkeypatch)
    monkeypatch.setattr(peers, "Setup", lambda _: Setup("cpu"))
    monkeypatch.setattr(peers, "kernel_timer", lambda *_: lambda *_: {"p50_us": 2.0})
    monkeypatch.setitem(sys.modules, "liger_kernel", None)
    monkeypatch.setattr(sys, "argv", ["mhc_peers", str(tmp_path), "--source", "liger", "--source", "pytorch"])
    assert peers.main() == 0
    added = peers.run_folder.read_results(tmp_path, "mhc")[1:]
    assert {(row["source"], row["tokens"], row["check"]) for row in added} == {("PyTorch", 6, "passed")}
    assert peers.run_folder.read_results(tmp_path, "omitted")[0].startswith("Liger: ModuleNotFoundError")
