"""`accelerate`, with the fused training step."""

from warpwright._generate import hook
from warpwright._models import accelerate as usual
from warpwright._models import classes
from warpwright._models.accelerate import Model
from warpwright._models.places import children_first
from warpwright._training import head
from warpwright._training.layers import training_layer_forward
from warpwright._training.norms import norm_forward


def accelerate(model: Model, *, keep_logits: bool = True) -> Model:
    """`warpwright.accelerate`, and fused passes wherever a gradient is recorded. `restore` undoes both.

    Args:
        model: As for `warpwright.accelerate`.
        keep_logits: If false, a call in training mode with `labels` may give None for `logits`, and so never
            hold them all.
    """
    usual.restore(model)
    rebuilt: classes.Rebuilt = {}
    for place in children_first(model):
        module = place.module
        classes.patch(module, rebuilt, norm_forward, training_layer_forward)
        if classes.running_adapter(module) is training_layer_forward:
            for child in module.children():  # even if PEFT has wrapped all their layers
                classes.patch(child, rebuilt)
        hook.patch(module, rebuilt, head.keeping_logits if keep_logits else head.dropping_logits)
    return usual.accelerate(model)
