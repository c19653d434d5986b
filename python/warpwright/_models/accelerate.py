"""`accelerate` and `restore`."""

import warnings
from typing import TypeVar

from torch import nn

from warpwright._generate import hook
from warpwright._models import classes, experts, forwards, streams  # noqa: F401 (they register the adapters)
from warpwright._models.coverage import coverage_of
from warpwright._models.places import children_first
from warpwright._models.recognise import multiplies

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model) -> Model:
    """Serves the model's linear layers and experts with our kernels, fused where its structure is certain.

    For the families of transformers that it knows, `generate` also replays a captured decode step.

    The model is changed in place and returned. Its parameters and `state_dict` stay as they are. Calls that
    are not on a Hopper GPU in bfloat16 or float16 still get PyTorch's own result. `summary` says what runs,
    and a UserWarning gives the reasons if most of the weight bytes are not served.
    """
    rebuilt: classes.Rebuilt = {}
    for place in children_first(model):
        module = place.module
        worthwhile = multiplies(module) or any(map(classes.patch_of, module.children()))
        if worthwhile and not place.is_in_adapter:  # an adapter's own products are too thin to gain
            classes.patch(module, rebuilt)
        hook.patch(module, rebuilt)
    coverage = coverage_of(model)
    if coverage.share < 0.5:
        warnings.warn(f"warpwright: {coverage.sentence()}. See warpwright.summary(model).", stacklevel=2)
    return model


def restore(model: Model) -> Model:
    """Undoes `accelerate`, in place, and returns the model. Wrappers that were added meanwhile stay."""
    rebuilt: classes.Rebuilt = {}
    for place in children_first(model):
        classes.unpatch(place.module, rebuilt)
        hook.unpatch(place.module, rebuilt)
    return model


def summary(model: nn.Module) -> str:
    """What runs on our kernels, what is left alone and why, and the share of weight bytes served."""
    loops = filter(None, (hook.sentence(place.module) for place in children_first(model)))
    return "\n".join([*loops, str(coverage_of(model))])
