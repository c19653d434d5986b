"""The first layers of a real model, quantised to FP8 by compressed-tensors."""

import copy
import os
from unittest import mock

import pytest
import torch
import transformers
from checkpoints import load
from reference import relative_error

import warpwright as ww
from warpwright._ops import fp8_linear

# The variable names a local copy, for a machine that cannot reach the hub.
MODEL = os.environ.get("WARPWRIGHT_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
LAYERS = 2
VOCABULARY = 1024
FP8 = {"num_bits": 8, "type": "float"}
SCHEME = {
    "targets": ["Linear"],
    "weights": FP8 | {"strategy": "channel"},
    "input_activations": FP8 | {"strategy": "token", "dynamic": True},
}


@pytest.fixture(scope="module")
@torch.no_grad()
@mock.patch("torch.distributed.is_initialized", lambda: False)  # or the library would use other tests' group
def made(tmp_path_factory):
    """The folder, some tokens, their logits in float32, and the error of transformers' own path."""
    try:
        from compressed_tensors import quantization
        from compressed_tensors.compressors import ModelCompressor

        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    except (OSError, ImportError) as error:
        pytest.skip(f"{MODEL} cannot be loaded: {error}")
    del model.model.layers[LAYERS:]
    model.config.num_hidden_layers = len(model.model.layers)
    model.resize_token_embeddings(min(VOCABULARY, model.config.vocab_size))
    ids = torch.randint(model.config.vocab_size, (1, 8), generator=torch.Generator().manual_seed(0))
    exact = copy.deepcopy(model).float()(ids).logits

    settings = quantization.QuantizationConfig(config_groups={"group_0": SCHEME}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, settings)
    for layer in model.modules():
        if scheme := getattr(layer, "quantization_scheme", None):
            extremes = layer.weight.aminmax(dim=1, keepdim=True)
            layer.weight_scale.copy_(quantization.utils.calculate_qparams(*extremes, scheme.weights)[0])
    folder, compressor = tmp_path_factory.mktemp("fp8"), ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    return folder, ids, exact, relative_error(theirs(ids).logits, exact)


@pytest.mark.parametrize("casts", [False, True])
@torch.no_grad()
def test_logits_are_as_close_to_fp32_as_transformers_own(made, casts, hopper_or_host, launches, monkeypatch):
    folder, ids, exact, theirs = made
    if casts:  # as for a long prompt, which would take the host's loops too long
        monkeypatch.setattr(fp8_linear, "MOST_UNCAST_ROWS", 0)
    model, before = load(folder, hopper_or_host), launches()
    ours = relative_error(model(ids.to(hopper_or_host)).logits.cpu(), exact)
    print(f"error against fp32: ours {ours:.5f}, transformers {theirs:.5f}")
    assert "100% of the weight bytes are served" in ww.summary(model)
    assert launches() - before >= 4 * model.config.num_hidden_layers
    assert ours < 1.25 * theirs
