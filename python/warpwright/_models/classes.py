"""Gives a module another `forward`, and takes it back."""

import functools
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn.modules.module import _has_any_global_hook

Forward = Callable[..., Any]


@functools.cache
def _subclass(base: type, forward: Forward) -> type[nn.Module]:
    def reduce(module: nn.Module, _protocol: int) -> tuple[Any, ...]:
        return _blank, (base, forward), module.__getstate__()

    # transformers and FSDP find layers by the name of their class.
    members = {"forward": forward, "__reduce_ex__": reduce, "__module__": __name__, "_warpwright_base": base}
    return type(base.__name__, (base,), members)


def _blank(base: type, forward: Forward) -> nn.Module:
    """Pickles of whole models name this function and `forward`, so both keep their names."""
    return object.__new__(_subclass(base, forward))


def original_class(module: nn.Module) -> Any:
    """The class that the module had before it was served."""
    return getattr(type(module), "_warpwright_base", type(module))


def is_served(module: nn.Module) -> bool:
    return "_warpwright_base" in vars(type(module))


def serve(module: nn.Module, forward: Forward) -> None:
    module.__class__ = _subclass(original_class(module), forward)


def release(module: nn.Module) -> None:
    if is_served(module):
        module.__class__ = original_class(module)


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def may_bypass(module: nn.Module) -> bool:
    """Whether calling the module would run its class's `forward` and nothing else."""
    return not (has_hooks(module) or "forward" in module.__dict__ or _has_any_global_hook())
