"""Linear layers and the head. vLLM creates, shards and loads their weights as ever, and we multiply."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod
from vllm.model_executor.utils import replace_parameter
from vllm.scalar_type import scalar_types

from warpwright._checkpoints.arranging import Repacked, Unserved, column_order, repack
from warpwright._checkpoints.formats import SCALINGS, Fp8, PackedInt4
from warpwright._checkpoints.products import Weight
from warpwright._checks import type_name
from warpwright._ops.slabs import BLOCK
from warpwright._ops.step_linear import step_linear
from warpwright._packed import STRIP_ROWS
from warpwright._packed_checks import SCALE_NAMES
from warpwright._vllm.gates import take_activation
from warpwright._vllm.repacking import check_size, drop_parameters, packed_or_left
from warpwright._vllm.report import hand_back

_VECTOR = 8  # 16-bit elements in the 16 bytes that the rows of x and of the result must start on


class _Product:
    """What the formats share. It keeps no tensor, since vLLM may load new ones into the layer."""

    def __init__(self, parent: nn.Module, vllm_config: Any, n: int, k: int) -> None:
        if n % _VECTOR or k % _VECTOR:
            raise Unserved(f"a size that is no multiple of {_VECTOR}")
        self._parent, self.vllm_config, self.n, self.k = weakref.ref(parent), vllm_config, n, k
        self.packing, self.scaling, self.activation = "none", "", "none"

    def fuse(self, layer: Any, row_unit: int) -> None:
        """`row_unit` rows of the weight lie together, or share their scales."""
        if self.activation == "none" and self.n // 2 % row_unit == 0:
            is_quantised = self.packing != "none" or self.scaling != ""
            self.activation = take_activation(self._parent(), layer, is_quantised)

    def multiply(
        self, x: Tensor, weight: Tensor, scales: Tensor | None, order: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        form = (self.packing, self.scaling, self.n, self.k, self.activation)
        return step_linear.call(x, weight, scales, order, bias, *form)


class _Unquantized:
    """Goes before vLLM's method among a class's bases."""

    def __init__(self, product: _Product) -> None:
        self._product = product

    def process_weights_after_loading(self, layer: Any) -> None:
        if self._fits(layer.weight):
            self._product.fuse(layer, _VECTOR)
        else:
            name = getattr(layer, "prefix", "the head")
            hand_back(self._product.vllm_config, name, "its model has replaced its weight")

    def _fits(self, weight: Tensor) -> bool:
        """A few models give their layers other weights once they are built."""
        is_whole = weight.shape == (self._product.n, self._product.k) and weight.is_contiguous()
        return is_whole and weight.dtype in SCALE_NAMES

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        # vLLM's subclass of `Parameter` would run Python for each attribute that an eager call reads.
        weight = layer.weight if torch.compiler.is_compiling() else layer.weight.data
        if self._product.activation != "none" or (self._fits(weight) and x.dtype == weight.dtype):
            return self._product.multiply(x, weight, None, None, bias)
        return nn.functional.linear(x, weight, bias)


class WarpwrightLinearMethod(_Unquantized, UnquantizedLinearMethod):
    pass


class WarpwrightEmbeddingMethod(_Unquantized, UnquantizedEmbeddingMethod):
    pass


class _Kernel:
    """Stands in for the kernel that vLLM chose, which takes over again if the loaded weights do not suit."""

    def __init__(self, stock: Any, product: _Product) -> None:
        self.stock, self.config, self._product = stock, stock.config, product
        self.serves: bool | None = None  # until weights are loaded

    def process_weights_after_loading(self, layer: Any) -> None:
        self.serves = self._take(layer)
        if not self.serves:
            self.stock.process_weights_after_loading(layer)

    def apply_weights(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.serves:
            return self._product.multiply(x, *self._operands(layer), bias)
        result: Tensor = self.stock.apply_weights(layer, x, bias)
        return result

    def _take(self, layer: Any) -> bool:
        raise NotImplementedError

    def _operands(self, layer: Any) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The weight, its scales and the order of its columns."""
        raise NotImplementedError


class WarpwrightFp8Kernel(_Kernel):
    """Reads the weight where it lies: (N, K) with block scales, and otherwise as a transposed view."""

    def __init__(self, stock: Any, parent: nn.Module, vllm_config: Any) -> None:
        config = stock.config
        # vLLM folds such a cast into the kernel before, and ours would be one more launch.
        if config.activation_quant_key.scale.static:
            raise Unserved("FP8 with static activation scales")
        if config.out_dtype is not torch.bfloat16:
            raise Unserved(f"FP8 beside {type_name(config.out_dtype)}")
        group = config.weight_quant_key.scale.group_shape
        block = (0, 0) if group.is_per_tensor() else (1, 0) if min(group) < 0 else tuple(group)
        check_size(Fp8(block), *config.weight_shape)
        super().__init__(stock, _Product(parent, vllm_config, *config.weight_shape))
        self._product.scaling = SCALINGS[block]
        self.description = f"FP8, {self._product.scaling} scales"

    def _take(self, layer: Any) -> bool:
        if getattr(layer, "is_bmm", False):
            hand_back(self._product.vllm_config, layer.prefix, "its model multiplies it as a batch")
            return False
        self._scale_name = "weight_scale_inv" if hasattr(layer, "weight_scale_inv") else "weight_scale"
        replace_parameter(layer, self._scale_name, getattr(layer, self._scale_name).float().contiguous())
        self._product.fuse(layer, BLOCK if self._product.scaling == "block" else STRIP_ROWS)
        return True

    def _operands(self, layer: Any) -> tuple[Tensor, Tensor, None]:
        weight = layer.weight if self._product.scaling == "block" else layer.weight.t()
        return weight, getattr(layer, self._scale_name), None


class WarpwrightInt4Kernel(_Kernel):
    """vLLM gives every format to its kernels as compressed-tensors' tensors, or as their transposes."""

    description = "int4"

    def __init__(self, stock: Any, parent: nn.Module, vllm_config: Any) -> None:
        config = stock.config
        k, n = config.partition_weight_shape
        if config.weight_type != (scalar_types.uint4 if config.zero_points else scalar_types.uint4b8):
            raise Unserved(f"{config.weight_type} weights")
        if config.act_type not in SCALE_NAMES:
            raise Unserved(f"int4 beside {type_name(config.act_type)}")
        if config.has_g_idx and k != config.full_weight_shape[0]:
            raise Unserved("int4 in activation order, divided along K")
        self._form = PackedInt4(max(config.group_size, 0), config.zero_points, config.has_g_idx)
        check_size(self._form, n, k)
        super().__init__(stock, _Product(parent, vllm_config, n, k))

    def _repacked(self, layer: Any) -> Repacked:
        def by_output(name: str) -> Tensor:
            parameter = getattr(layer, name)
            data: Tensor = parameter.data if parameter.output_dim == 0 else parameter.data.T
            return data

        names = (self.stock.w_q_name, self.stock.w_s_name, self.stock.w_zp_name)
        stored = {part: by_output(name) for part, name in zip(self._form.packed_names(), names, strict=False)}
        order = None
        if self._form.is_scattered:
            groups = stored[self._form.order_name] = getattr(layer, self.stock.w_gidx_name).data
            order = column_order(Weight(self._form, stored, self._product.n, self._product.k))
            if order is None:  # weights that are loaded later may have one
                order = torch.arange(len(groups), dtype=torch.int32, device=groups.device)
        return repack(self._form, stored, self.config.act_type, order)

    def _take(self, layer: Any) -> bool:
        held = packed_or_left(
            self._product.vllm_config, layer.prefix, self.serves, lambda: self._repacked(layer)
        )
        if held is None:
            return False
        drop_parameters(layer, (self.stock.w_s_name, self.stock.w_zp_name, self.stock.w_gidx_name))
        replace_parameter(layer, self.stock.w_q_name, held.weight.data)
        if held.order is not None:
            replace_parameter(layer, self.stock.w_gidx_name, held.order)
        self._product.packing = held.weight.packing
        self._product.fuse(layer, STRIP_ROWS)
        return True

    def _operands(self, layer: Any) -> tuple[Tensor, None, Tensor | None]:
        order = getattr(layer, self.stock.w_gidx_name) if self._form.is_scattered else None
        return getattr(layer, self.stock.w_q_name), None, order


_METHODS = {
    UnquantizedLinearMethod: WarpwrightLinearMethod,
    UnquantizedEmbeddingMethod: WarpwrightEmbeddingMethod,
}
# The methods and schemes that leave all the work to their kernel, and the attribute that holds it.
_KERNELS: dict[str, tuple[str, type[WarpwrightFp8Kernel | WarpwrightInt4Kernel]]] = {
    "Fp8LinearMethod": ("fp8_linear", WarpwrightFp8Kernel),
    "Fp8PerTensorOnlineLinearMethod": ("fp8_linear", WarpwrightFp8Kernel),
    "CompressedTensorsW8A8Fp8": ("fp8_linear", WarpwrightFp8Kernel),
    "CompressedTensorsWNA16": ("kernel", WarpwrightInt4Kernel),
    "AutoGPTQLinearMethod": ("kernel", WarpwrightInt4Kernel),
    "AutoAWQMarlinLinearMethod": ("kernel", WarpwrightInt4Kernel),
}


def adopt_linear(config: Any, parent: nn.Module, layer: Any) -> str:
    """Gives the name of its format, or raises `Unserved` and changes nothing."""
    holder = layer.quant_method
    if isinstance(layer, LinearBase) and type(layer).forward.__module__ != LinearBase.__module__:
        raise Unserved(type(layer).__name__)  # such as a router with kernels of its own
    if type(holder) in _METHODS:
        if layer.weight.dim() != 2 or layer.weight.dtype not in SCALE_NAMES:
            raise Unserved("no 16-bit matrix")
        layer.quant_method = _METHODS[type(holder)](_Product(parent, config, *layer.weight.shape))
        return type_name(layer.weight.dtype)
    if type(holder).__name__ == "CompressedTensorsLinearMethod":
        holder = layer.scheme
    if type(holder).__name__ not in _KERNELS:
        raise Unserved(type(holder).__name__)
    if config.kernel_config.linear_backend != "auto" or getattr(holder, "use_marlin", False):
        raise Unserved("another kernel was asked for")
    attribute, ours = _KERNELS[type(holder).__name__]
    kernel = ours(getattr(holder, attribute), parent, config)
    setattr(holder, attribute, kernel)
    return kernel.description
