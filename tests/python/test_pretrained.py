"""The first layers of a real model, whose weights and activations have the outliers that random ones lack."""

import copy
import os

import pytest
import torch
import transformers
from reference import relative_error

import warpwright as ww

pytestmark = pytest.mark.gpu

# The variable names a local copy, for a machine that cannot reach the hub.
MODEL = os.environ.get("WARPWRIGHT_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
LAYERS = 3
VOCABULARY = 4096


@pytest.fixture(scope="module")
def plain():
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be loaded: {error}")
    del model.model.layers[LAYERS:]
    model.config.num_hidden_layers = len(model.model.layers)
    model.resize_token_embeddings(min(VOCABULARY, model.config.vocab_size))
    return model.cuda()


def tokens(model, *shape):
    return torch.randint(model.config.vocab_size, shape, device="cuda")


@pytest.mark.parametrize("shape", [(1, 1), (32, 1), (2, 200)])
@torch.no_grad()
def test_logits_are_as_close_to_fp32_as_plain_bf16s(plain, shape):
    fast, ids = ww.accelerate(copy.deepcopy(plain)), tokens(plain, *shape)
    exact = copy.deepcopy(plain).float()(ids).logits
    before = ww.stats()
    ours, theirs = (relative_error(model(ids).logits, exact) for model in (fast, plain))
    print(f"error against fp32: accelerated {ours:.5f}, plain {theirs:.5f}")
    assert ww.stats() != before
    assert ours < 1.25 * theirs


def test_training_follows_the_plain_models_loss(plain):
    ids = tokens(plain, 4, 64)

    def losses(model):
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
        for _ in range(6):
            loss = model(ids, labels=ids, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    ours, theirs = list(losses(ww.accelerate(copy.deepcopy(plain)))), list(losses(copy.deepcopy(plain)))
    print(f"losses: accelerated {ours}, plain {theirs}")
    assert theirs[-1] < 0.9 * theirs[0]
    assert ours == pytest.approx(theirs, rel=0.02)
