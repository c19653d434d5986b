"""What the products should give, in float64."""

from functools import partial

import torch
import torch.nn.functional as F

ACTIVATIONS = {
    None: lambda y: y,
    "relu": lambda y: y.clamp(min=0),
    "gelu": lambda y: y * torch.special.ndtr(y),
    "gelu_tanh": lambda y: F.gelu(y, approximate="tanh"),
    "silu": lambda y: y * y.sigmoid(),
    "swiglu": lambda y: F.silu(y[..., : y.shape[-1] // 2]) * y[..., y.shape[-1] // 2 :],
}


def exact_linear(x, weight, bias=None, *, activation=None, residual=None):
    weight = torch.cat(weight) if isinstance(weight, tuple) else weight
    y = x.double() @ weight.double().t() + (0 if bias is None else bias.double())
    return ACTIVATIONS[activation](y) + (0 if residual is None else residual.double())


def relative_error(got, want):
    return float((got.detach().double() - want.detach().double()).norm() / want.detach().double().norm())


def assert_close(got, want, roundings=1):
    """Each element is within a few roundings to the result's type, of its own size or of a typical one."""
    assert got.shape == want.shape
    tolerance = roundings * max(torch.finfo(got.dtype).eps, 1e-5)
    typical = float(want.detach().double().square().mean().sqrt()) if want.numel() else 0
    torch.testing.assert_close(got.double(), want.double(), rtol=tolerance, atol=tolerance * typical)


def attend_each(query, key, value, starts, longest, scale):
    """`attend_packed` on the CPU."""
    assert longest == starts.diff().max()
    sequences = (each.transpose(0, 1).split(starts.diff().tolist(), 1) for each in (query, key, value))
    attend = partial(F.scaled_dot_product_attention, is_causal=True, scale=scale, enable_gqa=True)
    return torch.cat(list(map(attend, *sequences)), 1).transpose(0, 1)
