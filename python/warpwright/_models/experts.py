"""The adapters of transformers' experts and their routers. Pickles name them."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from warpwright import _compat
from warpwright._dispatch import PLAIN_TYPES
from warpwright._models import products, recognise
from warpwright._models.classes import StandIn, adapter, own_forward, patch_of
from warpwright._models.routing import Runner, as_in_forward, runner_for
from warpwright._ops.linear import linear

_MOST_EXPERTS = 4096
_CLAMPED = (1.702, 7.0)  # the `alpha` and `limit` of "clamped_swiglu"


def activation_of(experts: Any) -> str | None:
    """The name by which `moe` knows the function between a recognised module's two products, if it does."""
    gate = _compat.gate_function(experts)
    if experts.is_transposed:
        is_own = recognise.is_from(gate, "transformers.models.gpt_oss.")
        return "clamped_swiglu" if is_own and (experts.alpha, experts.limit) == _CLAMPED else None
    if not recognise.is_from(gate, _compat.EXPERTS_HOME) or not _compat.calls_only_forward(experts.act_fn):
        return None
    return recognise.GATES.get(recognise.activation_name(experts.act_fn) or "")


def obstacle_of(experts: Any) -> str:
    """Why `moe` would not compute what a recognised module does, if it would not."""
    name, function = _compat.experts_implementation(experts)
    if function is not None and not recognise.is_from(function, _compat.EXPERTS_HOME):
        return f"experts that run as {name}"
    is_gpt_oss = "gate_up_proj_bias" in patch_of(experts).names
    if _compat.experts_flags(experts) != (True, not is_gpt_oss, is_gpt_oss, is_gpt_oss):
        return "experts in another layout"
    return "" if activation_of(experts) else "experts with another activation"


def _are_readable(*stacks: Tensor) -> bool:
    for stack in stacks:
        if stack.dim() != 3 or stack.shape[1] % 8 or stack.shape[2] % 8 or not stack.is_contiguous():
            return False
        if not stack.numel() or stack.shape[0] > _MOST_EXPERTS:
            return False
        if not is_dynamo_compiling() and stack.data_ptr() % 16:
            return False
    return True


def _any_obstacle(experts: Any, weights: list[Tensor]) -> str:
    is_unreadable = all(type(weight) in PLAIN_TYPES for weight in weights) and not _are_readable(*weights)
    return obstacle_of(experts) or "experts that are not packed in multiples of 8" * is_unreadable


@adapter("served", recognise.is_experts, obstacle=_any_obstacle)
def experts_forward(self: Any, *args: Any, **keywords: Any) -> Any:
    run = weights = None
    if len(args) == 3 and not keywords and not obstacle_of(self):
        weights = self.gate_up_proj, self.down_proj  # read once: a parametrization computes them
        run = runner_for(args[0], *weights)
        if run and (not _are_readable(*weights) or weights[0].shape[0] != self.num_experts):
            run = None
    run, activation = as_in_forward(self, (run, run and activation_of(self)))
    if run is None:
        return own_forward(self)(*args, **keywords)
    biases = (self.gate_up_proj_bias, self.down_proj_bias) if self.is_transposed else None
    return run(products.experts, *args, *(weights or (self.gate_up_proj, self.down_proj)), biases, activation)


class _Served:
    """A weight for code that only hands it to `F.linear`, which then runs on our kernels."""

    def __init__(self, run: Runner, weight: Tensor) -> None:
        self.run, self.weight = run, weight

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not F.linear:
            return NotImplemented
        return args[1].run(linear, args[0], args[1].weight, *args[2:])


@adapter("served", recognise.is_router)
def router_forward(self: Any, hidden_states: Tensor, *args: Any, **keywords: Any) -> Any:
    weight = self.weight
    run = as_in_forward(self, runner_for(hidden_states, weight))
    stand_in = StandIn(self, {"weight": weight if run is None else _Served(run, weight)})
    return patch_of(self).base.forward(stand_in, hidden_states, *args, **keywords)
