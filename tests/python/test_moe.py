import four_bit
import pytest
import torch
import torch.nn.functional as F
from graphs import captured
from reference import assert_close, relative_error
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import warpwright as ww
from warpwright._ops import slabs

TOKENS, EXPERTS, TOP, HIDDEN, INNER = 13, 6, 3, 64, 32
SHAPES = ((EXPERTS, 2 * INNER, HIDDEN), (EXPERTS, HIDDEN, INNER))
FP8 = torch.float8_e4m3fn


def exact_moe(
    x,
    gate_up,
    down,
    chosen,
    shares,
    *,
    activation="swiglu",
    gate_up_bias=None,
    down_bias=None,
    interleaved=False,
):
    y = torch.zeros_like(x, dtype=torch.float64)
    for e in range(len(down)):
        tokens, slots = torch.where(chosen == e)
        product = x[tokens].double() @ gate_up[e].double().T + (
            0 if gate_up_bias is None else gate_up_bias[e]
        )
        gate, up = (product[:, ::2], product[:, 1::2]) if interleaved else product.chunk(2, dim=1)
        if activation == "clamped_swiglu":
            gate = gate.clamp(max=7)
            activated = gate * (1.702 * gate).sigmoid() * (up.clamp(-7, 7) + 1)
        else:
            activated = (F.silu(gate) if activation == "swiglu" else F.gelu(gate, approximate="tanh")) * up
        outputs = activated @ down[e].double().T + (0 if down_bias is None else down_bias[e])
        y = y.index_add(0, tokens, outputs * shares[tokens, slots, None].double())
    return y


@pytest.fixture
def block(hopper_or_host, randn):
    """Makes the five arguments. One choice has no expert, and its share is NaN."""

    def make(tokens=TOKENS, dtype=torch.bfloat16, shapes=SHAPES, top=TOP):
        weights = [randn(*shape, dtype=dtype) * shape[2] ** -0.5 for shape in shapes]
        chosen = torch.randint(shapes[0][0], (tokens, top), device=hopper_or_host)
        shares = torch.rand(tokens, top, device=hopper_or_host).to(dtype)
        chosen[-1:, 1], shares[-1:, 1] = shapes[0][0], torch.nan
        return [randn(tokens, shapes[0][2], dtype=dtype), *weights, chosen, shares]

    return make


ROUTINGS = {
    "random": lambda chosen: chosen,
    "one takes all": lambda chosen: torch.where(chosen < EXPERTS, 4, chosen),
    "most take none": lambda chosen: torch.where(chosen < EXPERTS, chosen % 2 * 5, chosen),
    "negative": lambda chosen: torch.where(chosen % 3 == 0, -1 - chosen, chosen),
    "past 32 bits": lambda chosen: torch.where(chosen % 2 == 0, chosen + 2**32, chosen),
    "none": lambda chosen: chosen + EXPERTS,
}


@pytest.mark.parametrize("routing", ROUTINGS)
def test_any_routing_forward_and_backward(block, routing):
    x, gate_up, down, chosen, shares = block()
    chosen = ROUTINGS[routing](chosen)
    assert_close(ww.moe(x, gate_up, down, chosen, shares), exact_moe(x, gate_up, down, chosen, shares), 4)

    leaves = [tensor.requires_grad_() for tensor in (x, gate_up, down, shares)]
    got, want = (call(x, gate_up, down, chosen, shares) for call in (ww.moe, exact_moe))
    assert_close(got, want, 6)
    grad = torch.randn_like(got)
    for ours, exact in zip(
        *(torch.autograd.grad(y, leaves, grad.to(y.dtype)) for y in (got, want)), strict=True
    ):
        assert (ours - exact).norm() <= 0.02 * exact.norm()


@pytest.mark.parametrize(
    ("tokens", "top", "dtype", "index_type", "share_type"),
    [
        (1, 8, torch.bfloat16, torch.int32, torch.float32),
        (300, 2, torch.bfloat16, torch.int64, torch.float16),
        (5, 19, torch.float16, torch.int32, torch.float16),
    ],
)
def test_sizes_and_types_in_two_products(block, launches, tokens, top, dtype, index_type, share_type):
    *tensors, chosen, shares = block(tokens, dtype, top=top)
    arguments = (*tensors, chosen.to(index_type), shares.to(share_type))
    before = launches()
    y = ww.moe(*arguments)
    assert (y.dtype, launches() - before) == (dtype, 2)
    assert_close(y, exact_moe(*arguments), 4)
    assert all(torch.equal(ww.moe(*arguments), y) for _ in range(3))


@pytest.mark.parametrize(
    ("activation", "transposed", "interleaved"),
    [
        ("geglu", False, False),
        ("clamped_swiglu", False, False),
        ("clamped_swiglu", True, True),
        ("swiglu", True, False),
        ("geglu", False, True),
    ],
)
def test_biases_activations_and_layouts(block, randn, activation, transposed, interleaved):
    x, gate_up, down, chosen, shares = block()
    if transposed:
        gate_up, down = (weight.mT.contiguous().mT for weight in (gate_up, down))
    biases = {"gate_up_bias": 5 * randn(EXPERTS, 2 * INNER), "down_bias": randn(EXPERTS, HIDDEN)}
    arguments = (x, gate_up, down, chosen, shares)
    options = {"activation": activation, "interleaved": interleaved, **biases}
    assert relative_error(ww.moe(*arguments, **options), exact_moe(*arguments, **options)) < 0.008

    leaves = [tensor.requires_grad_() for tensor in (x, gate_up, down, shares, *biases.values())]
    got, want = ww.moe(*arguments, **options), exact_moe(*arguments, **options)
    assert relative_error(got, want) < 0.012
    # Where a rounded product crosses a clamp, its whole gradient changes.
    limit = 0.15 if activation == "clamped_swiglu" else 0.02
    grad = torch.randn_like(got)
    for ours, exact in zip(
        *(torch.autograd.grad(y, leaves, grad.to(y.dtype)) for y in (got, want)), strict=True
    ):
        assert relative_error(ours, exact) < limit


def quantized(kind, shape, device):
    """A weight as `moe` takes it, its scale, and the values that they stand for."""
    experts, n, k = shape
    if kind in ("int4", "mxfp4"):
        weight, values = four_bit.random_weight(device, shape, kind=kind, group=32, zeros=True)
        return weight, None, values
    weight = torch.randn(shape, device=device)
    if kind == "plain":
        weight = (weight * k**-0.5).bfloat16()
        return weight, None, weight
    sizes = {
        "tensor": (),
        "expert": (experts,),
        "row": (experts, n, 1),
        "block": (experts, -(-n // 128), -(-k // 128)),
    }
    scale = (0.5 + torch.rand(sizes[kind], device=device)) * k**-0.5
    spread = scale if scale.dim() == 3 else scale.view(-1, 1, 1)
    if kind == "block":
        spread = scale.repeat_interleave(128, 1).repeat_interleave(128, 2)[:, :n, :k]
    return weight.to(FP8), scale, weight.to(FP8).double() * spread


@pytest.mark.parametrize(
    "kinds", [("block", "block"), ("tensor", "row"), ("row", "expert"), ("mxfp4", "int4"), ("int4", "plain")]
)
def test_quantized_weights_and_their_input_gradient(hopper_or_host, block, monkeypatch, kinds):
    monkeypatch.setattr(slabs, "MOST_WIDENED", 3 * 80 * 160)  # several slabs, and a short last one
    shapes = ((3, 192, 160), (3, 160, 96))
    x, _, _, chosen, shares = block(5, shapes=shapes)
    weights, scales, values = zip(*map(quantized, kinds, shapes, [hopper_or_host] * 2), strict=True)

    def ours():
        return ww.moe(x, *weights, chosen, shares, gate_up_scale=scales[0], down_scale=scales[1])

    assert relative_error(ours(), exact_moe(x, *values, chosen, shares)) < 0.008
    leaves = [x.requires_grad_(), shares.requires_grad_()]
    got, want = ours(), exact_moe(x, *values, chosen, shares)
    assert relative_error(got, want) < 0.012
    grad = torch.randn_like(got)
    for mine, exact in zip(
        *(torch.autograd.grad(y, leaves, grad.to(y.dtype)) for y in (got, want)), strict=True
    ):
        assert relative_error(mine, exact) < 0.02


@pytest.mark.parametrize(("tokens", "count"), [(1, 4), (32, 2), (64, 1)])
def test_slabs_grow_with_the_tokens(tokens, count, hopper_or_host, block, launches, monkeypatch):
    monkeypatch.setattr(slabs, "MOST_WIDENED", 1)
    x, _, _, chosen, shares = block(tokens)
    weights, scales, _ = zip(*map(quantized, ["row"] * 2, SHAPES, [hopper_or_host] * 2), strict=True)
    y = ww.moe(x.requires_grad_(), *weights, chosen, shares, gate_up_scale=scales[0], down_scale=scales[1])
    before = launches()
    y.sum().backward()
    assert launches() - before == 2 * count


@pytest.mark.parametrize("packed", [False, True])
def test_second_derivatives(hopper_or_host, block, packed):
    x, gate_up, down, chosen, shares = block()
    gate_up, _, values = quantized("mxfp4" if packed else "plain", SHAPES[0], hopper_or_host)
    leaves = [x.requires_grad_(), down.requires_grad_()]

    def second(y):
        (first,) = torch.autograd.grad(y.double().square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.double().square().sum(), leaves)

    got = second(ww.moe(x, gate_up, down, chosen, shares))
    for ours, exact in zip(got, second(exact_moe(x, values, down, chosen, shares)), strict=True):
        assert relative_error(ours, exact) < 0.04


def test_awkward_inputs_are_copied(block, randn):
    x, gate_up, down, chosen, shares = block()
    bias = randn(EXPERTS, HIDDEN)
    want = ww.moe(x, gate_up, down, chosen, shares, down_bias=bias)
    shifted = torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)
    columns = [tensor.T.contiguous().T for tensor in (chosen, shares, bias)]
    padded = F.pad(down, (0, 8))[..., :INNER]
    assert torch.equal(ww.moe(shifted, gate_up, padded, *columns[:2], down_bias=columns[2]), want)


def test_no_tokens(block):
    x, gate_up, down, chosen, shares = block(0)
    assert ww.moe(x, gate_up, down, chosen, shares).shape == (0, HIDDEN)
    ww.moe(x.requires_grad_(), gate_up.requires_grad_(), down, chosen, shares).sum().backward()
    assert x.grad.shape == x.shape
    assert not gate_up.grad.any()


def test_mistakes_are_named(block, randn):
    names = ("x", "gate_up", "down", "chosen", "shares")
    good = dict(zip(names, block(), strict=True))
    x, gate_up, down, chosen, shares = good.values()
    one = torch.ones((), device=x.device)
    packed = four_bit.random_weight(x.device, (EXPERTS, HIDDEN - 1, INNER), kind="mxfp4")[0]
    mistakes = {
        "x must be a tensor": {"x": None},
        "down must be a tensor": {"down": [1]},
        "x is torch.float32": {"x": x.float()},
        "gate_up is torch.float16": {"gate_up": gate_up.half()},
        "chosen is torch.int16": {"chosen": chosen.short()},
        "shares is torch.float64": {"shares": shares.double()},
        r"Expected \(T, H\), \(E, 2I, H\)": {"down": down[1:]},
        r"and \(6, 63, 32\)": {"down": packed},
        r"Expected \(13, top\)": {"shares": shares[:, 1:]},
        "top is 0|at least one choice": {"chosen": chosen[:, :0], "shares": shares[:, :0]},
        "I is 12": {"gate_up": randn(EXPERTS, 24, HIDDEN), "down": randn(EXPERTS, HIDDEN, 12)},
        "experts is 4097": {
            "gate_up": gate_up[:1].expand(4097, -1, -1),
            "down": down[:1].expand(4097, -1, -1),
        },
        "unknown activation 'relu'": {"activation": "relu"},
        "unknown backend 'cublaslt'": {"backend": "cublaslt"},
        r"down_bias has shape \(64,\)": {"down_bias": randn(HIDDEN)},
        "needs down_scale": {"down": down.to(FP8)},
        "gate_up_scale is for float8_e4m3fn": {"gate_up_scale": one},
        r"\(6, 64, 1\) per row": {"down": down.to(FP8), "down_scale": one.expand(EXPERTS, 2, 1)},
        "down must have contiguous rows or columns": {"down": randn(EXPERTS, HIDDEN, 2 * INNER)[..., ::2]},
    }
    for message, changes in mistakes.items():
        with pytest.raises(ValueError, match=message):
            ww.moe(**{**good, **changes})


def test_autocast(hopper_or_host, block):
    x, gate_up, down, chosen, shares = block()
    with torch.autocast(hopper_or_host, torch.bfloat16):
        y = ww.moe(x.float(), gate_up.float(), down.float(), chosen, shares.float())
    assert torch.equal(y, ww.moe(x, gate_up, down, chosen, shares))


@pytest.mark.parametrize("trains", [False, True])
def test_flops_are_counted(block, trains):
    x, *rest = block()
    with FlopCounterMode(display=False) as counter:
        ww.moe(x.requires_grad_(trains), *rest)
    assert counter.get_total_flops() == 6 * TOKENS * TOP * HIDDEN * INNER


@pytest.mark.parametrize("kind", ["plain", "mxfp4"])
@pytest.mark.parametrize("trains", [False, True])
def test_one_compiled_graph_serves_any_number_of_tokens(hopper_or_host, block, randn, kind, trains):
    torch.compiler.reset()
    gate_up = quantized(kind, SHAPES[0], hopper_or_host)[0]
    down, bias = block()[2].requires_grad_(trains), randn(EXPERTS, HIDDEN)

    def layer(x, chosen, shares):
        return ww.moe(x, gate_up, down, chosen, shares, down_bias=bias)

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for tokens, stance in ((TOKENS, "default"), (9, "fail_on_recompile")):
        x, _, _, chosen, shares = block(tokens)
        x.requires_grad_(trains)
        with torch.compiler.set_stance(stance):
            got, want = compiled(x, chosen, shares), layer(x, chosen, shares)
        assert torch.equal(got, want)
        if trains:
            gradients = (torch.autograd.grad(y.sum(), (x, down)) for y in (got, want))
            assert all(relative_error(*pair) < 0.01 for pair in zip(*gradients, strict=True))


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_graph_follows_new_routing(block, trains):
    x, gate_up, down, chosen, shares = block()

    def call():
        y = ww.moe(x, gate_up, down.requires_grad_(trains), chosen, shares)
        return torch.autograd.grad(y.sum(), down)[0] if trains else y

    call()
    graph, result = captured(call)
    first = chosen.clone()
    for routing in ROUTINGS.values():
        chosen.copy_(routing(first))
        graph.replay()
        assert torch.equal(result, call())


@pytest.mark.parametrize("kind", ["plain", "mxfp4"])
def test_a_checkpointed_block_gives_the_same_gradients(hopper_or_host, block, kind):
    x, _, down, chosen, shares = block()
    leaves = [tensor.requires_grad_() for tensor in (x, down, shares)]
    arguments = (x, quantized(kind, SHAPES[0], hopper_or_host)[0], down, chosen, shares)
    outputs = ww.moe(*arguments), checkpoint(ww.moe, *arguments, use_reentrant=False)
    assert all(map(torch.equal, *(torch.autograd.grad(y.sum(), leaves) for y in outputs)))


@pytest.mark.parametrize("trains", [False, True])
def test_meta_tensors_give_shapes(block, trains):
    x, gate_up, *rest = (tensor.to("meta") for tensor in block())
    y = ww.moe(x, gate_up.requires_grad_(trains), *rest)
    assert (y.shape, y.is_meta) == (x.shape, True)
    if trains:
        assert torch.autograd.grad(y.sum(), gate_up)[0].shape == gate_up.shape


def test_autocast_does_not_hide_a_missing_scale(hopper_or_host, block):
    x, gate_up, down, chosen, shares = block()
    with torch.autocast(hopper_or_host, x.dtype), pytest.raises(ValueError, match="needs down_scale"):
        ww.moe(x, gate_up, down.to(FP8), chosen, shares)
