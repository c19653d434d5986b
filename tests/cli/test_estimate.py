import json

import pytest

CLASSIC = ["--gpu", "h100", "--model", "classic"]


@pytest.mark.parametrize(
    ("sizes", "tile", "split_k", "warps", "time_us", "bound"),
    [
        ("4096x4096x4096", "128x128x64", 1, 4, 271.758, "memory"),
        ("4096x4096x4096", "128x256x64", 1, 8, 255.045, "compute"),
        ("16x4096x4096", "64x128x64", 4, 4, 12.788, "memory"),
    ],
)
def test_classic_gives_the_check_values(cli, sizes, tile, split_k, warps, time_us, bound):
    done = cli("estimate", sizes, *CLASSIC, "--tile", tile, "--split-k", split_k, "--warps", warps, "--json")
    answer = json.loads(done.stdout)
    assert answer["time_us"] == pytest.approx(time_us, abs=5e-4)
    assert answer["bound"] == bound


def test_classic_says_why_it_would_prune_a_config(cli):
    done = cli("estimate", "4096x4096x4096", *CLASSIC, "--tile", "256x256x64", "--stages", 4)
    assert "needs 256 KiB of shared memory; this GPU allows 227 KiB" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["64x64x64", "--gpu", "h900"], "h900"),
        (["64x64x64", *CLASSIC, "--tile", "128x128"], "--tile takes 3 positive sizes"),
        (["64x64x64", *CLASSIC, "--stages", "0"], "stages must be positive"),
        (["64x64x64", *CLASSIC, "--dtype", "fp64"], "fp64"),
        (["llama-3.1-8b", *CLASSIC], "takes one product"),
    ],
)
def test_bad_input_is_named(cli, arguments, cause):
    assert cause in cli("estimate", *arguments, status=2).stderr
