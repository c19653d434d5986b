"""Two engines with the same weights, of which one has the plug-in."""

import json
import random
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.in_vllm import engine
from benchmarks.in_vllm.engine import Engine, Text

SIDES = STOCK, OURS = "vLLM", "warpwright"
# What rounding may move a log-probability by, beyond twice what vLLM's own move between decoding a text and
# reading it. vLLM casts the activations of FP8 layers, which the plug-in does only for many tokens.
ALLOWANCES = {"FP8": 0.15}
USUAL_ALLOWANCE = 0.03
MOST_DIFFERENCE = (
    0.7  # half that of two unrelated models. All three are shares of the deviation over a prompt
)
ROWS_READ = 4


class Sizes(NamedTuple):
    batches: tuple[int, ...] = (1, 32)
    prompt: int = 512
    steps: int = 128
    few_steps: int = 32  # for the check and the profile
    repeats: int = 3


def _distance(left: list[float], right: list[float]) -> float:
    """The root of the mean square."""
    return float((torch.tensor(left) - torch.tensor(right)).square().mean().sqrt())


class Pair:
    """Both engines start at once. `warm_up` waits for them."""

    def __init__(self, config: dict[str, Any], form: str, sizes: Sizes, folder: Path) -> None:
        self._form, self._sizes = form, sizes
        draw = random.Random(0).choices
        self._prompts = [draw(range(config["vocab_size"]), k=sizes.prompt) for _ in range(max(sizes.batches))]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(config))
        length = sizes.prompt + sizes.steps + 1
        token_bytes = 4 * config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"]
        self.engines = {
            side: Engine(
                folder,
                folder / f"{side}.log",
                additional_config={"warpwright": side == OURS},
                load_format="random",
                max_model_len=length,
                max_num_seqs=len(self._prompts),
                max_num_batched_tokens=max(length, len(self._prompts) * sizes.prompt),
                kv_cache_memory_bytes=len(self._prompts) * (length + 64) * token_bytes,  # with whole blocks
                compilation_config={"cudagraph_capture_sizes": [*sizes.batches, sizes.prompt]},
            )
            for side in SIDES
        }

    def warm_up(self) -> None:
        for batch in self._sizes.batches:
            calls = [each.submit(engine.wall_us, self._prompts[:batch], 4) for each in self.engines.values()]
            for call in calls:
                call.result()
        served = [side for side, each in self.engines.items() if each.call(engine.launches)]
        if served != [OURS]:
            raise RuntimeError(f"warpwright's products ran in {served or 'neither engine'}")

    def _decoded_and_read(self, side: str, batch: int) -> tuple[list[float], list[float]]:
        """The log-probabilities of what one side decodes: its own, and those of vLLM reading that text."""
        new = self._sizes.few_steps
        prompts: list[Text] = [prompt[:-new] for prompt in self._prompts[:batch]]
        rows = list(zip(prompts, self.engines[side].call(engine.complete, prompts, new), strict=True))
        decoded, read = [], []
        for prompt, completion in rows[:: -(-batch // ROWS_READ)]:
            decoded += completion.logprobs
            read += self.engines[STOCK].call(engine.read, prompt + completion.tokens)[-new:]
        return decoded, read

    def check(self, batch: int) -> dict[str, Any]:
        """Two right texts part at a near tie, so vLLM reads ours, and no texts are compared."""
        stock, ours = (self.engines[side].call(engine.read, self._prompts[batch - 1]) for side in SIDES)
        deviation = float(torch.tensor(stock).std())
        own, decoding = (_distance(*self._decoded_and_read(side, batch)) / deviation for side in SIDES)
        prefill = _distance(stock, ours) / deviation
        limit = min(2 * own + ALLOWANCES.get(self._form, USUAL_ALLOWANCE), MOST_DIFFERENCE)
        passed = decoding <= limit and prefill <= limit  # which a NaN does not
        return {"passed": passed, "decoding": decoding, "prefill": prefill, "stock": own, "limit": limit}

    def time(self, batch: int) -> dict[str, dict[str, float]]:
        """The sides take turns. A step is what further tokens add to a call for one."""
        prompts, steps = self._prompts[:batch], self._sizes.steps
        samples: dict[tuple[str, int], list[float]] = {}
        for repeat in range(self._sizes.repeats):
            for side in SIDES[:: (-1) ** repeat]:
                for new in (1, 1 + steps):
                    took_us = self.engines[side].call(engine.wall_us, prompts, new)
                    samples.setdefault((side, new), []).append(took_us)
        median = {key: statistics.median(times) for key, times in samples.items()}
        return {
            "step_us": {side: (median[side, 1 + steps] - median[side, 1]) / steps for side in SIDES},
            "prefill_us": {side: median[side, 1] for side in SIDES},
        }

    def profile(self, batch: int) -> dict[str, float]:
        """A step's time on the GPU, which the host may hide."""
        prompts, steps = self._prompts[:batch], self._sizes.few_steps
        return {
            side: (each.call(engine.busy_us, prompts, 1 + steps) - each.call(engine.busy_us, prompts, 1))
            / steps
            for side, each in self.engines.items()
        }

    def close(self) -> None:
        for each in self.engines.values():
            each.close()
