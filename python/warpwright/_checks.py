"""Argument checks that `linear` and `matmul` share. Each raises ValueError and names the values."""

import warnings
from collections.abc import Collection

import torch
from torch import Tensor

from warpwright._dispatch import in_transform

BACKENDS = ("auto", "native", "cublaslt")
DTYPES = (torch.bfloat16, torch.float16, torch.float32)
DEVICE_TYPE = "cuda"


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"unknown {name} {value!r}; use {', '.join(choices)}")


def check_dense(tensors: dict[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise ValueError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.is_nested or tensor.layout != torch.strided:
            raise ValueError(f"{name} must be dense, not {'nested' if tensor.is_nested else tensor.layout}")
    if in_transform():  # an operator would drop forward-mode tangents without a word
        raise RuntimeError("warpwright does not support torch.func or forward-mode derivatives")


def check_alike(tensors: dict[str, Tensor]) -> None:
    """All are on one GPU, and of one type that a product takes."""
    first_name, first = next(iter(tensors.items()))
    for name, tensor in tensors.items():
        if tensor.device.type not in (DEVICE_TYPE, "meta"):
            raise ValueError(
                f"{name} is on {tensor.device}, but warpwright needs CUDA tensors{_cuda_advice()}"
            )
        if tensor.device != first.device:
            raise ValueError(f"{name} is on {tensor.device} but {first_name} is on {first.device}")
        if tensor.dtype not in DTYPES:
            raise ValueError(f"{name} is {tensor.dtype}; use bfloat16, float16 or float32")
        if tensor.dtype != first.dtype:
            raise ValueError(f"{name} is {tensor.dtype} but {first_name} is {first.dtype}")


def _cuda_advice() -> str:
    if torch.version.cuda is None:
        return ", and this PyTorch has no CUDA: install one built for CUDA 13"
    if not torch.cuda.is_available():
        return ", and PyTorch sees no GPU: install NVIDIA's driver, release 580 or later"
    return ""


def warn_of_old_cuda() -> None:
    """The library may still find a CUDA 13 toolkit, so this is not an error."""
    version = torch.version.cuda
    if version is not None and int(version.split(".")[0]) < 13:
        warnings.warn(
            f"this PyTorch is built for CUDA {version}, and warpwright needs the NVRTC and cuBLASLt of "
            "CUDA 13: install a PyTorch built for CUDA 13",
            stacklevel=2,
        )
