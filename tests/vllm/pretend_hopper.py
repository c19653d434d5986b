"""A platform plug-in under which vLLM builds its models as for an H100, on the CPU.

Configuration, scheduling, loading, sharding and compilation are vLLM's own. Its CUDA kernels cannot run, so
`pretend_worker` and `pretend_kernels` have attention, routing and a few products in PyTorch.
"""

import ctypes
import os
import shutil
from importlib import import_module
from pathlib import Path

import torch
from vllm.platforms.interface import DeviceCapability, Platform, PlatformEnum

VARIABLE = "PRETEND_HOPPER"


def platform():
    if not os.environ.get(VARIABLE):
        return None
    if not torch.cuda.is_available():
        # vLLM's extensions say which kernels a card has. They load beside the toolkit's stub of the driver.
        ctypes.CDLL(Path(shutil.which("nvcc")).resolve().parents[1] / "lib64/stubs/libcuda.so")
    return f"{__name__}.PretendHopper"


class PretendHopper(Platform):
    _enum = PlatformEnum.CUDA
    device_name = device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"
    capability = (9, 0)

    @classmethod
    def import_kernels(cls):
        import_module("vllm._C_stable_libtorch")
        import_module("vllm._moe_C_stable_libtorch")

    @classmethod
    def get_device_capability(cls, device_id=0):
        return DeviceCapability(*cls.capability)

    @classmethod
    def get_device_name(cls, device_id=0):
        return "Pretend H100"

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return 80 << 30

    @classmethod
    def num_compute_units(cls, device_id=0):
        return 132

    @classmethod
    def device_count(cls):
        return 2

    @classmethod
    def is_pin_memory_available(cls):
        return False

    @classmethod
    def supports_fp8(cls):
        return True

    @classmethod
    def support_static_graph_mode(cls):
        return True

    @classmethod
    def is_sleep_mode_available(cls):
        return True

    @classmethod
    def is_cumem_allocator_available(cls):
        return True

    @classmethod
    def opaque_attention_op(cls):
        return True

    @classmethod
    def inference_mode(cls):
        return torch.inference_mode()

    @classmethod
    def get_attn_backend_cls(cls, *_arguments, **_options):
        return "pretend_worker.Backend"

    @classmethod
    def apply_config_platform_defaults(cls, config):
        config.compilation_config.custom_ops = ["none", "-quant_fp8"]

    @classmethod
    def check_and_update_config(cls, config):
        config.parallel_config.worker_cls = "pretend_worker.Worker"
        config.compilation_config.cudagraph_mode = import_module("vllm.config").CUDAGraphMode.NONE
        config.scheduler_config.async_scheduling = False
