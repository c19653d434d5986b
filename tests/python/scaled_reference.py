"""Operands in 8 bits, and what they stand for."""

import torch

E4M3, E5M2, INT8 = torch.float8_e4m3fn, torch.float8_e5m2, torch.int8


def blocks(size):
    return -(-size // 128)


def operand(*shape, dtype, device):
    """Whole numbers in rows that start on 16 bytes. The padding is NaN, or -1 in int8."""
    padded = torch.full((*shape[:-1], shape[-1] // 16 * 16 + 16), -1, dtype=torch.int8, device=device)
    numbers = (torch.randn(shape, device=device) * 20).round().clamp(-127, 127)
    return padded.view(dtype)[..., : shape[-1]].copy_(numbers)


def scales(*shape, device):
    return (torch.rand(shape, device=device) + 0.25) / 64


def scale_shapes(scaling, m, n, k):
    return {"tensor": ((), ()), "row": ((m, 1), (n, 1)), "block": ((m, blocks(k)), (blocks(n), blocks(k)))}[
        scaling
    ]


def real(values, scale):
    """The values times their scales in float64. An axis with fewer scales than values has blocks of 128."""
    for axis in range(-min(scale.dim(), 2), 0):
        if scale.shape[axis] not in (1, values.shape[axis]):
            scale = scale.repeat_interleave(128, axis).narrow(axis, 0, values.shape[axis])
    return values.double() * scale.double()
