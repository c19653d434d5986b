"""Tells what a class computes from the code of its `forward`, since names alone prove nothing.

A class whose source is missing, or says anything else, is not recognised. Nothing here imports transformers.
"""

import ast
import functools
import inspect
import re
import textwrap
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

import torch.nn.functional as F
from torch import nn
from torch.compiler import is_dynamo_compiling

from warpwright import _core
from warpwright._compat import as_written, chooses_experts_implementation, gate_function_of

_ACTIVATIONS = {
    "torch.nn.modules.activation": {"SiLU": "silu", "ReLU": "relu", "GELU": "gelu"},
    "transformers.activations": {
        "SiLUActivation": "silu",
        "GELUActivation": "gelu",
        "GELUTanh": "gelu_tanh",
        "NewGELUActivation": "gelu_tanh",
    },
}

GATES = {"silu": "swiglu", "gelu_tanh": "geglu"}  # what each activation makes of a gate and an up projection

# Each pattern matches a whole outline, as `_outline` writes it.
_CONV1D = re.escape(
    "def (self, x)\nsize_out = x.size()[:-1] + (self.nf,)\n"
    "x = torch.addmm(self.bias, x.view(-1, x.size(-1)), self.weight)\nx = x.view(size_out)\nreturn x\n"
)
_GATED = r"self\.down_proj\(self\.act_fn\(self\.gate_proj\(x\)\) \* self\.up_proj\(x\)\)"
_GATED_MLP = rf"def \(self, x\)\n(?:return {_GATED}|(\w+) = {_GATED}\nreturn \1)\n"
_STEP = r"hidden_states = self\.{}\(hidden_states\)\n"
_GPT2_STEPS = "".join(map(_STEP.format, ("c_fc", "act", "c_proj", "dropout")))
_GPT2_MLP = rf"def \(self, hidden_states\)\n{_GPT2_STEPS}return hidden_states\n"
_PROJECTION = r"\w+_states = (?:self\.{0}_norm\()?self\.{0}_proj\(hidden_states\)\.view\(.*\n"
_ATTENTION = (
    rf"def \(self, hidden_states\b.*\n(?:\w+_shape = .*\n)*{''.join(map(_PROJECTION.format, 'qkv'))}"
    r"(?:(?!.*(?:_proj|super\()).*\n)*"
    r"attn_output = self\.o_proj\(attn_output\)\nreturn \(attn_output, \w+\)\n"
)
_BLOCK = r"residual = hidden_states\n{}hidden_states = residual \+ hidden_states\n"
_ATTENTION_CALL = r"hidden_states, _ = self\.self_attn\((?P<passed>(?:\w+=\w+, )+)\*\*kwargs\)\n"
_MLP_CALL = r"hidden_states(?:, _)? = self\.mlp\(hidden_states\)\n"


def decoder_layer(*norms: str) -> str:
    """The pattern of a layer with these norms, before and after attention and the MLP. "" stands for none."""
    first, second, third, last = (_STEP.format(name) if name else "" for name in norms)
    return (
        r"def \(self, (?P<taken>hidden_states, .*), kwargs\)\n"
        + _BLOCK.format(first + _ATTENTION_CALL + second)
        + _BLOCK.format(third + _MLP_CALL + last)
        + r"return hidden_states\n"
    )


LLAMA_NORMS = ("input_layernorm", "", "post_attention_layernorm", "")
_DECODER_LAYER = decoder_layer(*LLAMA_NORMS)
_EXPERT_LOOP = r"""def \(self, hidden_states, (?P<chosen>\w+), (?P<shares>\w+)\)
(?P<total>\w+) = torch\.zeros_like\(hidden_states(?:, dtype=hidden_states\.dtype, device=[\w.]+)?\)
with torch\.no_grad\(\):
    expert_mask = torch\.nn\.functional\.one_hot\((?P=chosen), num_classes=self\.num_experts(?: \+ 1)?\)
    expert_mask = expert_mask\.permute\(2, 1, 0\)
    expert_hit = torch\.greater\(expert_mask\.sum\(dim=\(-1, -2\)\), 0\)\.nonzero\(\)
for expert_idx in expert_hit:
    expert_idx = expert_idx\[0\]
    if expert_idx == self\.num_experts:
        continue
    top_k_pos, token_idx = torch\.where\(expert_mask\[expert_idx\]\)
    current_state = hidden_states\[token_idx\]
{}\n    (?P<term>\w+) = {} \* (?P=shares)\[token_idx, top_k_pos, None\]
    (?P=total)\.index_add_\(0, token_idx, (?P=term)\.to\((?:(?P=total)|hidden_states)\.dtype\)\)
return (?P=total)
"""
_PLAIN_EXPERT = """\
    gate, up = nn.functional.linear(current_state, self.gate_up_proj[expert_idx]).chunk(2, dim=-1)
    current_hidden_states = self.act_fn(gate) * up
    current_hidden_states = nn.functional.linear(current_hidden_states, self.down_proj[expert_idx])"""
_TRANSPOSED_EXPERT = """\
    gate_up = current_state @ self.gate_up_proj[expert_idx] + self.gate_up_proj_bias[expert_idx]
    gated_output = self._apply_gate(gate_up)
    out = gated_output @ self.down_proj[expert_idx] + self.down_proj_bias[expert_idx]"""
_CLAMPED_GATE = """def (self, gate_up)
gate, up = (gate_up[..., ::2], gate_up[..., 1::2])
gate = gate.clamp(min=None, max=self.limit)
up = up.clamp(min=-self.limit, max=self.limit)
glu = gate * torch.sigmoid(gate * self.alpha)
gated_output = (up + 1) * glu
return gated_output
"""
# Each form of the loop, with the function that transformers' other implementations call between the products.
_EXPERTS = {
    _EXPERT_LOOP.format(re.escape(_PLAIN_EXPERT), "current_hidden_states"): re.escape(
        "def (self, gate_up_out)\ngate, up = gate_up_out.chunk(2, dim=-1)\nreturn self.act_fn(gate) * up\n"
    ),
    _EXPERT_LOOP.format(re.escape(_TRANSPOSED_EXPERT), "out"): re.escape(_CLAMPED_GATE),
}
_ROUTER = (
    r"def \(self, hidden_states\b.*\n(?:\w+ = hidden_states\.(?:view|reshape)\(-1, self\.hidden_dim\)\n)?"
    r"router_logits = F\.linear\(\w+, self\.weight(?:, self\.bias)?\)(?:\.float\(\))?\n"
    r"(?:(?!.*(?:self\.weight|self\.\w+ \S?= |self[,)]|super\()).*\n)*"
)


@functools.cache
def _outline(code: CodeType) -> str:
    """The function's parameter names and statements, one to a line, with no comments."""
    try:  # given a function, `getsource` would look through a wrapper
        function = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError):
        return ""
    if not isinstance(function, ast.FunctionDef):
        return ""
    names = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    statements = map(ast.unparse, function.body[1:] if ast.get_docstring(function) else function.body)
    return "".join(f"{line}\n" for line in (f"def ({', '.join(names)})", *statements))


@functools.cache
def _match(code: CodeType, pattern: str) -> re.Match[str] | None:
    return re.fullmatch(pattern, _outline(code))


def match_source(function: Any, pattern: str) -> re.Match[str] | None:
    return _match(function.__code__, pattern) if type(function) is FunctionType else None


def is_from(function: Any, home: str) -> bool:
    """Whether the function is a package's or module's own, and no wrapper that has taken its name."""
    plain = isinstance(function, FunctionType) and not hasattr(function, "__wrapped__")
    return plain and function.__module__.startswith(home)


def is_stock(cls: Any, home: str) -> bool:
    """Whether the class and its `forward` are as that package or module defined them."""
    forward = cls.forward
    # torch.compile cannot read a function's qualified name.
    name = f"{cls.__name__}.forward"
    return is_from(forward, home) and (is_dynamo_compiling() or forward.__qualname__ == name)


def described_forward(cls: Any, fusion: str) -> Any:
    """Its stock `forward` as written, if the table that `tune` also reads gives its family this fusion."""
    family = re.match(r"transformers\.models\.(\w+)\.", cls.__module__)
    if family is None or not _core.fusions(family[1])[fusion]:
        return None
    written = as_written(cls.forward)[0]
    return (
        written if is_from(written, family[0]) and written.__qualname__ == f"{cls.__name__}.forward" else None
    )


def is_layer_class(cls: type) -> bool:
    """Whether this is `nn.Linear`, or GPT-2's `Conv1D`, which stores its weight as (in, out)."""
    return cls is nn.Linear or (cls.__module__, cls.__name__) == ("transformers.pytorch_utils", "Conv1D")


def is_layer(module: nn.Module) -> bool:
    return any(map(is_layer_class, type(module).__mro__))


def is_linear(cls: Any) -> bool:
    return cls is nn.Linear and is_stock(cls, cls.__module__)


def is_conv1d(cls: Any) -> bool:
    return is_layer_class(cls) and bool(match_source(cls.forward, _CONV1D))


def is_gated_mlp(cls: Any) -> bool:
    return bool(match_source(cls.forward, _GATED_MLP))


def is_gpt2_mlp(cls: Any) -> bool:
    return bool(match_source(cls.forward, _GPT2_MLP))


def is_attention(cls: Any) -> bool:
    """It begins by projecting its input to q, k and v, and ends by returning `o_proj`'s result."""
    return bool(match_source(described_forward(cls, "qkv"), _ATTENTION))


def is_decoder_layer(cls: Any) -> bool:
    """It is two pre-norm residual blocks, and hands all its arguments to `self_attn` by name."""
    return passes_all_on(match_source(described_forward(cls, "residuals"), _DECODER_LAYER))


def passes_all_on(found: re.Match[str] | None) -> bool:
    """For a match of a `decoder_layer` pattern."""
    if found is None:
        return False
    return {f"{name}={name}" for name in found["taken"].split(", ")} == set(found["passed"].split(", ")[:-1])


def is_experts(cls: Any) -> bool:
    """It holds a stack of gated MLPs, as Mixtral does or as gpt-oss does, and sums those that it is told."""
    if not chooses_experts_implementation(cls.forward):
        return False
    written, gate = as_written(cls.forward)[0], gate_function_of(cls)
    return any(
        match_source(written, loop) and match_source(gate, between) for loop, between in _EXPERTS.items()
    )


def has_known_gate(cls: Any) -> bool:
    """What it does between its two products is as in `is_experts`, whatever its loop is."""
    return any(match_source(gate_function_of(cls), between) for between in _EXPERTS.values())


def is_router(cls: Any) -> bool:
    """It begins by multiplying its input by its weight, uses that for nothing else, and stores nothing."""
    return is_stock(cls, "transformers.models.") and bool(match_source(cls.forward, _ROUTER))


def multiplies(module: nn.Module) -> bool:
    """Whether it may have work of its own for an adapter. Most modules are told without their source."""
    return is_layer(module) or any(hasattr(module, name) for name in ("num_experts", "hc_mult", "hc_head"))


# PyTorch's own functions, which the activations' modules call. One that is already replaced is left out.
_FUNCTIONS = {
    name: function
    for name, function in (("silu", F.silu), ("relu", F.relu), ("gelu", F.gelu))
    if isinstance(function, BuiltinFunctionType) or is_from(function, F.__name__)
}


def is_silu(function: Any) -> bool:
    return function is _FUNCTIONS.get("silu")


def activation_name(module: Any) -> str | None:
    """The name by which `linear` knows this module's function, if it does."""
    cls = type(module)
    name = _ACTIVATIONS.get(cls.__module__, {}).get(cls.__name__)
    if name is None or not is_stock(cls, cls.__module__):
        return None
    called = "gelu" if name == "gelu_tanh" else name
    if getattr(F, called) is not _FUNCTIONS.get(called):
        return None
    if cls.__name__ == "GELU":
        return {"none": "gelu", "tanh": "gelu_tanh"}.get(module.approximate)
    if cls.__name__ in ("GELUActivation", "GELUTanh"):  # these call a function that the instance holds
        held = module.act
        tanh = (
            isinstance(held, functools.partial)
            and held.func is F.gelu
            and held.keywords == {"approximate": "tanh"}
        )
        return "gelu_tanh" if tanh else "gelu" if held is F.gelu else None
    return name
