"""Random 4-bit weights, and the values that they stand for."""

import torch

import warpwright as ww

E2M1 = torch.tensor([sign * level for sign in (1, -1) for level in (0.0, 0.5, 1, 1.5, 2, 3, 4, 6)])


def published(shape, kind="int4", group=128, scale_dtype=torch.bfloat16, zeros=False):
    """The arguments of `pack`, on the CPU."""
    *rows, k = shape
    codes = torch.randint(256, (*rows, k // 2), dtype=torch.uint8)
    if kind == "mxfp4":
        return codes, torch.randint(120, 124, (*rows, k // 32), dtype=torch.uint8), None
    scales = ((0.5 + torch.rand(*rows, k // group)) / (4 * k**0.5)).to(scale_dtype)
    return codes, scales, torch.randint(16, scales.shape, dtype=torch.uint8) if zeros else None


def values_of(codes, scales, zeros):
    """In float64, which holds them exactly."""
    nibbles = torch.stack([codes & 15, codes >> 4], -1).flatten(-2).unflatten(-1, (scales.shape[-1], -1))
    if scales.dtype is torch.uint8:
        return (E2M1.double()[nibbles.int()] * (scales.double()[..., None] - 127).exp2()).flatten(-2)
    steps = nibbles.double() - (8 if zeros is None else zeros[..., None])
    return (steps * scales.double()[..., None]).flatten(-2)


def packed_on(device, codes, scales, zeros=None):
    arrays = (None if array is None else array.to(device) for array in (codes, scales, zeros))
    return ww.pack(*arrays, format="mxfp4" if scales.dtype is torch.uint8 else "int4")


def random_weight(device, shape, **options):
    """A packed weight, and its values on the same device."""
    arrays = published(shape, **options)
    return packed_on(device, *arrays), values_of(*arrays).to(device)
