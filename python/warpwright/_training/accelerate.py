"""`accelerate`, with the fused training step."""

from typing import Any

from warpwright import _checks
from warpwright._checkpoints.quantized import Quantized
from warpwright._generate import hook
from warpwright._models import accelerate as usual
from warpwright._models import classes
from warpwright._models.accelerate import Model
from warpwright._models.places import children_first
from warpwright._training import head, recognise
from warpwright._training.layers import fp8_layer_forward, training_layer_forward
from warpwright._training.norms import norm_forward


def _is_known_layer(module: Any) -> bool:
    patch = classes.patch_of(module)
    if not recognise.is_decoder_layer(patch.base if patch else classes.unwrapped_class(module)):
        return False
    return not any(isinstance(part, Quantized) for part in module.self_attn.modules())


def accelerate(model: Model, precision: str | None = None, *, keep_logits: bool = True) -> Model:
    """`warpwright.accelerate`, and fused passes wherever a gradient is recorded. `restore` undoes both.

    Args:
        model: As for `warpwright.accelerate`.
        precision: With "fp8", the dense products of decoder layers in training mode run in 8 bits.
        keep_logits: If false, a call in training mode with `labels` may give None for `logits`, and so never
            hold them all.

    Raises:
        ValueError: For another precision, or for "fp8" without an unquantised layer of a known family.
    """
    layer_forward = training_layer_forward
    if precision is not None:
        _checks.check_choice("precision", precision, ("fp8",))
        layer_forward = fp8_layer_forward
        if not any(_is_known_layer(place.module) for place in children_first(model)):
            needs = 'precision="fp8" needs unquantised decoder layers of a known family'
            raise ValueError(f"{needs}, and {type(model).__name__} has none")
    usual.restore(model)
    rebuilt: classes.Rebuilt = {}
    for place in children_first(model):
        module = place.module
        classes.patch(module, rebuilt, norm_forward, layer_forward)
        if classes.running_adapter(module) is layer_forward:
            for child in module.children():  # even if PEFT has wrapped all their layers
                classes.patch(child, rebuilt)
        hook.patch(module, rebuilt, head.keeping_logits if keep_logits else head.dropping_logits)
    return usual.accelerate(model)
