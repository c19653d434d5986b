"""Tests that take `device` run twice: on the GPU, and on the CPU with `host_core` in the library's place."""

import os

import host_core
import pytest
import torch

import warpwright as ww

PRODUCTS = ("linear", "linear_backward", "matmul", "matmul_backward", "scaled_linear", "grouped_linear")
SHORTCUTS = ("shortcut_linear", "shortcut_matmul")
NARROW = ("narrow_linear", "pack", "unpack", "widen")
EXPERTS = ("moe", "moe_gather", "moe_combine", "narrow_experts", "grouped_outer_products")
TRAINING = (
    "training_norm",
    "training_rope",
    "training_gate",
    "training_loss",
    "training_cast",
    "training_gate_cast",
    "training_scale",
    "training_embedding",
    "add_product",
    "grouped_into",
)
DECODING = ("Program", "sample", "planning_state")


@pytest.fixture(scope="session", autouse=True)
def private_store(tmp_path_factory):
    os.environ["WARPWRIGHT_STORE"] = str(tmp_path_factory.mktemp("store"))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def host(monkeypatch):
    """Serves CPU tensors by plain loops behind the real binding, and gives that module."""
    for name in (*PRODUCTS, *SHORTCUTS, *NARROW, *EXPERTS, "quantize", *TRAINING, *DECODING):
        monkeypatch.setattr(ww._core, name, getattr(host_core, name))
    monkeypatch.setattr(ww._checks, "DEVICE_TYPE", "cpu")
    return host_core


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cpu":
        request.getfixturevalue("host")
    return request.param


@pytest.fixture
def hopper_or_host(device):
    """`device`, for calls that need our own kernels."""
    if device == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    return device


@pytest.fixture
def randn(device):
    def make(*shape, dtype=torch.bfloat16, grad=False):
        return torch.randn(shape, device=device).to(dtype).requires_grad_(grad)

    return make


@pytest.fixture
def launches(request, device):
    """A function that counts the products launched so far."""
    if device == "cpu":
        return request.getfixturevalue("host").launches
    return lambda: sum(ww.stats()[kind] for kind in ("hits", "neighbours", "misses"))


@pytest.fixture
def pair(hopper_or_host):
    """A small plain model, and an accelerated copy whose `generate` is ours."""
    import generating  # takes seconds, which the other tests are spared

    return generating.models(hopper_or_host)


@pytest.fixture
def given(hopper_or_host):
    """A prompt for `pair`: two rows of four tokens, of which the second is padded."""
    import generating

    return generating.prompt(hopper_or_host, 4, (0, 2))
