"""The passes between a training step's products, against the same maths in float64."""

import pytest
import torch
import torch.nn.functional as F
from reference import assert_close, relative_error
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import as_tuple
from warpwright._ops.cross_entropy import cross_entropy
from warpwright._ops.gate import gate
from warpwright._ops.passes import Norm
from warpwright._ops.rms_norm import rms_norm, rms_norm_beside
from warpwright._ops.rope import rope

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
pytestmark = pytest.mark.usefixtures("hopper_or_host")


def exact_norm(x, weight, eps=1e-3, offset=0.0):
    return F.rms_norm(x, weight.shape, weight + offset, eps)


def exact_rope(joined, cos, sin, *weights, counts, size):
    heads = list(joined.view(*joined.shape[:2], -1, size).split(counts, 2))
    cos, sin = (torch.cat([angles] * (size // angles.shape[2]), 2)[:, :, None] for angles in (cos, sin))
    for index in (0, 1):
        x = exact_norm(heads[index], weights[index], offset=index) if weights else heads[index]
        heads[index] = x * cos + torch.cat((-x[..., size // 2 :], x[..., : size // 2]), 3) * sin
    return tuple(heads)


def exact_gate(product, factors=1, *, activation, interleaved):
    gates, ups = (product[..., ::2], product[..., 1::2]) if interleaved else product.chunk(2, -1)
    if activation == "clamped_swiglu":
        gates = gates.clamp(max=7)
        return gates * (1.702 * gates).sigmoid() * (ups.clamp(-7, 7) + 1) * factors
    return (F.silu(gates) if activation == "swiglu" else F.gelu(gates, approximate="tanh")) * ups * factors


def gradients(function, inputs, upstream, **options):
    outputs = as_tuple(function(*inputs))
    upstream = [grad.to(output.dtype) for grad, output in zip(upstream, outputs, strict=True)]
    return torch.autograd.grad(outputs, [x for x in inputs if x.requires_grad], upstream, **options)


def doubled(inputs):
    return [x.detach().double().requires_grad_(x.requires_grad) for x in inputs]


def assert_right(ours, exact, *inputs, like=torch.randn_like):
    outputs = as_tuple(ours(*inputs))
    upstream = [like(output) for output in outputs]
    got = *outputs, *gradients(ours, inputs, upstream)
    want = *as_tuple(exact(*doubled(inputs))), *gradients(exact, doubled(inputs), upstream)
    for one, other in zip(got, want, strict=True):
        assert_close(one, other)
    assert all(map(torch.equal, got[len(outputs) :], gradients(ours, inputs, upstream)))


@pytest.mark.parametrize(("dtype", "result"), [(BF16, BF16), (FP16, FP16), (FP32, BF16), (BF16, FP32)])
@pytest.mark.parametrize(("shape", "offset"), [((1, 8), 0.0), ((3, 7, 264), 1.0), ((300, 8192), 0.0)])
def test_norm(randn, dtype, result, shape, offset):
    assert_right(
        lambda x, weight: rms_norm(x, Norm(weight, 1e-3, offset), result),
        lambda x, weight: exact_norm(x, weight, offset=offset),
        randn(*shape, dtype=dtype, grad=True),
        randn(shape[-1], dtype=dtype, grad=True),
    )


@pytest.mark.parametrize("trained", [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("is_private", [False, True])
def test_a_norm_adds_the_gradient_of_its_residual(randn, trained, is_private):
    def ours(x, weight):
        y, residual = rms_norm_beside(x, Norm(weight, 1e-3), BF16, is_private)
        assert residual.requires_grad == x.requires_grad
        assert (residual.data_ptr() == x.data_ptr()) == (is_private or not x.requires_grad)
        return (y, residual) if trained[0] else y

    def exact(x, weight):
        return (exact_norm(x, weight), x * 1) if trained[0] else exact_norm(x, weight)

    assert_right(ours, exact, randn(5, 40, grad=trained[0]), randn(40, grad=trained[1]))


def test_a_norm_reads_any_strides_and_a_row_of_zeros(randn):
    x = randn(9, 4, 17).transpose(0, 1)[..., 1:].requires_grad_()
    x.data[0, 0] = 0
    assert_right(
        lambda x, weight: rms_norm(x, Norm(weight, 1e-3), BF16),
        exact_norm,
        x,
        randn(17)[1:].requires_grad_(),
        like=lambda y: randn(16).expand(y.shape),
    )


def rope_pair(counts, size):
    def ours(joined, cos, sin, *weights):
        return rope(joined, counts, size, cos, sin, [Norm(w, 1e-3, i) for i, w in enumerate(weights)])

    return ours, lambda *inputs: exact_rope(*inputs, counts=counts, size=size)


@pytest.mark.parametrize("trained", [(), (True, True), (False, True), (False, False)])
@pytest.mark.parametrize(
    ("size", "angles", "dtype", "others"),
    [(16, (1, 5, 16), BF16, BF16), (128, (3, 5, 64), FP16, FP16), (512, (3, 5, 512), BF16, FP32)],
)
def test_rope(randn, trained, size, angles, dtype, others):
    cos, sin = randn(*angles, dtype=others), randn(*angles, dtype=others)
    weights = [randn(size, dtype=others, grad=grad) for grad in trained]
    joined = randn(3, 5, 10 * size, dtype=dtype, grad=True)
    assert_right(*rope_pair([6, 2, 2], size), joined, cos, sin, *weights)


@pytest.mark.parametrize(
    "like",
    [
        lambda y: torch.randn_like(y.transpose(1, 2).contiguous()).transpose(1, 2),
        lambda y: torch.randn_like(y[:1, :1]).expand(y.shape),
        lambda y: torch.randn_like(F.pad(y, (1, 0)))[..., 1:],
    ],
)
def test_rope_reads_gradients_with_any_strides(randn, like):
    inputs = randn(2, 3, 64, grad=True), randn(1, 3, 16), randn(1, 3, 16)
    assert_right(*rope_pair([2, 1, 1], 16), *inputs, like=like)


@pytest.mark.parametrize("activation", ["swiglu", "geglu", "clamped_swiglu"])
@pytest.mark.parametrize(
    ("width", "dtype", "interleaved", "factors"),
    [(8, BF16, False, None), (2312, FP16, False, FP32), (264, BF16, True, BF16)],
)
def test_gate(randn, activation, width, dtype, interleaved, factors):
    product = (4 * randn(6, 2 * width, dtype=dtype)).requires_grad_()
    product.data[0, :4] = torch.tensor([7, 7, -7, -7])  # a clamp passes the gradient at its very edge
    product.data[1, :4] = torch.tensor([-200, 1, -200, 1])
    assert_right(
        lambda product, factors=None: gate(product, factors, activation, interleaved),
        lambda *inputs: exact_gate(*inputs, activation=activation, interleaved=interleaved),
        product,
        *([randn(6, 1, dtype=factors, grad=True)] if factors else []),
    )


def loss_pair(labels):
    return (
        lambda logits: cross_entropy(logits, labels, -1),
        lambda logits: F.cross_entropy(logits, labels, ignore_index=-1, reduction="none"),
    )


@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize("vocabulary", [2, 13, 64, 50257])
def test_cross_entropy(randn, device, dtype, vocabulary):
    logits = (5 * randn(9, vocabulary, dtype=dtype)).requires_grad_()
    labels = torch.randint(vocabulary, (9,), device=device)
    labels[:4] = torch.tensor([0, vocabulary - 1, -1, 1])
    logits.data[3, ::2] = -torch.inf
    logits.data[4] -= 3000
    logits.data[5, labels[5]] = 90
    assert_right(*loss_pair(labels), logits)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_bad_logit_spoils_its_own_row_alone(randn, device, value):
    logits = randn(3, 100, grad=True)
    logits.data[1, 50] = value
    losses = cross_entropy(logits, torch.tensor([1, 2, 3], device=device), -1)
    losses.sum().backward()
    assert losses.isnan().tolist() == logits.grad.isnan().any(1).tolist() == [False, True, False]


@pytest.fixture(params=["norm", "rope", "rope with norms", "gate", "loss"])
def case(request, randn, device):
    """Our pass, the exact one, and their inputs."""
    if request.param == "norm":
        inputs = randn(4, 16, grad=True), randn(16, grad=True)
        return (
            lambda x, weight: rms_norm_beside(x, Norm(weight, 1e-3), BF16, False),
            lambda x, weight: (exact_norm(x, weight), x * 1),
            inputs,
        )
    if request.param == "gate":
        return (
            lambda *inputs: gate(*inputs, "swiglu", True),
            lambda *inputs: exact_gate(*inputs, activation="swiglu", interleaved=True),
            (randn(4, 32, grad=True), randn(4, 1, dtype=FP32, grad=True)),
        )
    if request.param == "loss":
        return *loss_pair(torch.tensor([3, -1, 0], device=device)), (randn(3, 11, grad=True),)
    weights = [randn(16, grad=True) for _ in range(2 * request.param.endswith("norms"))]
    return *rope_pair([2, 1, 1], 16), (randn(2, 3, 64, grad=True), randn(1, 3, 8), randn(1, 3, 8), *weights)


def test_second_derivatives(case):
    def second(function, inputs):
        loss = sum(output.double().square().sum() for output in as_tuple(function(*inputs)))
        trained = [x for x in inputs if x.requires_grad]
        first = torch.autograd.grad(loss, trained, create_graph=True)
        return torch.autograd.grad(sum(grad.double().square().sum() for grad in first), trained)

    ours, exact, inputs = case
    for got, want in zip(second(ours, inputs), second(exact, doubled(inputs)), strict=True):
        assert relative_error(got, want) < 0.02


def test_batched_and_watched_backward_passes(case):
    ours, _, inputs = case
    upstream = [torch.randn(2, *y.shape, device=y.device) for y in as_tuple(ours(*inputs))]
    batched = gradients(ours, inputs, upstream, is_grads_batched=True)
    last = [grads[1] for grads in upstream]
    with FlopCounterMode(display=False):
        watched = gradients(ours, inputs, last)
    for many, one, usual in zip(batched, watched, gradients(ours, inputs, last), strict=True):
        assert max(relative_error(many[1], usual), relative_error(one, usual)) < 0.02


def test_tensors_that_do_not_fit_launch_nothing(randn):
    with pytest.raises(ValueError, match="do not fit each other"):
        rms_norm(randn(2, 16), Norm(randn(8), 1e-3), BF16)
    with pytest.raises(ValueError, match="do not fit each other"):
        rope(randn(1, 4, 48), [1, 1, 1], 16, randn(1, 3, 16), randn(1, 3, 16))
    with pytest.raises(ValueError, match="do not fit each other"):
        gate(randn(2, 24), None, "swiglu", False)
