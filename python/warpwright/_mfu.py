"""Model FLOPs utilisation: from a rate that is known, or measured in a training loop."""

import json
import operator
import os
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch

from warpwright import _core


@dataclass(frozen=True)
class Mfu:
    """Shares are fractions. `peak_tflops` is the dense peak of one GPU."""

    mfu: float
    hfu: float
    achievable_share: float
    tokens_per_second: float
    flops_per_token: float
    tflops_per_gpu: float
    peak_tflops: float
    gpu: str
    gpus: int
    precision: str
    convention: str
    attention: str
    verdict: str

    def __str__(self) -> str:
        return (
            f"MFU {self.mfu:.1%} at {self.tokens_per_second:.0f} tokens/s ({self.convention} convention, "
            f"{self.attention} attention; {self.gpus} x {self.gpu}, dense {self.precision} peak "
            f"{self.peak_tflops:g} TFLOP/s)"
        )


def _whole(name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a whole number, not {value!r}") from None
    if not 0 < number < 2**63:
        raise ValueError(f"{name} must be positive and fit 64 bits, not {number}")
    return number


def _real(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number, not {value!r}") from None


@contextmanager
def _as_source(model: object) -> Iterator[str]:
    """A name or path for the library, which reads a config from a file."""
    if isinstance(model, (str, os.PathLike)):
        yield os.fspath(model)
        return
    config: Any = model
    if isinstance(model, torch.nn.Module):  # perhaps inside DDP or another wrapper
        config = next((part.config for part in model.modules() if hasattr(part, "config")), None)
    if hasattr(config, "to_dict"):
        config = config.to_dict()
    if not isinstance(config, Mapping):
        raise ValueError(
            "model must be a built-in name, a path, a Hugging Face config, its dict or a module that "
            f"has one, not {type(model).__name__}"
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.json"
        path.write_text(json.dumps(dict(config), default=str))
        yield str(path)


def _job(
    model: object, gpu: str | os.PathLike[str] | None, seq_len: int, gpus: int, share: float, **choices: str
) -> _core.MfuJob:
    if gpu is None and not torch.cuda.is_available():
        raise ValueError("PyTorch sees no GPU, so name one: for example gpu='h100'")
    with _as_source(model) as source:
        return _core.mfu_job(
            source=source,
            gpu=torch.cuda.get_device_name() if gpu is None else str(gpu),
            seq_len=_whole("seq_len", seq_len),
            gpus=_whole("gpus", gpus),
            recompute_share=_real("recompute_share", share),
            **{name: str(choice) for name, choice in choices.items()},
        )


def _at_rate(job: _core.MfuJob, tokens_per_second: float) -> Mfu:
    result = json.loads(job.json_at(tokens_per_second))
    for message in result["warnings"]:
        warnings.warn(message, stacklevel=3)
    return Mfu(**{field.name: result[field.name] for field in fields(Mfu)})


def mfu(
    model: object,
    *,
    seq_len: int,
    tokens_per_second: float,
    gpu: str | os.PathLike[str] | None = None,
    gpus: int = 1,
    attention: str = "full",
    convention: str = "matmul",
    precision: str = "bf16",
    recompute: str = "none",
    recompute_share: float = 0.5,
) -> Mfu:
    """The MFU of a job of `gpus` GPUs that together train on `tokens_per_second`.

    `model` is a built-in name, the path of a config, a Hugging Face config or its dict, or a module that has
    one. `gpu` is by default the current device. The other arguments are the flags of `warpwright mfu`.
    """
    job = _job(
        model,
        gpu,
        seq_len,
        gpus,
        recompute_share,
        attention=attention,
        convention=convention,
        precision=precision,
        recompute=recompute,
    )
    return _at_rate(job, _real("tokens_per_second", tokens_per_second))


class _Moment:
    """When the work queued so far ends: on the GPU if this process uses one, and otherwise now."""

    def __init__(self) -> None:
        self.host_s = time.perf_counter()
        self.event = None
        if torch.cuda.is_initialized():
            self.event = torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))

    def seconds_since(self, earlier: "_Moment") -> float:
        if self.event is None or earlier.event is None:
            return self.host_s - earlier.host_s
        earlier.event.synchronize()
        self.event.synchronize()
        return float(earlier.event.elapsed_time(self.event)) / 1e3


class MfuMeter:
    """Measures MFU over the last `window` steps of a training loop.

    `gpus` is by default the size of the default process group. The other arguments are those of `mfu`.
    """

    def __init__(
        self,
        model: object,
        *,
        seq_len: int,
        gpu: str | os.PathLike[str] | None = None,
        gpus: int | None = None,
        window: int = 20,
        attention: str = "full",
        convention: str = "matmul",
        precision: str = "bf16",
        recompute: str = "none",
        recompute_share: float = 0.5,
    ) -> None:
        if gpus is None:
            distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
            gpus = torch.distributed.get_world_size() if distributed else 1
        self._job = _job(
            model,
            gpu,
            seq_len,
            gpus,
            recompute_share,
            attention=attention,
            convention=convention,
            precision=precision,
            recompute=recompute,
        )
        self._job.json_at(1e-9)  # a bad argument fails now, not hours into the run
        self._steps: deque[tuple[int, _Moment]] = deque(maxlen=_whole("window", window) + 1)

    def step(self, tokens: int) -> None:
        """Marks the end of a step in which all the GPUs together took `tokens`. Does not wait for the GPU.

        The first call only starts the clock, which leaves out the step that compiles and warms up.
        """
        self._steps.append((_whole("tokens", tokens), _Moment()))

    def reset(self) -> None:
        """Forgets the steps so far. Call it after a pause, such as an evaluation or a checkpoint."""
        self._steps.clear()

    def result(self) -> Mfu | None:
        """Waits for the last step to finish on the GPU. None until two steps have been marked."""
        if len(self._steps) < 2:
            return None
        (_, start), *steps = self._steps
        return _at_rate(self._job, sum(tokens for tokens, _ in steps) / steps[-1][1].seconds_since(start))
