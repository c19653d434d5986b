"""`linear_cross_entropy`, against float64 and against PyTorch's error in 16 bits."""

import pytest
import torch
import torch.nn.functional as F
from reference import relative_error
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import warpwright as ww
from warpwright import linear_cross_entropy
from warpwright._ops import linear_cross_entropy as module

BF16, FP16 = torch.bfloat16, torch.float16


def usual(x, weight, labels, softcap=None, **options):
    logits = F.linear(x, weight)
    logits = logits if logits.dtype is torch.float64 else logits.float()
    logits = softcap * torch.tanh(logits / softcap) if softcap else logits
    losses = F.cross_entropy(logits.flatten(0, -2), labels.flatten().long(), **options)
    return losses.view(labels.shape) if losses.dim() else losses


@pytest.fixture
def make(hopper_or_host, randn):
    def make(shape=(3, 15), hidden=32, vocabulary=200, dtype=BF16):
        x, weight = (
            randn(*shape, hidden, dtype=dtype),
            randn(vocabulary, hidden, dtype=dtype) * 3 * hidden**-0.5,
        )
        labels = torch.randint(vocabulary, shape, device=x.device)
        x[..., ::3, :] += 2 * weight[labels[..., ::3]]  # a trained model is sure of some tokens
        labels[..., 1::4] = -100
        return x.requires_grad_(), weight.requires_grad_(), labels

    return make


@pytest.fixture
def chunk(monkeypatch):
    return lambda tokens: monkeypatch.setattr(module, "_MOST_CHUNK", tokens)


def results(function, x, weight, labels, factor=0.3, **options):
    loss = function(x, weight, labels, **options)
    upstream = torch.linspace(factor, 2 * factor, loss.numel(), device=x.device).view(loss.shape)
    return loss, *torch.autograd.grad(loss, [t for t in (x, weight) if t.requires_grad], upstream)


def assert_as_accurate(x, weight, labels, ours=linear_cross_entropy, **options):
    exact = [t.detach().double().requires_grad_(t.requires_grad) for t in (x, weight)]
    answers = (
        results(f, *inputs, labels, **options)
        for f, inputs in ((ours, (x, weight)), (usual, (x, weight)), (usual, exact))
    )
    for got, theirs, want in zip(*answers, strict=True):
        assert (got.shape, got.dtype) == (theirs.shape, theirs.dtype)
        assert relative_error(got, want) < 1.4 * relative_error(theirs, want) + 2e-4


@pytest.mark.parametrize(
    "tokens", [4096, 16, 4]
)  # one chunk, a few, and so many that they are summed in fp32
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(("dtype", "softcap"), [(BF16, None), (BF16, 4), (FP16, None)])
def test_loss_and_gradients(make, chunk, tokens, reduction, dtype, softcap):
    chunk(tokens)
    assert_as_accurate(*make(dtype=dtype), reduction=reduction, softcap=softcap)


@pytest.mark.parametrize(("hidden", "vocabulary"), [(32, 203), (20, 64), (13, 9)])
def test_sizes_that_are_not_aligned(make, chunk, hidden, vocabulary):
    chunk(40)
    assert_as_accurate(*make((100,), hidden, vocabulary))


def test_any_strides_labels_and_ignored_index(make):
    x, weight, labels = make()
    labels = labels.masked_fill(labels < 0, 7).int()
    x, weight = (
        x.detach().transpose(0, 1).requires_grad_(),
        weight.detach().t().contiguous().t().requires_grad_(),
    )
    assert_as_accurate(x, weight, labels.t(), ignore_index=7)


@pytest.mark.parametrize("trained", [(True, False), (False, True), (False, False)])
@pytest.mark.parametrize("dtype", [BF16, FP16])
def test_only_the_wanted_products_run(make, launches, trained, dtype):
    x, weight, labels = make(dtype=dtype)
    x.requires_grad_(trained[0]), weight.requires_grad_(trained[1])
    before = launches()
    loss = linear_cross_entropy(x, weight, labels)
    assert loss.requires_grad == any(trained)
    if any(trained):
        loss.backward()
    assert launches() - before == 1 + any(trained) * (1 if dtype is BF16 else 2)
    if any(trained):
        assert_as_accurate(x, weight, labels)


def test_the_upstream_gradient_is_not_rounded(make):
    inputs = make((60,))
    factor = 1 + 2**-8  # as far as can be from a bfloat16 number
    once, scaled = (results(linear_cross_entropy, *inputs, factor=each)[2].double() for each in (1, factor))
    assert float((once * scaled).sum() / once.square().sum()) == pytest.approx(factor, abs=2e-3)


def test_a_loss_scale_saves_small_gradients_in_float16(make):
    x, weight, labels = make((400,), dtype=FP16)
    assert_as_accurate(x, (weight.detach() / 1000).requires_grad_(), labels, factor=2.0**14)


@pytest.mark.parametrize("shape", [(0,), (2, 0), (5,)])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_no_token_that_counts(make, shape, reduction):
    x, weight, labels = make(shape)
    for got, want in zip(
        *(
            results(f, x, weight, labels * 0 - 100, reduction=reduction)
            for f in (linear_cross_entropy, usual)
        ),
        strict=True,
    ):
        torch.testing.assert_close(got, want, equal_nan=True, rtol=0, atol=0)


def test_backward_may_run_twice_and_repeats_its_bits(make, chunk):
    chunk(16)
    x, weight, labels = make()
    loss = linear_cross_entropy(x, weight, labels)
    first = torch.autograd.grad(loss * 3, (x, weight), retain_graph=True)
    copies = [gradient.clone() for gradient in first]
    for gradient in first:
        gradient.zero_()
    assert all(map(torch.equal, copies, torch.autograd.grad(loss * 3, (x, weight))))
    assert all(map(torch.equal, copies, results(linear_cross_entropy, x, weight, labels, factor=3)[1:]))


def test_second_derivatives_and_batched_gradients(make):
    x, weight, labels = make()

    def derivatives(function):
        loss = function(x, weight, labels)
        upstream = torch.tensor([1.0, 3.0], device=x.device)
        batched = torch.autograd.grad(loss, weight, upstream, retain_graph=True, is_grads_batched=True)
        (first,) = torch.autograd.grad(loss, x, create_graph=True)
        return *batched, *torch.autograd.grad(first.float().square().sum(), (x, weight))

    for got, want in zip(derivatives(linear_cross_entropy), derivatives(usual), strict=True):
        assert relative_error(got, want) < 0.02


@pytest.mark.parametrize("reentrant", [False, True])
def test_inside_a_checkpoint(make, reentrant):
    x, weight, labels = make()
    checkpoint(linear_cross_entropy, x, weight, labels, use_reentrant=reentrant).backward()
    assert all(
        map(torch.equal, (x.grad, weight.grad), results(linear_cross_entropy, x, weight, labels, 1)[1:])
    )


def test_autocast_over_float32(make, device):
    x, weight, labels = make()
    wide = [t.detach().float().requires_grad_() for t in (x, weight)]
    with torch.autocast(device, BF16):
        got = results(linear_cross_entropy, *wide, labels)
    for one, other in zip(got, results(linear_cross_entropy, x, weight, labels), strict=True):
        assert torch.equal(one, other.float())


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_one_compiled_graph_serves_every_token_count(make, reduction):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(linear_cross_entropy, fullgraph=True, dynamic=True, backend=counter)
    for tokens in (5, 33):
        inputs = make((2, tokens))
        got, want = (results(f, *inputs, reduction=reduction) for f in (compiled, linear_cross_entropy))
        assert all(map(torch.equal, got, want))
    assert counter.frame_count == 1


def test_meta_tensors_and_the_count_of_flops(make):
    x, weight, labels = make()
    assert linear_cross_entropy(*(t.to("meta") for t in (x, weight, labels)), reduction="none").shape == (
        3,
        15,
    )
    with FlopCounterMode(display=False) as counter:
        linear_cross_entropy(x, weight, labels).backward()
    assert counter.get_total_flops() == 6 * 45 * 32 * 200


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reduction": "max"}, "unknown reduction 'max'"),
        ({"softcap": 0}, "softcap must be None or a number above 0"),
        ({"softcap": float("nan")}, "softcap must be"),
        ({"ignore_index": None}, "ignore_index must be an integer"),
        ({"x": lambda x: x.float()}, "x is torch.float32; use bfloat16 or float16"),
        ({"weight": lambda weight: weight.half()}, "weight is torch.float16; use bfloat16"),
        ({"weight": lambda weight: weight.t()}, "does not fit a weight of shape"),
        ({"weight": lambda weight: weight[:0]}, "has no elements"),
        ({"labels": lambda labels: labels.float()}, "labels is torch.float32"),
        ({"labels": lambda labels: labels[:, 1:]}, r"labels has shape \(3, 14\) but x has \(3, 15, 32\)"),
        ({"labels": lambda labels: labels.tolist()}, "labels must be a tensor"),
    ],
)
def test_bad_arguments(make, change, message):
    given = dict(zip(("x", "weight", "labels"), make(), strict=True))
    given |= {name: value(given[name]) if callable(value) else value for name, value in change.items()}
    with pytest.raises(ValueError, match=message):
        linear_cross_entropy(**given)


@pytest.mark.parametrize("label", [-1, 8, 2**32])
def test_a_label_out_of_range_is_named(host, label):
    """On the host alone, since a failed assertion ends a GPU's context."""
    x = torch.ones(8, 8, dtype=BF16)
    with pytest.raises(RuntimeError, match=r"neither ignore_index \(-100\) nor from 0 to 7"):
        linear_cross_entropy(x[:1], x, torch.tensor([label]))


@pytest.mark.hopper
def test_a_real_head_in_a_graph_holds_half_its_logits_and_compiles_nothing():
    tokens, hidden, vocabulary = 8192, 1024, 32000
    x = torch.randn(tokens, hidden, device="cuda", dtype=BF16, requires_grad=True)
    weight = (torch.randn(vocabulary, hidden, device="cuda", dtype=BF16) / 16).requires_grad_()
    labels, compiled = torch.randint(vocabulary, (tokens,), device="cuda"), ww.stats()["compilations"]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        results(linear_cross_entropy, x, weight, labels)
        assert torch.cuda.max_memory_allocated() - before < 0.8 * 2 * tokens * vocabulary
        with torch.cuda.graph(graph):
            replayed = results(linear_cross_entropy, x, weight, labels)
        labels[100:4196] = -100  # a count whose reciprocal adds no rounding of its own
        graph.replay()
        replayed = [result.detach() for result in replayed]
        assert all(map(torch.equal, replayed, results(linear_cross_entropy, x, weight, labels)))
        assert_as_accurate(x, weight, labels)
    assert ww.stats()["compilations"] == compiled
