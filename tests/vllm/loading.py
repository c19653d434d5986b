"""Loads a checkpoint as vLLM's engine does, into one worker of `pretend_hopper`."""

import os
from pathlib import Path

import host_core
import pretend_worker
from expecting import expected
from reference import relative_error
from vllm import EngineArgs
from vllm.config import set_current_vllm_config

from benchmarks.in_vllm.engine import import_model

ON = {"warpwright": True}


def configure(folder, **options):
    import_model(Path(folder))
    defaults = {
        "additional_config": ON,
        "enforce_eager": True,
        "skip_tokenizer_init": True,
        "max_model_len": 128,
    }
    return EngineArgs(str(folder), **defaults | options).create_engine_config()


def start(config, rank=0, meeting=None):
    with set_current_vllm_config(config):
        worker = pretend_worker.Worker(
            config, rank, rank, f"file://{meeting or os.environ['VLLM_CACHE_ROOT']}/ranks"
        )
        worker.init_device()
        worker.load_model()
    return worker


def load(folder, **options):
    return start(configure(folder, **options))


def error_of(worker, folder):
    prompt, logits = expected(folder)
    return relative_error(worker.logits(prompt), logits)


def parameter_bytes(worker):
    return sum(parameter.nbytes for parameter in worker.model.parameters())


def held_bytes(model):
    storages = (tensor.untyped_storage() for tensor in (*model.parameters(), *model.buffers()))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def run_rank(rank, folders, meeting):
    """For a process of its own: each checkpoint's error, its weights' bytes and the products that ran."""
    results = []
    for folder in folders:
        config = configure(folder, tensor_parallel_size=2)
        worker = start(config, rank, meeting)
        host_core.take_launched()
        results.append((error_of(worker, folder), parameter_bytes(worker), host_core.take_launched()))
    return results
