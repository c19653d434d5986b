"""Writes a model as a quantised checkpoint, and loads that."""

import copy
import tempfile
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

import warpwright as ww
from benchmarks import four_bit
from benchmarks.case import Setup
from benchmarks.gemm import dequantized

Stored = tuple[Tensor, dict[str, Tensor]]  # the weight's new values, and the file's tensors by their suffixes


class Format(NamedTuple):
    settings: dict[str, Any]  # the `quantization_config`
    ending: str  # of the parameters that it stores
    store: Callable[[Setup, Tensor], Stored]


def _fp8(_setup: Setup, weight: Tensor) -> Stored:
    codes, scales = ww.quantize(weight, torch.float8_e4m3fn, "128x128")
    return dequantized(codes, scales, "128x128"), {"": codes, "_scale_inv": scales}


def _int4(setup: Setup, weight: Tensor) -> Stored:
    codes, scales, values = four_bit.int4(setup, *weight.shape, std=float(weight.std()))
    return values, {"_packed": codes.view(torch.int32), "_scale": scales}


def _mxfp4(setup: Setup, weight: Tensor) -> Stored:
    codes, scales, values = four_bit.mxfp4(setup, *weight.mT.shape, std=float(weight.std()))
    return values.mT, {"_blocks": codes.view(*scales.shape, -1), "_scales": scales}


_INT4_WEIGHTS = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": four_bit.INT4_GROUP}
FORMATS = {
    "FP8": Format({"quant_method": "fp8", "weight_block_size": [128, 128]}, "_proj.weight", _fp8),
    "int4": Format(
        {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "config_groups": {"layers": {"weights": _INT4_WEIGHTS}},
        },
        "_proj.weight",
        _int4,
    ),
    "MXFP4": Format({"quant_method": "mxfp4"}, "_proj", _mxfp4),
}


def quantize_and_load(plain: Any, form: str, device: str) -> tuple[Any, dict[str, int]]:
    """The loaded model, and its quantised parameters' bytes. `plain` is given the same values."""
    settings, ending, store = FORMATS[form]
    setup, tensors, stored_bytes = Setup(device), plain.state_dict(), {}
    for name in [name for name in tensors if name.endswith(ending)]:
        values, parts = store(setup, tensors[name])
        tensors.pop(name).copy_(values)
        tensors |= {name + suffix: part.contiguous().cpu() for suffix, part in parts.items()}
        stored_bytes[name] = sum(part.nbytes for part in parts.values())
    config = copy.deepcopy(plain.config)
    config.quantization_config = settings
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        import_module("safetensors.torch").save_file(tensors, f"{folder}/model.safetensors")
        return ww.from_pretrained(folder, device_map=device), stored_bytes
