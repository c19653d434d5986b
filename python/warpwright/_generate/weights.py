"""Reads where a model's weights lie and in which format, or declines those that the kernels cannot read."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from warpwright._checkpoints.layers import QuantizedLinear
from warpwright._checkpoints.served import Scaled
from warpwright._compat import parameters_of
from warpwright._dispatch import PLAIN_TYPES
from warpwright._generate.description import Format, Linear, Stack, Weight
from warpwright._generate.stock import Bypassed, Declined
from warpwright._packed import Packed

_MISSING: Any = object()
_PLAIN = Format()
# For an order of columns, another that was found equal. Comparing them waits for the GPU.
_equal_orders = WeakIdKeyDictionary()


def _are_equal(order: Tensor | None, first: Tensor | None) -> bool:
    if order is first or order is None or first is None:
        return order is first
    if order not in _equal_orders or _equal_orders[order]() is not first:
        if not torch.equal(order, first):
            return False
        _equal_orders[order] = weakref.ref(first)
    return True


class Weights:
    """Those of one model, which all have this device and type unless they are quantised."""

    def __init__(self, bypassed: Bypassed, like: Tensor) -> None:
        self._bypassed, self.device, self.dtype = bypassed, like.device, like.dtype
        self.biases: list[Tensor] = []  # those that must be joined
        self._bias_count = 0

    def address(self, tensor: Tensor, *shape: int) -> int:
        if type(tensor) not in PLAIN_TYPES or tensor.layout is not torch.strided:
            raise Declined("a weight is sharded, quantised or not a parameter")
        if tensor.dtype is not self.dtype or tensor.device != self.device:
            raise Declined("the weights differ in type or device")
        address = tensor.data_ptr()
        if (
            tensor.shape != shape
            or not tensor.is_contiguous()
            or tensor.is_neg()
            or address % 16
            or not address
        ):
            raise Declined(f"a weight is not a packed tensor of shape {shape} on 16 bytes")
        return address

    def _weight(self, given: Any, *shape: int) -> tuple[Weight, Format]:
        if type(given) is Packed:
            if unfit := given.unfit[self.dtype]:
                raise Declined(f"a weight {unfit}")
            data, found, scales, form = given.data, given.shape, 0, Format(given.packing)
        elif type(given) is Scaled:
            data, found, scales = given.values, given.values.shape, given.scales.data_ptr()
            # The kernel that casts knows no limit, and activations in 16 bits need none.
            form = Format("none", given.scaling, given.casts_activations and given.activation_limit is None)
        else:
            return Weight(self.address(given, *shape), 0, shape[-2]), _PLAIN
        if data.device != self.device:
            raise Declined("the weights differ in type or device")
        if found != shape or data.data_ptr() % 16:
            raise Declined(f"a quantised weight is not of shape {shape} on 16 bytes")
        return Weight(data.data_ptr(), scales, shape[-2]), form

    def members(self, layer: Any) -> tuple[Any, Tensor | None, Tensor | None]:
        """Its weight, the order of its columns and its bias."""
        if type(layer) is not QuantizedLinear:
            own = parameters_of(self._bypassed(layer, nn.Linear))
            return own.get("weight"), None, own.get("bias", _MISSING)
        if (served := self._bypassed(layer, QuantizedLinear).served()) is None:
            raise Declined(f"the kernels do not read one of its {layer.format.description} weights")
        return served  # type: ignore[no-any-return]

    def width_of(self, layer: Any) -> int:
        if type(layer) is QuantizedLinear:
            return layer.out_features
        return int(self._bypassed(layer, nn.Linear).weight.shape[0])

    def linear(self, depth: int, widths: tuple[int, ...], *layers: Any) -> Linear:
        return self.joined(depth, widths, *map(self.members, layers))

    def joined(self, depth: int, widths: tuple[int, ...], *members: tuple[Any, Any, Any]) -> Linear:
        """One product, of several weights that each come with an order and a bias."""
        weights: list[Weight] = []
        biases, form, first_order = [], _PLAIN, members[0][1]
        for (given, order, bias), width in zip(members, widths, strict=True):
            weight, own_form = self._weight(given, width, depth)
            if weights and own_form is not form and own_form != form:
                raise Declined("projections of one input differ in format")
            if order is not first_order and not _are_equal(order, first_order):
                raise Declined("projections of one input differ in the order of their columns")
            weights.append(weight)
            form = own_form
            if bias is not None:
                biases.append((bias, self.address(bias, width)))
        if 0 < len(biases) < len(members):
            raise Declined("only some of a layer's projections have a bias")
        at = 0 if first_order is None else first_order.data_ptr()
        if len(biases) < 2:
            return Linear(tuple(weights), form, at, biases[0][1] if biases else 0, None)
        start = self._bias_count
        self.biases += [bias for bias, _ in biases]
        self._bias_count += sum(widths)
        return Linear(tuple(weights), form, at, 0, start)

    def stack(
        self, given: Any, bias: Tensor | None, count: int, n: int, k: int, is_transposed: bool
    ) -> Stack:
        weight, form = self._weight(given, count, *((k, n) if is_transposed else (n, k)))
        return Stack(weight._replace(width=n), form, 0 if bias is None else self.address(bias, count, n))
