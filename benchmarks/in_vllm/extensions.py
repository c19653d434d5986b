"""What vLLM is given to run a model with no checkpoint, and with no open port."""

import tempfile
import uuid
import zlib
from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader
from vllm.v1.executor.uniproc_executor import UniProcExecutor

DEVIATION = 0.02  # of a weight, as transformers draws it
FP8_DEVIATION, INT4_DEVIATION = 64.0, 4.32  # of the codes
MXFP4_SCALE = 120  # 2^-7, which about gives its codes that deviation
FP8_BLOCK = 128


class FileExecutor(UniProcExecutor):
    def _distributed_args(self) -> tuple[str, int, int]:
        return f"file://{tempfile.gettempdir()}/ranks-{uuid.uuid4()}", 0, 0


class RandomLoader(DummyModelLoader):
    """Gives every engine the same weights. vLLM's own are too small to move a logit, and set no integers."""

    def load_weights(self, model: nn.Module, model_config: Any) -> None:
        for name, parameter in model.named_parameters():
            self.draw(name, parameter.data)
            if "embed" in name:
                parameter.data *= _embedding_gain(model_config.hf_config)

    def draw(self, name: str, tensor: Tensor) -> None:
        _draw(name, tensor)


class WidenedLoader(RandomLoader):
    """Gives a 16-bit model the values that `RandomLoader` gives the same model in FP8."""

    def draw(self, name: str, tensor: Tensor) -> None:
        if ".layers." not in name or tensor.dim() < 2 or name.endswith(".gate.weight"):
            _draw(name, tensor)
            return
        *experts, n, k = tensor.shape
        codes = torch.empty_like(tensor, dtype=torch.float8_e4m3fn)
        scales = tensor.new_empty((*experts, n // FP8_BLOCK, k // FP8_BLOCK), dtype=torch.float32)
        _draw(name, codes)
        _draw(f"{name}_scale_inv", scales)
        factors = scales.repeat_interleave(FP8_BLOCK, -2).repeat_interleave(FP8_BLOCK, -1)
        tensor.copy_(factors.mul_(codes.to(tensor.dtype)))


def _embedding_gain(config: Any) -> float:
    """Makes it about twice an MLP's output. After a smaller one, random layers magnify rounding."""
    inner = getattr(config, "moe_intermediate_size", config.intermediate_size)
    return float(DEVIATION**2 * config.hidden_size * inner**0.5)


def _draw(name: str, tensor: Tensor) -> None:
    generator = torch.Generator(tensor.device).manual_seed(zlib.crc32(name.encode()))
    if name.endswith("weight_packed"):
        words = tensor.view(torch.uint8)
        # With 0 too, the weights' mean would not be zero.
        low, high = (torch.empty_like(words).random_(1, 16, generator=generator) for _ in range(2))
        words.copy_(low + 16 * high)
    elif name.endswith("weight_scale") and tensor.dtype is torch.uint8:
        tensor.random_(MXFP4_SCALE - 1, MXFP4_SCALE + 1, generator=generator)
    elif name.endswith(("weight_scale", "weight_scale_inv")):
        usual = DEVIATION / (FP8_DEVIATION if name.endswith("_inv") else INT4_DEVIATION)
        tensor.uniform_(0.75 * usual, 1.25 * usual, generator=generator)
    elif tensor.dtype is torch.uint8:
        tensor.random_(256, generator=generator)
    elif tensor.dtype is torch.float8_e4m3fn:
        codes = torch.empty_like(tensor, dtype=torch.bfloat16).normal_(0, FP8_DEVIATION, generator=generator)
        tensor.copy_(codes.clamp_(-448, 448))
    elif "norm" in name:
        tensor.fill_(1)
    elif name.endswith(("weight", "bias", "sinks")):
        tensor.normal_(0, DEVIATION, generator=generator)


register_model_loader("random")(RandomLoader)
register_model_loader("widened")(WidenedLoader)
