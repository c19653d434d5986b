"""The adapters of DeepSeek-V4's hyper-connection sites and their head. Pickles name them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from warpwright._compat import calls_only_forward
from warpwright._dispatch import PLAIN_TYPES, autocast, autocast_type
from warpwright._mhc import functions, shapes
from warpwright._mhc.shapes import Constants
from warpwright._models import streams_source
from warpwright._models.classes import adapter, own_forward
from warpwright._models.routing import KERNEL_TYPES, Runner, as_in_forward, runner_for
from warpwright._models.shields import casts_of, shielded, unshielded

# A sublayer's output and its site's `post` and `res`, yet to be mixed into the streams. Or nothing.
Pending = Sequence[Tensor]


def _kernel_type(tensor: Tensor) -> torch.dtype:
    return tensor.dtype if tensor.dtype in KERNEL_TYPES else autocast_type(tensor)


def _narrowed(tensor: Tensor) -> Any:
    return tensor if tensor.dtype in KERNEL_TYPES else autocast(tensor)


def _are_beside(x: Tensor, *tensors: Tensor) -> bool:
    return all(type(tensor) in PLAIN_TYPES and tensor.device == x.device for tensor in tensors)


def streams_runner(x: Any, pending: Pending) -> Runner | None:
    """How to mix these streams on our kernels, or None if PyTorch should."""
    run = runner_for(x, x)  # the streams' type decides, as a weight's does for a product
    if run is None or x.dim() != 4 or x.shape[2] not in shapes.STREAM_COUNTS or x.shape[3] % 8:
        return None
    if pending:
        y, post, res = pending
        if not _are_beside(x, *pending) or _kernel_type(y) is not _kernel_type(x):
            return None
        if (y.shape, post.shape, res.shape) != _pending_shapes(*x.shape):  # PyTorch would broadcast
            return None
    return run


def _pending_shapes(batch: int, length: int, n: int, hidden: int) -> tuple[tuple[int, ...], ...]:
    return (batch, length, hidden), (batch, length, n), (batch, length, n, n)


def finished(module: Any, x: Tensor, pending: Pending, dtype: torch.dtype) -> Any:
    """The streams with nothing pending. The model's own code would hold `x` in `dtype`."""
    if not pending:
        return x
    y, post, res = pending
    if run := as_in_forward(module, streams_runner(x, pending)):
        return run(functions.post_mix, x, y, post.float(), res.float()).to(
            torch.promote_types(dtype, y.dtype)
        )
    return post.to(dtype).unsqueeze(-1) * y.unsqueeze(-2) + res.to(dtype).mT @ x.to(dtype)


def _norm_eps(module: Any) -> Any:
    """That of the norm which the kernels stand in for. None if it has to be called."""
    norm = module.input_norm
    name = streams_source.eps_attribute(type(norm).forward)
    return getattr(norm, name) if name and calls_only_forward(norm) else None


def _site_constants(site: Any) -> Constants:
    return Constants(_norm_eps(site), site.hc_eps, site.hc_eps, iterations=site.hc_sinkhorn_iters)


def _head_constants(head: Any) -> Constants:
    return Constants(_norm_eps(head), head.eps)


def _obstacle(streams: int, weights: Sequence[Tensor], constants: Constants) -> str:
    if constants.norm_eps is None:
        return "its norm has hooks or other code"
    try:
        shapes.check_constants(constants)
        shapes.check_sizes(streams, weights[0].shape[-1] // streams)
    except ValueError as error:
        return str(error)
    return ""


def site_obstacle(site: Any, weights: Sequence[Tensor]) -> str:
    return _obstacle(site.hc_mult, weights, _site_constants(site))


def _route(
    module: Any, x: Tensor, pending: Pending, parameters: Sequence[Tensor], constants: Constants
) -> tuple[Runner | None, Constants]:
    run = streams_runner(x, pending)
    fits = run and _are_beside(x, *parameters) and not _obstacle(module.hc_mult, parameters, constants)
    return as_in_forward(module, (run if fits else None, constants))


def _step(x: Tensor, pending: Pending, parameters: Sequence[Tensor], constants: Constants) -> Any:
    weight, alpha, beta = (parameter.float() for parameter in parameters)
    if pending:
        y, post, res = pending
        return functions.step(x, y, post.float(), res.float(), weight, alpha, beta, **constants._asdict())
    x = _narrowed(x)
    norm_eps, pre_eps, sinkhorn_eps, _, iterations = constants
    pre, post, logits = functions.project(x, weight, alpha, beta, norm_eps=norm_eps, pre_eps=pre_eps)
    res = functions.sinkhorn(logits, iterations, sinkhorn_eps=sinkhorn_eps)
    return x, functions.pre_mix(x, pre), post, res


@adapter("served", streams_source.is_site, obstacle=site_obstacle)
def site_forward(
    self: Any, hidden_streams: Tensor, *pending: Tensor, held_in: torch.dtype | None = None
) -> Any:
    """With `held_in`, it first mixes in what is pending, and gives the streams, `u`, `post` and `res`."""
    x, pending = hidden_streams, unshielded(pending)
    parameters = self.fn, self.scale, self.base
    run, constants = _route(self, x, pending, parameters, _site_constants(self))
    if run:
        x, u, post, res = run(_step, x, pending, parameters, constants)
    else:
        x = finished(self, x, pending, held_in or x.dtype)
        post, res, u = own_forward(self)(x)
    if held_in is None:
        return post, res, u.to(hidden_streams.dtype)
    return shielded((x, u, post, res), casts_of(self).outputs)


def _collapse(x: Tensor, parameters: Sequence[Tensor], constants: Constants) -> Tensor:
    weight, alpha, beta = (parameter.float() for parameter in parameters)
    return functions.head(x, weight, alpha, beta, norm_eps=constants.norm_eps, pre_eps=constants.pre_eps)


@adapter(
    "served",
    streams_source.is_head,
    obstacle=lambda head, weights: _obstacle(head.hc_mult, weights, _head_constants(head)),
)
def head_forward(self: Any, x: Tensor) -> Any:
    parameters = self.hc_fn, self.hc_scale, self.hc_base
    run, constants = _route(self, x, (), parameters, _head_constants(self))
    return run(_collapse, x, parameters, constants).to(x.dtype) if run else own_forward(self)(x)
