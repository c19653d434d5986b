"""Stands in for CUDA under `benchmarks`. Time passes only when a test says so, or a clock is read."""

from contextlib import nullcontext
from types import SimpleNamespace

import torch

from benchmarks import roofline, timing
from benchmarks.measure import as_tuple


class PretendGpu(timing.Gpu):
    device = "cpu"
    now_us = 0.0
    reading_us = 0.0  # what a reading of the clock takes

    def read_us(self):
        self.now_us += self.reading_us
        return self.now_us

    def capture(self, step):
        result = step()

        @torch.no_grad()
        def overwrite(fresh):
            for old, new in zip(as_tuple(result), as_tuple(fresh), strict=True):
                old.detach().copy_(new)

        return lambda: overwrite(step()), result


def install(monkeypatch, reading_us=0.0):
    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.time_us = gpu.read_us()

        def elapsed_time(self, end):
            return (end.time_us - self.time_us) / 1e3

    cuda = SimpleNamespace(
        Event=Event,
        Stream=object,
        stream=nullcontext,
        synchronize=lambda: None,
        reset_peak_memory_stats=lambda: None,
        memory_allocated=lambda: 2**20,
        max_memory_allocated=lambda: 3 * 2**20,
    )
    monkeypatch.setattr(timing, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: gpu.read_us() / 1e6))
    monkeypatch.setattr(roofline, "COPY_BYTES", 4000)
    monkeypatch.setattr(roofline, "PRODUCT_SIZE", 8)
    gpu = PretendGpu()
    gpu.reading_us = reading_us
    return gpu


def announce(monkeypatch):
    """For the commands, which ask PyTorch what card there is."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Pretend H100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda: SimpleNamespace(multi_processor_count=2))
