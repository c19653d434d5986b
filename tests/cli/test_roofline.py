import json

import pytest


@pytest.fixture
def roofline(cli):
    def run(*flags, model="llama-3.1-8b"):
        rows = json.loads(cli("roofline", model, "--gpu", "h100", *flags, "--json").stdout)["operations"]
        assert [row["total_us"] for row in rows] == sorted((row["total_us"] for row in rows), reverse=True)
        return rows

    return run


def only(rows, **wanted):
    (row,) = (row for row in rows if wanted.items() <= row.items())
    return row


def test_a_cube_has_a_third_of_its_size_as_intensity(roofline):
    row = only(roofline("--seq-len", 4096), shape="4096x4096x4096")
    assert (row["bound"], row["count"], round(row["ridge"])) == ("compute", 32, 295)
    assert row["intensity"] == pytest.approx(4096 / 3)
    assert row["least_us"] == pytest.approx(2 * 4096**3 / 989e6)


def test_decoding_is_bound_by_the_weights_and_the_cache(roofline):
    rows = roofline("--seq-len", 4096, "--batch", 16, "--decode")
    assert {row["bound"] for row in rows} == {"memory"}
    assert only(rows, name="attention")["bytes"] == pytest.approx(16 * 4096 * 2 * 8 * 128 * 2, rel=0.01)


def test_one_token_reads_only_its_own_experts(roofline):
    rows = roofline("--seq-len", 128, "--decode", model="mixtral-8x7b")
    assert only(rows, shape="2 of 1x4096x14336")["bytes"] == pytest.approx(2 * 4096 * 14336 * 2, rel=0.01)


def test_unlike_layers_have_rows_of_their_own(roofline):
    rows = [row for row in roofline("--seq-len", 8192, model="gpt-oss-20b") if row["name"] == "attention"]
    assert [(row["layer"], row["count"]) for row in rows] == [("MoE layer", 12), ("windowed MoE layer", 12)]


def test_training_adds_both_gradients_of_a_ranks_share(roofline):
    shapes = {row["shape"] for row in roofline("--seq-len", 512, "--tp", 2, "--training")}
    assert {"512x3072x4096", "512x4096x3072", "3072x4096x512"} <= shapes
