"""The operator behind the plug-in for vLLM, without vLLM."""

import four_bit
import pytest
import torch
from reference import assert_close, exact_linear, relative_error

from warpwright._ops.step_linear import step_linear

N, K = 512, 256
FORMS = ["bf16", "int4", "int4-order", "tensor", "row", "block"]


def weight_of(form, device, n=N):
    """The weight, its scales and order; the packing and scaling; and the values that they stand for."""
    if form == "bf16":
        weight = (torch.randn(n, K, device=device) / 16).bfloat16()
        return (weight, None, None), ("none", ""), weight
    if form.startswith("int4"):
        packed, values = four_bit.random_weight(device, (n, K), zeros=True)
        order = torch.randperm(K, device=device).int() if form == "int4-order" else None
        values = values if order is None else values[:, order.argsort()]
        return (packed.data, None, order), (packed.packing, ""), values
    codes = torch.randn(n, K, device=device).to(torch.float8_e4m3fn)
    rows, columns = {"tensor": (1, 1), "row": (n, 1), "block": (n // 128, K // 128)}[form]
    scales = (0.5 + torch.rand(rows, columns, device=device)) / 16
    spread = scales.repeat_interleave(n // rows, 0).repeat_interleave(K // columns, 1)
    return (codes, scales, None), ("none", form), codes.float() * spread


def assert_right(got, want, form):
    """Past 64 rows, the activations beside an FP8 weight are cast."""
    is_cast = form in ("tensor", "row", "block") and got.numel() // got.shape[-1] > 64
    assert got.shape == want.shape
    assert relative_error(got, want) < (0.06 if is_cast else 0.008)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("activation", ["none", "swiglu"])
@pytest.mark.parametrize("rows", [1, 72])
def test_each_format(hopper_or_host, randn, form, activation, rows):
    tensors, names, values = weight_of(form, hopper_or_host)
    x, gated = randn(rows, K), activation == "swiglu"
    bias = None if gated else randn(N)
    got = step_linear.call(x, *tensors, bias, *names, N, K, activation)
    assert_right(got, exact_linear(x, values, bias, activation=activation if gated else None), form)


def test_packed_halves_of_one_strip_and_of_three(hopper_or_host, randn):
    for n in (32, 96):
        tensors, names, values = weight_of("int4", hopper_or_host, n)
        x = randn(3, K)
        got = step_linear.call(x, *tensors, None, *names, n, K, "swiglu")
        assert_right(got, exact_linear(x, values, activation="swiglu"), "int4")


def test_inputs_that_are_empty_strided_or_batched(hopper_or_host, randn):
    tensors, names, values = weight_of("bf16", hopper_or_host)
    for x in (randn(2, 2 * K)[:, 1 : K + 1], randn(2, 3, K), randn(0, K)):
        assert_close(step_linear.call(x, *tensors, None, *names, N, K, "none"), exact_linear(x, values))


def test_bad_arguments_are_named(hopper_or_host, randn):
    (weight, *rest), names, _ = weight_of("bf16", hopper_or_host)
    for x, given, bias, cause in [
        (randn(2, K + 8), weight, None, str(K + 8)),
        (randn(2, K, dtype=torch.float16), weight, None, "float16"),
        (randn(2, K), weight, randn(8), "bias has shape"),
        (randn(2, K), randn(K, N).T, None, "contiguous rows"),
    ]:
        with pytest.raises(ValueError, match=cause):
            step_linear.call(x, given, *rest, bias, *names, N, K, "none")


def test_opcheck(hopper_or_host, randn):
    tensors, names, _ = weight_of("int4-order", hopper_or_host)
    arguments = (randn(3, K), *tensors, None, *names, N, K, "swiglu")
    assert set(torch.library.opcheck(step_linear.overload, arguments).values()) == {"SUCCESS"}


@pytest.mark.hopper
@pytest.mark.parametrize("form", FORMS)
def test_graphs_of_one_pool_replay_on_new_rows(form):
    """As vLLM captures them: the largest first, with garbage in the padding."""
    tensors, names, values = weight_of(form, "cuda")
    x, pool, captured = torch.zeros(256, K, device="cuda").bfloat16(), torch.cuda.graph_pool_handle(), {}
    for rows in (256, 32, 2):
        step_linear.call(x[:rows], *tensors, None, *names, N, K, "swiglu")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool):
            captured[rows] = graph, step_linear.call(x[:rows], *tensors, None, *names, N, K, "swiglu")
    for rows in (2, 256, 32, 256):
        graph, y = captured[rows]
        x.normal_()[rows - 1] = torch.nan
        graph.replay()
        assert_right(y[:-1], exact_linear(x[: rows - 1], values, activation="swiglu"), form)
