"""The block of experts as separate steps, each of which has a gradient.

Gathering and combining are each other's adjoint, so derivatives of any order follow.
"""

from collections.abc import Sequence
from contextvars import ContextVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from warpwright import _core, _settings
from warpwright._activations import gated
from warpwright._operator import Gradients, Operator
from warpwright._ops.gate import gate
from warpwright._ops.grouped_linear import grouped_linear
from warpwright._ops.narrow_experts import narrow_experts
from warpwright._strides import aligned_contiguous

_Gathered = tuple[Tensor, Tensor, Tensor]
FUSES_GATE = ContextVar("warpwright_fuses_gate", default=False)  # true inside a fused training layer


def differentiable_block(
    x: Tensor,
    gate_up: Tensor,
    down: Tensor,
    chosen: Tensor,
    shares: Tensor,
    gate_up_bias: Tensor | None,
    down_bias: Tensor | None,
    gate_up_scale: Tensor | None,
    down_scale: Tensor | None,
    gate_up_packing: str,
    down_packing: str,
    inner: int,
    activation: str,
    interleaved: bool,
    backend: str,
) -> Tensor:
    """Takes the fused operator's arguments, once they are checked."""
    experts = down.shape[0]
    rows, places, ends = _gather.call(x, chosen, experts)
    # The shares of choices without an expert, whose place is -1, go to a last row that is cut off.
    row_shares = shares.new_zeros(rows.shape[0] + 1).index_put((places,), shares)[:-1, None]

    product = _product(rows, gate_up, gate_up_scale, ends, gate_up_packing, 2 * inner, backend)
    if gate_up_bias is not None:
        product = torch.addmm(product, _one_hot(ends, rows), gate_up_bias)
    # The shares go in here, where the rows are narrowest, and the experts' outputs need not be kept.
    activate = gate if not is_dynamo_compiling() and FUSES_GATE.get() else gated
    activated = activate(product, row_shares, activation, interleaved)
    outputs = _product(activated, down, down_scale, ends, down_packing, x.shape[1], backend)
    if down_bias is not None:
        outputs = torch.addmm(outputs, _one_hot(ends, rows) * row_shares.to(x.dtype), down_bias)
    return _combine.call(outputs, places, chosen, experts)


def _product(
    rows: Tensor, weights: Tensor, scale: Tensor | None, ends: Tensor, packing: str, n: int, backend: str
) -> Tensor:
    if weights.itemsize == 2:
        return grouped_linear(rows, weights, ends, backend=backend)
    return narrow_experts.call(rows, weights, scale, ends, packing, n, backend)


def _one_hot(ends: Tensor, rows: Tensor) -> Tensor:
    """Marks each row's expert. Unlike indexing, a product with this sums a gradient in a fixed order."""
    index = torch.arange(rows.shape[0], device=rows.device)[:, None]
    return ((index >= F.pad(ends[:-1], (1, 0))) & (index < ends)).to(rows.dtype)


def _empty_gathered(x: Tensor, chosen: Tensor, experts: int) -> _Gathered:
    rows = x.new_empty((chosen.numel(), x.shape[1]))
    return rows, x.new_empty(chosen.shape, dtype=torch.int32), x.new_empty(experts, dtype=torch.int32)


def _launch_gather(x: Tensor, chosen: Tensor, experts: int) -> _Gathered | None:
    rows, places, ends = _empty_gathered(x, chosen, experts)
    if chosen.numel() == 0:
        return rows, places, ends.zero_()
    done = _core.moe_gather(x, chosen, rows, places, ends, _settings.current(x))
    return (rows, places, ends) if done else None


def _gather_backward(
    saved: Sequence[Tensor], experts: int, _wanted: Sequence[bool], grad: Tensor, *_rest: object
) -> Gradients:
    chosen, places = saved
    return _combine.call(grad, places, chosen, experts), None


def _combine_backward(
    saved: Sequence[Tensor], experts: int, _wanted: Sequence[bool], grad: Tensor
) -> Gradients:
    return _gather.call(grad, saved[0], experts)[0], None, None


# Gives the tokens' rows sorted by expert and then zeros, each choice's row or -1, and the experts' ends.
_gather = Operator(
    "_moe_gather",
    "(Tensor x, Tensor chosen, SymInt experts) -> (Tensor, Tensor, Tensor)",
    fake=_empty_gathered,
    launch=_launch_gather,
    prepare=lambda x, chosen, experts: (aligned_contiguous(x), chosen.contiguous(), experts),
    save=lambda _x, chosen, experts: ((chosen,), experts),
    save_outputs=lambda outputs, _experts: (outputs[1],),
    backward=_gather_backward,
)
# Sums each token's rows. `places` must be what gathering gave for `chosen`.
_combine = Operator(
    "_moe_combine",
    "(Tensor rows, Tensor places, Tensor chosen, SymInt experts) -> Tensor",
    fake=lambda rows, places, *_: rows.new_empty((places.shape[0], rows.shape[1])),
    launch=lambda rows, places, *_: _core.moe_combine(rows, places, _settings.current(rows)),
    prepare=lambda rows, places, *rest: (aligned_contiguous(rows), places.contiguous(), *rest),
    save=lambda _rows, _places, chosen, experts: ((chosen,), experts),
    backward=_combine_backward,
)
