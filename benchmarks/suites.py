"""The rows of the speed table. A new row is a function that builds a `Case`, and an entry here."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from benchmarks import deepseek, gemm, host, layers, mhc, moe, training
from benchmarks.case import Arguments, Case, Suite
from benchmarks.generate import GPT_OSS, LLAMA, QWEN, QWEN_MOE, Job
from benchmarks.peers import MHC_PEERS
from benchmarks.timing import EAGER, EAGER_SUSTAINED, HOST, SUSTAINED

# NxK of q, k and v together; o; gate and up together; and down.
LLAMA_8B = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))
LLAMA_70B_SHARD = ((1280, 8192), (8192, 1024), (7168, 8192), (8192, 3584))
EIGHT_BIT = (
    (32, 4096, 4096),
    (32, 28672, 4096),
    (128, 6144, 4096),
    (512, 4096, 14336),
    (2048, 6144, 4096),
    (4096, 28672, 4096),
)
# Qwen3-30B-A3B, then Mixtral 8x7B.
EXPERTS = (
    (128, 256, 1536, 2048),
    (128, 32768, 1536, 2048),
    (128, 32768, 2048, 768),
    (8, 64, 28672, 4096),
    (8, 8192, 4096, 14336),
)
# Experts x top x hidden x inner, of the same two, and of gpt-oss-20b.
BLOCKS, MXFP4_BLOCKS = ((128, 8, 2048, 768), (8, 2, 4096, 14336)), ((32, 4, 2880, 2880),)
MHC_SIZES = ((4096, 7168), (32, 7168))
LAYERS = "Layers x batch x length"


def _products(title: str, tokens: Sequence[int], weights: Sequence[Arguments] = LLAMA_8B) -> Suite:
    cases = [(m, *weight) for m in tokens for weight in weights]
    return Suite(title, gemm.linear, cases, peers=("triton", "deepgemm"), tune_ahead=True)


def _eight_bit(title: str, dtype: torch.dtype, kind: str, peers: Sequence[str] = ()) -> Suite:
    return Suite(title, partial(gemm.scaled, dtype=dtype, kind=kind), EIGHT_BIT, peers=peers, tune_ahead=True)


def _int4(title: str, tokens: Sequence[int]) -> Suite:
    return Suite(title, gemm.int4, [(m, *weight) for m in tokens for weight in LLAMA_8B], tune_ahead=True)


def _blocks(
    title: str,
    build: Callable[..., Case],
    blocks: Sequence[Arguments],
    tokens: Sequence[int] = (1, 16, 256, 4096),
) -> Suite:
    cases = [(count, *block) for block in blocks for count in tokens]
    return Suite(title, build, cases, "Tokens x experts x top x hidden x inner")


def _checkpoint(model: str, form: str = "") -> list[Job]:
    return [Job(model, batch, repeats=2, form=form) for batch in (1, 32)]


# The rows of the table of `generate`.
JOBS = {
    "generate": [
        Job(model, batch, sampled=sampled)
        for model, sampled in ((LLAMA, False), (LLAMA, True), (QWEN, False))
        for batch in (1, 32)
    ],
    "generate-experts": _checkpoint(QWEN_MOE),
    "generate-fp8": _checkpoint(LLAMA, "FP8"),
    "generate-int4": _checkpoint(LLAMA, "int4"),
    "generate-mxfp4": _checkpoint(GPT_OSS, "MXFP4"),
    "generate-more": [Job(LLAMA, 8), Job(LLAMA, 128, repeats=1), Job(LLAMA, 8, 16_000, repeats=1)],
}
HEADLINE = {
    "decode": _products("bf16, 1 to 64 tokens", (1, 16, 64)),
    "mid": _products("bf16, 128 to 512 tokens", (128, 256, 512)),
    "large": _products("bf16, 2048 and 8192 tokens", (2048, 8192)),
    "sustained": Suite(
        "bf16, 4096 tokens, sustained",
        gemm.linear,
        [(4096, *weight) for weight in LLAMA_8B],
        method=SUSTAINED,
        tuned_only=True,
    ),
    "layers-decode": Suite("eight whole layers, one token", layers.forward, [(8, 1, 1)], LAYERS),
    "layers-prefill": Suite("eight whole layers, 2048 tokens", layers.forward, [(8, 1, 2048)], LAYERS),
    "fp8-block": _eight_bit("FP8 with block scales", torch.float8_e4m3fn, "block", peers=("deepgemm",)),
    "fp8-row": _eight_bit("FP8 with row scales", torch.float8_e4m3fn, "row"),
    "fp8-tensor": _eight_bit("FP8 with tensor scales", torch.float8_e4m3fn, "tensor"),
    "int8": _eight_bit("int8 with row scales", torch.int8, "row"),
    "int4-decode": _int4("int4 against bf16, 1 and 16 tokens", (1, 16)),
    "int4-mid": _int4("int4 against bf16, 64 tokens", (64,)),
    "int4-large": _int4("int4 against bf16, 256 and 2048 tokens", (256, 2048)),
    "experts": Suite(
        "mixtures of experts", gemm.grouped, EXPERTS, "Experts x all rows x N x K", tune_ahead=True
    ),
    "moe": _blocks("a block of experts", moe.forward, BLOCKS),
    "moe-mxfp4": _blocks("a block of experts, MXFP4 against bf16", moe.forward_mxfp4, MXFP4_BLOCKS),
    "moe-training": _blocks("a block of experts, forward and backward", moe.training_step, BLOCKS, (4096,)),
    "training": Suite(
        "four layers and the loss, a training step",
        training.step,
        [(name, 4, 2, 4096) for name in training.RECIPES],
        "Recipe, layers x batch x length",
        EAGER_SUSTAINED,
        peers=("compile",),
    ),
    "loss": Suite(
        "the head and its loss, forward and backward",
        training.head_and_loss,
        [(8192, 128256, 4096)],
        "Tokens x vocabulary x hidden",
        EAGER_SUSTAINED,
        peers=("compile",),
    ),
    "host": Suite(
        "the host's time for an eager call",
        host.call,
        host.CASES,
        "Call",
        HOST,
    ),
}
SUITES = HEADLINE | {
    "shard": _products("an eighth of the 70B, 1 to 512 tokens", (1, 64, 512), LLAMA_70B_SHARD),
    "eager": Suite("four layers, eager", layers.forward, [(4, 1, 1), (4, 1, 2048)], LAYERS, EAGER),
    "mhc-training": Suite(
        "four layers of DeepSeek-V4 and the loss, a training step",
        deepseek.step,
        [(4, 4, 1024)],
        LAYERS,
        EAGER_SUSTAINED,
        peers=("compile",),
    ),
    "mhc": Suite(
        "mHC",
        mhc.operator,
        [(name, way, *size) for size in MHC_SIZES for name in mhc.INPUTS for way in mhc.DIRECTIONS],
        "Operator, tokens x hidden",
        peers=tuple(MHC_PEERS),
    ),
}
# The README's tables, and what runs by default.
README = [*(name for name in JOBS if name != "generate-more"), *HEADLINE]
