"""The one way into PyTorch: `Operator` defines `torch.ops.warpwright.<name>` and the quick routes past it."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from warpwright import _checks, _compat
from warpwright._compat import in_backward, in_transform, is_profiling
from warpwright._dispatch import DIRECT, DISPATCHED, RECORDED, needs_gradient, route
from warpwright._products import Product, show_to_policies

Saved = tuple[Sequence[Tensor | None], Any]
Gradients = Sequence[Tensor | None]

_Result = TypeVar("_Result")
_LIBRARY = torch.library.Library("warpwright", "FRAGMENT")


@dataclass(eq=False)
class Operator(Generic[_Result]):
    """An operator whose schema has its tensors first. Each function takes its arguments, unless told below.

    `call` picks a route once: straight to `launch` if nothing watches, through a light `autograd.Function` if
    only autograd does, and through the dispatcher otherwise.

    Attributes:
        fake: Makes empty outputs, for tracing.
        launch: Runs the kernels, or returns None for tensors that it cannot take as they lie.
        tensors: The tensor arguments in one flat sequence. Needed only if the schema has a list of them.
        check: Raises ValueError for a bad argument. It runs before the dispatcher, or once `launch` has
            declined, so a good eager call does not pay for it.
        prepare: The arguments, with awkward tensors copied, for one more launch.
        refusal: The error to raise if that launch declines too.
        save: The input tensors that `backward` needs, and any other notes. None if this call has no gradient.
        save_outputs: Takes the outputs and those notes, and gives further tensors to save.
        backward: Takes the saved tensors, the notes, which gradients are wanted and those of the outputs.
            Gives a gradient for each tensor, with lists flattened. Of several outputs, some may have none.
        without_gradient: What the error of a backward pass calls this operator, where it has no gradient.
        composite: The same in PyTorch's operators, for a backward pass that is batched or transformed.
        product: The product that PyTorch would run instead, for selective checkpointing and to count FLOPs.
        flops: Counts FLOPs where there is no such product.
        variant: A word for the name of the profiler's event, which records no strings, or "none".
    """

    name: str
    schema: str
    _: KW_ONLY
    fake: Callable[..., _Result]
    launch: Callable[..., _Result | None]
    tensors: Callable[..., Sequence[Any]] | None = None
    check: Callable[..., None] = lambda *_: None
    prepare: Callable[..., tuple[Any, ...]] = lambda *arguments: arguments
    refusal: Callable[..., Exception] = lambda *_: ValueError("the kernels cannot read these tensors")
    save: Callable[..., Saved | None] = lambda *_: None
    save_outputs: Callable[..., Sequence[Tensor]] | None = None
    backward: Callable[..., Gradients] | None = None
    without_gradient: str = ""
    composite: Callable[..., _Result] | None = None
    product: Callable[..., Product] | None = None
    flops: Callable[..., int] | None = None
    variant: Callable[..., str] = lambda *_: "none"

    def __post_init__(self) -> None:
        self._tensor_places = slice(self.schema.partition(" -> ")[0].count("Tensor"))
        _LIBRARY.define(self.name + self.schema, tags=[torch.Tag.pt2_compliant_tag])
        _LIBRARY.impl(self.name, self._kernel, "CompositeExplicitAutograd")
        _LIBRARY.impl(self.name, self._autograd_kernel, "Autograd", with_keyset=True)
        torch.library.register_fake(f"warpwright::{self.name}", self.fake, lib=_LIBRARY)
        packet = getattr(torch.ops.warpwright, self.name)
        self.overload: Callable[..., _Result] = packet.default
        if self.composite:
            _LIBRARY.impl(self.name, self.composite, "Batched")
        if product := self.product:
            show_to_policies(self.overload, product, _LIBRARY)
            self.flops = lambda *arguments: product(*arguments).flops()
        if flops := self.flops:
            register_flop_formula(packet, get_raw=True)(lambda *arguments, **_output: flops(*arguments))

    def call(self, *arguments: Any) -> _Result:
        tensors = self.tensors(*arguments) if self.tensors else arguments[self._tensor_places]
        return self.call_on(tensors, arguments)

    def call_on(self, tensors: Sequence[Any], arguments: tuple[Any, ...]) -> _Result:
        """`call`, for a caller that counts the host's time and lists the tensors itself."""
        chosen = route(tensors)
        if chosen is DISPATCHED:
            return self._dispatch(arguments)
        saved_early = chosen is RECORDED and in_backward() and self._save_early(arguments)
        result = None if is_profiling() else self.launch(*arguments)
        if result is not None:
            return result if chosen is DIRECT else _record((self, arguments, result, saved_early), *tensors)
        result = self._run(arguments, is_profiling())
        if result is None:  # what is declined even when prepared is no plain memory, such as a meta tensor
            if not saved_early:
                return self.overload(*arguments)
            with torch.no_grad():
                result = self.overload(*arguments)
        return result if chosen is DIRECT else _record_any((self, arguments, result, saved_early), *tensors)

    def event(self, arguments: Sequence[Any]) -> Any:
        """What the dispatcher would show the profiler, with any variant in its name."""
        name = f"warpwright::{self.name}_{self.variant(*arguments)}".removesuffix("_none")
        return _compat.profiler_event(
            name, [list(given) if type(given) is tuple else given for given in arguments]
        )

    def _dispatch(self, arguments: tuple[Any, ...]) -> _Result:
        if self.composite and in_transform() and in_backward():
            return self.composite(*arguments)
        self.check(*arguments)
        return self.overload(*arguments)

    def _run(self, arguments: Sequence[Any], with_event: bool) -> _Result | None:
        if with_event:
            with self.event(arguments):
                return self._run(arguments, False)
        if (result := self.launch(*arguments)) is not None:
            return result
        self.check(*arguments)
        return self.launch(*self.prepare(*arguments))

    def _save_early(self, arguments: tuple[Any, ...]) -> bool:
        """Hands a checkpoint's recomputation the saved inputs before the launch, as PyTorch's operators do.

        If it needs no more than these it stops here, and the launch is spared.
        """
        hook = _compat.recomputation_hook()
        if hook is None or self.save_outputs or not (saved := self.save(*arguments)):
            return False
        for tensor in saved[0]:
            if tensor is not None:
                hook(tensor)
        return True

    def _kernel(self, *given: Any) -> _Result:
        arguments = [tuple(argument) if type(argument) is list else argument for argument in given]
        result = self._run(arguments, is_profiling() and self.variant(*arguments) != "none")
        if result is None:
            raise self.refusal(*arguments)
        return result

    def _autograd_kernel(self, keys: Any, *arguments: Any) -> Any:
        tensors = self.tensors(*arguments) if self.tensors else arguments[self._tensor_places]
        if in_transform():
            _checks.check_no_tangent(tensors)
        if not needs_gradient(*tensors):
            return _compat.below_autograd(self.overload, keys, *arguments)
        saved_early = in_backward() and self._save_early(arguments)
        result = _compat.below_autograd(self.overload, keys, *arguments)
        return _record_any((self, arguments, result, saved_early), *tensors)


class _Recorded(torch.autograd.Function):
    """Gives a finished call its node in the graph. All routes save alike, so a checkpoint may change them."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Operator[Any], Any, Any, bool], *tensors: Tensor | None) -> Any:
        operator, arguments, result, saved_early = call  # autograd would take a bare result for an input
        if type(result) is list:
            result = tuple(result)
            ctx.set_materialize_grads(False)
        saved = operator.save(*arguments)
        if saved is None:
            likes = [None if tensor is None else (tensor.shape, tensor.dtype) for tensor in tensors]
            ctx.rule = _refuse_gradients, (operator.without_gradient or operator.name, likes), ()
            return result
        inputs, notes = saved
        if saved_early:  # the checkpoint must not be given them twice
            ctx.rule = operator.backward, notes, inputs
            return result
        ctx.rule = operator.backward, notes, None
        if operator.save_outputs:
            inputs = (*inputs, *operator.save_outputs(result, notes))
        ctx.save_for_backward(*inputs)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        backward, notes, held = ctx.rule
        return None, *backward(held or ctx.saved_tensors, notes, ctx.needs_input_grad[1:], *grads)


class _RecordedProduct(_Recorded):
    """For the binding's shortcuts, which have chosen what to save."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *_tensors: Tensor | None) -> Any:
        result, ctx.rule, ctx.to_save = call  # the last is all that `save_for_backward` sets
        return result


_record_any: Callable[..., Any] = _Recorded.apply
_record = _compat.plain_apply(_Recorded)
record_saved = _compat.plain_apply(_RecordedProduct)


def _refuse_gradients(_saved: object, notes: Any, wanted: Sequence[bool], *grads: Tensor | None) -> Gradients:
    """The error comes from an operator, so that it waits until the backward pass runs.

    `torch.compile` traces that pass whenever an input requires gradients, as a bias does even in a model that
    is never trained.
    """
    name, inputs = notes
    given = [grad for grad in grads if grad is not None]
    return [
        _no_gradient.overload(given[-1], *like, name) if wants and given else None
        for like, wants in zip(inputs, wanted, strict=True)
    ]


def _raise(_grad: Tensor, _shape: list[int], _dtype: torch.dtype, call: str) -> Tensor:
    raise RuntimeError(f"{call} has no gradient: detach its inputs, or call it under torch.no_grad()")


_no_gradient = Operator(
    "_no_gradient",
    "(Tensor grad, SymInt[] shape, ScalarType dtype, str call) -> Tensor",
    fake=lambda grad, shape, dtype, _call: grad.new_empty(shape, dtype=dtype),
    launch=_raise,
)
