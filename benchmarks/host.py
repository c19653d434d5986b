"""Cases for what one eager call costs the host."""

import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import warpwright as ww
from benchmarks.case import OURS, PYTORCH, Arguments, Candidate, Case, Outputs, Setup

ON_CUBLASLT, WITH_GRADIENT, WITH_BACKWARD = " on cuBLASLt", " with a gradient", " and its backward pass"
_VARIANTS = ("", ON_CUBLASLT, WITH_GRADIENT, ON_CUBLASLT + WITH_GRADIENT, WITH_BACKWARD)
CASES: list[Arguments] = [
    *((name + variant, 1, 4096, 4096) for name in ("linear", "matmul") for variant in _VARIANTS),
    ("nn.Linear", 1, 4096, 4096),
    ("linear", 512, 1024, 1024),
    ("linear", 512, 1024, 1028),  # TMA cannot read these rows, so "auto" takes cuBLASLt on any card
]

_Call = Callable[[int], Tensor]


def call(setup: Setup, form: str, m: int, n: int, k: int) -> Case:
    has_backward = WITH_BACKWARD in form
    x = setup.normal(1, m, k).requires_grad_(has_backward)
    weight = torch.nn.Parameter(setup.normal(n, k, std=k**-0.5), has_backward or WITH_GRADIENT in form)
    transposed = weight.T
    upstream = setup.normal(1, m, n)
    layer = torch.nn.Linear(k, n, bias=False, device="meta")
    layer.weight = weight
    accelerated = ww.accelerate(copy.deepcopy(layer))
    backend = "cublaslt" if ON_CUBLASLT in form else "auto"

    pairs: dict[str, tuple[_Call, _Call]] = {
        "linear": (lambda _: F.linear(x, weight), lambda _: ww.linear(x, weight, backend=backend)),
        "matmul": (
            lambda _: torch.matmul(x, transposed),
            lambda _: ww.matmul(x, transposed, backend=backend),
        ),
        "nn.Linear": (lambda _: layer(x), lambda _: accelerated(x)),
    }
    theirs, ours = pairs[form.split()[0]]

    def whole(forward: _Call) -> Callable[[int], Outputs]:
        if not has_backward:
            return forward
        return lambda turn: torch.autograd.grad(forward(turn), (x, weight), upstream)

    def exact() -> Outputs:
        if not has_backward:
            return F.linear(x.double(), weight.double())
        return upstream.double() @ weight.double(), upstream[0].double().T @ x[0].double()

    return Case(Candidate(PYTORCH, whole(theirs), exact), Candidate(OURS, whole(ours), exact))
