"""Makes sure that the code which the step stands in for is transformers' own, and all that would run."""

import os
import sys
from types import FunctionType, ModuleType
from typing import Any

from warpwright import _compat
from warpwright._models import classes

# Quantised layers are ours, and transformers has the last of these wrap some of its code.
_PACKAGES = ("torch", "transformers", "warpwright", "kernels")
# Those that compute what the step does, with the functions that attend and that make the mask.
_ATTENTIONS = {
    "eager": ("eager_attention_forward", "eager_mask"),
    "sdpa": ("sdpa_attention_forward", "sdpa_mask"),
    **{f"flash_attention_{n}": ("flash_attention_forward", "flash_attention_mask") for n in (2, 3)},
}


class Declined(Exception):
    """Why a call of `generate` runs the plain loop."""


def _is_another_familys(origin: str, home: str) -> bool:
    return origin != home and origin.startswith("transformers.models.")


def is_stock_function(function: Any, name: str, home: str) -> bool:
    """By its file, which `functools.wraps` cannot give to a wrapper, and by its first name and module."""
    if _compat.is_hub_function(function):
        return _compat.is_bare(function) and not _is_another_familys(type(function).__module__, home)
    folders = tuple(sys.modules[each].__path__[0] + os.sep for each in _PACKAGES if sys.modules.get(each))
    while isinstance(function, FunctionType) and function.__code__.co_filename.startswith(folders):
        if not hasattr(function, "__wrapped__"):
            has_its_name = function.__name__ in (name, _compat.MODULE_CALL)
            return has_its_name and not _is_another_familys(function.__module__, home)
        function = function.__wrapped__
    return False


def require_stock(owner: Any, *names: str) -> None:
    """The functions by these names, of a class or a Python module, where it has them."""
    home = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
    for name in names:
        function = getattr(owner, name, None)
        if function is not None and not is_stock_function(function, name, home):
            raise Declined(f"{owner.__name__.rpartition('.')[2]}.{name} has been replaced")


def require_causal(config: Any) -> None:
    if getattr(config, "use_bidirectional_attention", False) or getattr(config, "is_causal", None) is False:
        raise Declined("its attention is not causal")


def require_stock_attention(cls: type, config: Any) -> None:
    """The functions that attend and that make the mask, in a model of this class."""
    name = _compat.attention_name(config)
    functions = _compat.attention_function(cls, config), _compat.mask_function(config)
    if name not in _ATTENTIONS or not all(
        map(is_stock_function, functions, _ATTENTIONS[name], [cls.__module__] * 2)
    ):
        raise Declined(f"its attention, {name}, is not transformers' own eager, SDPA or flash one")


class Bypassed:
    """Checks the modules that the step would not call. `home` is where the family's classes are defined."""

    def __init__(self, home: str) -> None:
        if _compat.has_global_hooks():
            raise Declined("every module has a hook")
        self._home = home
        self._checked: dict[type, str | type] = {}

    def __call__(self, module: Any, kind: str | type) -> Any:
        """Gives the module back. `kind` is its class, or how the name of one of the family's ends."""
        cls = type(module)
        if self._checked.get(cls) is not kind:
            self._check_class(module, kind)
            self._checked[cls] = kind
        if not _compat.is_bare(module):
            raise Declined(f"a {cls.__name__} has hooks, is compiled or has its own forward")
        return module

    def _check_class(self, module: Any, kind: str | type) -> None:
        cls, base = type(module), classes.base_class(module)
        if base is not cls:
            patch = classes.patch_of(module)
            expected_forward = patch.adapter if patch else _compat.as_written(base.forward)[0]
            if _compat.as_written(cls.forward)[0] is not expected_forward:
                raise Declined(f"{cls.__name__}.forward has been replaced")
        if not (
            base.__module__ == self._home and base.__name__.endswith(kind)
            if isinstance(kind, str)
            else base is kind
        ):
            expected = kind if isinstance(kind, str) else kind.__name__
            found = "nothing" if module is None else f"a {cls.__module__}.{cls.__name__}"
            raise Declined(f"it has {found} where the step knows only the usual {expected}")
        require_stock(cls, "__call__")
        require_stock(base, *_compat.COMPUTING_METHODS)
