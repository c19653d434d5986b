"""Whole engines, compiled, each in a process of its own. On a GPU they also capture graphs."""

from contextlib import ExitStack, closing

import pytest
import torch
from expecting import expected

from benchmarks.in_vllm import engine

ON_THE_HOST = ["qwen2 fp8-tensor", "qwen3_moe gptq"]
ON_A_GPU = [
    *ON_THE_HOST,
    "llama bf16",
    "llama fp8-block",
    "llama int4",
    "llama gptq-order",
    "qwen2 awq",
    "qwen2_moe bf16",
    "qwen3_moe fp8-block",
    "gpt_oss mxfp4",
]
CASES = [
    *(pytest.param("cpu", name, id=f"cpu-{name}") for name in ON_THE_HOST),
    *(pytest.param("cuda", name, id=f"cuda-{name}", marks=pytest.mark.hopper) for name in ON_A_GPU),
]


def start(folder, log, **options):
    return engine.Engine(
        folder,
        log,
        additional_config={"warpwright": True},
        max_model_len=128,
        max_num_seqs=4,
        kv_cache_memory_bytes=1 << 24,
        compilation_config={"cudagraph_capture_sizes": [1, 4, 8]},
        **options,
    )


@pytest.fixture(scope="module")
def on_the_gpu(written, tmp_path_factory):
    """They start together, which takes little longer than one."""
    logs, folders = tmp_path_factory.mktemp("logs"), {name: written(name) for name in ON_A_GPU}
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("PRETEND_HOPPER")
            engines = {name: start(folder, logs / name) for name, folder in folders.items()}
        yield {name: stack.enter_context(closing(each)) for name, each in engines.items()}


def assert_close(got, want, name):
    """FP8 activations are rounded where there are many rows, and in vLLM's experts."""
    distance = (torch.as_tensor(got) - torch.as_tensor(want)).abs()
    assert distance.median() < (0.1 if "fp8" in name else 0.03)
    assert distance.max() < (
        0.5 if "moe" in name or "oss" in name or "fp8" in name else 0.1
    )  # a near tie of experts


def assert_serves(running, folder, name):
    prompt, logits = expected(folder)
    logprobs = logits.log_softmax(1)
    assert_close(running.call(engine.read, prompt), logprobs[range(len(prompt) - 1), prompt[1:]], name)
    # Three rows are padded to a graph of four, and the longest prompt has no graph.
    prompts = [prompt, prompt[:3], prompt * 9]
    for batch in (prompts[:1], prompts):
        completions = running.call(engine.complete, batch, 6)
        assert logprobs[-1, completions[0].tokens[0]] > logprobs[-1].max() - 0.2
        for text, (tokens, decoded) in zip(batch, completions, strict=True):
            assert_close(decoded, running.call(engine.read, text + tokens)[-6:], name)
    assert running.call(engine.launches) > 0
    (line,) = running.said()
    assert line.startswith("warpwright serves: linear")
    assert ("experts (" in line.partition("Left to")[0]) == ("moe" in name or "oss" in name)


@pytest.mark.parametrize(("device", "name"), CASES)
def test_a_compiled_engine_gives_the_checkpoints_logprobs(request, written, tmp_path, device, name):
    with ExitStack() as stack:
        if device == "cuda":
            running = request.getfixturevalue("on_the_gpu")[name]
        else:
            running = stack.enter_context(closing(start(written(name), tmp_path / "log")))
        stack.callback(lambda: print(running.log.read_text()[-5000:]))
        assert_serves(running, written(name), name)
        assert "torch.compile took" in running.log.read_text()


def test_the_next_engine_loads_what_the_first_compiled(written, tmp_path):
    for log in (tmp_path / "first", tmp_path / "second"):
        with closing(start(written("llama bf16"), log)) as running:
            assert_serves(running, written("llama bf16"), "llama bf16")
    assert "Directly load" in log.read_text()


def test_a_graph_of_layers_that_were_handed_back_is_not_loaded_for_ours(written, tmp_path):
    name = "llama gptq-order"
    with closing(start(written(name), tmp_path / "dummy", load_format="dummy")) as running:
        running.call(engine.launches)  # waits for it to start
        assert "to vLLM after all" in running.said()[1]
    with closing(start(written(name), tmp_path / "real")) as running:
        assert_serves(running, written(name), name)
    assert "Directly load" not in running.log.read_text()
