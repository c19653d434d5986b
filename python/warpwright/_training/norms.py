"""The adapter of RMSNorm."""

from typing import Any

import torch
from torch import Tensor

from warpwright import _checks, _compat
from warpwright._dispatch import PLAIN_TYPES, autocast_type, needs_gradient
from warpwright._models.classes import adapter, may_bypass, own_forward, patch_of
from warpwright._models.routing import KERNEL_TYPES, as_in_forward, has_kernels
from warpwright._ops.passes import VECTOR, Norm
from warpwright._ops.rms_norm import MOST_WIDTH, rms_norm, rms_norm_beside
from warpwright._training import recognise


def is_plain(tensor: Any, device: torch.device) -> bool:
    """Whether the passes' kernels can read it, or a packed copy of it."""
    return (
        type(tensor) in PLAIN_TYPES
        and tensor.dtype in _checks.DTYPES
        and tensor.device == device
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_neg())
    )


def may_fuse(x: Any) -> bool:
    """Whether passes may take this input. PyTorch's operators serve whatever watches a call."""
    if not torch.is_grad_enabled() or not isinstance(x, Tensor):
        return False
    if _compat.needs_stock_operators():
        return False
    if not (is_plain(x, x.device) and x.dim() > 0 and x.numel() > 0):
        return False
    return autocast_type(x) in KERNEL_TYPES and has_kernels(x.device)


def _fits(module: Any, width: int, device: torch.device) -> bool:
    weight = _compat.parameters_of(module).get("weight")
    return (
        is_plain(weight, device)
        and weight.shape == (width,)
        and width % VECTOR == 0
        and width <= MOST_WIDTH
        and not _compat.has_own_inner_norm(module)
        and recognise.norm_kind(patch_of(module).base) is not None
    )


def may_read(module: Any, width: int, device: torch.device) -> bool:
    """Whether a parent may use `read` and not call the module."""
    return may_bypass(module, norm_forward) and _fits(module, width, device)


def _kind(module: Any) -> Any:
    return recognise.norm_kind(patch_of(module).base)


def read(module: Any) -> Norm:
    kind = _kind(module)
    return Norm(module.weight, float(getattr(module, kind.eps)), kind.offset)


def _result_type(module: Any, x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, module.weight.dtype) if _kind(module).promotes else x.dtype


@adapter("norm fused in training", lambda cls: recognise.norm_kind(cls) is not None, on_request=True)
def norm_forward(self: Any, *args: Any, **keywords: Any) -> Any:
    x = args[0] if len(args) == 1 and not keywords else None
    fuses = x is not None and may_fuse(x) and _fits(self, x.shape[-1], x.device)
    if not as_in_forward(self, fuses and needs_gradient(x, self.weight)):
        return own_forward(self)(*args, **keywords)
    return rms_norm(args[0], read(self), _result_type(self, args[0]))


def beside_residual(
    module: Any, x: Tensor, dtype: torch.dtype | None, is_private: bool
) -> tuple[Any, Tensor]:
    """`module(x)`, which is cast to any `dtype` if that is free, and x for the residual."""
    if not as_in_forward(module, may_fuse(x) and may_read(module, x.shape[-1], x.device)):
        return module(x), x
    return rms_norm_beside(x, read(module), dtype or _result_type(module, x), is_private)
