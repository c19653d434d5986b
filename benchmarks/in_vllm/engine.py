"""One engine in a process of its own. Only that process imports vLLM."""

import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch.profiler import ProfilerActivity, profile

Text = list[int]
_Result = TypeVar("_Result")

ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # so that the profiler sees the model
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # tokens are chosen greedily
    "VLLM_DEEP_GEMM_WARMUP": "skip",  # it compiles for every token count, and few are used
}

_llm: Any = None


class Completion(NamedTuple):
    tokens: Text
    logprobs: list[float]


class Engine:
    """Runs this module's functions in the engine's process, whose output goes to `log`."""

    def __init__(self, folder: Path, log: Path, **options: Any) -> None:
        self.log = log
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._started = self._process.submit(_start, folder, log, options)

    def submit(self, function: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        self._started.result()
        return self._process.submit(function, *arguments)

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        return self.submit(function, *arguments).result()

    def said(self) -> list[str]:
        """The plug-in's lines in the log."""
        parts = (line.partition("] warpwright ") for line in self.log.read_text().splitlines())
        return [f"warpwright {rest}" for _, found, rest in parts if found]

    def close(self) -> None:
        """vLLM's own exit is slow, and there is nothing to save."""
        with suppress(BrokenExecutor):
            self._process.submit(os._exit, 0)
        self._process.shutdown()


def import_model(folder: Path) -> None:
    """Spares vLLM the subprocess in which it would inspect the class."""
    registry = import_module("vllm").ModelRegistry
    (name,) = json.loads((folder / "config.json").read_text())["architectures"]
    registry.register_model(name, registry.models[name].load_model_cls())


def _start(folder: Path, log: Path, options: dict[str, Any]) -> None:
    global _llm
    with log.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    os.environ.update(ENVIRONMENT)
    import_model(folder)
    _llm = import_module("vllm").LLM(
        str(folder),
        distributed_executor_backend=import_module(f"{__package__}.extensions").FileExecutor,
        skip_tokenizer_init=True,
        enable_prefix_caching=False,
        gpu_memory_utilization=0.01,  # what must be free. `kv_cache_memory_bytes` sets what is taken
        **options,
    )


def _generate(prompts: Sequence[Text], new: int, **options: int) -> Any:
    settings = import_module("vllm").SamplingParams(
        temperature=0, max_tokens=new, ignore_eos=True, detokenize=False, **options
    )
    return _llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], settings, use_tqdm=False)


def _chosen(tokens: Text, logprobs: Any) -> list[float]:
    return [place[token].logprob for token, place in zip(tokens, logprobs, strict=True)]


def complete(prompts: Sequence[Text], new: int) -> list[Completion]:
    outputs = (request.outputs[0] for request in _generate(prompts, new, logprobs=0))
    return [Completion(list(each.token_ids), _chosen(each.token_ids, each.logprobs)) for each in outputs]


def read(text: Text) -> list[float]:
    """The log-probability of each token after the first, with the text as a prompt."""
    return _chosen(text[1:], _generate([text], 1, prompt_logprobs=0)[0].prompt_logprobs[1:])


def wall_us(prompts: Sequence[Text], new: int) -> float:
    start = time.perf_counter()
    _generate(prompts, new)
    return 1e6 * (time.perf_counter() - start)


def busy_us(prompts: Sequence[Text], new: int) -> float:
    """How long the GPU ran any kernel. The profiler leaves later calls slower."""
    with profile(activities=torch.profiler.supported_activities() - {ProfilerActivity.CPU} or None) as run:
        _generate(prompts, new)
    on_gpu = (event for event in run.events() if event.device_type.name == "CUDA")
    return covered([(event.time_range.start, event.time_range.end) for event in on_gpu])


def covered(spans: Sequence[tuple[float, float]]) -> float:
    """Dependent launches overlap, so their times do not add up."""
    total, reached = 0.0, -float("inf")
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def launches() -> int:
    """Of warpwright's products."""
    if "warpwright" not in sys.modules:
        return 0
    counts = sys.modules["warpwright"].stats()
    return int(sum(counts[kind] for kind in ("hits", "neighbours", "misses")))


def weight_bytes() -> int:
    """What loading took, by vLLM's count. Some of its kernels hold weights outside the model's parameters."""
    return int(_llm.collective_rpc(lambda worker: worker.model_runner.model_memory_usage)[0])
