"""What a benchmark is made of: a suite lists cases, and a case's candidates compute the same thing."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from benchmarks.timing import GRAPH, Method

Outputs = Tensor | Sequence[Tensor]
Arguments = tuple[int | str, ...]
Tolerance = float | Sequence[float]  # for all outputs, or for each

PYTORCH, OURS = "PyTorch", "warpwright"

# A rotation of a few times the L2 is not enough: our evict-first loads let some lines survive it.
ROTATION_BYTES = 2e9
ROTATION_FLOPS = 1.4e12  # about 2 ms, which keeps a large product's turn short


@dataclass(frozen=True)
class Candidate:
    name: str
    call: Callable[[int], Outputs]  # on this copy of the weights
    expected: Callable[[], Outputs]  # for the last copy, in higher precision
    variant: str = ""  # of a peer's variants, the fastest counts


@dataclass(frozen=True)
class Case:
    pytorch: Candidate
    ours: Candidate
    peers: Sequence[Candidate] = ()
    copies: int = 1
    tolerance: Tolerance = 5e-3  # of the relative error; rounding to bf16 alone costs 1.7e-3
    work: tuple[float, float] | None = None  # our call's least bytes and its FLOPs, for the roofline


@dataclass
class Setup:
    """What a case is built from. Each gets a new one, and so the same data in every run."""

    device: str
    backend: str = "auto"
    peers: Mapping[str, Any] = field(default_factory=dict)  # what `peers.load` gave, by key
    most_copies: int = 256

    def __post_init__(self) -> None:
        self.generator = torch.Generator(self.device).manual_seed(0)

    def normal(self, *shape: int, std: float = 1, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device).normal_(0, std, generator=self.generator)

    def copies(self, weight_bytes: float, flops: int) -> int:
        """How many copies of the weights to rotate through, so that each call reads its own from HBM."""
        wanted = math.ceil(min(ROTATION_BYTES / weight_bytes, ROTATION_FLOPS / flops))
        return min(max(2, wanted), self.most_copies)


@dataclass(frozen=True)
class Suite:
    """A row of the speed table."""

    title: str
    build: Callable[..., Case]  # from a Setup and one entry of `cases`
    cases: Sequence[Arguments]
    legend: str = "MxNxK"  # how to read a case's label
    method: Method = GRAPH
    peers: Sequence[str] = ()  # keys of `peers.PEERS`
    tune_ahead: bool = False  # several cases at once, which suits cases of one launch each
    tuned_only: bool = False  # for a suite too slow for the quick untuned pass


def label(arguments: Arguments) -> str:
    """("step", 32, 7168) reads "step 32x7168"."""
    words = [argument for argument in arguments if isinstance(argument, str)]
    return " ".join([*words, "x".join(str(size) for size in arguments if isinstance(size, int))])
