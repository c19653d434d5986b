"""The calls as PyTorch's compilers, modes and transforms see them."""

import pytest
import torch
from reference import assert_close, exact_linear, relative_error
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import warpwright as ww


@pytest.fixture(autouse=True)
def forget_compilations():
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("activation", "widths"), [("none", (16, 8, 8)), ("swiglu", (16, 16)), ("gelu", (32,))]
)
def test_opcheck_linear(randn, activation, widths):
    weights = [randn(n, 24, grad=True) for n in widths]
    residual = randn(8, 16 if activation == "swiglu" else 32, grad=True)
    arguments = (randn(8, 24, grad=True), weights, randn(32, grad=True), residual, activation, "auto")
    assert set(torch.library.opcheck(torch.ops.warpwright.linear, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("batch", [(), (3,)])
def test_opcheck_matmul(randn, batch):
    arguments = (randn(*batch, 8, 24, grad=True), randn(*batch, 16, 24).mT.requires_grad_(), "auto")
    assert set(torch.library.opcheck(torch.ops.warpwright.matmul, arguments).values()) == {"SUCCESS"}


def test_the_operator_differentiates_its_own_activation(randn):
    x, gate, up = (randn(8, 16, dtype=torch.float32, grad=True) for _ in range(3))
    got = torch.ops.warpwright.linear(x, [gate, up], None, None, "swiglu", "auto")
    want = exact_linear(x, (gate, up), activation="swiglu")
    for ours, theirs in zip(*(torch.autograd.grad(y.sum(), (x, gate, up)) for y in (got, want)), strict=True):
        assert relative_error(ours, theirs) < 1e-5


def block(x, gate, up, down):
    hidden = ww.linear(x, (gate, up), activation="swiglu")
    y = ww.linear(hidden, down, residual=x)
    return ww.matmul(y.mT, y)


@pytest.mark.parametrize("grad", [False, True])
def test_one_compiled_graph_serves_every_token_count(randn, launches, grad):
    weights = [randn(*shape, grad=grad) for shape in [(24, 16), (24, 16), (16, 24)]]
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend=counter)
    for tokens in (5, 8, 33):
        x = randn(2, tokens, 16)
        before = launches()
        got = compiled(x, *weights)
        assert launches() == before + 3
        want = block(x, *weights)
        assert torch.equal(got, want)
        if grad:
            for ours, eager in zip(
                *(torch.autograd.grad(y.sum(), weights) for y in (got, want)), strict=True
            ):
                assert relative_error(ours, eager) < 0.01
    assert counter.frame_count == 1


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor(mode):
    shapes = [(2, 8, 64), (128, 64), (128, 64), (64, 128)]
    arguments = [torch.randn(shape, device="cuda", dtype=torch.bfloat16) / 8 for shape in shapes]
    compiled = torch.compile(block, fullgraph=True, mode=mode)
    for _ in range(4):
        arguments[0].normal_()
        assert torch.equal(compiled(*arguments), block(*arguments))


def test_out_and_autocast_compile(randn, device):
    def both(a, b, out):
        ww.matmul(a, b, out=out)
        with torch.autocast(device, torch.bfloat16):
            return ww.linear(a, b)

    a, b, out = (randn(8, 8, dtype=torch.float32) for _ in range(3))
    result = torch.compile(both, fullgraph=True, backend="aot_eager")(a, b, out)
    assert_close(out, a.double() @ b.double())
    assert result.dtype == torch.bfloat16
    assert_close(result, exact_linear(a.bfloat16(), b.bfloat16()))


def test_dispatch_modes_see_the_call(randn):
    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(operator)
            return operator(*args, **kwargs or {})

    x = randn(8, 8)
    with Recorder():
        ww.linear(x, x)
    assert torch.ops.warpwright.linear.default in seen


def test_subclasses_see_the_call(randn):
    class Tagged(torch.Tensor):
        pass

    x = randn(8, 8)
    y = ww.linear(x.as_subclass(Tagged), x)
    assert type(y) is Tagged
    assert_close(y, exact_linear(x, x))


def test_unsupported_transforms_say_so(randn):
    x = randn(8, 8)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode derivatives"):
        ww.linear(forward_ad.make_dual(x, x), x)
    with pytest.raises(RuntimeError, match=r"does not support torch\.func"):
        torch.vmap(lambda row: ww.matmul(row, x))(x)
