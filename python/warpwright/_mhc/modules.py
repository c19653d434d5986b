"""Sites and the head as modules."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from warpwright._mhc import functions, shapes
from warpwright._mhc.shapes import Constants
from warpwright._models.routing import as_in_forward

_FIRST_ALPHA = 0.01
_FIRST_DIAGONAL = 2.0  # of the logits, so that a stream starts by mostly keeping to itself


def _widened(gate: Tensor) -> Tensor:
    """FSDP2 rounds the gates among a unit's inputs, but not again when a checkpoint recomputes that unit."""
    dtype = as_in_forward(Carry, gate.dtype)
    return gate.to(dtype).float() if dtype in shapes.STREAM_TYPES else gate


class Carry(NamedTuple):
    """The streams between two sites, with the last site's `post_mix` still to do.

    A site that is given one gives one back, and does that `post_mix` inside its own fused step.
    Start with `Carry(x)` and end with `finish()`.
    """

    x: Tensor
    y: Tensor | None = None
    pre: Tensor | None = None  # only after a delayed site
    post: Tensor | None = None
    res: Tensor | None = None

    def finish(self) -> Tensor:
        """The streams."""
        if self.y is None or self.post is None or self.res is None:
            return self.x
        return functions.post_mix(self.x, self.y, _widened(self.post), _widened(self.res))


_Streams = TypeVar("_Streams", Tensor, Carry)


class _Projection(nn.Module):
    """The parameters from which gates are made. The pre gates come first."""

    def __init__(self, hidden: int, streams: int, gates: int, groups: int, constants: Constants) -> None:
        super().__init__()
        shapes.check_sizes(streams, hidden)
        shapes.check_constants(constants)
        self._hidden, self._streams, self._constants = hidden, streams, constants
        self.weight = nn.Parameter(torch.empty(gates, streams * hidden, dtype=torch.float32))
        self.alpha = nn.Parameter(torch.empty(groups, dtype=torch.float32))
        self.beta = nn.Parameter(torch.empty(gates, dtype=torch.float32))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Starts close to a plain residual connection: pre gates near 1/n, and post gates half open."""
        n = self._streams
        self.weight.normal_(std=self.weight.shape[1] ** -0.5)
        self.alpha.fill_(_FIRST_ALPHA)
        self.beta.zero_()
        self.beta[:n] = -math.log(n - 1)
        self.beta[2 * n :: n + 1] = _FIRST_DIAGONAL

    def extra_repr(self) -> str:
        return f"hidden={self._hidden}, streams={self._streams}"

    def _float_parameters(self) -> tuple[Tensor, Tensor, Tensor]:
        # `model.bfloat16()` converts these too.
        return self.weight.float(), self.alpha.float(), self.beta.float()


class HyperConnection(_Projection):
    """One site: `sublayer` between `pre_mix` and `post_mix`.

    Args:
        sublayer: Takes (..., hidden), and any further arguments of the call, and gives (..., hidden).
            It includes its own norm, and adds no residual.
        hidden: The size of one stream.
        streams: 2, 4 or 8.
        delayed: Mix the sublayer's input by the previous site's pre gates. The first site takes stream 0.
        norm_eps: As in `step`, like the constants after it.
    """

    def __init__(
        self,
        sublayer: Callable[..., Tensor],
        hidden: int,
        streams: int = 4,
        *,
        delayed: bool = False,
        norm_eps: float = 1e-6,
        pre_eps: float = 1e-6,
        sinkhorn_eps: float = 1e-6,
        post_multiplier: float = 2.0,
        iterations: int = 20,
    ) -> None:
        constants = Constants(norm_eps, pre_eps, sinkhorn_eps, post_multiplier, iterations)
        super().__init__(hidden, streams, streams * (streams + 2), 3, constants)
        self.sublayer = sublayer
        self._delayed = delayed

    def forward(self, streams: _Streams, *args: Any, **kwargs: Any) -> _Streams:
        """Takes the streams (..., n, hidden) or a `Carry`, and gives the same kind."""
        if isinstance(streams, Carry):
            return self._advance(streams, args, kwargs)
        if self._delayed:
            raise ValueError("a delayed site needs the previous site's gates, so pass it a Carry")
        return self._advance(Carry(streams), args, kwargs).finish()

    def _advance(self, carry: Carry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Carry:
        x, y, pre, post, res = carry
        weight, alpha, beta = self._float_parameters()
        norm_eps, pre_eps, sinkhorn_eps, multiplier, iterations = self._constants
        gating: dict[str, Any] = {"norm_eps": norm_eps, "pre_eps": pre_eps, "post_multiplier": multiplier}
        rounds: dict[str, Any] = {"sinkhorn_eps": sinkhorn_eps, "iterations": iterations}
        if y is None or post is None or res is None:
            pre, post, logits = functions.project(x, weight, alpha, beta, **gating)
            res = functions.sinkhorn(logits, **rounds)
            u = x[..., 0, :] if self._delayed else functions.pre_mix(x, pre)
        elif (pre is not None) != self._delayed:
            raise ValueError("the sites of one stack must all be delayed, or none of them")
        elif pre is not None:
            x, u, pre, post, res = functions.delayed_step(
                x, y, _widened(pre), _widened(post), _widened(res), weight, alpha, beta, **gating, **rounds
            )
        else:
            x, u, post, res = functions.step(
                x, y, _widened(post), _widened(res), weight, alpha, beta, **gating, **rounds
            )
        y = self.sublayer(u, *args, **kwargs)
        if not isinstance(y, Tensor):
            raise ValueError(f"the sublayer must return a tensor, not {type(y).__name__}")
        return Carry(x, y, pre if self._delayed else None, post, res)


class Head(_Projection):
    """Collapses the last streams, or a `Carry`, into (..., hidden)."""

    def __init__(
        self, hidden: int, streams: int = 4, *, norm_eps: float = 1e-6, pre_eps: float = 1e-6
    ) -> None:
        super().__init__(hidden, streams, streams, 1, Constants(norm_eps=norm_eps, pre_eps=pre_eps))

    def forward(self, streams: Tensor | Carry) -> Tensor:
        x = streams.finish() if isinstance(streams, Carry) else streams
        norm_eps, pre_eps = self._constants[:2]
        return functions.head(x, *self._float_parameters(), norm_eps=norm_eps, pre_eps=pre_eps)
