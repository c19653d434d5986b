"""Measures what an eager call costs the host, beside PyTorch's own. Needs a GPU.

Contenders take turns at bursts of calls, short enough that the launch queue never fills. The clock stops
before the GPU is waited for. Each figure is the median over the bursts, in microseconds a call.
"""

import copy
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

import warpwright as ww

BURSTS = 41
CALLS = 200

Call = Callable[[], object]


def burst_us(call: Call) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def compare(name: str, theirs: Call, ours: Call) -> None:
    with ww.tuning():
        ours()
    bursts = [(burst_us(theirs), burst_us(ours)) for _ in range(BURSTS)]
    their_us, our_us = (statistics.median(times) for times in zip(*bursts, strict=True))
    print(f"{name:34} {their_us:8.1f} {our_us:11.1f} {our_us - their_us:+11.1f}", flush=True)


def main() -> None:
    layer = torch.nn.Linear(4096, 4096, bias=False, device="cuda", dtype=torch.bfloat16)
    served, weight = ww.accelerate(copy.deepcopy(layer)), layer.weight
    x = torch.randn(1, 1, 4096, device="cuda", dtype=torch.bfloat16)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, 1x4096x4096 bf16")
    print(f"{'microseconds a call':34} {'PyTorch':>8} {'warpwright':>11} {'difference':>11}")
    with torch.no_grad():
        compare("linear", lambda: F.linear(x, weight), lambda: ww.linear(x, weight))
        compare(
            "linear, cublaslt", lambda: F.linear(x, weight), lambda: ww.linear(x, weight, backend="cublaslt")
        )
        compare("nn.Linear", lambda: layer(x), lambda: served(x))
    compare("linear, recording a gradient", lambda: F.linear(x, weight), lambda: ww.linear(x, weight))


if __name__ == "__main__":
    main()
