"""This process runs the real vLLM on `pretend_hopper`."""

import logging
import os
import shutil
from logging.handlers import BufferingHandler

import pytest
import torch
import writing
from checkpoints import FIXTURES

from benchmarks.in_vllm.engine import ENVIRONMENT

os.environ.update(ENVIRONMENT, PRETEND_HOPPER="1")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    for name in ("WARPWRIGHT_STORE", "VLLM_CACHE_ROOT", "VLLM_CONFIG_ROOT"):
        os.environ[name] = str(tmp_path_factory.mktemp("folder"))


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """A function that gives the folder of a fixture, or of a family and a format such as "llama awq"."""
    root = tmp_path_factory.mktemp("checkpoints")

    def folder(name):
        path = root / name.replace(" ", "_")
        if not path.exists():
            torch.manual_seed(0)
            writing.write(path, *name.split()) if " " in name else shutil.copytree(FIXTURES / name, path)
            (path / "expected.safetensors").rename(path / "expected")  # or vLLM would take it for weights
        return path

    return folder


@pytest.fixture
def said():
    """A function that gives the plug-in's lines in the log so far.

    Nearly every test's engine is eager, so the warning about that is given only on request.
    """
    import _warpwright_vllm
    from warpwright._vllm import report

    _warpwright_vllm._warn_of_version.cache_clear()
    report.log_refusal.cache_clear()
    logger, handler = logging.getLogger("vllm.warpwright"), BufferingHandler(1000)
    logger.addHandler(handler)

    def lines(of_eager=False):
        messages = (record.getMessage() for record in handler.buffer)
        return [message for message in messages if of_eager or "--enforce-eager" not in message]

    yield lines
    logger.removeHandler(handler)
