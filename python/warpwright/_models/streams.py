"""The adapters of DeepSeek-V4's layers and backbone, which leave each `post_mix` to the next site's `step`.

A module that takes over is still called, so that checkpointing and FSDP2 do their work. It gets what is
pending as positional tensors, since a reentrant checkpoint gives no gradient to any other, and the keyword
`held_in`: the type that the model's own code would hold the streams in. Under autocast that may be float32,
while ours stay in 16 bits. The form of its result depends on that keyword alone, so a recomputation keeps it.

Pickles name the adapters.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpwright import _compat
from warpwright._models import classes, sites, streams_source
from warpwright._models.classes import Forward, StandIn, adapter, own_forward, patch_of, running_adapter
from warpwright._models.routing import as_in_forward
from warpwright._models.shields import casts_of, shielded, unshielded
from warpwright._models.sites import Pending, site_forward


class _Streams(NamedTuple):
    x: Tensor
    pending: Pending
    held_in: torch.dtype

    def finish(self, module: Any) -> Any:
        return sites.finished(module, self.x, self.pending, self.held_in)

    def result_type(self) -> torch.dtype:
        return torch.promote_types(self.held_in, self.pending[0].dtype) if self.pending else self.held_in


def _may_take_over(module: Any, forward: Forward) -> bool:
    """Whether only this adapter would read the arguments and the result of a call."""
    return (
        running_adapter(module) is forward
        and _compat.is_written_as(type(module).forward, forward)
        and _compat.passes_tensors_on(module)
    )


def _arguments(parent: Any, module: Any, forward: Forward, streams: _Streams) -> tuple[Tensor, ...] | None:
    """For a call in which the module takes over. None if it needs finished streams."""
    x, pending, held_in = streams
    casts = casts_of(module)  # the gates are shielded, and the rest must need no cast
    takes_over = (
        _may_take_over(module, forward)
        and all(not cast or cast is held_in is streams.result_type() for cast in casts)
        and sites.streams_runner(x, pending) is not None
    )
    if not as_in_forward(parent, takes_over):
        return None
    return shielded((x, *pending), casts.inputs)


def _enter(layer: Any, site: Any, streams: _Streams) -> tuple[Tensor, Tensor, Tensor, Tensor, torch.dtype]:
    """The streams at a site, its `u`, `post` and `res`, and the type that the streams are now held in."""
    if arguments := _arguments(layer, site, site_forward, streams):
        x, u, post, res = unshielded(site(*arguments, held_in=streams.held_in))
        return x, u.to(streams.result_type()), post, res, streams.result_type()
    x = streams.finish(layer)
    post, res, u = site(x)
    return x, u, post, res, x.dtype


def _run_layer(layer: Any, streams: _Streams, keywords: dict[str, Any]) -> _Streams:
    defaults = patch_of(layer).defaults
    keywords = defaults | keywords
    input_ids = keywords.pop("input_ids")
    x, u, post, res, held_in = _enter(layer, layer.attn_hc, streams)
    u = layer.input_layernorm(u)
    # The form of the layer that names attention's other arguments names this one too, and hooks can tell.
    named = "position_ids" in defaults
    y, _ = layer.self_attn(hidden_states=u, **keywords) if named else layer.self_attn(u, **keywords)
    x, u, post, res, held_in = _enter(layer, layer.ffn_hc, _Streams(x, (y, post, res), held_in))
    y = layer.mlp(layer.post_attention_layernorm(u), input_ids=input_ids)
    return _Streams(x, (y, post, res), held_in)


def _has_known_sites(layer: Any) -> bool:
    return any(running_adapter(getattr(layer, name, layer)) is site_forward for name in ("attn_hc", "ffn_hc"))


def _takes_steps(site: Any) -> bool:
    return _may_take_over(site, site_forward) and not sites.site_obstacle(site, [site.fn])


@adapter("hyper-connections fused", streams_source.is_layer, lambda layer: _takes_steps(layer.ffn_hc))
def streams_layer_forward(
    self: Any, hidden_states: Tensor, *args: Any, held_in: torch.dtype | None = None, **keywords: Any
) -> Any:
    if held_in:
        x, pending, _ = _run_layer(self, _Streams(hidden_states, unshielded(args), held_in), keywords)
        return shielded((x, *pending), casts_of(self).outputs)
    if args or not _has_known_sites(self) or not patch_of(self).deprecated.isdisjoint(keywords):
        return own_forward(self)(hidden_states, *args, **keywords)
    return _run_layer(self, _Streams(hidden_states, (), hidden_states.dtype), keywords).finish(self)


def _as_streams(given: Any) -> _Streams:
    return given if isinstance(given, _Streams) else _Streams(given, (), given.dtype)


def _call_layer(backbone: Any, layer: Any, given: Any, /, **keywords: Any) -> Any:
    streams = _as_streams(given)
    if _has_known_sites(layer) and (arguments := _arguments(backbone, layer, streams_layer_forward, streams)):
        x, *pending = unshielded(layer(*arguments, held_in=streams.held_in, **keywords))
        return _Streams(x, pending, streams.result_type())
    return layer(streams.finish(backbone), **keywords)


def _chaining(written: Forward) -> Forward:
    """The backbone's own code, whose loop now hands `_Streams` from layer to layer."""

    def forward(self: Any, *args: Any, **keywords: Any) -> Any:
        members = {
            "layers": [functools.partial(_call_layer, self, layer) for layer in self.layers],
            "hc_head": lambda given: self.hc_head(_as_streams(given).finish(self)),
        }
        return written(StandIn(self, members), *args, **keywords)

    return forward


def _chains_layers(backbone: Any) -> bool:
    layers = (layer for layer in backbone.layers if _may_take_over(layer, streams_layer_forward))
    return any(_takes_steps(layer.attn_hc) for layer in layers)


@adapter("hyper-connections fused across layers", streams_source.is_backbone, _chains_layers)
def backbone_forward(self: Any, *args: Any, **keywords: Any) -> Any:
    return self._warpwright_chained(*args, **keywords)


def _backbone_members(base: Any) -> dict[str, Any]:
    """transformers finds what a model can record by its class's module, and Trainer reads the signature."""
    adapted = backbone_forward

    @functools.wraps(base.forward)
    def forward_with_signature(self: Any, *args: Any, **keywords: Any) -> Any:
        return adapted(self, *args, **keywords)

    # The decorators install hooks on the model, so they must get it and no stand-in.
    chained = _compat.redecorated(base.forward, _chaining)
    return {"forward": forward_with_signature, "__module__": base.__module__, "_warpwright_chained": chained}


classes.FURTHER_MEMBERS[backbone_forward] = _backbone_members
