"""The cast and the three products of training in FP8, against `quantize`."""

import pytest
import torch
from reference import assert_close, relative_error

import warpwright as ww
from warpwright._ops.fp8_training import cast, fp8_training_linear, fp8_training_mlp
from warpwright._ops.gate import gate

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
pytestmark = pytest.mark.usefixtures("hopper_or_host")


def quantized(x, scaling):
    x = x.bfloat16() if x.dtype is FP32 else x
    return ww.quantize(x.detach().contiguous(), torch.float8_e4m3fn, scaling)


def through_fp8(x, scaling):
    values, scales = quantized(x, scaling)
    scales = scales.repeat_interleave(128, 1).repeat_interleave(128 if scaling == "128x128" else 1, 0)
    return values.double() * scales[: len(x), : x.shape[1]]


@pytest.mark.parametrize(
    "scalings", [("1x128", "128x128"), ("1x128", "1x128"), ("128x128", None), (None, "128x128")]
)
@pytest.mark.parametrize(
    ("heights", "width", "dtype"),
    [((1,), 8, BF16), ((131,), 264, FP16), ((72, 200, 24), 128, FP32), ((256, 8), 576, BF16)],
)
def test_a_cast_is_quantize_of_the_matrix_and_of_its_transpose(randn, scalings, heights, width, dtype):
    parts = [randn(height, width, dtype=dtype) * 10**index for index, height in enumerate(heights)]
    parts[0][1::7], parts[0][:, 3] = 0, 0
    if len(parts) > 1:
        parts[0][2, 5], parts[1][-1, -1] = torch.inf, torch.nan
    whole = torch.cat(parts)
    for got, scaling, matrix in zip(cast(parts, *scalings), scalings, (whole, whole.t()), strict=True):
        assert (got is None) == (scaling is None)
        for ours, wanted in zip(got or (), quantized(matrix, scaling) if scaling else (), strict=True):
            torch.testing.assert_close(ours.float(), wanted.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("shape", "widths", "dtype"),
    [((1, 8), (8,), BF16), ((3, 47, 136), (72, 64, 8), BF16), ((256, 256), (128, 128), FP16)],
)
@pytest.mark.parametrize("autocast", [False, True])
def test_each_product_is_exact_for_its_casts(randn, device, shape, widths, dtype, autocast):
    kept = FP32 if autocast else dtype
    x, bias = randn(*shape, dtype=kept, grad=True), randn(sum(widths), dtype=kept, grad=True)
    weights = [randn(width, shape[-1], dtype=kept, grad=True) for width in widths]
    with torch.autocast(device, dtype, enabled=autocast):
        y = fp8_training_linear(x, weights, bias)
    dy = torch.randn_like(y)
    dx, of_bias, *of_weights = torch.autograd.grad(y, (x, bias, *weights), dy)
    assert (y.dtype, y.shape) == (dtype, (*shape[:-1], sum(widths)))
    rows, errors, weight = x.flatten(0, -2), dy.flatten(0, -2), through_fp8(torch.cat(weights), "128x128")
    assert_close(y.flatten(0, -2), through_fp8(rows, "1x128") @ weight.t() + bias.double(), 2)
    assert relative_error(dx.flatten(0, -2), through_fp8(errors, "1x128") @ weight) < 4e-3
    wanted = through_fp8(errors.t(), "1x128") @ through_fp8(rows, "128x128")
    assert relative_error(torch.cat(of_weights), wanted) < 4e-3
    assert relative_error(of_bias, errors.double().sum(0)) < 4e-3


@pytest.mark.parametrize(("activation", "dtype", "inner"), [("swiglu", BF16, 256), ("geglu", FP16, 128)])
def test_a_gate_that_is_cast_gives_what_a_stored_one_does(randn, activation, dtype, inner):
    shapes = [(2, 67, 24), (inner, 24), (inner, 24), (24, inner), (24,)]
    x, *first, down, bias = tensors = [
        (0.5 * randn(*shape, dtype=dtype)).requires_grad_() for shape in shapes
    ]
    ours = fp8_training_mlp(x, first, activation, down, bias)
    stored = gate(fp8_training_linear(x, first, None), None, activation, False)
    theirs, dy = fp8_training_linear(stored, [down], bias), torch.randn_like(ours)
    for got, wanted in zip(*((y, *torch.autograd.grad(y, tensors, dy)) for y in (ours, theirs)), strict=True):
        assert relative_error(got, wanted) < 2e-3


@pytest.mark.parametrize("trained", [(True, False, False), (False, False, True), (False, False, False)])
def test_only_the_wanted_products_run(randn, launches, trained):
    x, *weights = (randn(16, 16, grad=grad) for grad in trained)
    before, y = launches(), fp8_training_linear(x, weights, None)
    assert y.requires_grad == any(trained)
    if any(trained):
        y.sum().backward()
    assert launches() - before == 1 + sum(trained)


def test_a_weight_that_changed_unseen_is_cast_again(randn):
    x, weight = randn(16, 16, grad=True), randn(16, 16, grad=True)
    before = fp8_training_linear(x, [weight], None)
    weight.data *= 4
    assert torch.equal(fp8_training_linear(x, [weight], None), 4 * before)


def test_second_derivatives_are_refused(randn):
    x = randn(16, 16, grad=True)
    with pytest.raises(RuntimeError, match='precision="fp8" has neither second derivatives'):
        torch.autograd.grad(fp8_training_linear(x, [x], None).sum(), x, create_graph=True)
