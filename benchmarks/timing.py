"""The clocks, and the one way in which candidates take turns on them."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Literal, TypeVar

import torch

T = TypeVar("T")
Step = Callable[[], object]
Samples = list[list[float]]  # microseconds, by candidate and round

# "graph" is the GPU's time for a graph's replay. "wall" is the host's for eager calls, until the GPU has
# finished them, and "host" only until it has queued them.
Clock = Literal["graph", "wall", "host"]


@dataclass(frozen=True)
class Method:
    clock: Clock
    least_rounds: int
    timed_us: float = 0
    turn_us: float = 0  # a turn repeats its step for about this long
    warm_up_us: float = 100_000  # the power limit needs about this long to lower the GPU's clock


GRAPH = Method("graph", least_rounds=6, timed_us=60_000)
SUSTAINED = Method("graph", least_rounds=2, turn_us=500_000)
EAGER = Method("wall", least_rounds=10, timed_us=500_000)
EAGER_SUSTAINED = Method("wall", least_rounds=2, turn_us=1_000_000)
HOST = Method("host", least_rounds=40, turn_us=2000)  # too short to fill the launch queue


class Gpu:
    """All that a measurement asks of CUDA. Work inside `with gpu.stream():`."""

    device = "cuda"

    def __init__(self) -> None:
        # Not the default stream, which cannot be captured. A backward pass runs on its forward pass's
        # stream, so warm-up and capture must share one.
        self._stream = torch.cuda.Stream()

    def stream(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self._stream)

    def capture(self, step: Callable[[], T]) -> tuple[Step, T]:
        """A graph's replay, and the result that it overwrites."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream):
            result = step()
        return graph.replay, result

    def times_us(self, clock: Clock, turns: Sequence[Step]) -> list[float]:
        if clock != "graph":
            return [self._host_us(turn, wait=clock == "wall") for turn in turns]
        # The host does not wait between turns, since an idle GPU would raise its clock.
        events = [torch.cuda.Event(enable_timing=True) for _ in range(len(turns) + 1)]
        events[0].record()
        for turn, event in zip(turns, events[1:], strict=True):
            turn()
            event.record()
        torch.cuda.synchronize()
        return [1e3 * start.elapsed_time(end) for start, end in pairwise(events)]

    def wait(self) -> None:
        torch.cuda.synchronize()

    def clock_us(self) -> float:
        """The host's."""
        return 1e6 * time.perf_counter()

    def _host_us(self, turn: Step, wait: bool) -> float:
        self.wait()
        start_us = self.clock_us()
        turn()
        if wait:
            self.wait()
        return self.clock_us() - start_us

    def peak_bytes(self, step: Step) -> int:
        """The most memory that the step holds at once, beyond what was held before."""
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before


def _repeat(step: Step, count: int) -> None:
    for _ in range(count):
        step()


def take_turns(gpu: Gpu, method: Method, steps: Sequence[Step]) -> Samples:
    """Times the steps in rounds that run forwards and backwards, so that none gains by its place."""
    estimates_us = gpu.times_us(method.clock, [*steps, *steps])[len(steps) :]
    counts = [max(1, round(method.turn_us / time_us)) for time_us in estimates_us]
    round_us = sum(count * time_us for count, time_us in zip(counts, estimates_us, strict=True))
    warm_up = math.ceil(method.warm_up_us / round_us)
    rounds = 2 * math.ceil(max(method.least_rounds, method.timed_us / round_us) / 2)

    order = [who for i in range(warm_up + rounds) for who in range(len(steps))[:: (-1) ** i]]
    turns = [partial(_repeat, steps[who], counts[who]) for who in order]
    samples: Samples = [[] for _ in steps]
    for who, time_us in zip(order, gpu.times_us(method.clock, turns), strict=True):
        samples[who].append(time_us / counts[who])
    return [times[warm_up:] for times in samples]
