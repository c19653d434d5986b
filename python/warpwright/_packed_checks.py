"""What `pack` requires of a 4-bit weight, and which types of activations its scales suit."""

import torch
from torch import Tensor

from warpwright import _checks
from warpwright._checks import type_name

SCALE_NAMES = {torch.bfloat16: "bf16", torch.float16: "fp16"}
# The scale bytes from which the kernels make a factor in each type.
_MXFP4_SCALES = {torch.bfloat16: (40, 160), torch.float16: (103, 140)}
_MXFP4_NAN = 255
_LEAST_BFLOAT16_SCALE = 2.0**-120


def check_published(codes: Tensor, scales: Tensor, zeros: Tensor | None, format: str) -> int:
    """Checks types and shapes, and returns the group."""
    _checks.check_choice("format", format, ("int4", "mxfp4"))
    tensors = {"codes": codes, "scales": scales} | ({} if zeros is None else {"zeros": zeros})
    _checks.check_dense(tensors)
    _checks.check_one_gpu(tensors)
    if codes.is_meta:
        raise ValueError("codes is on meta, but packing reads the values")
    for name, tensor in tensors.items():
        is_float = name == "scales" and format == "int4"
        _checks.check_type(name, tensor.dtype, SCALE_NAMES if is_float else (torch.uint8,))
    if zeros is not None and format == "mxfp4":
        raise ValueError("mxfp4 takes no zeros")
    if zeros is not None and zeros.shape != scales.shape:
        raise ValueError(f"zeros has shape {tuple(zeros.shape)} but scales has {tuple(scales.shape)}")
    if codes.dim() < 2 or codes.numel() == 0:
        raise ValueError(f"codes has shape {tuple(codes.shape)}, but must be (..., N, K / 2) and not empty")
    k = 2 * codes.shape[-1]
    groups = scales.shape[-1] if scales.shape[:-1] == codes.shape[:-1] else 0
    group = k // groups if groups and k % groups == 0 else 0
    if not (group == 32 or (format == "int4" and group and (group in (64, k) or group % 128 == 0))):
        wanted = "32, 64, a multiple of 128, or all" if format == "int4" else "32"
        raise ValueError(
            f"scales has shape {tuple(scales.shape)}, but codes of shape {tuple(codes.shape)} need one for "
            f"each group of a row's {k} weights, and {format} takes groups of {wanted}"
        )
    return group


def unfit_types(codes: Tensor, scales: Tensor, zeros: Tensor | None, format: str) -> dict[torch.dtype, str]:
    """For each 16-bit type, why it cannot hold the weights, or "". Raises for values that are never right."""
    is_int4 = format == "int4"
    codes, scales = codes.view(scales.numel(), -1), scales.view(-1)
    # Most weights pass on their scales alone, whatever their codes are.
    suspects = [_is_unfit(scales, 15, dtype) for dtype in SCALE_NAMES]
    flags = [~scales.isfinite() if is_int4 else scales == _MXFP4_NAN, *suspects]
    flags += [] if zeros is None else [zeros.view(-1) > 15]
    is_not_finite, *found = torch.stack(flags).any(1).tolist()
    if is_not_finite:
        bad = float(scales[flags[0]][0])
        raise ValueError(f"scales holds {bad:g}{'' if is_int4 else ', which means NaN'}; all must be finite")
    if zeros is not None and found[-1]:
        raise ValueError(f"zeros holds {int(zeros.max())}, but a zero point is at most 15")

    reasons = dict.fromkeys(SCALE_NAMES, "")
    for dtype, suspect, is_any in zip(SCALE_NAMES, suspects, found, strict=False):
        if not is_any:
            continue
        pairs, theirs = codes[suspect], scales[suspect]
        if is_int4:
            zero = 8 if zeros is None else zeros.view(-1)[suspect].short()
            low, high = pairs & 15, pairs >> 4
            least, most = low.minimum(high).amin(1).short(), low.maximum(high).amax(1).short()
            if (depth := 2 * pairs.shape[1]) not in (32, 64) and depth % 128:
                least = torch.zeros_like(least)  # the kernel also widens the row's padding, whose codes are 0
            steps = torch.maximum(most - zero, zero - least)
        else:
            steps = (pairs & 0x77).amax(1)
        if len(unfit := theirs[_is_unfit(theirs, steps, dtype)]):
            scale = f"{float(unfit[0]):g}" if is_int4 else f"2^{int(unfit[0]) - 127}"
            reasons[dtype] = f"has a scale of {scale}, which {type_name(dtype)} activations cannot take"
    return reasons


def _is_unfit(scales: Tensor, steps: Tensor | int, dtype: torch.dtype) -> Tensor:
    """`steps` is how far a group's codes get from zero. For MXFP4 it matters only whether they do."""
    if scales.dtype is torch.uint8:
        least, most = _MXFP4_SCALES[dtype]
        return (scales > most) | ((scales < least) & (steps > 0))
    exact, converted = scales.float(), scales.to(dtype)
    overflows = converted.isinf() | (exact * steps).to(dtype).isinf()
    # Under bfloat16 the kernels do not convert a scale, but they hold each weight as a 64th of itself.
    tiny = (exact != 0) & (exact.abs() < _LEAST_BFLOAT16_SCALE)
    return overflows | ((converted.float() != exact if dtype is torch.float16 else tiny) & (steps > 0))
