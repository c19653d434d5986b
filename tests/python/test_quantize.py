import math

import pytest
import torch
import torch.nn.functional as F
from scaled_reference import E4M3, E5M2, INT8, real

import warpwright as ww

pytestmark = pytest.mark.usefixtures("hopper_or_host")

SCALINGS = ["tensor", "row", "1x128", "128x128"]
LARGEST = {E4M3: 448, E5M2: 57344, INT8: 127}


def amax(x, scaling):
    x = x.double().abs()
    if scaling in ("tensor", "row"):
        return x.max() if scaling == "tensor" else x.amax(-1, keepdim=True)
    block = (1, 128) if scaling == "1x128" else (128, 128)
    return F.max_pool2d(x.unsqueeze(0), block, ceil_mode=True).squeeze(0)


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize(
    ("source", "dtype"), [(torch.bfloat16, E4M3), (torch.half, INT8), (torch.float, E5M2)]
)
def test_each_value_is_the_nearest_under_its_scale(randn, scaling, source, dtype):
    x = randn(2, 131, 300, dtype=source) * randn(2, 131, 1, dtype=source).exp()
    values, scale = ww.quantize(x, dtype, scaling)
    assert (values.dtype, values.shape, scale.dtype) == (dtype, x.shape, torch.float32)
    torch.testing.assert_close(scale.double(), amax(x, scaling) / LARGEST[dtype], rtol=2**-23, atol=0)
    exact = x.double() / real(torch.ones_like(x), scale)
    nearest = exact.round() if dtype == INT8 else exact.to(dtype).double()
    assert ((values.double() - exact).abs() <= (nearest - exact).abs() + 1e-6 * exact.abs()).all()


def test_the_results_have_the_strides_that_products_read_best(randn):
    x = randn(3, 130, 300)
    strides = {scaling: [t.stride() for t in ww.quantize(x, E4M3, scaling)] for scaling in SCALINGS}
    assert {of_values for of_values, _ in strides.values()} == {(130 * 304, 304, 1)}
    assert [of_scale for _, of_scale in strides.values()] == [(), (130, 1, 1), (130, 1, 392), (8, 4, 1)]


@pytest.mark.parametrize("scaling", SCALINGS)
def test_strides_of_x_change_nothing(randn, scaling):
    x = randn(3, 20, 272)
    for view in (x[..., :256], x[..., 1:], x[:, :7], x[::2], x.mT, x[..., ::2], x[0, :1].expand(5, -1)):
        for got, want in zip(
            *(ww.quantize(t, INT8, scaling) for t in (view, view.contiguous())), strict=True
        ):
            assert torch.equal(got, want)


@pytest.mark.parametrize("dtype", LARGEST)
def test_zeros_stay_zeros_and_what_is_not_finite_spoils_its_own_scale(randn, dtype):
    x = randn(5, 200)
    x[0], x[1], x[2, 7], x[3, 199] = 0, 1e-39, -math.inf, math.nan
    values, scale = ww.quantize(x, dtype, "row")
    assert scale[:2].flatten().tolist() == [2**-126] * 2
    assert not values[:2].float().any()
    assert scale.isnan().flatten().tolist() == [False, False, True, True, False]
    assert ww.quantize(x[:3], dtype, "tensor")[1].isnan()
    assert ww.quantize(x, dtype, "1x128")[1].isnan().nonzero().tolist() == [[2, 0], [3, 1]]


@pytest.mark.parametrize(
    ("shape", "scaling", "scale_shape"),
    [
        ((0, 200), "tensor", ()),
        ((3, 0), "row", (3, 1)),
        ((0, 200), "1x128", (0, 2)),
        ((2, 0, 200), "128x128", (2, 0, 2)),
        ((200,), "1x128", (2,)),
        ((200,), "row", (1,)),
    ],
)
def test_empty_tensors_and_vectors(randn, shape, scaling, scale_shape):
    values, scale = ww.quantize(randn(*shape), E4M3, scaling)
    assert (values.shape, scale.shape) == (shape, scale_shape)
    assert (scale > 0).all()


def test_mistakes_are_named(randn):
    x = randn(4, 8)
    for arguments, message in [
        ((x, torch.half, "row"), "dtype is torch.float16; use float8_e4m3fn, float8_e5m2 or int8"),
        ((x, E4M3, "block"), "unknown scaling 'block'; use tensor, row, 1x128, 128x128"),
        ((x.double(), E4M3, "row"), "x is torch.float64"),
        ((x[0], E4M3, "128x128"), r"shape \(8,\) has too few dimensions"),
        ((None, E4M3, "row"), "x must be a tensor"),
    ]:
        with pytest.raises(ValueError, match=message):
            ww.quantize(*arguments)


@pytest.mark.parametrize("dtype", [E4M3, INT8])
def test_asking_for_a_gradient_raises(randn, dtype):
    values, scale = ww.quantize(randn(4, 8, grad=True), dtype, "row")
    with pytest.raises(RuntimeError, match="quantize has no gradient"):
        (values.float() * scale).sum().backward()


@pytest.mark.parametrize("scaling", SCALINGS)
def test_the_fake_operator_has_the_real_strides(randn, scaling):
    checks = ("test_schema", "test_faketensor")
    torch.library.opcheck(torch.ops.warpwright.quantize, (randn(2, 5, 130), INT8, scaling), test_utils=checks)
