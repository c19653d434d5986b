"""`linear` on weights of 4 or 8 bits, which the kernel widens to x's 16: its operator and its gradients.

The operators take a weight's parts as tensors. With no `scales` they are packed, and `format` is their
`packing`. Otherwise they are e4m3, each with a matrix of float32 scales, and `format` is their scaling.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from warpwright import _checks, _core, _settings
from warpwright._activations import ACTIVATIONS, output_width
from warpwright._compat import is_any_autocast_enabled
from warpwright._dispatch import autocast, autocast_type, needs_gradient
from warpwright._operator import Gradients, Operator, Saved
from warpwright._ops.slabs import slab_rows, widen_slab
from warpwright._packed import STRIP_ROWS, Packed
from warpwright._packed_checks import SCALE_NAMES
from warpwright._products import Product
from warpwright._strides import aligned_rows, as_rows, readable

_MOST_CHAINED = 3  # slabs whose products the kernel adds up in 16 bits. Such sums are added in float32

_Tensors = tuple[Tensor, ...]
_Widths = tuple[int, ...]


def packed_linear(
    x: Tensor,
    weights: Sequence[Any],
    bias: Tensor | None,
    activation: str | None,
    residual: Tensor | None,
    backend: str,
) -> Tensor:
    """`linear`, where the first weight is a `Packed`."""
    if is_any_autocast_enabled():
        x, bias = autocast(x), autocast(bias)
    first = weights[0]
    try:
        dtype, k = x.dtype, x.shape[-1]
    except (AttributeError, IndexError, RuntimeError):
        dtype, k = torch.float32, -1  # these fail below
    parts: _Tensors = ()
    widths: _Widths = ()
    for weight in weights:
        if type(weight) is not Packed or weight.packing != first.packing:
            _refuse_packed(x, weights)
        shape = weight.shape
        if shape[-1] != k or len(shape) != 2 or weight.unfit.get(dtype) != "":
            _refuse_packed(x, weights)
        parts, widths = (*parts, weight.data), (*widths, shape[0])

    arguments = (x, parts, (), bias, residual, first.packing, widths, activation or "none", backend)
    # Autocast leaves a sum at its wider type.
    widens = isinstance(residual, Tensor) and residual.dtype != dtype and autocast_type(residual) == dtype
    # An activation's gradient needs the product, and the kernel pairs gates with ups by whole strips.
    splits_strip = activation == "swiglu" and len(widths) == 1 and widths[0] % (2 * STRIP_ROWS) != 0
    if not (widens or splits_strip or (activation is not None and needs_gradient(x, bias))):
        return _narrow.call_on((x, *parts, bias, residual), arguments)
    _check(x, parts, (), bias, autocast(residual) if widens else residual, *arguments[5:])
    result = _narrow.call(x, parts, (), bias, None, first.packing, widths, "none", backend)
    result = result if activation is None else ACTIVATIONS[activation](result)
    return result if residual is None else result + residual


def widened_linear(x: Tensor, values: Tensor, scales: Tensor, scaling: str, bias: Tensor | None) -> Tensor:
    arguments = (x, (values,), (scales,), bias, None, scaling, (values.shape[0],), "none", "auto")
    return _narrow.call_on((x, values, scales, bias, None), arguments)


def _refuse_packed(x: Tensor, weights: Sequence[Any]) -> None:
    _checks.check_dense({"x": x})
    for index, weight in enumerate(weights):
        name = "weight" if len(weights) == 1 else f"weight[{index}]"
        if type(weight) is not Packed:
            raise ValueError(f"weight[0] is packed but {name} is a {type(weight).__name__}")
        if weight.packing != weights[0].packing:
            raise ValueError(f"{name} is packed as {weight.packing} but weight[0] as {weights[0].packing}")
        _checks.check_depth(x, weight.shape)
        weight.check_suits(x.dtype, name)


def _check(
    x: Tensor,
    weights: _Tensors,
    scales: _Tensors,
    bias: Tensor | None,
    residual: Tensor | None,
    _format: str,
    widths: _Widths,
    activation: str,
    _backend: str,
) -> None:
    wide = {name: t for name, t in (("x", x), ("bias", bias), ("residual", residual)) if t is not None}
    _checks.check_dense(wide)
    _checks.check_alike(wide)
    _checks.check_type("x", x.dtype, SCALE_NAMES)
    for tensor in (*weights, *scales):
        _checks.check_one_gpu({"x": x, "weight": tensor})
    _checks.check_epilogue(x, widths, bias, residual, activation)


def _output_shape(x: Tensor, widths: Sequence[int], activation: str) -> tuple[int, ...]:
    return (*x.shape[:-1], output_width(sum(widths), activation))


def _launch(x: Tensor, *rest: Any) -> Tensor | None:
    return _core.narrow_linear(x, *rest, _settings.current(x))  # type: ignore[call-arg]


def _prepare(
    x: Tensor, weights: _Tensors, scales: _Tensors, bias: Tensor | None, residual: Tensor | None, *rest: Any
) -> tuple[object, ...]:
    _format, widths, activation, _backend = rest
    if bias is not None:
        bias = aligned_rows(bias.expand(sum(widths)))
    if residual is not None:
        residual = aligned_rows(residual.expand(_output_shape(x, widths, activation)))
    return aligned_rows(x), weights, scales, bias, residual, *rest


def _save(
    x: Tensor, weights: _Tensors, scales: _Tensors, bias: Tensor | None, _residual: object, *rest: Any
) -> Saved | None:
    format, widths, activation, backend = rest
    if activation != "none" and (x.requires_grad or (bias is not None and bias.requires_grad)):
        return None
    return (*weights, *scales), (format, tuple(widths), x.shape[-1], backend)


def _backward(saved: Sequence[Tensor], notes: Any, wanted: Sequence[bool], grad: Tensor) -> Gradients:
    count = len(notes[1])
    grad_x = input_gradient(grad, tuple(saved[:count]), tuple(saved[count:]), *notes) if wanted[0] else None
    grad_bias = as_rows(grad).sum(0) if wanted[-2] else None
    return grad_x, *[None] * len(saved), grad_bias, grad if wanted[-1] else None


def _as_product(x: Tensor, _weights: object, _scales: object, bias: Tensor | None, *rest: Any) -> Product:
    m, n, k = math.prod(x.shape[:-1]), sum(rest[2]), x.shape[-1]
    return Product("mm" if bias is None else "addmm", (m, k), (k, n))


_narrow = Operator(
    "_narrow_linear",
    "(Tensor x, Tensor[] weights, Tensor[] scales, Tensor? bias, Tensor? residual, str format, "
    "SymInt[] widths, str activation, str backend) -> Tensor",
    tensors=lambda x, weights, scales, bias, residual, *_: (x, *weights, *scales, bias, residual),
    check=_check,
    fake=lambda x, *rest: x.new_empty(_output_shape(x, *rest[-3:-1])),
    launch=_launch,
    prepare=_prepare,
    save=_save,
    backward=_backward,
    without_gradient="a narrow product with a fused activation",
    product=_as_product,
    variant=lambda *arguments: arguments[-2],
)


def _launch_transposed(
    grad: Tensor, weights: _Tensors, scales: _Tensors, format: str, widths: _Widths, k: int, backend: str
) -> Tensor | None:
    if grad.is_meta:
        return None
    rows, settings = readable(as_rows(grad.detach())), _settings.current(grad)
    slabs = [(index, run) for index, n in enumerate(widths) for run in slab_rows(n, n * k)]
    total: Any = None
    for first in range(0, len(slabs), _MOST_CHAINED):
        chain = None
        for index, run in slabs[first : first + _MOST_CHAINED]:
            shape, start = (widths[index], k), sum(widths[:index])
            slab = widen_slab(
                weights[index], scales[index] if scales else None, format, shape, run, grad.dtype
            )
            columns = rows[:, start + run.start : start + run.stop]
            chain = _core.linear(columns, (slab.mT,), None, chain, "none", backend, settings)
            if chain is None:
                return None
            del slab  # so that the next takes its memory
        total = chain if total is None else total.float().add_(chain)
    result: Tensor = total.to(grad.dtype)
    return result.view(*grad.shape[:-1], k).detach()


def _transposed_backward(
    saved: Sequence[Tensor], notes: Any, _wanted: Sequence[bool], grad: Tensor
) -> Gradients:
    format, widths, backend = notes
    weights, scales = tuple(saved[: len(widths)]), tuple(saved[len(widths) :])
    result = _narrow.call(grad, weights, scales, None, None, format, widths, "none", backend)
    return result, *[None] * len(saved)


# An operator of its own, so that neither autograd nor a compiler can keep what it widens.
_transposed = Operator(
    "_narrow_linear_transposed",
    "(Tensor grad, Tensor[] weights, Tensor[] scales, str format, SymInt[] widths, SymInt k, str backend) "
    "-> Tensor",
    tensors=lambda grad, weights, scales, *_: (grad, *weights, *scales),
    fake=lambda grad, *rest: grad.new_empty((*grad.shape[:-1], rest[-2])),
    launch=_launch_transposed,
    save=lambda _grad, weights, scales, format, widths, _k, backend: (
        (*weights, *scales),
        (format, tuple(widths), backend),
    ),
    backward=_transposed_backward,
    flops=lambda grad, *rest: 2 * grad.numel() * rest[-2],
)
input_gradient = _transposed.call
