"""`moe`, its checks and its operator."""

from typing import Any

import torch
from torch import Tensor

from warpwright import _checks, _core, _settings
from warpwright._activations import GATES
from warpwright._compat import is_any_autocast_enabled
from warpwright._dispatch import autocast, needs_gradient
from warpwright._operator import Operator
from warpwright._ops.moe_steps import differentiable_block
from warpwright._ops.slabs import BLOCK
from warpwright._packed import Packed
from warpwright._strides import aligned_contiguous

_TYPES = (torch.bfloat16, torch.float16)
_BACKENDS = ("auto", "native")
MOST_EXPERTS = 4096


def moe(
    x: Tensor,
    gate_up: Tensor | Packed,
    down: Tensor | Packed,
    chosen: Tensor,
    shares: Tensor,
    *,
    activation: str = "swiglu",
    backend: str = "auto",
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    gate_up_scale: Tensor | None = None,
    down_scale: Tensor | None = None,
    interleaved: bool = False,
) -> Tensor:
    """A block of experts with its routing given. There is no host sync, and every run gives the same bits.

    `y[t]` sums `shares[t, j] * down[e] @ activation(gate_up[e] @ x[t])` over j, with `e = chosen[t, j]`.

    Args:
        x: (T, H): a CUDA tensor of bfloat16 or float16. H and I are multiples of 8.
        gate_up: (E, 2I, H), with rows [gate; up]. It has x's type, or is float8_e4m3fn, or comes from `pack`.
            In 16 bits it may be a transposed view.
        down: (E, H, I), likewise.
        chosen: (T, top), int32 or int64. A choice outside 0 to E - 1 adds nothing.
        shares: (T, top), in 16 bits or float32.
        activation: "swiglu", "geglu" (with the tanh form of GELU), or gpt-oss's "clamped_swiglu".
        backend: "auto" or "native", since cuBLASLt has no such product.
        gate_up_bias: (E, 2I), added before the activation.
        down_bias: (E, H), added before the share is applied.
        gate_up_scale: For FP8: as `weight_scale` in `grouped_linear`.
        down_scale: Likewise.
        interleaved: The rows of `gate_up`, and its bias, are gate, up, gate, up and so on.

    Raises:
        ValueError: For a bad argument.
    """
    if type(activation) is not str or activation not in GATES or backend not in _BACKENDS:
        _checks.check_choice("activation", activation, GATES)
        _checks.check_choice("backend", backend, _BACKENDS)
    if is_any_autocast_enabled():
        x, gate_up_bias, down_bias = autocast(x), autocast(gate_up_bias), autocast(down_bias)
        gate_up, down = _autocast_weight(gate_up), _autocast_weight(down)
    try:
        inner = down.shape[2]
    except (AttributeError, IndexError, RuntimeError):
        inner = 0  # the checks name the mistake
    gate_up_packing = down_packing = "none"
    if isinstance(gate_up, Packed) or isinstance(down, Packed):
        _check_packed(x, gate_up, down)
        if isinstance(gate_up, Packed):
            gate_up_packing, gate_up = gate_up.packing, gate_up.data
        if isinstance(down, Packed):
            down_packing, down = down.packing, down.data
    tensors = (x, gate_up, down, chosen, shares, gate_up_bias, down_bias, gate_up_scale, down_scale)
    arguments = (*tensors, gate_up_packing, down_packing, inner, activation, bool(interleaved), backend)
    if not needs_gradient(*tensors):
        return _block.call_on(tensors, arguments)
    _check(*arguments)
    return differentiable_block(*arguments)


def _autocast_weight(weight: Any) -> Any:
    """FP8 values mean nothing without their scales, so they are not cast."""
    return weight if getattr(weight, "dtype", None) in _checks.FP8_TYPES else autocast(weight)


def _check_shapes(x: Tensor, gate_up: tuple[int, ...], down: tuple[int, ...]) -> None:
    fits = x.dim() == 2 and len(down) == 3 and down[1] == x.shape[1]
    if not fits or gate_up != (down[0], 2 * down[2], down[1]):
        raise ValueError(
            f"x, gate_up and down have shapes {tuple(x.shape)}, {tuple(gate_up)} and {tuple(down)}. "
            "Expected (T, H), (E, 2I, H) and (E, H, I)"
        )


def _check_packed(x: Tensor, gate_up: Tensor | Packed, down: Tensor | Packed) -> None:
    """What the operator cannot tell from a packed weight's tensor."""
    if not isinstance(x, Tensor):
        _checks.check_dense({"x": x})
    for name, weight in (("gate_up", gate_up), ("down", down)):
        if isinstance(weight, Packed):
            weight.check_suits(x.dtype, name)
        else:
            _checks.check_dense({name: weight})
    _check_shapes(x, gate_up.shape, down.shape)


def _check_weight(
    name: str, x: Tensor, weight: Tensor, shape: tuple[int, ...], bias: Tensor | None, scale: Tensor | None
) -> None:
    experts, n, k = shape
    if bias is not None:
        _checks.check_type(f"{name}_bias", bias.dtype, (x.dtype,))
        if bias.shape != (experts, n):
            raise ValueError(f"{name}_bias has shape {tuple(bias.shape)}. Expected {(experts, n)}")
    if weight.dtype != torch.float8_e4m3fn:
        if scale is not None:
            raise ValueError(f"{name}_scale is for float8_e4m3fn, and {name} is not of that type")
        return
    if scale is None:
        raise ValueError(f"{name} is {weight.dtype}, which needs {name}_scale")
    if k % 16:
        raise ValueError(f"{name} has rows of {k} elements. In 8 bits that must be a multiple of 16")
    _checks.check_type(f"{name}_scale", scale.dtype, (torch.float32,))
    by_row, by_block = (experts, n, 1), (experts, (n + BLOCK - 1) // BLOCK, (k + BLOCK - 1) // BLOCK)
    if scale.numel() != 1 and tuple(scale.shape) not in ((experts,), (experts, 1, 1), by_row, by_block):
        raise ValueError(
            f"{name}_scale has shape {tuple(scale.shape)}. Expected () or ({experts},) for a scale per "
            f"tensor or expert, {by_row} per row, or {by_block} per block"
        )


def _check(x: Tensor, gate_up: Tensor, down: Tensor, chosen: Tensor, shares: Tensor, *rest: Any) -> None:
    gate_up_bias, down_bias, gate_up_scale, down_scale, gate_up_packing, down_packing, inner, *_ = rest
    optional = zip(("gate_up_bias", "down_bias", "gate_up_scale", "down_scale"), rest[:4], strict=True)
    tensors = {"x": x, "gate_up": gate_up, "down": down, "chosen": chosen, "shares": shares}
    tensors.update({name: tensor for name, tensor in optional if tensor is not None})
    _checks.check_dense(tensors)
    _checks.check_one_gpu(tensors)
    _checks.check_type("x", x.dtype, _TYPES)
    _checks.check_type("chosen", chosen.dtype, (torch.int32, torch.int64))
    _checks.check_type("shares", shares.dtype, _checks.DTYPES)
    for name, packing in (("gate_up", gate_up_packing), ("down", down_packing)):
        if packing == "none":
            _checks.check_type(name, tensors[name].dtype, (x.dtype, torch.float8_e4m3fn))
    if gate_up_packing == down_packing == "none":
        _check_shapes(x, gate_up.shape, down.shape)
    experts, hidden = down.shape[0], x.shape[1]
    if not 1 <= experts <= MOST_EXPERTS:
        raise ValueError(f"experts is {experts}, not from 1 to {MOST_EXPERTS}")
    if hidden == 0 or inner == 0 or hidden % 8 or inner % 8:
        raise ValueError(f"H is {hidden} and I is {inner}, and both must be positive multiples of 8")
    if chosen.dim() != 2 or chosen.shape != shares.shape or len(chosen) != len(x) or chosen.shape[1] == 0:
        raise ValueError(
            f"chosen and shares have shapes {tuple(chosen.shape)} and {tuple(shares.shape)}. "
            f"Expected ({len(x)}, top) for both, with at least one choice"
        )
    _check_weight("gate_up", x, gate_up, (experts, 2 * inner, hidden), gate_up_bias, gate_up_scale)
    _check_weight("down", x, down, (experts, hidden, inner), down_bias, down_scale)


def _launch(*arguments: Any) -> Tensor | None:
    return _core.moe(*arguments, _settings.current(arguments[0]))  # type: ignore[call-arg]


def _prepare(x: Tensor, gate_up: Tensor, down: Tensor, *rest: Any) -> tuple[Any, ...]:
    chosen_shares_biases = (None if tensor is None else aligned_contiguous(tensor) for tensor in rest[:4])
    return aligned_contiguous(x), gate_up, down, *chosen_shares_biases, *rest[4:]


def _is_readable(weight: Tensor) -> bool:
    *outer, last = weight.stride()
    if last != 1 and weight.itemsize == 2:
        outer[-1], last = last, outer[-1]
    starts = (weight.data_ptr(), *(stride * weight.itemsize for stride in outer))
    return last == 1 and outer[-1] > 0 and not any(start % 16 for start in starts)


def _refusal(_x: Tensor, gate_up: Tensor, down: Tensor, *_rest: object) -> Exception:
    name, weight = ("down", down) if _is_readable(gate_up) else ("gate_up", gate_up)
    return _checks.layout_error(name, weight, f"contiguous rows{' or columns' * (weight.itemsize == 2)}")


_block = Operator(
    "_moe",
    "(Tensor x, Tensor gate_up, Tensor down, Tensor chosen, Tensor shares, Tensor? gate_up_bias, "
    "Tensor? down_bias, Tensor? gate_up_scale, Tensor? down_scale, str gate_up_packing, str down_packing, "
    "SymInt inner, str activation, bool interleaved, str backend) -> Tensor",
    check=_check,
    fake=lambda x, *_: x.new_empty(x.shape),
    launch=_launch,
    prepare=_prepare,
    refusal=_refusal,
    without_gradient="the fused block of experts",
    flops=lambda x, _gate_up, _down, chosen, *rest: 6 * chosen.numel() * x.shape[1] * rest[-4],
)
