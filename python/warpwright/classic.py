"""The classic matmul cost model of Triton and bitsandbytes, quirks included. It needs no GPU.

`gpu` is a name such as "h100", or a `Gpu`.
`dtype` is "bf16", "fp16", "fp32", "tf32", "e4m3", "e5m2" or "int8".
"""

from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from typing import Any, TypeVar

from warpwright import _core

__all__ = ["Config", "Estimate", "Gpu", "estimate", "prune", "tflops"]

_T = TypeVar("_T")


@dataclass(frozen=True)
class Gpu:
    compute_capability: int  # 90 for sm_90
    sms: int
    max_clock_mhz: float
    memory_gb_per_s: float
    shared_bytes_per_block: int


@dataclass(frozen=True)
class Config:
    tile_m: int = 128
    tile_n: int = 128
    tile_k: int = 64
    split_k: int = 1
    warps: int = 4
    stages: int = 3


@dataclass(frozen=True)
class Estimate:
    time_us: float  # max(compute_us, load_us) + store_us
    compute_us: float
    load_us: float
    store_us: float


def estimate(
    m: int, n: int, k: int, config: Config | None = None, *, gpu: str | Gpu, dtype: str = "bf16"
) -> Estimate:
    """The time of an m x n x k product."""
    return Estimate(*_call(_core.classic_estimate, gpu, dtype, m, n, k, _fields(config or Config())))


def tflops(blocks: int, warps: int, *, gpu: str | Gpu, dtype: str = "bf16") -> float:
    """The rate in TFLOP/s when so many blocks of so many warps are running."""
    return _call(_core.classic_tflops, gpu, dtype, blocks, warps)


def prune(configs: Iterable[Config], *, gpu: str | Gpu, dtype: str = "bf16") -> list[Config]:
    """Drops configs that overflow shared memory, and split ones unless `dtype` is fp16 or 32 bits wide.

    Of those that differ only in stages, keeps the two that best hide a load's latency, the better first.
    """
    kept = _call(_core.classic_prune, gpu, dtype, [_fields(config) for config in configs])
    return [Config(*fields) for fields in kept]


def _fields(config: Config) -> tuple[int, ...]:
    if not isinstance(config, Config):
        raise ValueError(f"a config must be a warpwright.classic.Config, not {config!r}")
    return astuple(config)


def _call(function: Callable[..., _T], gpu: str | Gpu, dtype: str, *arguments: Any) -> _T:
    card = astuple(gpu) if isinstance(gpu, Gpu) else _core.classic_gpu(str(gpu))
    try:
        return function(card, str(dtype), *arguments)
    except TypeError:
        raise ValueError(
            f"sizes and counts must be whole numbers in range: got {arguments} on {gpu}"
        ) from None
