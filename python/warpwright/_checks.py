"""Argument checks that the calls share. Each raises ValueError and names the values."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from warpwright._activations import ACTIVATIONS, output_width
from warpwright._compat import in_transform

BACKENDS = ("auto", "native", "cublaslt")
DTYPES = (torch.bfloat16, torch.float16, torch.float32)
FP8_TYPES = (torch.float8_e4m3fn, torch.float8_e5m2)
BYTE_TYPES = (*FP8_TYPES, torch.int8)
DEVICE_TYPE = "cuda"
_MAX_WEIGHTS = 3
_NO_TRANSFORMS = "warpwright does not support torch.func or forward-mode derivatives"


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"unknown {name} {value!r}; use {', '.join(choices)}")


def check_options(backend: object, activation: object = None) -> None:
    check_choice("backend", backend, BACKENDS)
    if activation is not None:
        check_choice("activation", activation, ACTIVATIONS)


def check_dense(tensors: Mapping[str, object]) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise ValueError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.is_nested or tensor.layout != torch.strided:
            raise ValueError(f"{name} must be dense, not {'nested' if tensor.is_nested else tensor.layout}")
    if in_transform():
        raise RuntimeError(_NO_TRANSFORMS)


def check_no_tangent(tensors: Iterable[Tensor | None]) -> None:
    """For an operator that is called by name, which would drop a tangent without a word."""
    if any(tensor is not None and unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise RuntimeError(_NO_TRANSFORMS)


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def check_type(name: str, dtype: object, choices: Collection[torch.dtype]) -> None:
    if dtype not in choices:
        *others, last = map(type_name, choices)
        raise ValueError(f"{name} is {dtype}; use {', '.join(others)}{' or ' if others else ''}{last}")


def check_one_gpu(tensors: dict[str, Tensor]) -> None:
    first_name, first = next(iter(tensors.items()))
    for name, tensor in tensors.items():
        if tensor.device.type not in (DEVICE_TYPE, "meta"):
            raise ValueError(
                f"{name} is on {tensor.device}, but warpwright needs CUDA tensors{_cuda_advice()}"
            )
        if tensor.device != first.device:
            raise ValueError(f"{name} is on {tensor.device} but {first_name} is on {first.device}")


def check_alike(tensors: dict[str, Tensor]) -> None:
    """All are on one GPU, and of one type that a product takes."""
    check_one_gpu(tensors)
    first_name, first = next(iter(tensors.items()))
    for name, tensor in tensors.items():
        check_type(name, tensor.dtype, DTYPES)
        if tensor.dtype != first.dtype:
            raise ValueError(f"{name} is {tensor.dtype} but {first_name} is {first.dtype}")


def check_depth(x: Tensor, weight_shape: tuple[int, ...]) -> None:
    if x.dim() == 0 or len(weight_shape) != 2 or weight_shape[1] != x.shape[-1]:
        raise ValueError(f"x of shape {tuple(x.shape)} does not fit a weight of shape {tuple(weight_shape)}")


def check_epilogue(
    x: Tensor, widths: Sequence[int], bias: Tensor | None, residual: Tensor | None, activation: str
) -> None:
    """Of a linear layer whose weights have these numbers of rows."""
    if not 1 <= len(widths) <= _MAX_WEIGHTS:
        raise ValueError(f"weight must be a tensor or a tuple of 1 to {_MAX_WEIGHTS}, not of {len(widths)}")
    if activation == "swiglu" and (len(widths) > 2 or sum(widths) % 2 or widths[0] != widths[-1]):
        raise ValueError(f"swiglu needs gate and up weights of one size, but the rows number {list(widths)}")
    if bias is not None and not _broadcasts(bias, (sum(widths),)):
        raise ValueError(f"bias has shape {tuple(bias.shape)} but the weight has {sum(widths)} rows")
    if residual is not None:
        check_residual(residual, (*x.shape[:-1], output_width(sum(widths), activation)))


def check_residual(residual: Tensor, shape: tuple[int, ...]) -> None:
    if not _broadcasts(residual, shape):
        raise ValueError(f"residual has shape {tuple(residual.shape)} but the result has {shape}")


def _broadcasts(tensor: Tensor, shape: tuple[int, ...]) -> bool:
    pairs = zip(reversed(tensor.shape), reversed(shape), strict=False)
    return tensor.dim() <= len(shape) and all(have == want or have == 1 for have, want in pairs)


def check_scaled(x: Tensor, weight: Tensor, x_scale: Tensor, weight_scale: Tensor) -> None:
    """The types and devices of an 8-bit product. The binding judges the scales' shapes."""
    tensors = {"x": x, "weight": weight, "x_scale": x_scale, "weight_scale": weight_scale}
    check_dense(tensors)
    check_one_gpu(tensors)
    check_type("x", x.dtype, BYTE_TYPES)
    check_type("weight", weight.dtype, FP8_TYPES if x.dtype in FP8_TYPES else (x.dtype,))
    check_type("x_scale", x_scale.dtype, (torch.float32,))
    check_type("weight_scale", weight_scale.dtype, (torch.float32,))


def layout_error(name: str, weight: Tensor, needs: str) -> ValueError:
    """For a weight that the tensor cores cannot read where it lies. A copy on each call would be slow."""
    return ValueError(
        f"{name} must have {needs} that start on multiples of 16 bytes, but has shape {tuple(weight.shape)}, "
        f"strides {weight.stride()} and an address {weight.data_ptr() % 16} past such a multiple. Copy it "
        f"once into rows padded to a multiple of {16 // weight.itemsize} elements"
    )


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
