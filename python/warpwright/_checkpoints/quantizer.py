"""Our part in transformers' loading and saving. Importing this registers it."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import takewhile
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from warpwright import _compat
from warpwright._checkpoints.configs import formats_of
from warpwright._checkpoints.formats import check_values
from warpwright._checkpoints.quantized import Quantized
from warpwright._checkpoints.skeleton import fit_to_checkpoint, left_out

METHOD = "warpwright"


def _headers(files: list[str]) -> Iterator[tuple[str, torch.Tensor]]:
    """The files' tensors, on the meta device."""
    for file in files:
        if not file.endswith(".safetensors"):
            raise ValueError(f"quantised weights are read only from safetensors files, not from {file}")
        try:
            opened: Any = safe_open(file, "pt")
        except SafetensorError as error:
            raise ValueError(f"{file} is not a whole safetensors file: {error}") from None
        for key in opened.keys():  # noqa: SIM118 (it is not iterable)
            entry = opened.get_slice(key)
            if (dtype := _compat.safetensors_type(entry.get_dtype())) is None:
                raise ValueError(f"the checkpoint's {key} is {entry.get_dtype()}, which is not read")
            yield key, torch.empty(entry.get_shape(), dtype=dtype, device="meta")


def _check_weights(model: torch.nn.Module, dtype: torch.dtype) -> None:
    for path, module in model.named_modules():
        if not isinstance(module, Quantized):
            continue
        for start, (form, stored, n, k) in module.weights().items():
            if not any(tensor.is_meta for tensor in stored.values()):  # the trial load has no values
                check_values(form, stored, (n, k), dtype, f"the checkpoint's {path}.{start}")


def _state_on_host(model: torch.nn.Module) -> dict[str, torch.Tensor] | None:
    """Each layer's published tensors leave the GPU as they are made: it may not have room for them all."""

    def move(_module: object, state: dict[str, torch.Tensor], prefix: str, _metadata: object) -> None:
        for key in list(takewhile(lambda key: key.startswith(prefix), reversed(state))):
            state[key] = state[key].to("cpu", copy=True)

    arranged = [each for each in model.modules() if isinstance(each, Quantized) and each.is_arranged]
    with ExitStack() as hooks:
        for module in arranged:
            hooks.enter_context(module.register_state_dict_post_hook(move))  # type: ignore[no-untyped-call]
        return model.state_dict() if arranged else None


@register_quantization_config(METHOD)
class Wrapper(QuantizationConfigMixin):
    """Holds a checkpoint's own settings while it loads, since their method's name is transformers'."""

    def __init__(self, quant_method: Any, source: dict[str, Any]) -> None:
        self.quant_method, self.source = quant_method, source


@register_quantizer(METHOD)
class Quantizer(HfQuantizer):
    requires_calibration = True  # it only reads what is already quantised
    is_trainable = True  # adapters are
    quantization_config: Wrapper

    def is_serializable(self) -> bool:
        return True

    def get_state_dict_and_metadata(
        self, model: Any
    ) -> tuple[dict[str, torch.Tensor] | None, dict[str, str]]:
        if self.left_out:
            warnings.warn(
                f"warpwright: {len(self.left_out)} of the source's tensors, such as {self.left_out[0]}, "
                "are not in this model and are not saved",
                stacklevel=3,
            )
        return _state_on_host(model), {}

    def validate_environment(self, *_args: Any, device_map: Any = None, **_keywords: Any) -> None:
        places = set(map(str, device_map.values())) if isinstance(device_map, dict) else set()
        if "disk" in places or ("cpu" in places and len(places) > 1):
            raise ValueError(
                f"quantised weights cannot be offloaded, and the device map has {sorted(places)}"
            )

    def _process_model_before_weight_loading(self, model: Any, **keywords: Any) -> None:
        tensors = dict(_headers(keywords["checkpoint_files"]))
        self.separates_experts = fit_to_checkpoint(
            model, tensors, formats_of(self.quantization_config.source)
        )
        self.left_out = left_out(model, tensors)
        self.expected = {name: (tensor.shape, tensor.dtype) for name, tensor in model.state_dict().items()}

    def update_weight_conversions(self, weight_conversions: list[Any]) -> list[Any]:
        stacks = _compat.stacks_experts
        return [each for each in weight_conversions if not (self.separates_experts and stacks(each))]

    def _process_model_after_weight_loading(self, model: Any, **_keywords: Any) -> None:
        """Under a quantizer, transformers checks no shape and casts no tensor that it has renamed."""
        model.config.quantization_config = self.quantization_config.source
        expected, dtype = vars(self).pop("expected"), model.config.dtype
        for name, tensor in model.state_dict().items():
            if tensor.shape != (shape := expected[name][0]):
                raise ValueError(
                    f"the checkpoint's {name} has shape {tuple(tensor.shape)}, not {tuple(shape)}"
                )
        in_float32 = _compat.is_kept_in_float32(model, dtype)
        for name, parameter in model.named_parameters():
            parameter.data = parameter.data.to(torch.float32 if in_float32(name) else expected[name][1])
        _check_weights(model, dtype)
        for module in list(model.modules()):
            if isinstance(module, Quantized):
                module.rearrange()
