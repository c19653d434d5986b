"""Reads where a model's weights lie and in which format, or declines those that the kernels cannot read."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from warpwright._checkpoints.layers import QuantizedLinear
from warpwright._checkpoints.served import Scaled, ServedLinear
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
    if order is None or first is None:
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

    def _quantized(self, given: Packed | Scaled, *shape: int) -> tuple[Weight, Format]:
        if isinstance(given, Packed):
            if unfit := given.unfit[self.dtype]:
                raise Declined(f"a weight {unfit}")
            data, found, scales, form = given.data, given.shape, 0, Format(given.packing)
        else:
            data, found, scales = given.values, given.values.shape, given.scales.data_ptr()
            # The kernel that casts knows no limit, and activations in 16 bits need none.
            form = Format("none", given.scaling, given.casts_activations and given.activation_limit is None)
        if data.device != self.device:
            raise Declined("the weights differ in type or device")
        if found != shape or data.data_ptr() % 16:
            raise Declined(f"a quantised weight is not of shape {shape} on 16 bytes")
        return (data.data_ptr(), scales, shape[-2]), form

    def _served(self, layer: QuantizedLinear) -> ServedLinear:
        if (served := layer.served()) is None:
            raise Declined(f"the kernels do not read one of its {layer.format.description} weights")
        self._bypassed(layer, QuantizedLinear)
        return served

    def width_of(self, layer: Any) -> int:
        if type(layer) is QuantizedLinear:
            return layer.out_features
        weight = parameters_of(self._bypassed(layer, nn.Linear)).get("weight")  # quicker than the attribute
        return int((layer.weight if weight is None else weight).shape[0])

    def linear(self, depth: int, widths: tuple[int, ...], *layers: Any) -> Linear:
        """One product of these layers, side by side. A router stands among them as its parameters."""
        weights: list[Weight] = []
        biases, form, first_order, bias_address = [], _PLAIN, None, 0
        for layer, width in zip(layers, widths, strict=True):
            order, own_form = None, _PLAIN
            if type(layer) is QuantizedLinear:
                given, order, bias = self._served(layer)
                weight, own_form = self._quantized(given, width, depth)
            else:
                own = layer if type(layer) is dict else parameters_of(self._bypassed(layer, nn.Linear))
                weight, bias = (
                    (self.address(own.get("weight"), width, depth), 0, width),
                    own.get("bias", _MISSING),
                )
            if not weights:
                form, first_order = own_form, order
            elif own_form is not form and own_form != form:
                raise Declined("projections of one input differ in format")
            elif order is not first_order and not _are_equal(order, first_order):
                raise Declined("projections of one input differ in the order of their columns")
            weights.append(weight)
            if bias is not None:
                bias_address = self.address(bias, width)
                biases.append(bias)
        if biases and len(biases) < len(layers):
            raise Declined("only some of a layer's projections have a bias")
        order_address = 0 if first_order is None else first_order.data_ptr()
        if len(biases) < 2:
            return Linear(tuple(weights), form, order_address, bias_address, None)
        start = self._bias_count
        self.biases += biases
        self._bias_count += sum(widths)
        return Linear(tuple(weights), form, order_address, 0, start)

    def stack(
        self, given: Any, bias: Tensor | None, count: int, n: int, k: int, is_transposed: bool
    ) -> Stack:
        if isinstance(given, (Packed, Scaled)):
            weight, form = self._quantized(given, count, n, k)
        else:
            weight, form = (self.address(given, count, *((k, n) if is_transposed else (n, k))), 0, n), _PLAIN
        return Stack(weight, form, 0 if bias is None else self.address(bias, count, n))
