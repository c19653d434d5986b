from collections.abc import Callable, Sequence

from torch import Tensor

from warpwright._settings import Settings

__version__: str
MOST_JOINED_KEYS: int

def stats() -> dict[str, int]:
    """This process's counts of hits, neighbours, misses, fallbacks and compilations."""

def fusions(family: str, /) -> dict[str, bool]:
    """What `accelerate` may fuse in a family of transformers: "qkv" and "residuals"."""

_Gpu = tuple[int, int, float, float, int]

def classic_gpu(name: str) -> _Gpu: ...
def classic_estimate(
    gpu: _Gpu, dtype: str, m: int, n: int, k: int, config: tuple[int, ...]
) -> tuple[float, float, float, float]: ...
def classic_tflops(gpu: _Gpu, dtype: str, blocks: int, warps: int) -> float: ...
def classic_prune(gpu: _Gpu, dtype: str, configs: list[tuple[int, ...]]) -> list[list[int]]: ...
def linear(
    x: Tensor,
    weights: tuple[Tensor, ...],
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str,
    backend: str,
    settings: Settings,
) -> Tensor | None: ...
def grouped_into(x: Tensor, weights: Tensor, ends: Tensor, out: Tensor, settings: Settings, /) -> bool: ...
def add_product(a: Tensor, b: Tensor, total: Tensor, settings: Settings, /) -> bool: ...

_PassNorm = tuple[Tensor | None, float, float, Tensor | None]

def training_norm(
    x: Tensor,
    norm: _PassNorm,
    y: Tensor,
    addend: Tensor | None = None,
    dx: Tensor | None = None,
    parts: int = 1,
    copy: Tensor | None = None,
) -> None: ...
def training_rope(
    joined: Tensor | None,
    apart: Sequence[Tensor],
    norms: Sequence[_PassNorm],
    cos: Tensor,
    sin: Tensor,
    joined_gradient: Tensor | None,
    parts: int,
) -> None: ...
def training_gate(
    product: Tensor,
    y: Tensor,
    factors: Tensor | None,
    activation: str,
    interleaved: bool,
    product_gradient: Tensor | None = None,
    factors_gradient: Tensor | None = None,
) -> None: ...
def training_cast(
    parts: Sequence[Tensor],
    plain: tuple[Tensor, Tensor, bool] | None,
    transposed: tuple[Tensor, Tensor, bool] | None,
) -> None: ...
def training_gate_cast(
    product: Tensor,
    activation: str,
    gradient: Tensor | None,
    plain: tuple[Tensor, Tensor, bool] | None,
    transposed: tuple[Tensor, Tensor, bool] | None,
) -> None: ...
def training_scale(source: Tensor, factor: Tensor, to: Tensor, /) -> None: ...
def training_embedding(
    gradient: Tensor, dy: Tensor, order: Tensor, starts: Tensor, padding: int, /
) -> None: ...
def training_loss(
    logits: Tensor,
    labels: Tensor,
    ignored: int,
    cap: float,
    losses: Tensor | None,
    softmaxes: Tensor,
    gradient: Tensor | None = None,
    upstream: Tensor | None = None,
    copy: Tensor | None = None,
) -> None: ...
def grouped_outer_products(a: Tensor, b: Tensor, ends: Tensor, settings: Settings, /) -> Tensor | None: ...
def moe(
    x: Tensor,
    gate_up: Tensor,
    down: Tensor,
    chosen: Tensor,
    shares: Tensor,
    gate_up_bias: Tensor | None,
    down_bias: Tensor | None,
    gate_up_scale: Tensor | None,
    down_scale: Tensor | None,
    gate_up_packing: str,
    down_packing: str,
    inner: int,
    activation: str,
    interleaved: bool,
    backend: str,
    settings: Settings,
) -> Tensor | None: ...
def moe_gather(
    x: Tensor, chosen: Tensor, rows: Tensor, places: Tensor, ends: Tensor, settings: Settings, /
) -> bool: ...
def moe_combine(rows: Tensor, places: Tensor, settings: Settings, /) -> Tensor | None: ...
def narrow_experts(
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    ends: Tensor,
    packing: str,
    n: int,
    backend: str,
    settings: Settings,
) -> Tensor | None: ...
def narrow_linear(
    x: Tensor,
    weights: tuple[Tensor, ...],
    scales: tuple[Tensor, ...],
    bias: Tensor | None,
    residual: Tensor | None,
    format: str,
    widths: tuple[int, ...],
    activation: str,
    backend: str,
    settings: Settings,
) -> Tensor | None: ...
def strip_bytes(packing: str, n: int, k: int, batch: int, /) -> int: ...
def pack(
    data: Tensor, packing: str, n: int, k: int, codes: Tensor, scales: Tensor, zeros: Tensor | None
) -> None: ...
def unpack(
    data: Tensor, packing: str, n: int, k: int, codes: Tensor, scales: Tensor, zeros: Tensor | None
) -> None: ...
def widen(data: Tensor, packing: str, n: int, k: int, first_row: int, output: Tensor, /) -> None: ...
def linear_backward(
    grad: Tensor,
    x: Tensor | None,
    weights: list[Tensor],
    layouts: Sequence[tuple[int, int]],
    wanted: Sequence[bool],
    backend: str,
    settings: Settings,
) -> list[Tensor | None] | None: ...
def matmul(a: Tensor, b: Tensor, out: Tensor | None, backend: str, settings: Settings) -> Tensor | None: ...
def matmul_backward(
    grad: Tensor, a: Tensor | None, b: Tensor | None, backend: str, settings: Settings
) -> tuple[Tensor | None, Tensor | None] | None: ...
def shortcut_linear(
    x: Tensor,
    weights: tuple[Tensor, ...],
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str,
    backend: str,
    backward: Callable[..., object],
) -> Tensor | None: ...
def shortcut_matmul(a: Tensor, b: Tensor, backend: str, backward: Callable[..., object]) -> Tensor | None: ...
def scaled_linear(
    x: Tensor,
    weight: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    bias: Tensor | None,
    out_dtype: str,
    fast_accumulation: bool,
    backend: str,
    settings: Settings,
) -> Tensor | None: ...
def grouped_linear(
    x: Tensor,
    weights: Tensor,
    ends: Tensor,
    x_scale: Tensor | None,
    weight_scale: Tensor | None,
    activation: str,
    backend: str,
    settings: Settings,
) -> Tensor | None: ...
def quantize(x: Tensor, values: Tensor, scale: Tensor, scaling: str, /) -> bool: ...
def mhc_launch(
    op: str,
    like: Tensor,
    sizes: tuple[int, int, int],
    inputs: dict[str, Tensor],
    outputs: dict[str, Tensor],
    upstream: dict[str, Tensor],
    gradients: dict[str, Tensor],
    constants: tuple[float, float, float, float, int],
    settings: Settings,
    /,
) -> None: ...

class MfuJob:
    def json_at(self, tokens_per_second: float, /) -> str: ...

def mfu_job(
    source: str,
    gpu: str,
    seq_len: int,
    gpus: int,
    attention: str,
    convention: str,
    precision: str,
    recompute: str,
    recompute_share: float,
) -> MfuJob: ...

_Norm = tuple[int, float, float]

_Weight = tuple[int, int, int]
_Format = tuple[str, str, bool]

class Program:
    def __init__(self, like: Tensor, settings: Settings, /) -> None: ...
    def linear(
        self,
        x: Tensor,
        weights: tuple[_Weight, ...],
        format: _Format,
        order: int,
        bias: int,
        out: Tensor,
        activation: str,
        adds: bool,
        norm: _Norm | None,
        normed: Tensor,
        keeps: bool,
        /,
    ) -> None: ...
    def experts(
        self,
        x: Tensor,
        logits: Tensor,
        top: int,
        normalises: bool,
        gate_up: tuple[_Weight, _Format, int],
        down: tuple[_Weight, _Format, int],
        activation: str,
        is_transposed: bool,
        shared: Tensor | None,
        out: Tensor,
        /,
    ) -> None: ...
    def rms_norm(
        self, x: Tensor, norm: _Norm, y: Tensor, residual: Tensor | None, sum_norm: _Norm | None, /
    ) -> None: ...
    def attention(
        self,
        qkv: Tensor,
        out: Tensor | None,
        kv_heads: int,
        cache: tuple[int, int, int],
        rope: tuple[int, float],
        q_norm: _Norm | None,
        k_norm: _Norm | None,
        scale: float,
        softcap: float,
        window: int,
        sinks: int,
        /,
    ) -> None: ...
    def run(self) -> None: ...
    def flush(self) -> None: ...
    def capture(self) -> None: ...

def sample(
    logits: Tensor,
    noise: Tensor | None,
    addresses: tuple[int, int, int, int],
    warpers: tuple[float, int, float, float],
    end_tokens: list[int],
    ban_end: bool,
    pad_token: int,
    /,
) -> None: ...
def planning_state(like: Tensor, /) -> tuple[int, int]: ...
