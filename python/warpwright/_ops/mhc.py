"""One differentiable call serves every mHC operator: they differ only in the names of their tensors."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from warpwright import _checks, _core, _settings
from warpwright._compat import in_transform, is_batched, is_zero_tensor
from warpwright._dispatch import autocast
from warpwright._mhc import definitions, shapes
from warpwright._mhc.shapes import Constants
from warpwright._operator import Gradients, Operator, Saved
from warpwright._ops.passes import gradients_of

_ALIGNMENT = 16


def call(
    op: str,
    given: dict[str, Tensor],
    optional: dict[str, Tensor | None],
    constants: Constants,
    streams: int = 0,
) -> tuple[Tensor, ...]:
    """Checks the arguments and runs the operator. Only `expand` needs to be told `streams`."""
    tensors = given | {name: tensor for name, tensor in optional.items() if tensor is not None}
    _checks.check_dense(tensors)
    shapes.check_constants(constants)
    for name, tensor in list(tensors.items()):
        if name in shapes.STREAM_TENSORS and tensor.dtype == torch.float32:
            tensors[name] = autocast(tensor)
        elif name in optional and tensor.dtype in shapes.STREAM_TYPES:
            tensors[name] = tensor.float()
    if op != "expand":
        streams = shapes.count_streams(op, *next(iter(tensors.items())))
    shapes.check_tensors(op, tensors, streams)

    numbers = [float(number) for number in constants[:-1]]
    outputs = _forward.call(
        list(tensors.values()), op, " ".join(tensors), streams, numbers, constants.iterations
    )
    return tuple(outputs[: len(_visible_outputs(op))])


def _visible_outputs(op: str) -> tuple[str, ...]:
    """The last output may be one that only the backward pass reads."""
    names = shapes.OUTPUTS[op]
    return names[:-1] if names[-1] == "saved" else names


def _lack_memory(tensors: Sequence[Tensor]) -> bool:
    return tensors[0].is_meta or any(map(is_zero_tensor, tensors))


def _packed(names: Sequence[str], tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    """By name, each copied if the kernels cannot read it as it lies."""
    packed = {}
    for name, tensor in zip(names, tensors, strict=False):
        aligned = tensor.data_ptr() % _ALIGNMENT == 0 or name in ("alpha", "beta")
        readable = aligned and tensor.is_contiguous()
        packed[name] = tensor if readable else tensor.clone(memory_format=torch.contiguous_format)
    return packed


def _launch(op: str, first: Tensor, streams: int, groups: list[dict[str, Tensor]], constants: Any) -> None:
    sizes = (math.prod(shapes.token_shape(op, first)), streams, first.shape[-1])
    inputs, outputs, upstream, gradients = groups
    if gradients:
        _settings.notice_collectives()
    _core.mhc_launch(
        op, first, sizes, inputs, outputs, upstream, gradients, constants, _settings.current(first)
    )


def _new_outputs(inputs: list[Tensor], op: str, _names: str, streams: int, *_constants: Any) -> list[Tensor]:
    first = inputs[0]
    return [
        first.new_empty(shapes.shape_of(name, op, first, streams), dtype=shapes.type_of(name, first))
        for name in shapes.OUTPUTS[op]
    ]


def _new_gradients(inputs: list[Tensor], *_rest: Any) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in inputs]


def _launch_forward(
    inputs: list[Tensor], op: str, names: str, streams: int, numbers: list[float], iterations: int
) -> list[Tensor] | None:
    if _lack_memory(inputs):
        return None
    outputs = _new_outputs(inputs, op, names, streams)
    groups = [_packed(names.split(), inputs), dict(zip(shapes.OUTPUTS[op], outputs, strict=True)), {}, {}]
    _launch(op, inputs[0], streams, groups, (*numbers, iterations))
    return outputs


def _launch_backward(
    inputs: list[Tensor], kept: list[Tensor], upstream: list[Tensor], *plan: Any
) -> list[Tensor] | None:
    if _lack_memory((*inputs, *upstream)):
        return None
    op, names, streams, numbers, iterations = plan
    gradients = _new_gradients(inputs)
    groups = [
        _packed(names.split(), inputs),
        _packed(("saved", "x"), kept),
        _packed(shapes.OUTPUTS[op], upstream),
        dict(zip(names.split(), gradients, strict=True)),
    ]
    _launch(op, inputs[0], streams, groups, (*numbers, iterations))
    return gradients


def _save(inputs: list[Tensor], *plan: Any) -> Saved:
    return inputs, plan


def _save_outputs(outputs: Sequence[Tensor], plan: tuple[Any, ...]) -> Sequence[Tensor]:
    if shapes.OUTPUTS[plan[0]][-1] != "saved":
        return ()
    return (outputs[-1], outputs[0]) if plan[0].endswith("step") else (outputs[-1],)


def _definition(plan: tuple[Any, ...], *inputs: Tensor) -> tuple[Tensor, ...]:
    op, names, streams, numbers, iterations = plan
    given = dict(zip(names.split(), inputs, strict=True))
    outputs = definitions.outputs(op, given, streams, Constants._make((*numbers, iterations)))
    return tuple(outputs[name] for name in _visible_outputs(op))


def _gradients(
    saved: Sequence[Tensor], plan: tuple[Any, ...], wanted: Sequence[bool], *grads: Tensor | None
) -> Gradients:
    (op, _, streams, *_), first = plan, saved[0]
    upstream = [
        first.new_zeros(shapes.shape_of(name, op, first, streams), dtype=shapes.type_of(name, first))
        if grad is None
        else grad
        for name, grad in zip(_visible_outputs(op), grads, strict=False)
    ]
    inputs, kept = list(saved[: len(wanted)]), list(saved[len(wanted) :])
    if torch.is_grad_enabled() or in_transform() or any(map(is_batched, upstream)):
        return gradients_of(partial(_definition, plan), inputs, wanted, upstream)
    return _backward.call(inputs, kept, upstream, *plan)


def _projection_flops(inputs: list[Tensor], op: str, names: str) -> int:
    """Of the one matrix product, which gives the gates. PyTorch's counter leaves out elementwise work too."""
    weight = dict(zip(names.split(), inputs, strict=True)).get("weight")
    return 0 if weight is None else 2 * math.prod(shapes.token_shape(op, inputs[0])) * weight.numel()


# The operator, the names of its inputs, the stream count and the constants: the plan, as a schema holds it.
_PLAN = "str op, str names, int streams, float[] numbers, int iterations"
_forward = Operator(
    "mhc_forward",
    f"(Tensor[] inputs, {_PLAN}) -> Tensor[]",
    fake=_new_outputs,
    launch=_launch_forward,
    tensors=lambda inputs, *_plan: inputs,
    save=_save,
    save_outputs=_save_outputs,
    backward=_gradients,
    flops=lambda inputs, op, names, *_rest: _projection_flops(inputs, op, names),
)
_backward = Operator(
    "mhc_backward",
    f"(Tensor[] inputs, Tensor[] kept, Tensor[] upstream, {_PLAN}) -> Tensor[]",
    fake=_new_gradients,
    launch=_launch_backward,
    tensors=lambda inputs, kept, upstream, *_plan: (*inputs, *kept, *upstream),
    without_gradient="the backward pass of mHC",
    flops=lambda inputs, _kept, _upstream, op, names, *_rest: 2 * _projection_flops(inputs, op, names),
)
