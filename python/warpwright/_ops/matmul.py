"""`matmul`, its operator and its gradients."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from warpwright import _checks, _core, _settings
from warpwright._compat import is_any_autocast_enabled, is_profiling
from warpwright._dispatch import DIRECT, autocast, needs_gradient, route
from warpwright._operator import Gradients, Operator, Saved
from warpwright._products import Product
from warpwright._strides import as_rows, readable


def matmul(a: Tensor, b: Tensor, *, out: Tensor | None = None, backend: str = "auto") -> Tensor:
    """`torch.matmul` for CUDA tensors of bfloat16, float16 or float32, with any strides.

    Args:
        a: (..., M, K), or a vector.
        b: (..., K, N), or a vector. Leading dimensions broadcast.
        out: Receives the result. As in PyTorch, it rules out gradients and autocast.
        backend: "auto" takes the best kernel, "native" one of ours, "cublaslt" none of ours.

    Raises:
        ValueError: For a bad argument.
    """
    if backend not in _checks.BACKENDS:
        _checks.check_options(backend)
    if out is None:
        if is_any_autocast_enabled():
            a, b = autocast(a), autocast(b)
        if (
            not is_dynamo_compiling()
            and (result := _core.shortcut_matmul(a, b, backend, _backward)) is not None
        ):
            return result
        return _any_product(a, b, backend)
    direct = route((a, b, out)) is DIRECT
    if direct and is_profiling():
        with _matmul.event((a, b, backend)):
            return _into(out, a, b, backend, direct)
    return _into(out, a, b, backend, direct)


def _into(out: Tensor, a: Tensor, b: Tensor, backend: str, direct: bool) -> Tensor:
    if direct and _launch(a, b, backend, out) is not None:
        torch.autograd.graph.increment_version(out)
        return out

    _checks.check_dense({"a": a, "b": b, "out": out})
    _checks.check_alike({"a": a, "out": out})
    if needs_gradient(a, b, out):
        raise ValueError("out= does not support gradients, but one of the arguments requires them")
    result = _any_product(a, b, backend)
    if out.shape != result.shape:
        if out.numel() != 0:
            raise ValueError(f"out has shape {tuple(out.shape)} but the product has {tuple(result.shape)}")
        out.resize_(result.shape)
    return out.copy_(result)


def _any_product(a: Tensor, b: Tensor, backend: str) -> Tensor:
    """The operator takes a vector only to the left of one matrix."""
    rank = getattr(b, "ndim", 0)
    if rank == 1:
        _check(a, b, backend)
        return product(a, b.unsqueeze(1), backend).squeeze(-1)
    if rank > 2 and getattr(a, "ndim", 0) == 1:
        _check(a, b, backend)
        return product(a.unsqueeze(0), b, backend).squeeze(-2)
    return _matmul.call_on((a, b), (a, b, backend))


def product(a: Tensor, b: Tensor, backend: str) -> Tensor:
    return _matmul.call_on((a, b), (a, b, backend))


def _check(a: Tensor, b: Tensor, _backend: str) -> None:
    _checks.check_dense({"a": a, "b": b})
    _checks.check_alike({"a": a, "b": b})
    if a.dim() == 0 or b.dim() == 0 or a.shape[-1] != b.shape[-min(2, b.dim())]:
        raise ValueError(f"cannot multiply shapes {tuple(a.shape)} and {tuple(b.shape)}")
    if any(i != j and 1 not in (i, j) for i, j in zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)):
        raise ValueError(f"the batches of shapes {tuple(a.shape)} and {tuple(b.shape)} do not broadcast")


def _fake(a: Tensor, b: Tensor, _backend: str) -> Tensor:
    return a.new_empty((*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], b.shape[-1]))


def _launch(a: Tensor, b: Tensor, backend: str, out: Tensor | None = None) -> Tensor | None:
    return _core.matmul(a, b, out, backend, _settings.current(a))


def _prepare(a: Tensor, b: Tensor, backend: str) -> tuple[object, ...]:
    if b.dim() == 2:
        return readable(as_rows(a)).view(a.shape), readable(b), backend
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    stacks = (t.expand(*batch, *t.shape[-2:]).reshape(math.prod(batch), *t.shape[-2:]) for t in (a, b))
    return *(readable(stack).view(*batch, *stack.shape[1:]) for stack in stacks), backend


def _save(a: Tensor, b: Tensor, backend: str) -> Saved:
    """`shortcut_matmul` saves the same."""
    return (a if b.requires_grad else None, b if a.requires_grad else None), (b.dim() > 2, backend)


def _backward(
    saved: Sequence[Tensor], notes: tuple[bool, str], wanted: Sequence[bool], grad: Tensor
) -> Gradients:
    """Autograd itself sums over the batch of an operand that was broadcast."""
    (a, b), (batched, backend) = saved, notes
    if not batched and route((grad, a, b)) is DIRECT and not is_profiling():
        found = _core.matmul_backward(
            grad, a if wanted[1] else None, b if wanted[0] else None, backend, _settings.current(grad)
        )
        if found is not None:
            return found
    grad_a = product(grad, b.mT, backend) if wanted[0] else None
    if not wanted[1]:
        return grad_a, None
    return grad_a, product(a.mT, grad, backend) if batched else product(as_rows(a).mT, as_rows(grad), backend)


def _as_product(a: Tensor, b: Tensor, _backend: str) -> Product:
    if b.dim() == 2:
        return Product("mm", (math.prod(a.shape[:-1]), a.shape[-1]), b.shape)
    batch = math.prod(torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    return Product("bmm", (batch, *a.shape[-2:]), (batch, *b.shape[-2:]))


_matmul = Operator(
    "matmul",
    "(Tensor a, Tensor b, str backend) -> Tensor",
    check=_check,
    fake=_fake,
    launch=_launch,
    prepare=_prepare,
    save=_save,
    backward=_backward,
    composite=lambda a, b, _backend: a @ b,
    product=_as_product,
)
