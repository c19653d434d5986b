import argparse
import sys
from pathlib import Path

import pytest

SHAPE = (3, 2, 16)


@pytest.fixture
def peers(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    import mhc_peers

    return mhc_peers


def rows_of(peers, source):
    rows = peers.measure_source("peer", source, SHAPE, list(peers.INPUTS), lambda *_: {"p50_us": 2.0}, "cpu")
    return {(row["operation"], row["direction"]): row for row in rows}


def test_a_sound_source_is_timed_and_summed(peers):
    rows = rows_of(peers, peers.SOURCES["pytorch"][2]())
    assert {row["check"] for row in rows.values()} == {"passed"}
    assert rows["sum", "backward"]["p50_us"] == 8
    assert rows["sum", "forward"]["tokens"] == 6


def test_a_transposed_matrix_fails_and_an_error_skips(peers):
    source = peers.SOURCES["pytorch"][2]()
    right = source.operators["post_mix"]
    source.operators["post_mix"] = lambda x, y, post, res: right(x, y, post, res.mT)
    source.operators["sinkhorn"] = lambda _: 1 / 0
    rows = rows_of(peers, source)
    assert rows["post_mix", "forward"]["check"] == "failed"
    assert "p50_us" not in rows["post_mix", "forward"]
    assert "ZeroDivisionError" in rows["sinkhorn", "backward"]["reason"]
    assert rows["sum", "forward"]["check"] == "skipped"
    assert rows["pre_mix", "backward"]["check"] == "passed"


@pytest.mark.parametrize("text", ["4096x7168", "1,2", "1,0,8", "1,-2,8"])
def test_a_bad_shape_is_refused(peers, text):
    with pytest.raises(argparse.ArgumentTypeError, match="SEQ,BATCH,HIDDEN"):
        peers.parse_shape(text)


@pytest.mark.gpu
def test_a_missing_library_is_named_and_the_rest_are_timed(peers, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "liger_kernel", None)
    arguments = ["--source", "liger", "--source", "pytorch", "--shape", "8,2,64", "--operator", "pre_mix"]
    monkeypatch.setattr(sys, "argv", ["mhc_peers", *arguments])
    monkeypatch.setattr(peers.torch.backends.cuda.matmul, "fp32_precision", "none")  # and put back afterwards
    assert peers.main() == 0
    printed = capsys.readouterr()
    assert "skipped Liger" in printed.err
    assert printed.out.count(" us\n") == 2
