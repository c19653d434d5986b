"""Each library's mHC operators behind one interface. Loading one raises if it is not installed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from benchmarks import mhc_reference

STREAMS = 4
ROUNDS = 20
EPS = 1e-6


def unchanged(_name: str, tensor: Tensor) -> Tensor:
    return tensor


@dataclass
class Source:
    # By our name. Each takes our arguments in our order, after `convert`.
    operators: dict[str, Callable[..., Any]]
    # Turns one of our tensors, (sequence, batch, ...), into the library's layout and type. It is not timed.
    # An output's name starts with "out.".
    convert: Callable[[str, Tensor], Tensor] = unchanged
    missing: dict[str, str] = field(default_factory=dict)  # the reason for each operator that it lacks
    project_runs_sinkhorn: bool = False
    sinkhorn_eps: float = EPS


def _from_module(module: Any, wrap: Callable[[Any], Any] = lambda function: function) -> Source:
    names = ("project", "sinkhorn", "pre_mix", "post_mix", "step")
    return Source({name: wrap(getattr(module, name)) for name in names})


def warpwright() -> Source:
    return _from_module(import_module("warpwright").mhc)


def pytorch() -> Source:
    return _from_module(mhc_reference)


def compiled() -> Source:
    # So that a backward pass can be run again.
    import_module("torch._functorch.config").donated_buffer = False  # type: ignore[attr-defined]
    return _from_module(
        mhc_reference, lambda f: torch.compile(f, mode="max-autotune-no-cudagraphs", dynamic=False)
    )


def transformer_engine() -> Source:
    te = import_module("transformer_engine.pytorch.triton.mhc")

    def convert(name: str, tensor: Tensor) -> Tensor:
        if name in ("x", "out.x"):
            return tensor.mT
        if name == "weight":
            return torch.unflatten(tensor, 1, (STREAMS, -1)).mT.flatten(1)
        return tensor[None] if name == "beta" else tensor

    def project(x: Tensor, weight: Tensor, alpha: Tensor, beta: Tensor) -> Any:
        product, mean_square = te.mhc_fused_projection(x.flatten(2).flatten(0, 1), weight, use_split_k=True)
        return te.mhc_fused_scale(product, alpha, beta, mean_square, STREAMS)

    operators: dict[str, Callable[..., Any]] = {
        "project": project,
        "sinkhorn": lambda logits: te.mhc_fused_sinkhorn(logits, STREAMS, iters=ROUNDS),
        "pre_mix": lambda x, pre: te.mhc_fused_aggregate(x, pre, STREAMS),
        "post_mix": lambda x, y, post, res: te.mhc_fused_expand_combine(y, None, post, x, res, STREAMS),
    }
    return Source(operators, convert, sinkhorn_eps=0.0)


def megatron() -> Source:
    fused = import_module("megatron.core.fusions.fused_mhc_kernels")

    def convert(name: str, tensor: Tensor) -> Tensor:
        return tensor.bfloat16() if name in ("pre", "post", "res") else tensor

    def project(x: Tensor, weight: Tensor, alpha: Tensor, beta: Tensor) -> Any:
        flat = x.flatten(2).flatten(0, 1)
        return fused.fused_proj_rms_compute_h(flat, weight, *alpha.split(1), beta, STREAMS, EPS, EPS)[:3]

    operators: dict[str, Callable[..., Any]] = {
        "project": project,
        "sinkhorn": lambda logits: fused.fused_sinkhorn(logits, ROUNDS, EPS),
        "pre_mix": fused.fused_h_aggregate,
        "post_mix": lambda x, y, post, res: fused.fused_h_post_bda(res, x, post, y, None),
    }
    return Source(operators, convert)


def liger() -> Source:
    ops = import_module("liger_kernel.ops.mhc")

    def convert(name: str, tensor: Tensor) -> Tensor:
        return tensor.mT if name in ("weight", "res") else tensor

    def project(x: Tensor, weight: Tensor, alpha: Tensor, beta: Tensor) -> Any:
        return ops.LigerMHCCoeffsFunction.apply(
            x, weight, beta, *alpha.unbind(), False, ROUNDS, EPS, EPS, EPS, 2.0
        )

    operators = {
        "project": project,
        "pre_mix": ops.LigerMHCPreFunction.apply,
        "post_mix": ops.LigerMHCPostResFunction.apply,
    }
    return Source(operators, convert, {"sinkhorn": "it is part of project"}, project_runs_sinkhorn=True)


class _KernelPair(torch.autograd.Function):
    """For a library that ships both directions and leaves autograd to the caller."""

    @staticmethod
    def forward(
        ctx: Any, forward: Callable[..., Tensor], backward: Callable[..., Any], *inputs: Tensor
    ) -> Tensor:
        ctx.kernel = backward
        ctx.save_for_backward(*inputs)
        return forward(*inputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.kernel(*upstream, *ctx.saved_tensors)


def tile_kernels() -> Source:
    kernels = import_module("tile_kernels.mhc")

    def sinkhorn(logits: Tensor) -> Tensor:
        res = torch.empty_like(logits)
        kernels.mhc_sinkhorn_fwd(logits.flatten(0, 1), res.flatten(0, 1), ROUNDS, EPS)
        return res

    def sinkhorn_backward(d_res: Tensor, logits: Tensor) -> tuple[Tensor]:
        d_logits = torch.empty_like(logits)
        kernels.mhc_sinkhorn_bwd(*(t.flatten(0, 1) for t in (d_res, logits, d_logits)), ROUNDS, EPS)
        return (d_logits,)

    def pre_mix(x: Tensor, pre: Tensor) -> Tensor:
        u = x.new_empty(x[:, :, 0].shape)
        kernels.mhc_pre_apply_mix_fwd(*(t.flatten(0, 1) for t in (x, pre, u)))
        return u

    def pre_mix_backward(d_u: Tensor, x: Tensor, pre: Tensor) -> tuple[Tensor, Tensor]:
        d_x = torch.zeros_like(x)  # the kernel adds to it
        return d_x, kernels.mhc_pre_apply_mix_bwd(*(t.flatten(0, 1) for t in (d_u, x, pre, d_x))).view_as(pre)

    def post_mix(x: Tensor, y: Tensor, post: Tensor, res: Tensor) -> Any:
        return kernels.mhc_post_fwd(y, x, post[..., None], res)

    def post_mix_backward(
        d_out: Tensor, x: Tensor, y: Tensor, post: Tensor, res: Tensor
    ) -> tuple[Tensor, ...]:
        d_y, d_x, d_post, d_res = kernels.mhc_post_bwd(y, x, post[..., None], res, d_out)
        return d_x, d_y, d_post[..., 0], d_res

    operators: dict[str, Callable[..., Any]] = {
        "sinkhorn": partial(_KernelPair.apply, sinkhorn, sinkhorn_backward),
        "pre_mix": partial(_KernelPair.apply, pre_mix, pre_mix_backward),
        "post_mix": partial(_KernelPair.apply, post_mix, post_mix_backward),
    }
    return Source(operators, missing={"project": "it leaves the product to another library"})
