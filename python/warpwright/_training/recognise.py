"""Tells from their source the further classes and functions that the fused training step stands in for."""

import re
import sys
from typing import Any, NamedTuple

from warpwright import _compat
from warpwright._models import recognise
from warpwright._models.recognise import described_forward, is_from, match_source


class NormKind(NamedTuple):
    eps: str  # the attribute's name
    offset: float
    promotes: bool  # its result has the wider of the input's and the weight's types


_NORMALIZING = """def (self, hidden_states)
input_dtype = hidden_states.dtype
hidden_states = hidden_states.to(torch.float32)
variance = hidden_states.pow(2).mean(-1, keepdim=True)
hidden_states = hidden_states * torch.rsqrt(variance + self.variance_epsilon)
"""
_GEMMA_NORM = """def (self, x)
output = self._norm(x.float())
output = output * (1.0 + self.weight.float())
return output.type_as(x)
"""
_GEMMA_INNER = re.escape(
    "def (self, x)\nreturn x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps)\n"
)
_NORMS = {
    re.escape(f"{_NORMALIZING}return self.weight * hidden_states.to(input_dtype)\n"): NormKind(
        "variance_epsilon", 0.0, True
    ),
    re.escape(f"{_NORMALIZING}return (self.weight * hidden_states).to(input_dtype)\n"): NormKind(
        "variance_epsilon", 0.0, False
    ),
    re.escape(_GEMMA_NORM): NormKind("eps", 1.0, False),
}

GEMMA_NORMS = (
    "input_layernorm",
    "post_attention_layernorm",
    "pre_feedforward_layernorm",
    "post_feedforward_layernorm",
)
_LAYERS = [recognise.decoder_layer(*norms) for norms in (recognise.LLAMA_NORMS, GEMMA_NORMS)]

_PLAIN = "{0}_states = self.{1}_proj(hidden_states).view(hidden_shape).transpose(1, 2)\n"
_NORMED = "{0}_states = self.{1}_norm(self.{1}_proj(hidden_states).view(hidden_shape)).transpose(1, 2)\n"
_NORMS_AFTER = "query_states = self.q_norm(query_states)\nkey_states = self.k_norm(key_states)\n"


def _attention(projection: str, then: str = "") -> str:
    beginning = (
        "input_shape = hidden_states.shape[:-1]\nhidden_shape = (*input_shape, -1, self.head_dim)\n"
        f"{projection.format('query', 'q')}{projection.format('key', 'k')}{_PLAIN.format('value', 'v')}{then}"
        "cos, sin = position_embeddings\n"
        "query_states, key_states = apply_rotary_pos_emb(query_states, key_states, cos, sin)\n"
    )
    return rf"def .*\n{re.escape(beginning)}(?:(?!.*(?:_norm|apply_rotary)).*\n)*"


# Whether each has norms of q and k.
_ATTENTIONS = {_attention(_PLAIN): False, _attention(_NORMED): True, _attention(_PLAIN, _NORMS_AFTER): True}

_ROPE = """def (q, k, cos, sin, unsqueeze_dim)
cos = cos.unsqueeze(unsqueeze_dim)
sin = sin.unsqueeze(unsqueeze_dim)
q_embed = {}
k_embed = {}
return (q_embed, k_embed)
"""
_ROTATE_HALF = """def (x)
x1 = x[..., :x.shape[-1] // 2]
x2 = x[..., x.shape[-1] // 2:]
return torch.cat((-x2, x1), dim=-1)
"""
_ROTATE_PAIRS = """def (x, cos, sin)
first_half, second_half = torch.chunk(x, 2, dim=-1)
first_ = first_half * cos - second_half * sin
second_ = second_half * cos + first_half * sin
return torch.cat((first_, second_), dim=-1)
"""
# Each form, with its helper's name and pattern, and how many of a head's elements share an angle.
_ROPES = {
    re.escape(_ROPE.format(*map(step.format, "qk"))): (helper, re.escape(source), sharing)
    for step, helper, source, sharing in (
        ("{0} * cos + rotate_half({0}) * sin", "rotate_half", _ROTATE_HALF, 1),
        ("_apply_rotary_emb({0}, cos, sin)", "_apply_rotary_emb", _ROTATE_PAIRS, 2),
    )
}

_LORA = (
    r"def \(self, x, args, kwargs\)\n(?:.*\n){3}if self\.disable_adapters:\n(?:    .*\n)+"
    + re.escape(
        """elif adapter_names is not None:
    result = self._mixed_batch_forward(x, *args, adapter_names=adapter_names, **variant_kwargs, **kwargs)
elif self.merged:
    result = self.base_layer(x, *args, **kwargs)
else:
    result = self.base_layer(x, *args, **kwargs)
    torch_result_dtype = result.dtype
    lora_A_keys = self.lora_A.keys()
    for active_adapter in self.active_adapters:
        if active_adapter not in lora_A_keys:
            continue
        lora_A = self.lora_A[active_adapter]
        lora_B = self.lora_B[active_adapter]
        dropout = self.lora_dropout[active_adapter]
        scaling = self.scaling[active_adapter]
        x = self._cast_input_dtype(x, lora_A.weight.dtype)
        if active_adapter not in self.lora_variant:
            result = result + lora_B(lora_A(dropout(x))) * scaling
        else:
"""
    )
    + r" +result = self\.lora_variant.*\n    result = result\.to\(torch_result_dtype\)\nreturn result\n"
)

_CAUSAL_LOSS = re.escape(
    """def (logits, labels, vocab_size, num_items_in_batch, ignore_index, shift_labels, kwargs)
logits = logits.float()
if shift_labels is None:
    labels = nn.functional.pad(labels, (0, 1), value=ignore_index)
    shift_labels = labels[..., 1:].contiguous()
logits = logits.view(-1, vocab_size)
shift_labels = shift_labels.view(-1)
shift_labels = shift_labels.to(logits.device)
loss = fixed_cross_entropy(logits, shift_labels, num_items_in_batch, ignore_index, **kwargs)
return loss
"""
)
_REDUCING = re.escape(
    """def (source, target, num_items_in_batch, ignore_index, kwargs)
reduction = 'sum' if num_items_in_batch is not None else 'mean'
loss = nn.functional.cross_entropy(source, target, ignore_index=ignore_index, reduction=reduction)
if reduction == 'sum':
    if torch.is_tensor(num_items_in_batch):
        num_items_in_batch = num_items_in_batch.to(loss.device)
    loss = loss / num_items_in_batch
return loss
"""
)
_CAPPING = """if self.config.final_logit_softcapping is not None:
    logits = logits / self.config.final_logit_softcapping
    logits = torch.tanh(logits)
    logits = logits * self.config.final_logit_softcapping
"""
_OTHER_LINES = r"(?:(?!.*\blogits\b).*\n)*"
_HEAD = (
    rf"{_OTHER_LINES}logits = self\.lm_head\(.*\)\n(?P<caps>{re.escape(_CAPPING)})?"
    r"loss = None\nif labels is not None:\n    loss = self\.loss_function\((?:logits=)?logits, .*\)\n"
    rf"{_OTHER_LINES}return \w+\(loss=loss, (?:aux_loss=aux_loss, )?logits=logits, .*\)\n"
)


def norm_kind(cls: Any) -> NormKind | None:
    written = _compat.as_written(cls.forward)[0]
    kind = next((kind for pattern, kind in _NORMS.items() if match_source(written, pattern)), None)
    return None if kind and kind.offset and not match_source(_compat.inner_norm(cls), _GEMMA_INNER) else kind


def is_decoder_layer(cls: Any) -> bool:
    """It has Llama's norms or Gemma's, and hands all its arguments to `self_attn` by name."""
    written = described_forward(cls, "qkv")
    return any(recognise.passes_all_on(match_source(written, pattern)) for pattern in _LAYERS)


def normalizes_heads(written: Any) -> bool | None:
    """Of an attention's `forward` that goes straight from its projections to RoPE. None for any other."""
    return next((has for pattern, has in _ATTENTIONS.items() if match_source(written, pattern)), None)


def elements_of_an_angle(cls: Any) -> int | None:
    """How many of a head's elements share each angle that an attention class's RoPE takes, if it is known."""
    function = _compat.unwrapped_hub_function(_compat.rope_function(cls))
    for pattern, (helper, source, sharing) in _ROPES.items():
        if match_source(function, pattern) and function.__defaults__ == (1,):
            return sharing if match_source(function.__globals__.get(helper), source) else None
    return None


def is_lora(cls: Any) -> bool:
    return cls.__module__ == "peft.tuners.lora.layer" and bool(match_source(cls.forward, _LORA))


def is_causal_loss(function: Any) -> bool:
    """Whether this is transformers' usual loss, down to the function of PyTorch's that it calls."""
    return bool(
        is_from(function, "transformers.loss.")
        and match_source(function, _CAUSAL_LOSS)
        and match_source(sys.modules[function.__module__].fixed_cross_entropy, _REDUCING)
        and _compat.is_stock_cross_entropy()
    )


def caps_logits(written: Any) -> bool | None:
    """Of a model's `forward` that uses its logits for the loss and its result alone. None for any other."""
    found = match_source(written, _HEAD)
    return None if found is None else found["caps"] is not None
