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


def hopper(cli, sizes, *flags):
    return json.loads(cli("estimate", sizes, "--gpu", "h100", *flags, "--json").stdout)


def test_hopper_is_the_default_and_ranks_its_configs(cli):
    answer = hopper(cli, "8192x8192x8192")
    times_us = [config["time_us"] for config in answer["best"]]
    assert (answer["model"], answer["bound"]) == ("hopper", "tensor")
    assert len(times_us) > 1
    assert times_us == sorted(times_us)
    assert answer["time_us"] == times_us[0] > 2 * 8192**3 / 989e6
    assert hopper(cli, "1x28672x4096")["bound"] == "HBM"


def test_hopper_keeps_to_the_settings_given(cli):
    assert "split4" in hopper(cli, "256x4096x4096", "--split-k", 4)["config"]
    answer = hopper(cli, "512x512x8192", "--tile", "128x128x64", "--split-k", 4, "--warps", 4, "--stages", 3)
    for config in answer["best"]:
        words = config["config"].split()
        assert {"128x128x64", "s3", "w1", "split4"} <= set(words)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["4096x4096x4096", "--gpu", "h100", "--tile", "128x256x64", "--stages", 6], "KiB of shared memory"),
        (["4096x4096x4096", "--gpu", "h100", "--tile", "256x256x64"], "registers"),
        (["4096x4096x4096", "--gpu", "h100", "--warps", 6], "groups of four"),
        (["4096x4096x4096", "--gpu", "a100"], "compute capability 9.0"),
        (["64x64x64", "--gpu", "h900"], "h900"),
        (["64x64x64", *CLASSIC, "--tile", "128x128"], "--tile takes 3 positive sizes"),
        (["64x64x64", *CLASSIC, "--stages", "0"], "stages must be positive"),
        (["64x64x64", *CLASSIC, "--dtype", "fp64"], "fp64"),
        (["llama-3.1-8b", *CLASSIC], "takes one product"),
    ],
)
def test_bad_input_is_named(cli, arguments, cause):
    assert cause in cli("estimate", *arguments, status=2).stderr
