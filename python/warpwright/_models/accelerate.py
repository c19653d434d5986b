"""`accelerate`, `restore` and `summary`."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from torch import nn

from warpwright._models import classes, forwards, recognise

Model = TypeVar("Model", bound=nn.Module)


class _Fusion(NamedTuple):
    description: str
    recognises: Callable[[nn.Module], bool]
    forward: classes.Forward
    children: tuple[str, ...]  # these must be served first


_FUSIONS = (
    _Fusion(
        "q, k and v fused", recognise.is_attention, forwards.attention_forward, ("q_proj", "k_proj", "v_proj")
    ),
    _Fusion("gated MLP fused", recognise.is_gated_mlp, forwards.gated_mlp_forward, ("gate_proj", "up_proj")),
    _Fusion("activation fused", recognise.is_gpt2_mlp, forwards.gpt2_mlp_forward, ("c_fc",)),
    _Fusion("residuals fused", recognise.is_decoder_layer, forwards.decoder_layer_forward, ("self_attn",)),
)


def accelerate(model: Model) -> Model:
    """Serves the model's linear layers with our kernels, fused where its structure is certain.

    The model is changed in place and returned. Its parameters and `state_dict` stay as they are. Calls that
    are not on a GPU in bfloat16 or float16 still get PyTorch's own result. `summary` says what was changed.
    """
    for _, module, adapted in _children_first(model):
        if classes.is_served(module) or adapted:
            continue
        if _is_linear(module):
            if _obstacle(module) is None:
                plain = isinstance(module, nn.Linear)
                classes.serve(module, forwards.linear_forward if plain else forwards.conv1d_forward)
        elif fusion := _fusion_for(module):
            classes.serve(module, fusion.forward)
    return model


def restore(model: Model) -> Model:
    """Undoes `accelerate`, in place, and returns the model."""
    for _, module, _ in _children_first(model):
        classes.release(module)
    return model


def summary(model: nn.Module) -> str:
    """Which modules `accelerate` has changed, and which linear layers it leaves alone and why."""
    descriptions = {fusion.forward: fusion.description for fusion in _FUSIONS}
    groups = defaultdict(list)
    for name, module, adapted in _children_first(model):
        if forward := classes.served_by(module):
            outcome = descriptions.get(forward, "served")
        elif _is_linear(module):
            reason = "part of an adapter" if adapted else _obstacle(module)
            outcome = f"left alone ({reason or 'not accelerated'})"
        else:
            continue
        groups[outcome].append(re.sub(r"(?<=\.)\d+\b", "*", name) or "the model itself")
    lines = [
        f"{len(names)} {outcome}: {', '.join(dict.fromkeys(names))}" for outcome, names in groups.items()
    ]
    return "\n".join(lines) or "no linear layers"


def _children_first(model: nn.Module) -> Iterator[tuple[str, nn.Module, bool]]:
    """Each module once, with its name and whether it lies inside an adapter."""
    if not isinstance(model, nn.Module):
        raise ValueError(f"expected a torch.nn.Module, not {type(model).__name__}")
    seen = set()

    def visit(name: str, module: nn.Module, adapted: bool) -> Iterator[tuple[str, nn.Module, bool]]:
        seen.add(id(module))
        is_adapter = "base_layer" in module._modules  # as PEFT wraps a layer
        for child_name, child in module.named_children():
            if id(child) not in seen:
                yield from visit(f"{name}.{child_name}".lstrip("."), child, adapted or is_adapter)
        yield name, module, adapted

    return visit("", model, False)


def _is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or any(map(recognise.is_conv1d, type(module).__mro__))


def _obstacle(layer: nn.Module) -> str | None:
    if type(layer) is not nn.Linear and not recognise.is_conv1d(type(layer)):
        return f"subclass {type(layer).__name__}"
    if classes.has_hooks(layer):
        return "has hooks"
    if "forward" in vars(layer):
        return "has its own forward"
    weight = layer.weight
    if type(weight) is not nn.Parameter or weight.dim() != 2:
        return "sharded or quantised weight"
    return None


def _fusion_for(module: nn.Module) -> _Fusion | None:
    if "forward" in vars(module) or classes.original_class(module) is not type(module):
        return None
    for fusion in _FUSIONS:
        children = [module._modules.get(name) for name in fusion.children]
        if all(child is not None and classes.is_served(child) for child in children) and fusion.recognises(
            module
        ):
            return fusion
    return None
