"""Tensor parallelism, in two processes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
from loading import load, parameter_bytes, run_rank
from tuning import listed

NAMES = [
    "llama bf16",
    "gemma2 bf16",
    "llama fp8-block",
    "llama fp8-row",
    "qwen2 fp8-tensor",
    "llama int4",
    "qwen2 int4-zeros",
    "llama gptq",
    "qwen2 awq",
    "qwen2_moe bf16",
    "gpt_oss bf16",
    "qwen3_moe int4",
    "qwen3_moe gptq",
    "qwen3_moe awq",
    "gpt_oss mxfp4",
]


@pytest.fixture(scope="module")
def ranks(written, tmp_path_factory):
    folders, meeting = [written(name) for name in NAMES], tmp_path_factory.mktemp("meeting")
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        results = pool.map(run_rank, range(2), [folders] * 2, [meeting] * 2)
        return dict(zip(NAMES, zip(*results, strict=True), strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_each_rank_multiplies_its_shard(ranks, written, cli, name):
    whole = parameter_bytes(load(written(name)))
    for error, held, products in ranks[name]:
        assert error < 0.02
        assert held < 0.6 * whole
        assert len(products) >= 4
        assert products <= listed(cli, written(name), "--tp", 2, "--tokens", 8).keys()
