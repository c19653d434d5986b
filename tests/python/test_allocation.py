"""The binding allocates past the dispatcher, and what it makes is a tensor like any other."""

import subprocess
import sys

import pytest
import torch

import warpwright as ww


@pytest.mark.parametrize("rows", [(), (1,), (3, 1, 2), (2, 0, 3)], ids=str)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_an_output_lies_as_pytorchs_would(randn, rows, dtype):
    x = randn(*rows, 16, dtype=dtype)
    y, like = ww.linear(torch.nn.Parameter(x, False), randn(8, 16, dtype=dtype)), x.new_empty(*rows, 8)

    def form(tensor):
        return type(tensor), tensor.dtype, tensor.device, tensor.stride(), tensor.untyped_storage().nbytes()

    assert form(y) == form(like)
    assert y.resize_(1000).untyped_storage().nbytes() == 1000 * dtype.itemsize


def test_an_output_follows_inference_mode(randn):
    x = randn(8, 8)
    with torch.inference_mode():
        assert ww.matmul(x, x).is_inference()
    assert not ww.matmul(x, x).is_inference()


def test_an_output_too_large_for_any_memory_is_refused(randn):
    tall = randn(1, 8).expand(2**30, 8)[:, :0]
    with pytest.raises(RuntimeError, match=r"out of memory|allocate"):
        ww.matmul(tall, tall.T)


def test_tensors_on_another_device_than_the_current_one_do_not_use_inductors_allocator():
    code = """
import torch, host_core, warpwright as ww
ww._core.linear, ww._core.linear_backward = host_core.linear, host_core.linear_backward
ww._compat.allocator = lambda is_cuda: (None, lambda: 1)
x, weight = torch.ones(2, 3, 16), torch.ones(16, 8).T.requires_grad_()
y = ww.linear(x, weight)
(grad,) = torch.autograd.grad(y, weight, y)
print(y.stride(), y.unique().item(), grad.stride(), grad.unique().item())
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout == "(24, 8, 1) 16.0 (1, 8) 96.0\n", done.stderr


@pytest.mark.gpu
def test_an_output_is_kept_for_a_stream_that_was_recorded():
    x, other = torch.ones(2048, 2048, device="cuda"), torch.cuda.Stream()
    torch.cuda.empty_cache()
    y = ww.matmul(x, x)
    address = y.data_ptr()
    with torch.cuda.stream(other):
        torch.cuda._sleep(10**9)
    y.record_stream(other)
    del y
    assert ww.matmul(x, x).data_ptr() != address
    other.synchronize()
