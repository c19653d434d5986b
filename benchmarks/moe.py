"""Cases of a whole block of experts, whose routing is given and changes from call to call."""

import statistics
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import warpwright as ww
from benchmarks import four_bit
from benchmarks.case import OURS, PYTORCH, Candidate, Case, Outputs, Setup

Block = Callable[..., Tensor]  # with the first five arguments of `ww.moe`
TOLERANCE = 1e-2  # PyTorch's block rounds to bf16 six times


def _swiglu(both: Tensor) -> Tensor:
    gate, up = both.chunk(2, -1)
    return F.silu(gate) * up


def _pytorch(x: Tensor, gate_up: Tensor, down: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
    experts, slots = chosen.view(-1).sort()
    ends = torch.bucketize(torch.arange(len(down), device=x.device), experts, right=True, out_int32=True)
    rows = x.index_select(0, slots // chosen.shape[1])
    rows = F.grouped_mm(_swiglu(F.grouped_mm(rows, gate_up.mT, offs=ends)), down.mT, offs=ends)
    places = torch.empty_like(slots).scatter_(0, slots, torch.arange(len(slots), device=x.device))
    return torch.bmm(shares[:, None], rows.index_select(0, places).view(*chosen.shape, -1))[:, 0]


def _in_float32(x: Tensor, gate_up: Tensor, down: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
    x, total = x.float(), torch.zeros_like(x, dtype=torch.float32)
    for expert, (first, second) in enumerate(zip(gate_up.unbind(), down.unbind(), strict=True)):
        tokens, ranks = (chosen == expert).nonzero(as_tuple=True)
        y = F.linear(_swiglu(F.linear(x[tokens], first.float())), second.float())
        total = total.index_add(0, tokens, y * shares[tokens, ranks, None])
    return total


def forward(setup: Setup, *sizes: int, mxfp4: bool = False, trains: bool = False) -> Case:
    tokens, experts, top, hidden, inner = sizes
    expert_bytes = 3 * hidden * inner * (four_bit.MXFP4_BYTES if mxfp4 else 2)
    passes = 3 if trains else 1  # the backward pass reads the weights again, and writes their gradients
    flops = passes * 6 * tokens * top * hidden * inner

    def weight(n: int, k: int) -> tuple[Tensor, Any]:
        """PyTorch's and ours."""
        if mxfp4:
            codes, scales, values = four_bit.mxfp4(setup, experts, n, k, std=k**-0.5)
            return values, ww.pack(codes, scales, format="mxfp4")
        values = setup.normal(experts, n, k, std=k**-0.5).requires_grad_(trains)
        return values, values

    def routing() -> tuple[Tensor, Tensor]:
        logits, chosen = setup.normal(tokens, experts, dtype=torch.float32).topk(top)
        return chosen, logits.softmax(1).bfloat16().requires_grad_(trains)

    x, upstream = setup.normal(tokens, hidden).requires_grad_(trains), setup.normal(tokens, hidden)
    count = setup.copies(experts * expert_bytes, flops)
    weights = [(weight(2 * inner, hidden), weight(hidden, inner)) for _ in range(count)]
    routings = [routing() for _ in range(setup.copies(min(experts, tokens * top) * expert_bytes, flops))]

    def run(block: Block, side: int, copy: int) -> Outputs:
        (gate_up, down), (chosen, shares) = (each[side] for each in weights[copy % count]), routings[copy]
        y = block(x, gate_up, down, chosen, shares)
        if not trains:
            return y
        gradients = torch.autograd.grad(y, (x, gate_up, down, shares), upstream.to(y.dtype))
        return y.detach(), *gradients

    @cache
    def exact() -> Outputs:
        outputs = run(_in_float32, 0, len(routings) - 1)
        return outputs if isinstance(outputs, Tensor) else [output.float() for output in outputs]

    touched = statistics.fmean(len(set(chosen.view(-1).tolist())) for chosen, _ in routings)
    return Case(
        Candidate(PYTORCH, partial(run, _pytorch, 0), exact),
        Candidate(OURS, partial(run, partial(ww.moe, backend=setup.backend), 1), exact),
        copies=len(routings),
        tolerance=TOLERANCE,
        work=(passes * touched * expert_bytes, flops),
    )


forward_mxfp4 = partial(forward, mxfp4=True)  # PyTorch has the same values in 16 bits
training_step = partial(forward, trains=True)  # with the gradients of x, both weights and the shares
