"""A platform plug-in under which vLLM builds its models as for an H100, on the CPU.

Configuration, scheduling, loading, sharding and compilation are vLLM's own. Its CUDA kernels cannot run, so
`pretend_worker` has attention and routing in PyTorch, and a quantised layer that is left to vLLM only loads.
"""

import os
import sys
from types import ModuleType

import torch
from vllm.platforms.interface import DeviceCapability, Platform, PlatformEnum

VARIABLE = "PRETEND_HOPPER"
EXTENSIONS = ["vllm.vllm_flash_attn._vllm_fa3_C"]  # they need NVIDIA's driver


def platform():
    if not os.environ.get(VARIABLE):
        return None
    for name in EXTENSIONS:
        sys.modules[name] = ModuleType(name)
    return f"{__name__}.PretendHopper"


class PretendHopper(Platform):
    _enum = PlatformEnum.CUDA
    device_name = device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"
    capability = (9, 0)

    @classmethod
    def import_kernels(cls):
        pass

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
        config.scheduler_config.async_scheduling = False
