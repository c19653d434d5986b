"""Cases of single products: 16-bit, 8-bit, 4-bit and grouped."""

from collections.abc import Callable
from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

import warpwright as ww
from benchmarks import four_bit
from benchmarks.case import OURS, PYTORCH, Candidate, Case, Setup
from benchmarks.peers import PEERS

BLOCK = 128
# What `quantize` is asked for: the activations' scaling, then the weights'.
SCALINGS = {"tensor": ("tensor", "tensor"), "row": ("row", "row"), "block": ("1x128", "128x128")}


def _into_new(x: Tensor, n: int, product: Callable[[Tensor], object]) -> Tensor:
    """For a peer that writes into a tensor of the caller's."""
    out = x.new_empty((len(x), n), dtype=torch.bfloat16)
    product(out)
    return out


def linear(setup: Setup, m: int, n: int, k: int) -> Case:
    x = setup.normal(m, k)
    weights = setup.normal(setup.copies(2 * n * k, 2 * m * n * k), n, k, std=k**-0.5).unbind()
    exact = cache(lambda: F.linear(x.double(), weights[-1].double()))

    def peer(key: str, product: Callable[[Tensor, Tensor], object], variant: str = "") -> Candidate:
        title = PEERS[key].title
        return Candidate(title, lambda i: _into_new(x, n, partial(product, weights[i])), exact, variant)

    peers = []
    if triton := setup.peers.get("triton"):
        peers += [
            peer("triton", partial(triton.linear, x, tiling=tiling), str(tiling))
            for tiling in triton.tilings_for(m)
        ]
    if deep_gemm := setup.peers.get("deepgemm"):
        peers.append(peer("deepgemm", lambda weight, out: deep_gemm.bf16_gemm_nt(x, weight, out)))
    return Case(
        Candidate(PYTORCH, lambda i: F.linear(x, weights[i]), exact),
        Candidate(OURS, lambda i: ww.linear(x, weights[i], backend=setup.backend), exact),
        peers,
        len(weights),
    )


def dequantized(values: Tensor, scale: Tensor, scaling: str) -> Tensor:
    if scaling == "128x128":
        scale = scale.repeat_interleave(BLOCK, 0)
    if scaling.endswith("x128"):
        scale = scale.repeat_interleave(BLOCK, 1)
    return values.double() * scale


def _pytorch_fp8(
    x: Tensor, x_scale: Tensor, weight: Tensor, scale: Tensor, kind: str
) -> Callable[[], Tensor]:
    """PyTorch's call, with the operands laid out for it beforehand."""
    if kind != "block":
        return partial(torch._scaled_mm, x, weight.T, x_scale, scale.t(), out_dtype=torch.bfloat16)
    padded = F.pad(scale, (0, -scale.shape[1] % 4)).contiguous().T  # cuBLASLt wants runs of 16 bytes
    rows, blocks = F.ScalingType.BlockWise1x128, F.ScalingType.BlockWise128x128
    return partial(F.scaled_mm, x, weight.T, x_scale, rows, padded, blocks, output_dtype=torch.bfloat16)


def scaled(setup: Setup, m: int, n: int, k: int, *, dtype: torch.dtype, kind: str) -> Case:
    """PyTorch needs M above 16 for int8. With block scales, 4 must divide M, and 128 both N and K."""
    x_scaling, weight_scaling = SCALINGS[kind]
    x, x_scale = ww.quantize(setup.normal(m, k), dtype, x_scaling)
    copies = setup.copies(n * k, m * n * k)  # 8-bit arithmetic takes half as long
    weights = [ww.quantize(setup.normal(n, k, std=k**-0.5), dtype, weight_scaling) for _ in range(copies)]

    @cache
    def exact() -> Tensor:
        return F.linear(dequantized(x, x_scale, x_scaling), dequantized(*weights[-1], weight_scaling))

    def ours(i: int) -> Tensor:
        weight, scale = weights[i]
        return ww.scaled_linear(x, weight, x_scale, scale, backend=setup.backend)

    if dtype == torch.int8:  # PyTorch's applies no scales
        pytorch = Candidate(
            PYTORCH,
            lambda i: torch._int_mm(x, weights[i][0].T),
            lambda: F.linear(x.double(), weights[-1][0].double()),
        )
    else:
        calls = [_pytorch_fp8(x, x_scale, weight, scale, kind) for weight, scale in weights]
        pytorch = Candidate(PYTORCH, lambda i: calls[i](), exact)

    peers = []
    if deep_gemm := setup.peers.get("deepgemm"):

        def by_deep_gemm(i: int) -> Tensor:
            return _into_new(x, n, partial(deep_gemm.fp8_gemm_nt, (x, x_scale), weights[i]))

        peers.append(Candidate(PEERS["deepgemm"].title, by_deep_gemm, exact))
    return Case(pytorch, Candidate(OURS, ours, exact), peers, copies)


def int4(setup: Setup, m: int, n: int, k: int) -> Case:
    """PyTorch multiplies the same values in 16 bits."""
    x = setup.normal(m, k)
    copies = setup.copies(four_bit.INT4_BYTES * n * k, 2 * m * n * k)
    drawn = (four_bit.int4(setup, n, k, std=k**-0.5) for _ in range(copies))
    packed, wide = zip(*((ww.pack(each.codes, each.scales), each.values) for each in drawn), strict=True)
    exact = cache(lambda: F.linear(x.double(), wide[-1].double()))
    return Case(
        Candidate(PYTORCH, lambda i: F.linear(x, wide[i]), exact),
        Candidate(OURS, lambda i: ww.linear(x, packed[i], backend=setup.backend), exact),
        copies=copies,
    )


def grouped(setup: Setup, experts: int, m: int, n: int, k: int) -> Case:
    """The M rows are dealt at random to experts whose popularity is log-normal."""
    popularity = setup.normal(experts, std=0.5, dtype=torch.float32).exp()
    chosen = torch.multinomial(popularity, m, replacement=True, generator=setup.generator)
    counts = chosen.bincount(minlength=experts)
    ends = counts.cumsum(0, dtype=torch.int32)
    x = setup.normal(m, k)
    copies = setup.copies(2 * experts * n * k, 2 * m * n * k)
    weights = [setup.normal(experts, n, k, std=k**-0.5) for _ in range(copies)]

    @cache
    def exact() -> Tensor:
        pairs = zip(x.split(counts.tolist()), weights[-1], strict=True)
        return torch.cat([F.linear(rows.double(), weight.double()) for rows, weight in pairs])

    return Case(
        Candidate(PYTORCH, lambda i: F.grouped_mm(x, weights[i].mT, offs=ends), exact),
        Candidate(OURS, lambda i: ww.grouped_linear(x, weights[i], ends, backend=setup.backend), exact),
        copies=copies,
    )
