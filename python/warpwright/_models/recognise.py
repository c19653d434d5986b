"""Tells what a module computes from the source of its `forward`, since names alone prove nothing.

A class whose source is missing, or says anything else, is not recognised. Nothing here imports transformers.
"""

import ast
import functools
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any

from torch import nn

# Attention is fused only in families that are tested to accept q, k and v as views of one tensor.
FAMILIES = (
    "llama",
    "mistral",
    "mixtral",
    "qwen2",
    "qwen2_moe",
    "qwen3",
    "qwen3_moe",
    "gemma",
    "gemma2",
    "gemma3",
)

_TRANSFORMERS_ACTIVATIONS = {
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "PytorchGELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
}

# Each pattern matches a whole outline, as `_outline` writes it.
_GATED = r"self\.down_proj\(self\.act_fn\(self\.gate_proj\(x\)\) \* self\.up_proj\(x\)\)"
_GATED_MLP = rf"def \(self, x\)\n(?:return {_GATED}|(\w+) = {_GATED}\nreturn \1)\n"
_GPT2_MLP = (
    r"def \(self, hidden_states\)\n"
    + "".join(
        rf"hidden_states = self\.{child}\(hidden_states\)\n" for child in ("c_fc", "act", "c_proj", "dropout")
    )
    + r"return hidden_states\n"
)
_OPENING = r"(?:@.*\n)*def \(self, hidden_states\b.*\n"
_ATTENTION = (
    _OPENING
    + r"(?:\w+_shape = .*\n)*"
    + "".join(
        rf"\w+_states = (?:self\.{p}_norm\()?self\.{p}_proj\(hidden_states\)\.view\(.*\n" for p in "qkv"
    )
    + r"(?:(?!.*(?:_proj|super\()).*\n)*"
    + r"attn_output = self\.o_proj\(attn_output\)\nreturn \(attn_output, \w+\)\n"
)
_OTHER_LINES = r"(?:(?!.*(?:self\.self_attn|self\.mlp|super\()).*\n)*"
_SUM = r"hidden_states = residual \+ hidden_states\n"
_DECODER_LAYER = (
    rf"{_OPENING}{_OTHER_LINES}hidden_states, \w+ = self\.self_attn\(.*\n{_SUM}"
    rf"{_OTHER_LINES}hidden_states = self\.mlp\(hidden_states\)\n{_SUM}{_OTHER_LINES}"
)


@functools.cache
def _outline(forward: Callable[..., Any]) -> str:
    """The function's decorators, parameter names and statements, one to a line, with no comments."""
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(forward))).body[0]
    except (OSError, TypeError, SyntaxError):
        return ""
    if not isinstance(function, ast.FunctionDef):
        return ""
    lines = ["@wrapped"] if function.decorator_list or hasattr(forward, "__wrapped__") else []
    names = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    lines.append(f"def ({', '.join(names)})")
    lines += map(ast.unparse, function.body[1:] if ast.get_docstring(function) else function.body)
    return "".join(f"{line}\n" for line in lines)


def _matches(module: nn.Module, pattern: str) -> bool:
    return re.fullmatch(pattern, _outline(type(module).forward)) is not None


def _in_known_family(module: nn.Module) -> bool:
    homes = [f"transformers.models.{family}.modeling_{family}" for family in FAMILIES]
    return type(module).__module__ in homes and type(module).forward.__module__ == type(module).__module__


def is_conv1d(cls: type) -> bool:
    """Whether this is GPT-2's linear layer, which stores its weight as (in, out)."""
    return cls.__name__ == "Conv1D" and cls.__module__ == "transformers.pytorch_utils"


def is_gated_mlp(module: nn.Module) -> bool:
    return _matches(module, _GATED_MLP)


def is_gpt2_mlp(module: nn.Module) -> bool:
    return _matches(module, _GPT2_MLP)


def is_attention(module: nn.Module) -> bool:
    """It begins by projecting its input to q, k and v, and ends by returning `o_proj`'s result."""
    return _in_known_family(module) and _matches(module, _ATTENTION)


def is_decoder_layer(module: nn.Module) -> bool:
    """It adds a residual to the results of `self_attn` and `mlp`, and does nothing else with them."""
    return _in_known_family(module) and _matches(module, _DECODER_LAYER)


def activation_name(module: Any) -> str | None:
    """The name by which `linear` knows this module's function, if it does."""
    cls = type(module)
    if cls is nn.SiLU:
        return "silu"
    if cls is nn.ReLU:
        return "relu"
    if cls is nn.GELU:
        return "gelu_tanh" if module.approximate == "tanh" else "gelu"
    return (
        _TRANSFORMERS_ACTIVATIONS.get(cls.__name__) if cls.__module__ == "transformers.activations" else None
    )
