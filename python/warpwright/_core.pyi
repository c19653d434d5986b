from torch import Tensor

from warpwright._settings import Settings

__version__: str

def stats() -> dict[str, int]:
    """This process's counts of hits, neighbours, misses, fallbacks and compilations."""

def linear(
    x: Tensor,
    weights: tuple[Tensor, ...],
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str,
    backend: str,
    settings: Settings,
    tf32: bool,
) -> Tensor | None: ...
def matmul(
    a: Tensor, b: Tensor, out: Tensor | None, backend: str, settings: Settings, tf32: bool
) -> Tensor | None: ...
