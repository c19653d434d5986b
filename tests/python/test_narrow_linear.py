"""`linear` on packed and FP8 weights. Each format and epilogue is a kernel, so a GPU tries few."""

import weakref

import pytest
import torch
from four_bit import packed_on, random_weight, values_of
from reference import ACTIVATIONS, assert_close, exact_linear, relative_error
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.flop_counter import FlopCounterMode

import warpwright as ww
from warpwright._ops import narrow_linear

BF16, FP16 = torch.bfloat16, torch.float16


def normal(*shape, device="cpu", dtype=BF16, grad=False):
    return torch.randn(shape, device=device).to(dtype).requires_grad_(grad)


def every_code(rows, k):
    """Over 16 rows each code takes each place, and no two neighbours are alike."""
    nibbles = (torch.arange(rows)[:, None] + torch.arange(k) * 5 + torch.arange(k) // 16) % 16
    return (nibbles[:, ::2] | nibbles[:, 1::2] << 4).to(torch.uint8)


def assert_widens_exactly(device, dtype, codes, scales, zeros=None):
    eye = torch.eye(2 * codes.shape[1], dtype=dtype, device=device)
    got = ww.linear(eye, packed_on(device, codes, scales, zeros))
    assert torch.equal(got.cpu().T, values_of(codes, scales, zeros).float().to(dtype))


@pytest.mark.parametrize(
    ("dtype", "scale_dtype", "group"),
    [(BF16, BF16, 128), (FP16, FP16, 32), (BF16, FP16, 64), (FP16, BF16, 128)],
)
def test_every_int4_value_is_rounded_once(dtype, scale_dtype, group, hopper_or_host):
    shape = (272, 128 // group)
    scales = ((1 + torch.rand(shape)) * 2.0 ** torch.randint(-16, 11, shape)).to(scale_dtype)
    scales *= torch.randint(2, shape) * 2 - 1
    zeros = ((torch.arange(272)[:, None] // 16 + torch.arange(shape[1]) * 7) % 16).to(torch.uint8)
    assert_widens_exactly(hopper_or_host, dtype, every_code(272, 128), scales, zeros)


@pytest.mark.parametrize(("dtype", "least", "most"), [(BF16, 40, 160), (FP16, 103, 140)])
def test_every_mxfp4_value_is_rounded_once(dtype, least, most, hopper_or_host):
    codes = every_code(64, 128)
    scales = (least + torch.arange(256).view(64, 4) % (most + 1 - least)).to(torch.uint8)
    codes[-1, :16], scales[-1, 0] = 0x80, 0  # as gpt-oss has it for a block of zeros
    assert_widens_exactly(hopper_or_host, dtype, codes, scales)


@pytest.mark.parametrize(
    ("m", "n", "k", "options"),
    [
        (1, 200, 2880, {"kind": "mxfp4"}),
        (19, 40, 2880, {"group": 64, "zeros": True, "scale_dtype": FP16}),
        (3, 37, 134, {"group": 134}),
        (70, 24, 512, {"group": 256}),
    ],
)
def test_any_size(m, n, k, options, hopper_or_host, launches):
    (weight, values), x = (
        random_weight(hopper_or_host, (n, k), **options),
        normal(m, k, device=hopper_or_host),
    )
    before = launches()
    assert_close(ww.linear(x, weight, backend="native"), exact_linear(x, values), 2)
    assert launches() == before + 1
    assert ww.linear(x[:0], weight).shape == (0, n)
    assert ww.linear(x[0], weight).shape == (n,)


def assert_epilogue(device, widths, activation):
    weights, values = zip(*(random_weight(device, (n, 128), zeros=True) for n in widths), strict=True)
    x, bias = normal(2, 3, 128, device=device), normal(sum(widths), device=device)
    residual = normal(2, 3, sum(widths) // (2 if activation == "swiglu" else 1), device=device)
    got = ww.linear(x, list(weights), bias, activation=activation, residual=residual)
    assert_close(got, exact_linear(x, values, bias, activation=activation, residual=residual), 2)


@pytest.mark.parametrize(
    ("widths", "activation"),
    [((128, 64, 64), None), ((64, 64), "swiglu"), ((96,), "swiglu"), ((72,), "gelu")],
)
def test_parts_and_epilogues_are_one_launch(widths, activation, hopper_or_host, launches):
    before = launches()
    assert_epilogue(hopper_or_host, widths, activation)
    assert launches() == before + 1


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("widths", [(40,), (5, 5)])
def test_every_activation(widths, activation, host):
    assert_epilogue("cpu", widths, activation)


def test_awkward_tensors_are_copied(host):
    weight, values = random_weight("cpu", (24, 128))
    x, bias, residual = normal(128, 5).T, normal(25)[1:], normal(1, 25)[:, 1:]
    for given in (x, normal(5, 129)[:, 1:]):
        got = ww.linear(given, weight, bias, residual=residual)
        assert_close(got, exact_linear(given, values, bias, residual=residual), 2)


@pytest.mark.parametrize("activation", [None, "swiglu"])
def test_gradients(activation, hopper_or_host, monkeypatch):
    monkeypatch.setattr(narrow_linear, "MOST_WIDENED", 128 * 128)
    weights, values = zip(*(random_weight(hopper_or_host, (192, 128)) for _ in range(2)), strict=True)
    width = 192 if activation else 384
    x, bias, residual = inputs = [
        normal(*shape, device=hopper_or_host, grad=True) for shape in [(2, 3, 128), (384,), (3, width)]
    ]
    grad = normal(2, 3, width, device=hopper_or_host)
    got = ww.linear(x, weights, bias, activation=activation, residual=residual)
    want = exact_linear(x, values, bias, activation=activation, residual=residual)
    for ours, exact in zip(
        *(torch.autograd.grad(y, inputs, grad.to(y.dtype)) for y in (got, want)), strict=True
    ):
        assert relative_error(ours, exact) < 0.01


def test_second_derivatives_keep_nothing_widened(hopper_or_host, monkeypatch):
    slabs, real = [], narrow_linear.widen

    def widen(*arguments):
        slab = real(*arguments)
        slabs.append(weakref.ref(slab.untyped_storage()))
        return slab

    monkeypatch.setattr(narrow_linear, "widen", widen)
    weight, values = random_weight(hopper_or_host, (48, 128))
    x, results = normal(4, 128, device=hopper_or_host, grad=True), []
    for y in (ww.linear(x, weight), exact_linear(x, values)):
        (first,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        assert slabs
        assert all(slab() is None for slab in slabs)
        results += torch.autograd.grad(first.square().sum(), x)
    assert relative_error(*results) < 0.02


@pytest.mark.parametrize(
    ("scaling", "rows", "depth"), [("tensor", 200, 272), ("row", 1, 272), ("block", 128, 128)]
)
def test_fp8_weights_meet_16_bits(scaling, rows, depth, hopper_or_host, monkeypatch):
    monkeypatch.setattr(narrow_linear, "MOST_WIDENED", 1 << 15)
    values = normal(200, 272, device=hopper_or_host).to(torch.float8_e4m3fn)
    scales = (0.5 + torch.rand(-(-200 // rows), -(-272 // depth), device=hopper_or_host)) / 16
    meant = values.double() * scales.repeat_interleave(rows, 0).repeat_interleave(depth, 1)[:200, :272]
    x, grad = normal(5, 272, device=hopper_or_host, grad=True), normal(5, 200, device=hopper_or_host)
    got = narrow_linear.widened_linear(x, values, scales, scaling, None)
    assert_close(got, exact_linear(x, meant), 2)
    assert relative_error(torch.autograd.grad(got, x, grad)[0], grad.double() @ meant) < 0.006


def test_autocast_casts_x_and_leaves_a_wider_residual(host):
    weight, values = random_weight("cpu", (24, 128))
    x, bias, residual = (normal(*shape, dtype=torch.float32) for shape in [(3, 128), (24,), (3, 24)])
    with torch.autocast("cpu", BF16):
        plain, summed = ww.linear(x, weight, bias), ww.linear(x, weight, bias, residual=residual)
    assert_close(plain, exact_linear(x, values, bias), 3)
    assert summed.dtype is torch.float32
    assert torch.equal(summed, plain + residual)


def test_opcheck_and_flops(host):
    weights = [random_weight("cpu", (n, 128))[0] for n in (16, 8)]
    x, bias, residual = (normal(*shape, grad=True) for shape in [(3, 128), (24,), (3, 24)])
    parts, form = ([weight.data for weight in weights], []), (weights[0].packing, [16, 8])
    for operator, arguments in (
        (torch.ops.warpwright._narrow_linear, (x, *parts, bias, residual, *form, "none", "auto")),
        (torch.ops.warpwright._narrow_linear_transposed, (residual, *parts, *form, 128, "auto")),
    ):
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}
    with FlopCounterMode(display=False) as counter:
        ww.linear(x, weights).sum().backward()
    assert counter.get_total_flops() == 2 * (2 * 3 * 24 * 128)


def block(x, gate, up, down):
    return ww.linear(ww.linear(x, (gate, up), activation="swiglu"), down, residual=x)


@pytest.mark.parametrize("grad", [False, True])
def test_one_compiled_graph_serves_every_token_count(grad, hopper_or_host):
    torch.compiler.reset()
    weights = [random_weight(hopper_or_host, (128, 128))[0] for _ in range(3)]
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend=counter)
    for tokens in (5, 7):
        x = normal(tokens, 128, device=hopper_or_host, grad=grad)
        got, want = compiled(x, *weights), block(x, *weights)
        assert torch.equal(got, want)
        if grad:
            assert relative_error(*(torch.autograd.grad(y.sum(), x)[0] for y in (got, want))) < 0.01
    assert counter.frame_count == 1


@pytest.mark.gpu
def test_a_graph_captures_it():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    weights, x = [random_weight("cuda", (128, 128))[0] for _ in range(3)], normal(5, 128, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = block(x, *weights)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(y, block(x, *weights))


def test_bad_calls_are_named(host):
    (weight, values), x = random_weight("cpu", (32, 128)), normal(3, 128)
    other, experts = random_weight("cpu", (32, 128), group=32)[0], random_weight("cpu", (2, 32, 128))[0]
    for arguments, keywords, message in [
        ((x.float(), weight), {}, "x is torch.float32; use bfloat16 or float16"),
        ((None, weight), {}, "x must be a tensor"),
        ((x[0, 0], weight), {}, r"x of shape \(\) does not fit"),
        ((x[:, :96], weight), {}, r"x of shape \(3, 96\) does not fit a weight of shape \(32, 128\)"),
        ((x, experts), {}, r"a weight of shape \(2, 32, 128\)"),
        ((x, (weight, other)), {}, r"weight\[1\] is packed as int4/32/bf16 but weight\[0\] as int4/128/bf16"),
        ((x, (weight, values)), {}, r"weight\[0\] is packed but weight\[1\] is a Tensor"),
        ((x, (values.bfloat16(), weight)), {}, r"weight\[1\] must be a tensor, not Packed"),
        ((x, [weight] * 4), {}, "1 to 3, not of 4"),
        ((x, [weight] * 3), {"activation": "swiglu"}, "gate and up weights of one size"),
        ((x, weight, normal(31)), {}, r"bias has shape \(31,\)"),
        ((x, weight, normal(32, dtype=FP16)), {}, "bias is torch.float16 but x is torch.bfloat16"),
        ((x, weight), {"residual": normal(2, 32)}, r"residual has shape \(2, 32\)"),
        ((x.to("meta"), weight), {}, "weight is on cpu but x is on meta"),
    ]:
        with pytest.raises(ValueError, match=message):
            ww.linear(*arguments, **keywords)
