"""Finds which of a model's weights our kernels would multiply if it were called now."""

import functools
import inspect
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from warpwright import _compat
from warpwright._checkpoints.quantized import Quantized
from warpwright._checks import type_name
from warpwright._dispatch import PLAIN_TYPES
from warpwright._models import classes, recognise, streams_source
from warpwright._models.places import Place, children_first
from warpwright._models.routing import KERNEL_TYPES, has_kernels

_KNOWN_KINDS = recognise.is_experts, recognise.is_router, streams_source.is_site, streams_source.is_head


class _Outcome(NamedTuple):
    obstacle: str = ""  # why the module is left alone
    condition: str = ""  # what it waits for, if it is not

    def text(self, description: str = "served") -> str:
        return f"left alone ({self.obstacle})" if self.obstacle else f"{description} {self.condition}".strip()


@dataclass
class Coverage:
    names: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by their line's text
    weight_bytes: Counter[_Outcome] = field(default_factory=Counter)

    @property
    def share(self) -> float:
        return self.weight_bytes[_Outcome()] / max(self.weight_bytes.total(), 1)

    def sentence(self) -> str:
        total = self.weight_bytes.total()
        if not total:
            return "0% of the weight bytes are served: there are no linear layers with weights"
        others = [
            (outcome, size) for outcome, size in self.weight_bytes.most_common() if any(outcome) and size
        ]
        reasons = ", ".join(f"{_percent(size / total)} {outcome.text()}" for outcome, size in others)
        return f"{_percent(self.share)} of the weight bytes are served{'; ' if reasons else ''}{reasons}"

    def __str__(self) -> str:
        lines = [
            f"{len(names)} {text}: {', '.join(dict.fromkeys(names))}" for text, names in self.names.items()
        ]
        return "\n".join([*lines, self.sentence()]) if lines else "no linear layers"


def _percent(share: float) -> str:
    """Only all reads as 100%, and only none as 0%."""
    return f"{share if share in (0, 1) else min(max(share, 0.001), 0.999):.1%}".replace(".0%", "%")


def coverage_of(model: nn.Module) -> Coverage:
    coverage, conditions = Coverage(), {}
    counted: set[int] = set()  # a tied weight counts once
    for place in children_first(model):
        module, weights = place.module, _weights(place.module)
        adapter = classes.running_adapter(module)
        if isinstance(module, Quantized) or recognise.is_layer(module):
            outcome = _layer_outcome(place, weights)
            conditions[id(module)] = outcome
            text = outcome.text()
        elif weights:
            outcome = _other_outcome(place, weights)
            text = outcome.text()
        elif adapter and (fuses := classes.ADAPTERS[adapter].fuses) and not _detour(module) and fuses(module):
            outcome = next(conditions[id(inner)] for inner in module.modules() if id(inner) in conditions)
            if outcome.obstacle:
                continue
            text = outcome.text(classes.ADAPTERS[adapter].description)
        elif not adapter and any(_is_site(child) and classes.patch_of(child) for child in module.children()):
            outcome = _Outcome("other code around its hyper-connections")
            text = outcome.text()
        else:
            continue
        coverage.names[text].append(re.sub(r"(?<=\.)\d+\b", "*", place.name) or "the model itself")
        coverage.weight_bytes[outcome] += sum(
            w.numel() * w.element_size() for w in weights if id(w) not in counted
        )
        counted.update(map(id, weights))
    return coverage


def _weights(module: nn.Module) -> list[Tensor]:
    """The module's own matrices. Embedding tables are not multiplied, and no parametrization is run."""
    if isinstance(module, (nn.Embedding, nn.EmbeddingBag, parametrize.ParametrizationList)):
        return []
    if isinstance(module, Quantized):
        return list(module.buffers(recurse=False))
    named: list[tuple[str, Tensor]] = list(module.named_parameters(recurse=False))
    named += [(name, buffer) for name, buffer in module.named_buffers(recurse=False) if "weight" in name]
    if parametrize.is_parametrized(module):
        for name, originals in module.get_submodule("parametrizations").named_children():
            named += [(name, original) for original in originals.parameters(recurse=False)]
    flat = recognise.is_layer(module)  # FSDP1 and 4-bit formats flatten a layer's weight
    tensors = [(name, tensor) for name, tensor in named if not isinstance(tensor, nn.UninitializedParameter)]
    return [tensor for name, tensor in tensors if "bias" not in name and (flat or tensor.dim() > 1)]


def _is_site(module: nn.Module) -> bool:
    """Whether it makes the gates of hyper-connections or of their head, by whatever code."""
    return hasattr(module, "hc_mult") and bool(_weights(module))


def _detour(module: nn.Module) -> str:
    """Why calling a module would not reach an adapter, if it would not."""
    forward = classes.running_adapter(module)
    if _compat.as_written(type(module).forward)[0] is not forward:
        return "its class has another forward"
    if "forward" not in vars(module):
        return ""
    own = vars(module)["forward"]  # a wrapper holds what it wraps in an attribute, a closure or a partial
    held = [*vars(module).values(), inspect.unwrap(own)]
    held += inspect.getclosurevars(own).nonlocals.values() if inspect.isfunction(own) else ()
    held += (own.func, *own.args) if isinstance(own, functools.partial) else ()
    functions = (value.__func__ if type(value) is MethodType else value for value in held)
    reached = any(_compat.as_written(function)[0] is forward for function in functions)
    return "" if reached else "has its own forward"


def _quantized_outcome(module: Quantized) -> _Outcome:
    if module.obstacle or module.is_arranged:
        return _Outcome(module.obstacle)
    return _Outcome(condition="only when on a Hopper GPU")


def _layer_outcome(place: Place, weights: list[Tensor]) -> _Outcome:
    layer, cls = place.module, classes.unwrapped_class(place.module)
    if isinstance(layer, Quantized):
        return _quantized_outcome(layer)
    if not classes.patch_of(layer):
        if place.is_in_adapter:
            return _Outcome("part of an adapter")
        if not recognise.is_layer_class(cls):
            return _Outcome(f"subclass {cls.__name__}")
        if recognise.is_linear(cls) or recognise.is_conv1d(cls):
            return _Outcome("not accelerated")
    return _patched_outcome(place, weights)


def _other_outcome(place: Place, weights: list[Tensor]) -> _Outcome:
    """Of experts, a router, a hyper-connection site, or a module with weights that nothing serves."""
    module, cls = place.module, classes.unwrapped_class(place.module)
    if (patch := classes.patch_of(module)) and not classes.ADAPTERS[patch.adapter].fuses:
        return _patched_outcome(place, weights)
    if any(is_known(cls) for is_known in _KNOWN_KINDS):
        return _Outcome("not accelerated")
    if _is_site(module):
        return _Outcome("hyper-connections with other code")
    is_experts = "expert" in f"{place.name} {cls.__name__}".lower()
    return _Outcome("experts with other code" if is_experts else "not a linear layer")


def _patched_outcome(place: Place, weights: list[Tensor]) -> _Outcome:
    if obstacle := _detour(place.module):
        return _Outcome(obstacle)
    find_obstacle = classes.ADAPTERS[classes.patch_of(place.module).adapter].obstacle
    if find_obstacle and (obstacle := find_obstacle(place.module, weights)):
        return _Outcome(obstacle)
    if not _compat.is_stock_linear():
        return _Outcome("F.linear has been replaced")
    if not weights:
        return _Outcome(condition="only when it has a weight")
    weight, dtype, device = _as_called(place, max(weights, key=lambda weight: weight.numel()))
    if type(weight) not in PLAIN_TYPES or weight.layout is not torch.strided:
        return _Outcome("sharded or quantised weight")
    if _is_site(place.module):
        dtype = _type_of_streams(place) or dtype
    if dtype not in (*KERNEL_TYPES, torch.float32):
        return _Outcome(f"{type_name(dtype)} weight")
    waits = [] if has_kernels(device) else ["on a Hopper GPU"]
    waits += ["training its float32 weights under autocast"] if dtype is torch.float32 else []
    return _Outcome(condition=f"only when {' and '.join(waits)}" if waits else "")


def _type_of_streams(site: Place) -> torch.dtype | None:
    """It decides for a site, whose own weights may have any type. Streams start as copies of an embedding."""
    for depth in range(len(site.path) - 1, 0, -1):
        for child in site.path[depth - 1].children():
            if isinstance(child, nn.Embedding):
                return _as_called(Place("", (*site.path[:depth], child)), child.weight)[1]
    return None


def _as_called(place: Place, weight: Tensor) -> tuple[Tensor, torch.dtype, torch.device]:
    """A weight with the type and device that FSDP2 or offloading gives it for the length of a call."""
    dtype, device = weight.dtype, weight.device
    for module in place.path:
        device = _compat.execution_device(module) or device
    policies = [policy for module in place.path if (policy := _compat.fsdp_policy(module))]
    if policies and (placements := getattr(weight, "placements", None)):
        # Tensor parallelism adds a last axis to the mesh, which stays when FSDP2 has gathered the others.
        *outer, last = placements
        if all(placement.is_replicate() for placement in outer) and last.is_shard():
            sharded: Any = weight
            if device.type != sharded.device_mesh.device_type:
                device = torch.device(sharded.device_mesh.device_type)
            return sharded.to_local().detach(), policies[-1].param_dtype or dtype, device
    return weight, dtype, device
