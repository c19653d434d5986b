"""`tune MODEL --tp N` lists each product that the plug-in calls. `test_shards.py` has two ranks."""

import host_core
import pytest
from loading import configure, load
from tuning import listed


def called(folder, counts):
    worker = load(folder)
    host_core.take_launched()
    for count in counts:
        worker.logits([1] * count)
    return host_core.take_launched()


@pytest.mark.parametrize(
    "name",
    [
        "qwen2 bf16",
        "gemma2 bf16",
        "llama fp8-block",
        "llama fp8-row",
        "qwen2 fp8-tensor",
        "llama gptq-order",
        "awq",
        "qwen2_moe bf16",
        "qwen3_moe int4",
        "gpt_oss bf16",
        "mxfp4",
    ],
)
def test_at_given_token_counts(written, cli, name):
    products = listed(cli, written(name), "--tp", 1, "--tokens", "1,3,72")
    ran = called(written(name), (1, 3, 72))
    assert len(ran) >= 12
    assert ran <= products.keys()
    assert {shape for shape, label in products.items() if "(vLLM)" in label} <= ran


@pytest.mark.parametrize("form", ["fp8-block", "fp8-row", "fp8-tensor"])
def test_fp8_experts(written, cli, form):
    folder = written(f"qwen3_moe {form}")
    assert called(folder, (1, 4)) <= listed(cli, folder, "--tp", 1, "--tokens", "1,4").keys()


def test_by_default_at_every_size_that_vllm_captures(written, cli):
    folder = written("ct-int4")
    config = configure(folder, enforce_eager=False, max_num_seqs=1024, max_num_batched_tokens=8192)
    sizes = config.compilation_config.cudagraph_capture_sizes
    assert (sizes[0], sizes[-1]) == (1, 512)
    products = listed(cli, folder, "--tp", 1)
    forms = {shape.split(" ")[0].partition("x")[2] for shape in called(folder, (1,))}
    assert {f"{size}x{form}" for size in sizes for form in forms} <= {
        shape.split(" ")[0] for shape in products
    }
    assert called(folder, (2, 24, 120)) <= products.keys()
