"""Gives a module an adapter for its `forward`, and takes it back."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, MethodType
from typing import Any, NamedTuple

from torch import nn
from torch.compiler import is_dynamo_compiling

from warpwright._compat import as_written, calls_only_forward, is_wrapper_class

Forward = Callable[..., Any]
Rebuilt = dict[type, type]  # wrapper classes, so that modules which shared one go on sharing one
# For an adapter whose subclass needs more than `forward`: what makes those members from the base.
FURTHER_MEMBERS: dict[Forward, Callable[[Any], dict[str, Any]]] = {}


class Adapter(NamedTuple):
    description: str  # for `summary`
    recognises: Callable[[Any], bool]  # whether a class has the code that it stands in for
    fuses: Callable[[Any], object] | None  # whether a module's children allow it now; None for a layer
    # Why it would now leave a layer with these weights to its own code, or "".
    obstacle: Callable[[Any, Any], str] | None
    on_request: bool  # `patch` gives it only where it is named


@dataclass(frozen=True, slots=True)  # each call reads it, and slots are quicker than a tuple's fields
class Patch:
    """What a patched class knows of its base."""

    base: Any
    adapter: Forward
    forward: Forward  # the one that was recognised
    written: Forward  # the same, without transformers' own wrappers
    deprecated: frozenset[str]  # the keywords that they catch
    code: CodeType  # of `written`
    names: frozenset[str]  # the attributes and globals that it reads
    defaults: dict[str, Any]  # of its parameters


ADAPTERS: dict[Forward, Adapter] = {}


def adapter(
    description: str,
    recognises: Callable[[Any], bool],
    fuses: Callable[[Any], object] | None = None,
    obstacle: Callable[[Any, Any], str] | None = None,
    on_request: bool = False,
) -> Callable[[Forward], Forward]:
    """Registers a `forward`, which runs only while its module's class has the code that was recognised."""

    def register(fused: Forward) -> Forward:
        def forward(self: nn.Module, /, *args: Any, **keywords: Any) -> Any:
            if running_adapter(self) is forward:
                return fused(self, *args, **keywords)
            return own_forward(self)(*args, **keywords)

        functools.update_wrapper(forward, fused)
        forward.__name__ = "forward"  # a bound method is pickled as the attribute of this name
        # torch.compile counts its recompilations by code object.
        forward.__code__ = forward.__code__.replace(co_name=fused.__name__)
        ADAPTERS[forward] = Adapter(description, recognises, fuses, obstacle, on_request)
        return forward

    return register


def patch_of(module: object) -> Any:
    """The module's `Patch`, or None."""
    return getattr(type(module), "_warpwright", None)


def base_class(module: nn.Module) -> Any:
    """The module's class, or the one beneath it if that is ours."""
    cls = type(module)
    return cls.__bases__[0] if getattr(cls, "_warpwright_class", None) is cls else cls


def running_adapter(module: nn.Module) -> Forward | None:
    """The module's adapter, unless its base class has since been given other code."""
    patch: Patch | None = getattr(type(module), "_warpwright", None)
    if patch and patch.base.forward is patch.forward and patch.written.__code__ is patch.code:
        return patch.adapter
    return None


def own_forward(module: nn.Module) -> Any:
    """The bound `forward` that the module would have without its adapter."""
    cls: Any = type(module)
    return super(cls._warpwright_class, module).forward if patch_of(module) else cls.forward.__get__(module)


class StandIn:
    """`self` for a module's own code, with some members replaced. Other threads may use the module."""

    def __init__(self, module: Any, members: dict[str, Any]) -> None:
        if not is_dynamo_compiling():  # `__getattr__` is slow
            self.__dict__ = {**module.__dict__, "_module": module, **members}
            return
        self._module = module
        for name, member in members.items():
            setattr(self, name, member)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def may_bypass(module: Any, forward: Forward, idle_hooks: bool = False) -> bool:
    """Whether calling the module would run this adapter and nothing else, not even a parametrization."""
    cls = type(module)
    return (
        getattr(cls, "_warpwright_class", None) is cls
        and cls.forward is forward
        and (patch := cls._warpwright).base.forward is patch.forward
        and patch.written.__code__ is patch.code
        and calls_only_forward(module, idle_hooks)
    )


def unwrapped_class(module: nn.Module) -> Any:
    """The module's class, beneath those that FSDP2 and parametrizations have put over it."""
    cls = type(module)
    while is_wrapper_class(cls):
        cls = cls.__bases__[-1]
    return cls


@functools.cache
def _subclass(base: Any, forward: Forward, recognised: Forward, _code_id: int) -> type[nn.Module]:
    def reduce(module: nn.Module, protocol: int) -> Any:
        if type(module) is not cls:  # a class that was put over ours must stay
            return base.__reduce_ex__(module, protocol)
        return _blank, (base, forward), module.__getstate__()

    written, deprecated = as_written(recognised)
    parameters = inspect.signature(written).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    members = {"forward": forward, "__reduce_ex__": reduce, "__module__": __name__}
    members |= FURTHER_MEMBERS[forward](base) if forward in FURTHER_MEMBERS else {}
    cls: Any = type(base.__name__, (base,), members)  # transformers and FSDP find layers by this name
    code = written.__code__
    cls._warpwright, cls._warpwright_class = (
        Patch(base, forward, recognised, written, deprecated, code, frozenset(code.co_names), defaults),
        cls,
    )
    return cls  # type: ignore[no-any-return]


def _patched_class(base: Any, forward: Forward) -> Any:
    """The subclass with this adapter, or `base` if the adapter does not recognise it."""
    if not ADAPTERS[forward].recognises(base):
        return base
    return _subclass(base, forward, base.forward, id(as_written(base.forward)[0].__code__))


def _blank(base: type, forward: Forward) -> Any:
    """Pickles of whole models name this function and `forward`, so both keep their names."""
    return object.__new__(_patched_class(base, forward))


def _rebased(cls: Any, old: Any, new: type, rebuilt: Rebuilt) -> type:
    """`cls` with `new` where it had `old`. Wrappers stay on top, since they later look beneath them."""
    if cls is old or not issubclass(cls, old):
        return new if cls is old else cls
    if cls not in rebuilt:
        bases = tuple(_rebased(base, old, new, rebuilt) for base in cls.__bases__)
        members = dict(vars(cls))
        # transformers gives each subclass of a layer a wrapper around the `forward` that it inherited.
        stale = as_written(members.get("forward"))[0] is as_written(old.forward)[0]
        if is_wrapper_class(cls):  # other models may share it
            if stale:
                del members["forward"]
            rebuilt[cls] = type(cls.__name__, bases, members)
        else:  # its methods may call `super()`, which would not know a copy
            if stale:
                del cls.forward
            cls.__bases__, rebuilt[cls] = bases, cls
    return rebuilt[cls]


def exchange(module: nn.Module, old: Any, new: Any, rebuilt: Rebuilt) -> None:
    module.__class__ = _rebased(type(module), old, new, rebuilt)
    # Offloading wraps the bound `forward`, and keeps that in an attribute.
    for name, value in vars(module).items():
        if type(value) is MethodType and value.__self__ is module and value.__func__ is old.forward:
            vars(module)[name] = MethodType(new.forward, module)


def patch(module: nn.Module, rebuilt: Rebuilt, *named: Forward) -> None:
    """Gives a module without an adapter the one that recognises it, if one does."""
    base = unwrapped_class(module)
    for forward in named or (each for each in ADAPTERS if not ADAPTERS[each].on_request):
        if not patch_of(module) and (cls := _patched_class(base, forward)) is not base:
            exchange(module, base, cls, rebuilt)


def unpatch(module: Any, rebuilt: Rebuilt) -> None:
    if found := patch_of(module):
        exchange(module, module._warpwright_class, found.base, rebuilt)
