"""`linear`, its operator and its gradients."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from warpwright import _activations, _checks, _core, _settings
from warpwright._activations import ACTIVATIONS, output_width
from warpwright._compat import is_any_autocast_enabled, is_profiling
from warpwright._dispatch import (
    DIRECT,
    PLAIN_TYPES,
    autocast,
    autocast_type,
    needs_gradient,
    route,
)
from warpwright._operator import Gradients, Operator, Saved
from warpwright._ops.matmul import product
from warpwright._ops.narrow_linear import packed_linear
from warpwright._packed import Packed
from warpwright._products import Product
from warpwright._strides import as_rows, readable, row_major

_Weights = tuple[Tensor, ...]
_Layouts = list[tuple[int, int]]  # of weights that are not kept: the rows, and the stride along a row


def linear(
    x: Tensor,
    weight: Tensor | Packed | Sequence[Tensor] | Sequence[Packed],
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    residual: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """`activation(F.linear(x, weight, bias)) + residual` in one launch.

    Args:
        x: (..., K), a CUDA tensor of bfloat16, float16 or float32.
        weight: (N, K), or a tuple of up to three weights that act as if concatenated. Nothing is copied.
            They may all be what `pack` returns, if x has 16 bits.
        bias: (N,), covering all the weights.
        activation: "relu", "gelu", "gelu_tanh", "silu" or "swiglu". With "swiglu" the weight's rows are
            [gate; up], and the result is silu(gate) * up, with N / 2 columns.
        residual: Added last. It must broadcast to the result's shape.
        backend: "auto" takes the best kernel, "native" one of ours, "cublaslt" none of ours.

    Raises:
        ValueError: For a bad argument.
    """
    if activation not in _activations.CHOICES or backend not in _checks.BACKENDS:
        _checks.check_options(backend, activation)
    weights: tuple[Any, ...]
    if type(weight) is tuple:  # these two tests cost the host less than `isinstance`
        weights = weight
    elif type(weight) in PLAIN_TYPES:
        weights = (weight,)
    else:
        weights = tuple(weight) if isinstance(weight, (tuple, list)) else (weight,)
    if weights and type(weights[0]) is Packed:
        return packed_linear(x, weights, bias, activation, residual, backend)
    if len(weights) == 1 and getattr(weights[0], "ndim", 0) == 1:
        row, column = weights[0][None], residual[..., None] if isinstance(residual, Tensor) else residual
        return linear(x, row, bias, activation=activation, residual=column, backend=backend).squeeze(-1)
    if is_any_autocast_enabled():
        x, weights, bias = autocast(x), tuple(map(autocast, weights)), autocast(bias)
        # Autocast leaves a sum at its wider type, so such a residual is added outside the kernel.
        dtype = getattr(x, "dtype", None)
        if isinstance(residual, Tensor) and residual.dtype != dtype and autocast_type(residual) == dtype:
            result = linear(x, weights, bias, activation=activation, backend=backend)
            _checks.check_dense({"residual": residual})
            _checks.check_residual(residual, tuple(result.shape))
            return result + residual
    if not is_dynamo_compiling():
        done = _core.shortcut_linear(x, weights, bias, residual, activation or "none", backend, _backward)
        if done is not None:
            return done
    if activation is None or not (is_grad_enabled() and needs_gradient(x, bias, *weights)):
        arguments = (x, weights, bias, residual, activation or "none", backend)
        return _linear.call_on((x, *weights, bias, residual), arguments)

    # An activation's gradient needs the product, and keeping that is cheaper than computing it again.
    if activation == "swiglu" or residual is not None:  # the binding will not see these
        _check(x, weights, bias, residual, activation, backend)
    result = ACTIVATIONS[activation](_linear.call(x, weights, bias, None, "none", backend))
    return result if residual is None else result + residual


def _check(
    x: Tensor, weights: _Weights, bias: Tensor | None, residual: Tensor | None, activation: str, _backend: str
) -> None:
    tensors = {"x": x}
    for index, weight in enumerate(weights):
        tensors["weight" if len(weights) == 1 else f"weight[{index}]"] = weight
    tensors.update({name: t for name, t in (("bias", bias), ("residual", residual)) if t is not None})
    _checks.check_dense(tensors)
    _checks.check_alike(tensors)
    for weight in weights:
        _checks.check_depth(x, weight.shape)
    _checks.check_epilogue(x, [weight.shape[0] for weight in weights], bias, residual, activation)


def _output_shape(x: Tensor, weights: _Weights, activation: str) -> tuple[int, ...]:
    return (*x.shape[:-1], output_width(sum(weight.shape[0] for weight in weights), activation))


def _fake(x: Tensor, weights: _Weights, _bias: object, _residual: object, activation: str, _: str) -> Tensor:
    return x.new_empty(_output_shape(x, weights, activation))


def _launch(
    x: Tensor, weights: _Weights, bias: Tensor | None, residual: Tensor | None, activation: str, backend: str
) -> Tensor | None:
    return _core.linear(x, weights, bias, residual, activation, backend, _settings.current(x))


def _prepare(
    x: Tensor, weights: _Weights, bias: Tensor | None, residual: Tensor | None, activation: str, backend: str
) -> tuple[object, ...]:
    parts = [weight for weight in weights if len(weight)] or [weights[0]]
    parts = [readable(parts[0])] if len(parts) == 1 else [part.contiguous() for part in parts]
    if bias is not None:
        bias = bias.expand(sum(map(len, parts))).contiguous()
    if residual is not None:
        shape = _output_shape(x, weights, activation)
        residual = row_major(as_rows(residual.expand(shape))).view(shape)
    return readable(as_rows(x)).view(x.shape), tuple(parts), bias, residual, activation, backend


def _save(
    x: Tensor, weights: _Weights, bias: Tensor | None, _residual: object, activation: str, backend: str
) -> Saved:
    """As in PyTorch, `x` is kept only for the weights' gradients, and they only for that of `x`.

    `shortcut_linear` saves the same.
    """
    if activation != "none":
        return (x, bias, *weights), (activation, backend, None)
    kept = None
    for weight in weights:
        if weight.requires_grad:
            kept = x
    if x.requires_grad:
        return (kept, None, *weights), (activation, backend, None)
    return (kept, None), (activation, backend, [(weight.shape[0], weight.stride(1)) for weight in weights])


def _backward(
    saved: Sequence[Tensor], notes: tuple[str, str, _Layouts | None], wanted: Sequence[bool], grad: Tensor
) -> Gradients:
    (x, bias, *weights), (activation, backend, layouts) = saved, notes
    _settings.notice_collectives()
    # Autograd itself sums the gradient of a bias or residual that was broadcast.
    if activation == "none" and route((grad, x, *weights)) is DIRECT and not is_profiling():
        found = _core.linear_backward(
            grad, x, weights, layouts or (), wanted, backend, _settings.current(grad)
        )
        if found is not None:
            return *found, grad if wanted[-2] else None, grad if wanted[-1] else None

    wants_x, *wants_weights, wants_bias, wants_residual = wanted
    rows = as_rows(grad)
    if activation != "none" and any(wanted[:-1]):
        before = _linear.call(as_rows(x), tuple(weights), bias, None, "none", backend)
        rows = _activations.gradient_before(activation, before, rows)

    grad_x, start = None, 0
    grad_weights: list[Tensor | None] = []
    for index, wants_weight in enumerate(wants_weights):
        width, step = layouts[index] if layouts else (weights[index].shape[0], weights[index].stride(1))
        columns = rows if len(wants_weights) == 1 else rows[:, start : start + width]
        start += width
        if wants_x:
            grad_x = _linear.call(columns, (weights[index].mT,), None, grad_x, "none", backend)
        if not wants_weight:
            grad_weights.append(None)
        elif step == 1:
            grad_weights.append(product(columns.t(), as_rows(x), backend))
        else:  # autograd would copy a gradient that is not laid out as its weight is
            grad_weights.append(product(as_rows(x).mT, columns, backend).t())
    if grad_x is not None:
        grad_x = grad_x.view(*grad.shape[:-1], grad_x.shape[1])
    return grad_x, *grad_weights, rows.sum(0) if wants_bias else None, grad if wants_residual else None


def _composite(
    x: Tensor, weights: _Weights, bias: Tensor | None, residual: Tensor | None, activation: str, _backend: str
) -> Tensor:
    result = F.linear(x, weights[0] if len(weights) == 1 else torch.cat(weights), bias)
    result = result if activation == "none" else ACTIVATIONS[activation](result)
    return result if residual is None else result + residual


def _as_product(x: Tensor, weights: _Weights, bias: Tensor | None, *_rest: object) -> Product:
    m, n, k = math.prod(x.shape[:-1]), sum(weight.shape[0] for weight in weights), x.shape[-1]
    return Product("mm" if bias is None else "addmm", (m, k), (k, n))


_linear = Operator(
    "linear",
    "(Tensor x, Tensor[] weights, Tensor? bias, Tensor? residual, str activation, str backend) -> Tensor",
    tensors=lambda x, weights, bias, residual, _activation, _backend: (x, *weights, bias, residual),
    check=_check,
    fake=_fake,
    launch=_launch,
    prepare=_prepare,
    save=_save,
    backward=_backward,
    composite=_composite,
    product=_as_product,
    variant=lambda *arguments: arguments[-2],
)
