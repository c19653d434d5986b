"""Gives a module another `forward`, and takes it back."""

import functools
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.compiler import is_compiling
from torch.nn.modules.module import _has_any_global_hook

Forward = Callable[..., Any]


@functools.cache
def _subclass(base: type, forward: Forward) -> type[nn.Module]:
    def reduce(module: nn.Module, _protocol: int) -> tuple[Any, ...]:
        return _blank, (base, forward), module.__getstate__()

    # transformers and FSDP find layers by the name of their class.
    members = {"forward": forward, "__reduce_ex__": reduce, "__module__": __name__}
    marks = {"_warpwright_base": base, "_warpwright_forward": forward}
    return type(base.__name__, (base,), members | marks)


def _blank(base: type, forward: Forward) -> nn.Module:
    """Pickles of whole models name this function and `forward`, so both keep their names."""
    return object.__new__(_subclass(base, forward))


def original_class(module: nn.Module) -> Any:
    """The class that the module had before it was served."""
    return getattr(type(module), "_warpwright_base", type(module))


def served_by(module: nn.Module) -> Forward | None:
    """The `forward` that `serve` gave the module. Its base class may since have wrapped it."""
    return vars(type(module)).get("_warpwright_forward")


def is_served(module: nn.Module) -> bool:
    return served_by(module) is not None


def serve(module: nn.Module, forward: Forward) -> None:
    module.__class__ = _subclass(original_class(module), forward)


def release(module: nn.Module) -> None:
    if is_served(module):
        module.__class__ = original_class(module)


class _Delegate:
    def __init__(self, module: nn.Module, children: dict[str, Any]) -> None:
        self._module, self._children = module, children

    def __getattr__(self, name: str) -> Any:
        return self._children[name] if name in self._children else getattr(self._module, name)


def stand_in(module: nn.Module, children: dict[str, Any]) -> object:
    """A shallow copy with some children replaced, to pass as `self` to the module's own `forward`.

    The module itself stays untouched, so other threads may call it meanwhile.
    """
    if is_compiling():  # the compiler cannot trace the copy
        return _Delegate(module, children)
    twin = object.__new__(type(module))
    twin.__dict__.update(module.__dict__)
    twin.__dict__.update(children)
    return twin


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
