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
# Our log-probabilities may differ from the reference's by so many times what vLLM's own do, and so much more,
# but by no more than half of what an unrelated model's do. All are shares of the deviation over a prompt.
FACTOR, ALLOWANCE, MOST_DIFFERENCE = 1.5, 0.03, 0.7
ROWS_READ = 4
ROUTED_SHARE = 0.25
NORMAL_MEDIAN = statistics.NormalDist().inv_cdf(0.75)  # of the magnitude


class Sizes(NamedTuple):
    batches: tuple[int, ...] = (1, 32)
    prompt: int = 512
    steps: int = 128
    few_steps: int = 32  # for the check and the profile
    repeats: int = 3  # with 0, nothing is timed by the clock


def _distance(left: list[float], right: list[float], is_routed: bool) -> float:
    """The root of the mean square.

    A near tie in a router moves a few tokens far. So with experts it is estimated from the median, unless a
    share of the whole is greater.
    """
    differences = torch.tensor(left) - torch.tensor(right)
    whole = differences.square().mean().sqrt()
    if not is_routed:
        return float(whole)
    return float(torch.maximum(differences.abs().median() / NORMAL_MEDIAN, ROUTED_SHARE * whole))


def _written(config: dict[str, Any], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


class Pair:
    """The engines start at once. `warm_up` waits for them.

    The reference is vLLM reading a text as a prompt. In FP8 it is a third engine, with the same values in 16
    bits: vLLM rounds activations there, and rounds the weights anew for DeepGEMM.
    """

    def __init__(self, config: dict[str, Any], form: str, sizes: Sizes, folder: Path) -> None:
        self._sizes, self._is_routed = sizes, "num_experts_per_tok" in config
        draw = random.Random(0).choices
        self._prompts = [draw(range(config["vocab_size"]), k=sizes.prompt) for _ in range(max(sizes.batches))]
        length = sizes.prompt + sizes.steps + 1
        token_bytes = 4 * config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"]

        def room(rows: int) -> dict[str, int]:
            return {
                "max_model_len": length,
                "max_num_seqs": rows,
                "max_num_batched_tokens": max(length, rows * sizes.prompt),
                "kv_cache_memory_bytes": rows * (length + 64) * token_bytes,  # with whole blocks
            }

        model = _written(config, folder)
        self.engines = {
            side: Engine(
                model,
                folder / f"{side}.log",
                additional_config={"warpwright": side == OURS},
                load_format="random",
                compilation_config={"cudagraph_capture_sizes": sorted({*sizes.batches, sizes.prompt})},
                **room(max(sizes.batches)),
            )
            for side in SIDES
        }
        self._reference = self.engines[STOCK]
        if form == "FP8":
            wide = {key: value for key, value in config.items() if key != "quantization_config"}
            model, log = _written(wide, folder / "reference"), folder / "reference.log"
            self._reference = Engine(model, log, load_format="widened", enforce_eager=True, **room(1))

    def warm_up(self) -> None:
        for batch in self._sizes.batches:
            calls = [each.submit(engine.wall_us, self._prompts[:batch], 4) for each in self.engines.values()]
            for call in calls:
                call.result()
        self._reference.call(engine.read, self._prompts[0])
        served = [side for side, each in self.engines.items() if each.call(engine.launches)]
        if served != [OURS]:
            raise RuntimeError(f"warpwright's products ran in {served or 'neither engine'}")

    def _decoded_and_read(self, side: str, batch: int) -> tuple[list[float], list[float]]:
        """The log-probabilities of what one side decodes: its own, and the reference's for that text."""
        new = self._sizes.few_steps
        prompts: list[Text] = [prompt[:-new] for prompt in self._prompts[:batch]]
        rows = list(zip(prompts, self.engines[side].call(engine.complete, prompts, new), strict=True))
        decoded, read = [], []
        for prompt, completion in rows[:: -(-batch // ROWS_READ)]:
            decoded += completion.logprobs
            read += self._reference.call(engine.read, prompt + completion.tokens)[-new:]
        return decoded, read

    def check(self, batch: int) -> dict[str, Any]:
        """Two right texts part at a near tie, so the reference reads each, and no texts are compared."""
        prompt = self._prompts[batch - 1]
        wanted = self._reference.call(engine.read, prompt)
        deviation = float(torch.tensor(wanted).std())
        stock, decoding = (
            _distance(*self._decoded_and_read(side, batch), self._is_routed) / deviation for side in SIDES
        )
        prefill = _distance(wanted, self.engines[OURS].call(engine.read, prompt), self._is_routed) / deviation
        limit = min(FACTOR * stock + ALLOWANCE, MOST_DIFFERENCE)
        passed = decoding <= limit and prefill <= limit  # which a NaN does not
        return {"passed": passed, "decoding": decoding, "prefill": prefill, "stock": stock, "limit": limit}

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

    def profile(self, batch: int) -> dict[str, dict[str, float]]:
        """The same times on the GPU, which the host may hide."""
        prompts, steps = self._prompts[:batch], self._sizes.few_steps
        first, whole = (
            {side: each.call(engine.busy_us, prompts, new) for side, each in self.engines.items()}
            for new in (1, 1 + steps)
        )
        return {
            "busy_us": {side: (whole[side] - first[side]) / steps for side in SIDES},
            "busy_prefill_us": first,
        }

    def close(self) -> None:
        for each in {*self.engines.values(), self._reference}:
            each.close()
