from functools import partial

import pytest
import torch
from graphs import captured
from reference import assert_close, relative_error
from scaled_reference import E4M3, E5M2, INT8, operand, real, scale_shapes, scales
from torch._dynamo.testing import CompileCounterWithBackend

import warpwright as ww

SCALINGS = ["tensor", "row", "block"]
native = partial(ww.scaled_linear, backend="native")


def make(device, scaling, m=37, n=136, k=272, types=(E4M3, E4M3)):
    values = (operand(rows, k, dtype=dtype, device=device) for rows, dtype in zip((m, n), types, strict=True))
    return [*values, *(scales(*shape, device=device) for shape in scale_shapes(scaling, m, n, k))]


def exact(x, weight, x_scale, weight_scale, bias=None):
    return real(x, x_scale) @ real(weight, weight_scale).T + (0 if bias is None else bias.double())


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("types", [(E4M3, E4M3), (E5M2, E4M3), (INT8, INT8)], ids=["e4m3", "mixed", "int8"])
def test_each_type_and_scaling_on_a_ragged_shape(hopper_or_host, scaling, types):
    tensors = make(hopper_or_host, scaling, 70, 203, 300, types)
    got = native(*tensors)
    assert got.dtype == torch.bfloat16
    assert_close(got, exact(*tensors))


@pytest.mark.parametrize("types", [(E5M2, E5M2), (E4M3, E5M2)], ids=["e5m2", "mixed"])
def test_the_default_backend_takes_what_cublaslt_may_not(hopper_or_host, types):
    tensors = make(hopper_or_host, "row", 5, 51, 70, types)
    assert_close(ww.scaled_linear(*tensors), exact(*tensors))


@pytest.mark.parametrize("backend", ["native", "cublaslt"])
@pytest.mark.parametrize("scaling", ["row", "block"])
def test_scales_in_odd_strides(hopper_or_host, scaling, backend):
    x, weight, *plain = make(hopper_or_host, scaling, 36, 256, 384)
    for change in (
        lambda s: s.T.contiguous().T,
        lambda s: s.repeat_interleave(3, 0).repeat_interleave(2, 1)[1::3, 1::2],
        lambda s: s[:1].expand_as(s),
    ):
        tensors = (x, weight, *map(change, plain))
        assert_close(ww.scaled_linear(*tensors, backend=backend), exact(*tensors))


def test_nothing_is_copied_that_can_be_read_in_place(host):
    x, weight, x_scale, weight_scale = make("cpu", "block", 6)
    tensors = (x.unflatten(0, (2, 3)), weight, x_scale.T.contiguous().T.unflatten(0, (2, 3)), weight_scale)
    assert_close(ww.scaled_linear(*tensors).flatten(0, 1), exact(x, weight, x_scale, weight_scale))
    assert host.last_addresses() == tuple(tensor.data_ptr() for tensor in tensors)


@pytest.mark.parametrize(
    ("sizes", "x_shape", "weight_shape", "scaling"),
    [
        ((5, 136, 272), (1,), (1, 1), ""),
        ((5, 136, 272), (), (136, 1), " row-scaled"),
        ((5, 136, 272), (5, 1), (), " row-scaled"),
        ((5, 136, 272), (5, 1), (136,), " row-scaled"),
        ((5, 136, 96), (5, 1), (136, 1), " row-scaled"),
        ((5, 136, 96), (5, 1), (2, 1), " block-scaled"),
        ((1, 136, 96), (1, 1), (2, 1), " block-scaled"),
        ((1, 136, 272), (1, 3), (2, 3), " block-scaled"),
        ((5, 3, 272), (5, 3), (1, 3), " block-scaled"),
        ((5, 8, 96), (5, 1), (1, 1), " row-scaled"),
        ((1, 1, 96), (1, 1), (1, 1), ""),
    ],
)
def test_shapes_that_users_have_and_shapes_that_coincide(
    request, hopper_or_host, sizes, x_shape, weight_shape, scaling
):
    x, weight, _, _ = make(hopper_or_host, "tensor", *sizes)
    x_scale, weight_scale = (scales(*shape, device=hopper_or_host) for shape in (x_shape, weight_shape))
    want = exact(x, weight, x_scale, weight_scale[:, None] if weight_scale.dim() == 1 else weight_scale)
    assert_close(native(x, weight, x_scale, weight_scale), want)
    if hopper_or_host == "cpu":
        assert f"e4m3{scaling} ld" in request.getfixturevalue("host").last_problem() + " ld"


def test_leading_dimensions_and_awkward_activations(hopper_or_host):
    x, weight, x_scale, weight_scale = make(hopper_or_host, "block", 6, 136, 300)
    want = exact(x, weight, x_scale, weight_scale)
    for rows in (x.contiguous(), x.T.contiguous().T):
        assert_close(native(rows, weight, x_scale, weight_scale), want)
    x, folded, want = (tensor.unflatten(0, (2, 3)) for tensor in (x, x_scale, want))
    assert_close(native(x, weight, x_scale, weight_scale), want)
    assert_close(native(x[:, :2], weight, folded[:, :2], weight_scale), want[:, :2])
    assert_close(native(x[1, 2], weight, folded[1, 2], weight_scale), want[1, 2])


@pytest.mark.parametrize("out_dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_bias_and_output_types(hopper_or_host, randn, out_dtype):
    tensors, bias = make(hopper_or_host, "row"), randn(136)
    for given in (bias.to(out_dtype), bias.float().repeat_interleave(2)[::2]):
        got = native(*tensors, given, out_dtype=out_dtype)
        assert got.dtype == out_dtype
        assert relative_error(got, exact(*tensors, bias)) < max(torch.finfo(out_dtype).eps, 5e-4)


def test_int8_sums_are_exact(hopper_or_host):
    x, weight = (
        torch.randint(-128, 128, (rows, 4112), dtype=INT8, device=hopper_or_host) for rows in (9, 24)
    )
    weight[0] = x[0]  # a sum past what float32 could add up exactly
    one = torch.ones((), device=hopper_or_host)
    assert torch.equal(
        native(x, weight, one, one, out_dtype=torch.float32), exact(x, weight, one, one).float()
    )


def test_fast_accumulation_is_for_fp8_without_blocks(hopper_or_host):
    tensors = make(hopper_or_host, "row")
    assert_close(native(*tensors, fast_accumulation=True), exact(*tensors))
    with pytest.raises(ValueError, match="fast accumulation needs FP8 inputs with tensor or row scales"):
        native(*make(hopper_or_host, "block"), fast_accumulation=True)


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("sizes", [(0, 8, 16), (4, 0, 16), (4, 8, 0)])
def test_empty_products(device, randn, scaling, sizes):
    bias = randn(sizes[1])
    assert torch.equal(ww.scaled_linear(*make(device, scaling, *sizes), bias), bias.expand(sizes[0], -1))


def test_mistakes_are_named(device):
    x, weight, x_scale, weight_scale = make(device, "block", 5)
    good = {"x": x, "weight": weight, "x_scale": x_scale, "weight_scale": weight_scale}
    shapes = r"Expected \(\) and \(\) .* \(5, 1\) and \(136, 1\) per row, or \(5, 3\) and \(2, 3\) per block"
    rows = "weight must have contiguous rows of K elements that start on multiples of 16 bytes"
    for change, message in [
        ({"weight_scale": weight_scale.T}, shapes),
        ({"x_scale": x_scale[:, :1]}, shapes),
        ({"x_scale": x_scale[:4]}, shapes),
        ({"x_scale": x_scale.half()}, "x_scale is torch.float16; use float32"),
        ({"weight_scale": 1.0}, "weight_scale must be a tensor, not float"),
        ({"weight_scale": None}, "weight_scale must be a tensor, not NoneType"),
        ({"x_scale": x_scale.to("meta")}, "x_scale is on meta"),
        ({"x": x.bfloat16()}, "x is torch.bfloat16; use float8_e4m3fn, float8_e5m2 or int8"),
        ({"weight": weight.view(INT8)}, "weight is torch.int8; use float8_e4m3fn or float8_e5m2"),
        ({"weight": weight[:, :16]}, r"does not fit a weight of shape \(136, 16\)"),
        ({"weight": weight.T.contiguous().T}, rows),
        ({"x": x[:, :270], "weight": weight[:, :270].contiguous()}, rows),
        ({"x": x[:, 1:], "weight": weight[:, 1:]}, "an address 1 past"),
        ({"bias": x_scale[0]}, r"bias has shape \(3,\) but the weight has 136 rows"),
        ({"out_dtype": E4M3}, "out_dtype is torch.float8_e4m3fn"),
        ({"backend": "best"}, "unknown backend"),
    ]:
        with pytest.raises(ValueError, match=message):
            ww.scaled_linear(**good | change)


def test_the_other_products_still_refuse_8_bits(device):
    x = operand(16, 16, dtype=E4M3, device=device)
    for call in (lambda: ww.linear(x, x), lambda: ww.linear(x, (x, x)), lambda: ww.matmul(x, x)):
        with pytest.raises(ValueError, match="use bfloat16, float16 or float32"):
            call()


@pytest.mark.parametrize("compiled", [False, True])
def test_asking_for_a_gradient_raises(hopper_or_host, randn, compiled):
    tensors = (*make(hopper_or_host, "row"), randn(136, grad=True))
    call = (
        torch.compile(ww.scaled_linear, fullgraph=True, backend="aot_eager") if compiled else ww.scaled_linear
    )
    y = call(*tensors)
    assert_close(y, exact(*tensors))
    with pytest.raises(RuntimeError, match="scaled_linear has no gradient"):
        y.sum().backward()


def layer(x, weight, weight_scale, scaling):
    values, scale = ww.quantize(x, weight.dtype, scaling)
    return ww.scaled_linear(values, weight, scale, weight_scale)


@pytest.mark.parametrize(
    ("dtype", "of_x", "of_weight", "error"),
    [(E4M3, "tensor", "tensor", 0.045), (E4M3, "1x128", "128x128", 0.045), (INT8, "row", "row", 0.015)],
)
def test_quantized_layers_follow_the_plain_one(hopper_or_host, randn, dtype, of_x, of_weight, error):
    x, weight = randn(2, 9, 300), randn(136, 300)
    got = layer(x, *ww.quantize(weight, dtype, of_weight), of_x)
    assert relative_error(got, x.double() @ weight.double().T) < error


def test_one_compiled_graph_serves_every_token_count(hopper_or_host, randn):
    weight = ww.quantize(randn(136, 300), E4M3, "128x128")
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=counter)
    for tokens in (5, 8, 33):
        x = randn(tokens, 300)
        assert torch.equal(compiled(x, *weight, "1x128"), layer(x, *weight, "1x128"))
    assert counter.frame_count == 1


@pytest.mark.gpu
@pytest.mark.hopper
def test_inductor():
    x, weight = (torch.randn(rows, 300, device="cuda") for rows in (18, 136))
    arguments = (x, *ww.quantize(weight, E4M3, "128x128"), "1x128")
    assert torch.equal(torch.compile(layer, fullgraph=True)(*arguments), layer(*arguments))


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize(("of_x", "of_weight"), [("tensor", "tensor"), ("1x128", "128x128")])
def test_a_graph_follows_new_inputs_and_scales(of_x, of_weight):
    x, weight = (torch.randn(rows, 1024, device="cuda") for rows in (40, 256))
    weight, weight_scale = ww.quantize(weight, E4M3, of_weight)
    graph, got = captured(lambda: layer(x, weight, weight_scale, of_x))
    for size in (100, 0.01):
        x.normal_(std=size)
        weight_scale.mul_(1.5)
        graph.replay()
        values, scale = ww.quantize(x, E4M3, of_x)
        assert_close(got, exact(values, weight, scale, weight_scale))


def test_tuning_reaches_the_plan(host):
    with ww.tuning(), ww.options(sm_limit=100):
        ww.scaled_linear(*make("cpu", "row", 2, 8, 16))
    assert host.last_settings() == (True, 100, False)
