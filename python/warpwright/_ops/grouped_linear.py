"""`grouped_linear`, its operator and its gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from warpwright import _activations, _checks, _core, _settings
from warpwright._activations import ACTIVATIONS, output_width
from warpwright._compat import is_any_autocast_enabled, is_zero_tensor
from warpwright._dispatch import autocast, needs_gradient
from warpwright._operator import Gradients, Operator, Saved
from warpwright._products import Product
from warpwright._strides import aligned_rows, empty_aligned

_TYPES = (torch.bfloat16, torch.float16, *_checks.BYTE_TYPES)


def grouped_linear(
    x: Tensor,
    weights: Tensor,
    ends: Tensor,
    *,
    x_scale: Tensor | None = None,
    weight_scale: Tensor | None = None,
    activation: str | None = None,
    backend: str = "auto",
) -> Tensor:
    """Multiplies each expert's rows of x by that expert's weight, in one launch and with no host sync.

    Args:
        x: (M, K), sorted by expert: a CUDA tensor of bfloat16, float16, FP8 or int8. 8 bits give bfloat16.
        weights: (E, N, K). In 16 bits it may be a transposed view of (E, K, N), except with "swiglu".
        ends: (E,), int32 on the GPU: for each expert, the row after its last. A total that falls counts as
            the highest before it, and one past M as M. Rows after the last expert's give zeros.
        x_scale: For 8 bits, as in `scaled_linear`.
        weight_scale: For 8 bits: (), (E,) or (E, 1, 1); (E, N, 1); or (E, N / 128, K / 128), rounded up.
        activation: As in `linear`.
        backend: "auto" or "native", since cuBLASLt has no such product.

    Raises:
        ValueError: For a bad argument.
    """
    if activation not in _activations.CHOICES or backend not in _checks.BACKENDS:
        _checks.check_options(backend, activation)
    if is_any_autocast_enabled() and all(isinstance(t, Tensor) and t.itemsize > 1 for t in (x, weights)):
        x, weights = autocast(x), autocast(weights)
    if activation is None or x_scale is not None or not needs_gradient(x, weights):
        tensors = (x, weights, ends, x_scale, weight_scale)
        return _grouped.call_on(tensors, (*tensors, activation or "none", backend))
    # An activation's gradient needs the product, and keeping that is cheaper than computing it again.
    _check(x, weights, ends, x_scale, weight_scale, activation, backend)
    return ACTIVATIONS[activation](grouped_product(x, weights, ends, backend))


def _check(
    x: Tensor,
    weights: Tensor,
    ends: Tensor,
    x_scale: Tensor | None,
    weight_scale: Tensor | None,
    activation: str,
    _backend: str,
) -> None:
    _checks.check_dense({"x": x, "weights": weights, "ends": ends})
    _checks.check_one_gpu({"x": x, "weights": weights, "ends": ends})
    _checks.check_type("x", x.dtype, _TYPES)
    _checks.check_type("ends", ends.dtype, (torch.int32,))
    if x.itemsize > 1:
        if x_scale is not None or weight_scale is not None:
            raise ValueError(f"scales are for 8-bit inputs, and x is {x.dtype}")
        _checks.check_type("weights", weights.dtype, (x.dtype,))
    elif x_scale is None or weight_scale is None:
        raise ValueError(f"x is {x.dtype}, which needs both x_scale and weight_scale")
    else:
        _checks.check_scaled(x, weights, x_scale, weight_scale)
    if x.dim() != 2 or weights.dim() != 3 or x.shape[1] != weights.shape[2] or weights.shape[0] == 0:
        raise ValueError(
            f"x and weights have shapes {tuple(x.shape)} and {tuple(weights.shape)}. "
            "Expected (M, K) and (E, N, K), with at least one expert"
        )
    if ends.shape != weights.shape[:1]:
        raise ValueError(
            f"ends has shape {tuple(ends.shape)}. Expected ({weights.shape[0]},), one for each expert"
        )
    if activation == "swiglu" and weights.shape[1] % 2:
        raise ValueError(
            f"swiglu needs gate and up weights of one size, but the rows number {weights.shape[1]}"
        )


def grouped_product(x: Tensor, weights: Tensor, ends: Tensor, backend: str) -> Tensor:
    return _grouped.call(x, weights, ends, None, None, "none", backend)


def outer_products(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """`a[rows].T @ b[rows]` for each expert's rows."""
    return _outer.call(a, b, ends)


def _launch(
    x: Tensor,
    weights: Tensor,
    ends: Tensor,
    x_scale: Tensor | None,
    weight_scale: Tensor | None,
    activation: str,
    backend: str,
) -> Tensor | None:
    settings = _settings.current(x)
    return _core.grouped_linear(x, weights, ends, x_scale, weight_scale, activation, backend, settings)


def _refusal(x: Tensor, weights: Tensor, *rest: Any) -> Exception:
    *_, activation, _backend = rest
    either = x.itemsize > 1 and activation != "swiglu"
    needs = "contiguous rows or columns" if either else "contiguous rows of K elements"
    return _checks.layout_error("weights", weights, needs)


def _fake(x: Tensor, weights: Tensor, *rest: Any) -> Tensor:
    *_, activation, _backend = rest
    shape = (x.shape[0], output_width(weights.shape[1], activation))
    return x.new_empty(shape, dtype=x.dtype if x.itemsize > 1 else torch.bfloat16)


def _save(x: Tensor, weights: Tensor, ends: Tensor, *rest: Any) -> Saved | None:
    *_, activation, backend = rest
    needs_x = weights.requires_grad or activation != "none"  # frozen experts need not keep their input
    return ((x if needs_x else None, weights, ends), (activation, backend)) if x.itemsize > 1 else None


def _backward(
    saved: Sequence[Tensor], notes: tuple[str, str], wanted: Sequence[bool], grad: Tensor
) -> Gradients:
    (x, weights, ends), (activation, backend) = saved, notes
    if activation != "none":
        grad = _activations.gradient_before(activation, grouped_product(x, weights, ends, backend), grad)
    grad_x = grouped_product(grad, weights.mT, ends, backend) if wanted[0] else None
    if not wanted[1]:
        grad_weights = None
    elif weights.stride(2) == 1:
        grad_weights = outer_products(grad, x, ends)
    else:  # autograd would copy a gradient that is not laid out as its weights are
        grad_weights = outer_products(x, grad, ends).mT
    return grad_x, grad_weights, None, None, None


def _launch_outer(a: Tensor, b: Tensor, ends: Tensor) -> Tensor | None:
    if a.numel() == 0 or b.numel() == 0 or a.is_meta or is_zero_tensor(a) or is_zero_tensor(b):
        return _empty_outer_products(a, b, ends).zero_()
    return _core.grouped_outer_products(a, b, ends, _settings.current(a))


def _outer_backward(saved: Sequence[Tensor], _notes: None, wanted: Sequence[bool], grad: Tensor) -> Gradients:
    a, b, ends = saved
    weights = empty_aligned(grad.shape, grad.dtype, grad.device).copy_(grad)
    grad_a = grouped_product(b, weights, ends, "auto") if wanted[0] else None
    return grad_a, grouped_product(a, weights.mT, ends, "auto") if wanted[1] else None, None


def _as_product(x: Tensor, weights: Tensor, *_rest: object) -> Product:
    experts, n, k = weights.shape
    return Product("_grouped_mm" if x.itemsize > 1 else "_scaled_grouped_mm", x.shape, (experts, k, n))


def _empty_outer_products(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    return a.new_empty((ends.shape[0], a.shape[1], b.shape[1]))


_grouped = Operator(
    "grouped_linear",
    "(Tensor x, Tensor weights, Tensor ends, Tensor? x_scale, Tensor? weight_scale, str activation, "
    "str backend) -> Tensor",
    check=_check,
    fake=_fake,
    launch=_launch,
    prepare=lambda x, weights, ends, *rest: (aligned_rows(x), weights, ends.contiguous(), *rest),
    refusal=_refusal,
    save=_save,
    backward=_backward,
    without_gradient="grouped_linear in 8 bits",
    product=_as_product,
    variant=lambda *arguments: arguments[-2],
)
_outer = Operator(
    "_grouped_outer_products",
    "(Tensor a, Tensor b, Tensor ends) -> Tensor",
    fake=_empty_outer_products,
    launch=_launch_outer,
    prepare=lambda a, b, ends: (aligned_rows(a), aligned_rows(b), ends.contiguous()),
    save=lambda a, b, ends: ((a, b, ends), None),
    backward=_outer_backward,
    product=lambda a, b, _ends: Product("_grouped_mm", a.shape[::-1], b.shape),
)
