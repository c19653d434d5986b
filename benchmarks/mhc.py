"""Cases of the mHC operators, forward and backward."""

import math
from functools import cache

import torch
from torch import Tensor

from benchmarks import mhc_reference, mhc_sources
from benchmarks.case import OURS, PYTORCH, Candidate, Case, Outputs, Setup
from benchmarks.measure import as_tuple
from benchmarks.mhc_sources import STREAMS, Source
from benchmarks.peers import PEERS

Shape = tuple[int, int, int]  # sequence, batch, hidden

INPUTS = {
    "project": "x weight alpha beta",
    "sinkhorn": "logits",
    "pre_mix": "x pre",
    "post_mix": "x y post res",
    "step": "x y post res weight alpha beta",
}
OUTPUTS = {
    "project": "out.pre out.post out.logits",
    "sinkhorn": "out.res",
    "pre_mix": "out.u",
    "post_mix": "out.x",
    "step": "out.x out.u out.post out.res",
}
DIRECTIONS = ("forward", "backward")
TOLERANCE = 2e-2  # some libraries round the gates to bf16; a wrong convention is off by far more
# Plain PyTorch keeps float32 activations for each copy, and needs a hundred kernels for Sinkhorn.
ROTATION_BYTES, MOST_COPIES = 400e6, 32


def make_data(setup: Setup, shape: Shape) -> dict[str, Tensor]:
    """Every operator's inputs and, under each output's name, its gradient."""
    *tokens, hidden = shape

    def normal(*size: int) -> Tensor:
        return setup.normal(*size, dtype=torch.float32)

    gates, width = STREAMS * (STREAMS + 2), STREAMS * hidden
    logits = normal(*tokens, STREAMS, STREAMS)
    data = {
        "x": setup.normal(*tokens, STREAMS, hidden),
        "y": setup.normal(*tokens, hidden),
        "pre": normal(*tokens, STREAMS).sigmoid(),
        "post": 2 * normal(*tokens, STREAMS).sigmoid(),
        "res": mhc_reference.sinkhorn(logits),
        "logits": logits,
        "weight": normal(gates, width) / width**0.5,
        "alpha": 1 + normal(3) / 5,
        "beta": normal(gates) / 3,
    }
    for name in ("x", "u", "pre", "post", "res", "logits"):
        like = data["y" if name == "u" else name]
        data[f"out.{name}"] = setup.normal(*like.shape, dtype=like.dtype)
    return data


def _exact_outputs(operation: str, source: Source, inputs: list[Tensor]) -> tuple[Tensor, ...]:
    if operation == "sinkhorn":
        return (mhc_reference.sinkhorn(inputs[0], sinkhorn_eps=source.sinkhorn_eps),)
    if operation == "step":
        # Every source rounds X', which can move the three gradients of alpha by much where they cancel.
        x = mhc_reference.post_mix(*inputs[:4])
        x = x + (x.bfloat16() - x).detach()
        pre, post, logits = mhc_reference.project(x, *inputs[4:])
        return x, mhc_reference.pre_mix(x, pre), post, mhc_reference.sinkhorn(logits)
    outputs = as_tuple(getattr(mhc_reference, operation)(*inputs))
    if operation == "project" and source.project_runs_sinkhorn:
        return *outputs[:2], mhc_reference.sinkhorn(outputs[2])
    return outputs


def candidate(
    title: str, source: Source, operation: str, direction: str, data: dict[str, Tensor]
) -> Candidate:
    """Works in the source's own layout. A copy's operands are made by its first call, which is not timed."""
    input_names, output_names = INPUTS[operation].split(), OUTPUTS[operation].split()

    def converted(name: str) -> Tensor:
        return source.convert(name, data[name]).clone(memory_format=torch.contiguous_format)

    @cache
    def inputs(_copy: int) -> list[Tensor]:
        return [converted(name).requires_grad_() for name in input_names]

    def forward(copy: int) -> tuple[Tensor, ...]:
        return as_tuple(source.operators[operation](*inputs(copy)))

    @cache
    def recorded(copy: int) -> tuple[tuple[Tensor, ...], list[Tensor]]:
        outputs = forward(copy)
        pairs = zip(output_names, outputs, strict=True)
        return outputs, [converted(name).to(output.dtype).reshape(output.shape) for name, output in pairs]

    def backward(copy: int) -> Outputs:
        outputs, upstream = recorded(copy)
        return torch.autograd.grad(outputs, inputs(copy), upstream, retain_graph=True)

    def expected() -> Outputs:
        wide = [data[name].double().requires_grad_(direction == "backward") for name in input_names]
        names, exact = output_names, _exact_outputs(operation, source, wide)
        if direction == "backward":
            upstream = [data[name].double() for name in output_names]
            names, exact = input_names, torch.autograd.grad(exact, wide, upstream)
        return [source.convert(name, tensor).float() for name, tensor in zip(names, exact, strict=True)]

    return Candidate(title, forward if direction == "forward" else backward, expected)


def operator(setup: Setup, operation: str, direction: str, tokens: int, hidden: int) -> Case:
    data = make_data(setup, (tokens, 1, hidden))
    input_bytes = sum(data[name].nbytes for name in INPUTS[operation].split())
    peers = {PEERS[key].title: source for key, source in setup.peers.items() if operation in source.operators}
    return Case(
        candidate(PYTORCH, mhc_sources.pytorch(), operation, direction, data),
        candidate(OURS, mhc_sources.warpwright(), operation, direction, data),
        [candidate(title, source, operation, direction, data) for title, source in peers.items()],
        min(math.ceil(ROTATION_BYTES / input_bytes), MOST_COPIES, setup.most_copies),
        TOLERANCE,
    )
