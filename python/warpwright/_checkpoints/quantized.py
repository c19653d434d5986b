"""The base of modules whose state is a checkpoint's tensors, with the file's names, shapes and types.

Off a Hopper GPU those are their buffers. On one a module is arranged: it holds its weights only as the
kernels read them, and makes the published tensors again for whatever saves, loads or moves it.
"""

import copy
from abc import abstractmethod
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from warpwright import _checks
from warpwright._checkpoints.arranging import Repacked, Unserved
from warpwright._checkpoints.formats import Stored
from warpwright._checkpoints.products import Weight
from warpwright._checkpoints.served import Scaled
from warpwright._compat import KeepsBufferTypes, is_reading_legacy_file
from warpwright._models.routing import KERNEL_TYPES, has_kernels

_STORED_VERSION = 1  # of a pickle


def _after_loading(module: Any, _keys: object) -> None:
    module.rearrange()


def _wrong_type(key: str, own: Tensor | None, given: object) -> str:
    """PyTorch would cast anything, and take a 16-bit weight for FP8 values that are still to be scaled."""
    if own is None or not isinstance(given, Tensor) or given.dtype is own.dtype:
        return ""
    if min(own.itemsize, given.itemsize) > 1 and own.is_floating_point() == given.is_floating_point():
        return ""
    return f"{key} is {_checks.type_name(given.dtype)}, but its format holds {_checks.type_name(own.dtype)}"


class Quantized(KeepsBufferTypes):
    """A module with quantised weights.

    Attributes:
        compute_dtype: That of the activations. PEFT gives adapters this type, or else that of `weight`.
        obstacle: Why the kernels do not serve it even on a Hopper GPU, or "".
        is_expert: Whether it is part of a module that arranges it.
    """

    consequence = "which PyTorch widens on each call"  # of an obstacle

    def __init__(self, dtype: torch.dtype, stored: Stored) -> None:
        nn.Module.__init__(self)
        self.compute_dtype, self.obstacle, self.is_expert = dtype, "", False
        self._held: tuple[Repacked | Scaled, ...] = ()
        for name, tensor in stored.items():
            self.register_buffer(name, tensor)
        self.register_load_state_dict_post_hook(_after_loading)  # type: ignore[no-untyped-call]

    @abstractmethod
    def weights(self) -> dict[str, Weight]:
        """Its own, as they are published, by how the names of their tensors start."""

    @abstractmethod
    def _check_arrangeable(self) -> None:
        """Raises `Unserved` for what the formats and sizes tell."""

    @abstractmethod
    def _arrange(self) -> None:
        """Calls `_hold` and drops what is then spare, or raises `Unserved` and changes nothing."""

    @abstractmethod
    def _dropped(self) -> dict[str, Tensor]:
        """Makes those tensors again. It is called only while arranged."""

    @property
    def is_arranged(self) -> bool:
        return bool(self._held)

    def _device(self) -> torch.device:
        return next(chain(self.buffers(), self.parameters())).device

    def _hold(self, **held: Repacked | Scaled) -> None:
        """Each is also a buffer of that name, unless it is one already, so that tools count its memory."""
        self._held = tuple(held.values())
        for name, each in held.items():
            if name not in self._buffers:
                tensor = each.weight.data if isinstance(each, Repacked) else each.values
                self.register_buffer(name, tensor, persistent=False)

    @torch.inference_mode(False)  # or a `load_state_dict` in that mode would rule out training
    @torch.no_grad()
    def arrange(self) -> None:
        if self._held:
            return
        try:
            self._check_arrangeable()
            if self.compute_dtype not in KERNEL_TYPES:
                raise Unserved(f"quantised weight beside {_checks.type_name(self.compute_dtype)} activations")
            if has_kernels(self._device()):
                self._arrange()
            self.obstacle = ""
        except Unserved as error:
            self.obstacle = f"{error}, {self.consequence}"

    def rearrange(self) -> None:
        """After a change to the tensors."""
        if not self.is_expert:
            self.arrange()

    @torch.inference_mode(False)
    def publish(self) -> None:
        """Undoes `arrange`."""
        if self._held:
            self._take_back(self._dropped())

    def _take_back(self, dropped: Stored) -> None:
        for name in list(self._non_persistent_buffers_set):
            delattr(self, name)
        self._held = ()
        for key, tensor in dropped.items():
            path, _, name = key.rpartition(".")
            self.get_submodule(path).register_buffer(name, tensor)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        probe = torch.empty(0, dtype=self.compute_dtype, device=self._device())
        if (changed := fn(probe)) is probe:
            return super()._apply(fn, recurse)
        self.publish()
        super()._apply(fn, recurse)
        self.compute_dtype = changed.dtype
        self.rearrange()
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._held:
            destination.update({prefix + key: tensor for key, tensor in self._dropped().items()})

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        _metadata, _strict, missing_keys, _unexpected_keys, errors = rest
        if self._held and not any(key.startswith(prefix) for key in state):
            missing_keys.extend(self.state_dict(prefix=prefix))
            return  # as when an adapter is loaded: captured graphs may go on reading the weights
        self.publish()
        own = {prefix + name: buffer for name, buffer in self._buffers.items()}
        if wrong := [problem for key in own if (problem := _wrong_type(key, own[key], state.get(key)))]:
            errors.extend(wrong)
        else:
            super()._load_from_state_dict(state, prefix, *rest)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        state["_stored_version"] = _STORED_VERSION
        if not self._held:
            return state
        spare = self._non_persistent_buffers_set
        buffers = {name: None if name in spare else buffer for name, buffer in self._buffers.items()}
        # A view would bring all its stack into a pickle.
        dropped = {
            key: tensor.clone() if tensor._base is not None else tensor
            for key, tensor in self._dropped().items()
        }
        return state | {"_held": (), "_buffers": buffers, "_published": dropped}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.pop("_stored_version")) != _STORED_VERSION:
            raise ValueError(
                f"this quantised layer is stored in version {version}, which needs a newer warpwright"
            )
        published = state.pop("_published", None)
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if published is not None:
            self._take_back(published)
            published.clear()  # the unpickler would keep them
        if is_reading_legacy_file():
            self.obstacle = f"weights from PyTorch's legacy file format, {self.consequence}"
        else:
            self.rearrange()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Quantized":
        """Through `__getstate__`, two more copies of each weight would be alive until the model is done."""
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(super().__getstate__(), memo))  # type: ignore[no-untyped-call]
        return twin
