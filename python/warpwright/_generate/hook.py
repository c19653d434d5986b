"""Gives a model our sampling loop, which `generate` looks up on its class, and takes it back."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from warpwright import _compat
from warpwright._generate import engine
from warpwright._generate.choosers import Request
from warpwright._generate.description import Description, Tensors
from warpwright._generate.families import family_of
from warpwright._generate.loop import run_loop
from warpwright._generate.prompt import read_prompt
from warpwright._generate.reader import describe
from warpwright._generate.stock import Declined, require_stock
from warpwright._models import classes

Wrap = Callable[[Any], classes.Forward]

# Why each model's last call ran the plain loop.
_last_reasons: weakref.WeakKeyDictionary[nn.Module, str] = weakref.WeakKeyDictionary()


def _describe(model: Any) -> tuple[Description, Tensors]:
    base = classes.unwrapped_class(model)
    family = family_of(base)
    if family is None:
        raise Declined(f"the step does not know {base.__name__}")
    if not hasattr(base, "_warpwright_loop"):
        raise Declined("not accelerated")
    description = describe(model, family)
    require_stock(base.__bases__[0], _compat.SAMPLING_LOOP)
    require_stock(base, *_compat.LOOP_HELPERS)
    if replaced := [name for name in _compat.LOOP_HELPERS if _compat.has_own_method(model, name)]:
        raise Declined(f"the model has its own {replaced[0]}")
    return description


def _read_call(
    model: Any, input_ids: Tensor, config: Any, synced: bool, keywords: dict[str, Any]
) -> tuple[Any, ...]:
    if synced:
        raise Declined("it was called with synced_gpus")
    if _compat.has_mode() or _compat.in_transform() or torch.compiler.is_compiling():
        raise Declined("a mode, transform or compiler is watching")
    description, tensors = _describe(model)
    kind = description.device.type
    if torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) is not description.dtype:
        raise Declined("autocast asks for another type than the weights'")
    pad = _compat.pad_token(config)
    if pad is not None and len(input_ids) > 1 and not 0 <= pad < len(tensors.embedding):
        raise Declined("the pad token has no embedding")
    return description, tensors, read_prompt(description, input_ids, config, keywords), pad


@functools.cache
def _subclass(base: Any, *wrap: Wrap) -> Any:
    """`wrap` gives the subclass a `forward` from that of its base. Older pickles have none."""

    def sample(
        self: Any,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        synced_gpus: bool = False,
        streamer: Any = None,
        **keywords: Any,
    ) -> Any:
        request = input_ids, logits_processor, stopping_criteria, generation_config
        try:
            description, tensors, prompt, pad = _read_call(
                self, input_ids, generation_config, synced_gpus, keywords
            )
        except Declined as reason:
            _last_reasons[self] = str(reason)
        else:
            _last_reasons.pop(self, None)
            cache = keywords[_compat.cache_keyword()]
            is_seen = generation_config.return_dict_in_generate or _compat.is_users_cache(cache)
            with torch.no_grad():
                return run_loop(
                    self, description, tensors, prompt, Request(*request, pad), cache, is_seen, streamer
                )
        return getattr(base, _compat.SAMPLING_LOOP)(
            self, *request, synced_gpus=synced_gpus, streamer=streamer, **keywords
        )

    def reduce(model: nn.Module, protocol: int) -> Any:
        if type(model) is not cls:  # a class that was put over ours must stay
            return base.__reduce_ex__(model, protocol)
        return _blank, (base, *wrap), model.__getstate__()

    # transformers finds a model's source, and what it can record, by its class's module and name.
    members = {
        _compat.SAMPLING_LOOP: sample,
        "__reduce_ex__": reduce,
        "__module__": base.__module__,
        "_warpwright_loop": wrap,
    }
    if wrap:
        members["forward"] = wrap[0](base)
    cls: Any = type(base.__name__, (base,), members)
    cls._warpwright_class = cls
    return cls


def _blank(base: type, *wrap: Wrap) -> Any:
    """Pickles of whole models name this function, so it keeps its name."""
    return object.__new__(_subclass(base, *wrap))


def patch(model: Any, rebuilt: classes.Rebuilt, wrap: Wrap) -> None:
    if hasattr(type(model), "_warpwright_loop") and model._warpwright_loop != (wrap,):
        unpatch(model, rebuilt)
    base = classes.unwrapped_class(model)
    if family_of(base) is not None and not hasattr(base, "_warpwright_loop"):
        classes.exchange(model, base, _subclass(base, wrap), rebuilt)


def unpatch(model: Any, rebuilt: classes.Rebuilt) -> None:
    if hasattr(type(model), "_warpwright_loop"):
        classes.exchange(model, model._warpwright_class, model._warpwright_class.__bases__[0], rebuilt)
        engine.forget(model)
        _last_reasons.pop(model, None)


def sentence(model: nn.Module) -> str | None:
    """What `generate` does, for `summary`. None for a module without that method."""
    if not hasattr(type(model), _compat.SAMPLING_LOOP):
        return None
    try:
        _describe(model)
    except Declined as reason:
        return f"generate runs the plain loop: {reason}"
    last = f", but the last call ran the plain loop: {_last_reasons[model]}" if model in _last_reasons else ""
    return f"generate replays a captured step for greedy and sampled decoding{last}"
