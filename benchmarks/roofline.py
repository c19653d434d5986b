"""The card's measured rates, and the least time that they allow."""

import statistics
from functools import cache

import torch

from benchmarks.timing import GRAPH, Gpu, take_turns

COPY_BYTES = 1 << 31
PRODUCT_SIZE = 8192


@cache
def copy_rate(gpu: Gpu) -> float:
    """The bytes that a large copy reads and writes in a microsecond."""
    source = torch.randn(COPY_BYTES // 4, device=gpu.device)
    target = torch.empty_like(source)
    return 2 * COPY_BYTES / statistics.median(gpu.times_us("graph", [lambda: target.copy_(source)] * 21))


@cache
def product_rate(gpu: Gpu) -> float:
    """The FLOPs of PyTorch's large bf16 product in a microsecond, at the power limit."""
    a, b = torch.randn(2, PRODUCT_SIZE, PRODUCT_SIZE, device=gpu.device, dtype=torch.bfloat16)
    return 2 * PRODUCT_SIZE**3 / statistics.median(take_turns(gpu, GRAPH, [lambda: a @ b.T])[0])


def floor_us(gpu: Gpu, least_bytes: float, flops: float) -> float:
    return max(least_bytes / copy_rate(gpu), flops / product_rate(gpu))
