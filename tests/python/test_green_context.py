"""Kernels on a part of the GPU's SMs."""

import contextlib
import json
import math

import pytest
import torch
from mhc_reference import sample

import warpwright as ww


@pytest.fixture(scope="module")
def green():
    return torch.cuda.green_contexts.GreenContext.create(24, 0)


@contextlib.contextmanager
def made_current(green):
    green.set_context()
    try:
        yield
    finally:
        green.pop_context()


@pytest.mark.gpu
@pytest.mark.parametrize("enter", [made_current, lambda green: torch.cuda.stream(green.Stream())])
@pytest.mark.parametrize("backend", ["auto", "cublaslt"])
@pytest.mark.parametrize("tokens", [3, 200, 3000])
def test_a_product_keeps_its_place_among_pytorchs_kernels(green, enter, backend, tokens):
    x, weight = (torch.randn(rows, 2048, device="cuda", dtype=torch.bfloat16) for rows in (tokens, 1536))
    want, late = x.float() @ weight.float().T, torch.zeros_like(x)
    for _ in range(2):  # the first call plans, which may wait
        late.zero_()
        torch.cuda.synchronize()
        with enter(green):
            torch.cuda._sleep(20_000_000)
            got = ww.linear(late.copy_(x), weight, backend=backend).float()
            torch.cuda.current_stream().synchronize()
        torch.testing.assert_close(got, want, rtol=0.01, atol=0.05)


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize(
    "enter",
    [made_current, lambda green: torch.cuda.stream(green.Stream()), lambda _: ww.options(sm_limit=24)],
)
def test_an_mhc_step_launches_no_more_blocks_than_it_has_sms(green, enter, tmp_path):
    def step():
        inputs = {name: tensor.detach().requires_grad_() for name, tensor in tensors.items()}
        outputs = ww.mhc.step(**inputs)
        with torch.autograd.set_multithreading_enabled(False):  # a context is current in one thread alone
            results = [*outputs, *torch.autograd.grad(outputs, list(inputs.values()), outputs)]
        torch.cuda.current_stream().synchronize()
        return results

    tensors = sample("step", (1000,), 2048, "cuda")
    want = step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile, enter(green):
        got = step()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    grids = [math.prod(event["args"]["grid"]) for event in events if event["name"].startswith("mhc_")]
    assert max(grids) == 24
    for result, expected in zip(got, want, strict=True):
        assert (result - expected).norm() <= 1e-3 * expected.norm()
