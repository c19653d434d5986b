"""The grouped product of 16-bit rows with weights of 4 or 8 bits, and its transpose for the input's gradient.

The weights are e4m3 with a `scale`, or are packed and `packing` says how.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from warpwright import _checks, _core, _settings
from warpwright._operator import Gradients, Operator
from warpwright._ops.slabs import slab_rows, widen_slab
from warpwright._products import Product
from warpwright._strides import aligned_contiguous


@torch.no_grad()
def _launch_transposed(
    grad: Tensor, weights: Tensor, scale: Tensor | None, ends: Tensor, packing: str, k: int, backend: str
) -> Tensor | None:
    """Widens a slab of every expert's rows at a time, since the host does not know which experts are used."""
    if grad.is_meta:
        return None
    grad, n, settings = aligned_contiguous(grad), grad.shape[1], _settings.current(grad)
    if scale is not None and scale.dim() != 3:
        scale = scale.reshape(-1, 1, 1)
    total: Any = None
    # Each slab costs a pass over the float32 total, so it may take as much memory as that does.
    for rows in slab_rows(n, len(ends) * n * k, room=2 * len(grad) * k):
        slab = widen_slab(weights, scale, packing, (n, k), rows, grad.dtype)
        part = _core.grouped_linear(grad[:, rows], slab.mT, ends, None, None, "none", backend, settings)
        if part is None:
            return None
        total = part if total is None else total.float().add_(part)
        del slab, part  # so that the next take their memory
    result: Tensor = total.to(grad.dtype)
    return result


def _save(rows: Tensor, weights: Tensor, scale: Tensor | None, ends: Tensor, *rest: Any) -> Any:
    packing, _width, backend = rest
    return (weights, scale, ends), (packing, rows.shape[1], backend)


def _backward(saved: Sequence[Tensor], notes: Any, wanted: Sequence[bool], grad: Tensor) -> Gradients:
    return _transposed.call(grad, *saved, *notes) if wanted[0] else None, None, None, None


def _transposed_backward(
    saved: Sequence[Tensor], notes: Any, wanted: Sequence[bool], grad: Tensor
) -> Gradients:
    return narrow_experts.call(grad, *saved, *notes) if wanted[0] else None, None, None, None


def _launch(*arguments: Any) -> Tensor | None:
    return _core.narrow_experts(*arguments, _settings.current(arguments[0]))  # type: ignore[call-arg]


def _fake(rows: Tensor, *rest: Any) -> Tensor:
    return rows.new_empty((rows.shape[0], rest[-2]))


def _as_product(rows: Tensor, weights: Tensor, *rest: Any) -> Product:
    return Product("_grouped_mm", rows.shape, (weights.shape[0], rows.shape[1], rest[-2]))


_SCHEMA = (
    "(Tensor rows, Tensor weights, Tensor? scale, Tensor ends, str packing, SymInt width, str backend) "
    "-> Tensor"
)

narrow_experts = Operator(
    "_narrow_experts",
    _SCHEMA,
    fake=_fake,
    launch=_launch,
    prepare=lambda rows, *rest: (aligned_contiguous(rows), *rest),
    refusal=lambda _rows, weights, *_: _checks.layout_error("an FP8 weight", weights, "contiguous rows"),
    save=_save,
    backward=_backward,
    product=_as_product,
)
# An operator of its own, so that neither autograd nor a compiler can keep what it widens.
_transposed = Operator(
    "_narrow_experts_transposed",
    _SCHEMA,
    fake=_fake,
    launch=_launch_transposed,
    save=_save,
    backward=_transposed_backward,
    product=_as_product,
)
