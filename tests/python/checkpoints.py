"""Folders for `from_pretrained`: those that the formats' libraries wrote, and FP8 ones of any family."""

import json
import re
import shutil
import warnings
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

import warpwright as ww

FIXTURES = Path(__file__).parents[1] / "fixtures/checkpoints"
WRITTEN = sorted(file.parent.name for file in FIXTURES.glob("*/expected.safetensors"))
K_PROJ = "model.layers.0.self_attn.k_proj"
BLOCK_FP8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
PROJECTION = r"(_proj|_proj_with_mqa|\.w\d)\.weight$"


def load(folder, device="cpu", dtype=torch.bfloat16, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "warpwright: .* of the weight bytes are served")
        model = ww.from_pretrained(folder, dtype=dtype, device_map=device, **options)
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_cpu:  # it lies in the mapped file, and the host's kernels want a GPU's alignment
            tensor.data = tensor.data.clone()
    return model


def expected(name):
    return load_file(FIXTURES / name / "expected.safetensors")


def tensors_in(folder):
    files = sorted(Path(folder).glob("model*.safetensors"))
    return {key: tensor.clone() for file in files for key, tensor in load_file(file).items()}


def config_in(folder):
    return json.loads((folder / "config.json").read_text())


def rewrite(folder, tensors=None, config=None):
    """Changes a folder by functions that change its tensors or its config in place."""
    if tensors:
        stored = tensors_in(folder)
        tensors(stored)
        for file in folder.glob("model*.safetensors*"):
            file.unlink()
        stored = {key: tensor.contiguous() for key, tensor in stored.items()}
        save_file(stored, folder / "model.safetensors", {"format": "pt"})
    if config:
        settings = config_in(folder)
        config(settings)
        (folder / "config.json").write_text(json.dumps(settings))
    return folder


def changed(name, tmp_path, tensors=None, config=None):
    return rewrite(Path(shutil.copytree(FIXTURES / name, tmp_path / name)), tensors, config)


def block_fp8(model, folder, pattern=PROJECTION):
    """Saves the model with the weights that match in FP8. Gives that folder, and one with the same values."""
    quantized, widened = folder / "fp8", folder / "plain"
    parts = {}

    def round_weights(tensors):
        for key in filter(re.compile(pattern).search, list(tensors)):
            n, k = tensors[key].shape
            scale = 2.0 ** torch.randint(-9, -6, (-(-n // 128), -(-k // 128)))
            spread = torch.kron(scale, torch.ones(128, 128))[:n, :k]
            codes = (tensors[key] / spread).to(torch.float8_e4m3fn)
            parts.update({key: codes, f"{key}_scale_inv": scale})
            tensors[key] = (codes.float() * spread).to(tensors[key].dtype)

    model.save_pretrained(widened)
    shutil.copytree(rewrite(widened, round_weights), quantized)
    assert parts
    rewrite(quantized, lambda t: t.update(parts), lambda c: c.update(quantization_config=BLOCK_FP8))
    return quantized, widened


def assert_same_bits(got, want):
    assert sorted(got) == sorted(want)
    for key, tensor in want.items():
        assert (got[key].dtype, got[key].shape) == (tensor.dtype, tensor.shape), key
        as_bytes = (each.cpu().reshape(-1).view(torch.uint8) for each in (got[key], tensor))
        assert torch.equal(*as_bytes), key
