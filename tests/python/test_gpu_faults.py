"""Faults that only a real GPU shows: alignment, graphs, streams, threads and tuning."""

import threading

import pytest
import torch
from graphs import captured
from reference import assert_close, exact_linear

import warpwright as ww

pytestmark = pytest.mark.gpu


def randn(*shape, scale=1.0):
    return (torch.randn(shape, device="cuda") * scale).bfloat16()


def shifted(tensor):
    """The same values, one element past an aligned address."""
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def counted(call):
    before = ww.stats()
    result = call()
    return result, {name: count - before[name] for name, count in ww.stats().items()}


def test_an_empty_result_launches_nothing():
    _, counts = counted(
        lambda: [ww.linear(randn(0, 64), randn(64, 64)), ww.linear(randn(8, 64), randn(0, 64))]
    )
    assert not any(counts.values())


@pytest.mark.parametrize("backend", ["auto", "cublaslt", pytest.param("native", marks=pytest.mark.hopper)])
def test_an_empty_reduction_gives_the_bias_and_residual(backend):
    bias, residual = randn(64), randn(8, 64)
    got = ww.linear(randn(8, 0), randn(64, 0), bias, residual=residual, backend=backend)
    assert_close(got, bias.double() + residual.double())


@pytest.mark.parametrize("activation", [None, "gelu", "swiglu"])
def test_each_pointer_may_lose_its_alignment_after_tuning(activation):
    aligned = [
        randn(96, 256),
        randn(512, 256, scale=1 / 16),
        randn(512),
        randn(96, 256 if activation == "swiglu" else 512),
    ]

    def run(linear, x, weight, bias, residual):
        return linear(x, weight, bias, activation=activation, residual=residual)

    with ww.tuning():
        run(ww.linear, *aligned)
    for moved in range(4):
        tensors = [shifted(tensor) if index == moved else tensor for index, tensor in enumerate(aligned)]
        assert_close(run(ww.linear, *tensors), run(exact_linear, *aligned), roundings=2)


def test_a_misaligned_output_is_written():
    a, b, out = randn(96, 256), randn(256, 512), shifted(randn(96, 512))
    assert_close(ww.matmul(a, b, out=out), a.double() @ b.double())


@pytest.mark.hopper
def test_native_never_falls_back():
    x, weight = shifted(randn(96, 256)), randn(512, 256)
    assert counted(lambda: ww.linear(x, weight))[1]["fallbacks"] == 1
    with pytest.raises((ValueError, RuntimeError), match="align"):
        ww.linear(x, weight, backend="native")


@pytest.mark.parametrize(("m", "n", "k"), [(1, 105, 107), (33, 50257, 768), (257, 8, 24), (7, 1, 4096)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_odd_sizes(m, n, k, dtype):
    x, weight, bias = (tensor.to(dtype) for tensor in (randn(m, k), randn(n, k, scale=k**-0.5), randn(n)))
    assert_close(ww.linear(x, weight, bias), exact_linear(x, weight, bias))


@pytest.mark.parametrize("backend", ["auto", "cublaslt", pytest.param("native", marks=pytest.mark.hopper)])
def test_a_first_call_under_capture_tunes_nothing_and_replays_new_inputs(backend):
    x, weight = randn(40, 328), randn(776, 328)
    with ww.tuning():
        (graph, y), counts = counted(lambda: captured(lambda: ww.linear(x, weight, backend=backend)))
    assert (counts["hits"], counts["misses"]) == (0, 1)
    for _ in range(2):
        x.normal_()
        y.fill_(torch.nan)
        graph.replay()
        assert_close(y, exact_linear(x, weight))


def test_a_call_runs_on_the_current_stream():
    x, weight, stream = randn(64, 256), randn(256, 256), torch.cuda.Stream()
    ww.linear(x, weight)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        y = ww.linear(x.neg_(), weight)
    stream.synchronize()
    assert_close(y, exact_linear(x, weight))


def test_streams_and_graphs_share_no_scratch():
    inputs = [(randn(16, 65536), randn(256, 65536, scale=1 / 256)) for _ in range(2)]
    with ww.tuning():
        wanted = [ww.linear(*pair) for pair in inputs]
    graphs = [captured(lambda pair=pair: [ww.linear(*pair) for _ in range(20)]) for pair in inputs]
    ww.linear(randn(64, 65536), inputs[0][1])
    torch.cuda.synchronize()
    eager = []
    for pair, (graph, _) in zip(inputs, graphs, strict=True):
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.replay()
            eager.append([ww.linear(*pair) for _ in range(20)])
    torch.cuda.synchronize()
    for want, (_, replayed), direct in zip(wanted, graphs, eager, strict=True):
        assert all(torch.equal(y, want) for y in replayed + direct)


@pytest.mark.hopper
def test_an_untuned_token_count_is_served_by_a_neighbour():
    weight = randn(1032, 520)
    with ww.tuning():
        for tokens in (64, 128):
            ww.linear(randn(tokens, 520), weight)
    assert counted(lambda: ww.linear(randn(64, 520), weight))[1]["hits"] == 1
    x = randn(100, 520)
    y, counts = counted(lambda: ww.linear(x, weight))
    assert (counts["neighbours"], counts["misses"], counts["compilations"]) == (1, 0, 0)
    assert_close(y, exact_linear(x, weight))


@pytest.mark.parametrize("k", [0, 64, 16384])
def test_what_the_output_held_has_no_effect(k):
    a, b, out = randn(16, k), randn(k, 128), randn(16, 128).fill_(torch.nan)
    assert_close(ww.matmul(a, b, out=out), a.double() @ b.double())


def test_tuning_leaves_the_callers_tensors_alone():
    tensors = [randn(72, 264), randn(264, 264, scale=1 / 16), randn(264)]
    copies = [tensor.clone() for tensor in tensors]
    with ww.tuning():
        y = ww.linear(*tensors, residual=tensors[0])
    assert all(map(torch.equal, tensors, copies))
    assert_close(y, exact_linear(*tensors, residual=tensors[0]))


@pytest.mark.hopper
def test_a_backward_pass_is_tuned_too():
    x, weight = randn(136, 200).requires_grad_(), randn(392, 200).requires_grad_()
    with ww.tuning():
        ww.linear(x, weight).sum().backward()
    assert counted(lambda: ww.linear(x, weight).sum().backward())[1]["hits"] == 3


@pytest.mark.parametrize("backend", ["auto", "cublaslt"])
def test_a_thread_with_no_context(backend):
    a, b, out = randn(56, 88), randn(88, 120), randn(56, 120)
    thread = threading.Thread(target=lambda: ww.matmul(a, b, out=out, backend=backend))  # allocates nothing
    thread.start()
    thread.join()
    assert_close(out, a.double() @ b.double())


@pytest.mark.hopper
@pytest.mark.parametrize(
    ("tokens", "role"), [(16, "input"), (1024, "input"), (1024, "weight"), (16, "residual")]
)
def test_a_captured_chain_gives_the_bits_of_a_synchronised_one(tokens, role):
    start, other = randn(tokens, 1024), randn(1024, 1024, scale=1 / 32)

    def chain(after_each):
        y = start
        for _ in range(12):
            operands = {"input": (y, other), "weight": (other, y), "residual": (start, other)}[role]
            y = ww.linear(*operands, residual=y if role == "residual" else None, backend="native")
            after_each()
        return y

    graph, y = captured(lambda: chain(lambda: None))
    for _ in range(5):
        start.normal_()
        graph.replay()
        assert torch.equal(y, chain(torch.cuda.synchronize))


@pytest.mark.hopper
def test_batch_invariance():
    x, weight = randn(257, 4096), randn(1024, 4096)
    with ww.options(batch_invariant=True):
        rows = [ww.linear(x[:tokens], weight)[0] for tokens in (1, 2, 17, 257)]
    assert all(torch.equal(row, rows[0]) for row in rows)


def test_a_limit_on_sms_keeps_the_result():
    x, weight = randn(2048, 512), randn(2048, 512)
    with ww.options(sm_limit=20):
        assert_close(ww.linear(x, weight), exact_linear(x, weight))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_call_follows_its_tensors_device():
    x = randn(64, 64)
    for device in ("cuda:1", "cuda:0", "cuda:1"):
        moved = x.to(device)
        assert_close(ww.linear(moved, moved), exact_linear(moved, moved))
    assert torch.cuda.current_device() == 0
