"""Replaces a layer's 4-bit parameters by packed ones, which become the only copy."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from vllm.model_executor.utils import replace_parameter

from warpwright._checkpoints.arranging import Unserved
from warpwright._checkpoints.formats import Format
from warpwright._vllm.report import hand_back

_Result = TypeVar("_Result")


def check_size(form: Format, n: int, k: int) -> None:
    if obstacle := form.obstacle(n, k):
        raise Unserved(obstacle)


def packed_or_left(
    config: Any, name: str, was_served: bool | None, pack: Callable[[], _Result]
) -> _Result | None:
    """None leaves the layer to vLLM. Weights that are loaded again must keep the first ones' layout."""
    if was_served is False:
        return None
    try:
        return pack()
    except Unserved as reason:
        if was_served:
            raise ValueError(f"warpwright cannot take the new weights of {name}: {reason}") from None
        hand_back(config, name, str(reason))
        return None


def drop_parameters(layer: Any, names: Iterable[str | None]) -> None:
    for name in names:
        if name is not None and hasattr(layer, name):
            replace_parameter(layer, name, None)
