"""What a model's forward pass computes, as `reader` finds it on every call.

A `Description` holds numbers and addresses, and no tensor. Programs built for an equal one are still right.
python/bindings/ reads several of these tuples by position.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Norm(NamedTuple):
    weight: int
    eps: float
    offset: float


class Format(NamedTuple):
    """The default is the model's own 16-bit type."""

    packing: str = "none"  # of 4 bits, as `Packed` names it
    scaling: str = ""  # of FP8: "tensor", "row" or "block"
    may_cast: bool = False  # the activations to FP8 too


# Its address, that of its FP8 scales or 0, and its rows. Each call makes many, and plain tuples are quicker.
Weight = tuple[int, int, int]


class Linear(NamedTuple):
    weights: tuple[Weight, ...]  # side by side
    format: Format
    order: int  # the address of the order in which they take the input's columns, or 0
    bias: int  # the address of a single weight's, or 0
    joined_bias: int | None  # where those of several start among `Tensors.biases`, joined

    @property
    def widths(self) -> list[int]:
        return [width for _, _, width in self.weights]


class Attention(NamedTuple):
    qkv: Linear
    out: Linear
    q_norm: Norm | None
    k_norm: Norm | None
    rope: int  # of `Tensors.frequencies`
    rope_scale: float
    scale: float
    softcap: float
    window: int  # 0 for none
    sinks: int  # their address, or 0


class Mlp(NamedTuple):
    gate_up: Linear
    down: Linear
    activation: str


class Stack(NamedTuple):
    """One weight of each expert."""

    weight: Weight
    format: Format
    bias: int  # or 0


class Experts(NamedTuple):
    router: Linear  # a second weight gives the logit of the shared expert's gate
    top: int
    normalises: bool  # the chosen experts' shares add up to 1
    gate_up: Stack
    down: Stack
    activation: str
    is_transposed: bool  # each weight is (in, out), and gates alternate with up projections
    shared: Mlp | None


class Block(NamedTuple):
    """hidden += after(branch(before(hidden)))."""

    before: Norm
    branch: Attention | Mlp | Experts
    after: Norm | None


class Description(NamedTuple):
    device: torch.device
    dtype: torch.dtype
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    blocks: tuple[Block, ...]
    norm: Norm
    head: Linear
    logit_cap: float

    @property
    def windows(self) -> list[int]:
        return [block.branch.window for block in self.blocks if isinstance(block.branch, Attention)]


class Tensors(NamedTuple):
    """What the step reads through PyTorch. Biases and frequencies are copied at the start of each call."""

    embedding: Tensor
    embedding_scale: Tensor | None
    biases: list[Tensor]
    frequencies: list[Tensor]
    sinks: list[Tensor]  # for each layer, or for none
    kept: list[object]  # what quantised experts gave to be read, which may be a copy made for this call
