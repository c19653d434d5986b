"""`accelerate` and `restore`."""

import warnings
from typing import Any, TypeVar

from torch import nn

from warpwright import _checks
from warpwright._checkpoints.quantized import Quantized
from warpwright._generate import hook
from warpwright._models import classes, experts, forwards, streams  # noqa: F401 (they register the adapters)
from warpwright._models.coverage import coverage_of
from warpwright._models.places import children_first
from warpwright._models.recognise import multiplies
from warpwright._training import head
from warpwright._training.layers import fp8_layer_forward, training_layer_forward
from warpwright._training.norms import norm_forward
from warpwright._training.recognise import is_decoder_layer

Model = TypeVar("Model", bound=nn.Module)
_LAYER_FORWARDS = (training_layer_forward, fp8_layer_forward, forwards.decoder_layer_forward)


def _could_train_in_fp8(module: Any) -> bool:
    patch = classes.patch_of(module)
    if not is_decoder_layer(patch.base if patch else classes.unwrapped_class(module)):
        return False
    return not any(isinstance(part, Quantized) for part in module.self_attn.modules())


def _layer_forward(model: nn.Module, precision: str | None) -> classes.Forward:
    if precision is None:
        return training_layer_forward
    _checks.check_choice("precision", precision, ("fp8",))
    if not any(_could_train_in_fp8(place.module) for place in children_first(model)):
        needs = 'precision="fp8" needs unquantised decoder layers of a known family'
        raise ValueError(f"{needs}, and {type(model).__name__} has none")
    return fp8_layer_forward


def accelerate(model: Model, precision: str | None = None, *, keep_logits: bool = True) -> Model:
    """Serves the model's linear layers and experts with our kernels, fused where its structure is certain.

    For the families of transformers that it knows, `generate` also replays a captured decode step, and a
    training step fuses the work between its products.

    The model is changed in place and returned. Its parameters and `state_dict` stay as they are. Calls that
    are not on a Hopper GPU in bfloat16 or float16 still get PyTorch's own result. `summary` says what runs,
    and a UserWarning gives the reasons if most of the weight bytes are not served.

    Args:
        model: Any module. Calling again replaces the two options.
        precision: With "fp8", the dense products of decoder layers in training mode run in 8 bits.
        keep_logits: If false, a call in training mode with `labels` may give None for `logits`, and so never
            hold them all.

    Raises:
        ValueError: For another precision, or for "fp8" without an unquantised layer of a known family.
    """
    layer_forward = _layer_forward(model, precision)
    rebuilt: classes.Rebuilt = {}
    for place in children_first(model):
        module, patch = place.module, classes.patch_of(place.module)
        if patch and patch.adapter in _LAYER_FORWARDS and patch.adapter is not layer_forward:
            classes.unpatch(module, rebuilt)
        classes.patch(module, rebuilt, norm_forward)
        worthwhile = multiplies(module) or any(map(classes.patch_of, module.children()))
        if worthwhile and not place.is_in_adapter:  # an adapter's own products are too thin to gain
            classes.patch(module, rebuilt, layer_forward)
            classes.patch(module, rebuilt)
        if classes.running_adapter(module) is layer_forward:
            for child in module.children():  # even if PEFT has wrapped all their layers
                classes.patch(child, rebuilt)
        hook.patch(module, rebuilt, head.keeping_logits if keep_logits else head.dropping_logits)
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
