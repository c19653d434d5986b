"""Loads a checkpoint as vLLM's engine does, into one worker of `pretend_hopper`."""

import json
import tempfile
from pathlib import Path

import pretend_worker
import torch
from safetensors.torch import load_file
from vllm import EngineArgs, ModelRegistry
from vllm.config import set_current_vllm_config

FIXTURES = Path(__file__).parents[1] / "fixtures/checkpoints"
ON = {"warpwright": True}


def configure(folder, **options):
    (architecture,) = json.loads((Path(folder) / "config.json").read_text())["architectures"]
    # With the class at hand, no subprocess has to inspect it.
    ModelRegistry.register_model(architecture, ModelRegistry.models[architecture].load_model_cls())
    defaults = {"additional_config": ON, "enforce_eager": True, "skip_tokenizer_init": True, "max_model_len": 128}
    return EngineArgs(str(folder), **defaults | options).create_engine_config()


def start(config, rank=0, meeting=None):
    with tempfile.TemporaryDirectory() as folder, set_current_vllm_config(config):
        worker = pretend_worker.Worker(config, rank, rank, f"file://{meeting or folder}/ranks")
        worker.init_device()
        worker.load_model()
    return worker


def load(folder, **options):
    return start(configure(folder, **options))


def expected(folder):
    """A prompt, and the logits of the checkpoint's values in float32."""
    stored = load_file(Path(folder) / "expected.safetensors")
    return stored["input_ids"][0].tolist(), stored["logits"][0]


def error(logits, wanted):
    return float(torch.linalg.norm(logits.float() - wanted.float()) / torch.linalg.norm(wanted.float()))
