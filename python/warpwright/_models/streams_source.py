"""Tells from their source the modules that make up DeepSeek-V4's residual streams."""

import re
from typing import Any

from warpwright._compat import as_written, constant_when_compiled, without_decorators
from warpwright._models.recognise import match_source

_SPLITS = """pre_b, post_b, comb_b = self.base.split([hc, hc, hc * hc])
pre_scale, post_scale, comb_scale = self.scale.unbind(0)
"""
_GATES = """pre = torch.sigmoid(pre_w * pre_scale + pre_b) + self.hc_eps
post = 2 * torch.sigmoid(post_w * post_scale + post_b)
"""
_ROUNDS = """comb = comb / (comb.sum(dim=-2, keepdim=True) + self.hc_eps)
for _ in range(self.hc_sinkhorn_iters - 1):
    comb = comb / (comb.sum(dim=-1, keepdim=True) + self.hc_eps)
    comb = comb / (comb.sum(dim=-2, keepdim=True) + self.hc_eps)
collapsed = (pre.unsqueeze(-1) * hidden_streams).sum(dim=2).to(hidden_streams.dtype)
return (post, comb, collapsed)
"""
# Each pair has the form of transformers 5.17, then that of 5.27.
_SITES = (
    f"""def (self, hidden_streams)
hc = self.hc_mult
flat = self.input_norm(hidden_streams.flatten(start_dim=2).float())
pre_w, post_w, comb_w = F.linear(flat, self.fn.float()).split([hc, hc, hc * hc], dim=-1)
{_SPLITS}{_GATES}comb_logits = comb_w.view(*comb_w.shape[:-1], hc, hc) * comb_scale + comb_b.view(hc, hc)
comb = torch.softmax(comb_logits, dim=-1) + self.hc_eps
{_ROUNDS}""",
    f"""def (self, hidden_streams)
batch_size, seq_len = hidden_streams.shape[:2]
hc = self.hc_mult
flattened = hidden_streams.view(batch_size, seq_len, -1).float()
flattened = self.input_norm(flattened)
flattened = F.linear(flattened, self.fn.float())
pre_w, post_w, comb_w = flattened.split([hc, hc, hc * hc], dim=-1)
{_SPLITS}comb_w = comb_w.view(*comb_w.shape[:-1], hc, hc)
comb_b = comb_b.view(hc, hc)
{_GATES}comb = torch.softmax(comb_w * comb_scale + comb_b, dim=-1) + self.hc_eps
{_ROUNDS}""",
)
_MIX = (
    "post.to(dtype).unsqueeze(-1) * {}.unsqueeze(-2) + torch.matmul(comb.to(dtype).transpose(-1, -2), {})"
).format
_NAMED = ("attention_mask", "position_ids", "cache", "position_embeddings")
_PASSED = ", ".join(f"{name}={name}" for name in ("hidden_states", *_NAMED))
_LAYERS = (
    f"""def (self, hidden_states, input_ids, kwargs)
dtype = hidden_states.dtype
post, comb, collapsed = self.attn_hc(hidden_states)
attn_output, _ = self.self_attn(self.input_layernorm(collapsed), **kwargs)
hidden_states = {_MIX("attn_output", "hidden_states")}
post, comb, collapsed = self.ffn_hc(hidden_states)
mlp_output = self.mlp(self.post_attention_layernorm(collapsed), input_ids=input_ids)
return {_MIX("mlp_output", "hidden_states")}
""",
    f"""def (self, hidden_states, input_ids, {", ".join(_NAMED)}, kwargs)
dtype = hidden_states.dtype
residual = hidden_states
post, comb, hidden_states = self.attn_hc(hidden_states)
hidden_states = self.input_layernorm(hidden_states)
hidden_states, _ = self.self_attn({_PASSED}, **kwargs)
hidden_states = {_MIX("hidden_states", "residual")}
residual = hidden_states
post, comb, hidden_states = self.ffn_hc(hidden_states)
hidden_states = self.post_attention_layernorm(hidden_states)
hidden_states = self.mlp(hidden_states, input_ids=input_ids)
hidden_states = {_MIX("hidden_states", "residual")}
return hidden_states
""",
)
_HEAD = """def (self, x)
flat = self.input_norm(x.flatten(2).float())
mixes = F.linear(flat, self.hc_fn.float())
pre = torch.sigmoid(mixes * self.hc_scale.float() + self.hc_base.float()) + self.eps
return (pre.unsqueeze(-1) * x).sum(dim=2).to(x.dtype)
"""
_NORM = (
    re.escape("def (self, x)\nreturn x * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + self.")
    + r"(?P<eps>\w+)\)\.to\(x\.dtype\)\n"
)
# No line before the loop may reach the layers or the head, or hand `self` to other code.
_BACKBONE = (
    r"def \(self, .*\n(?:(?!.*(?:self\.layers|self\.hc_head|self[,)]|super\()).*\n)*"
    r"for layer in self\.layers:\n"
    r"    hidden_states = layer\(hidden_states, (?:\w+=(?!hidden_states\b)\w+, )+\*\*kwargs\)\n"
    r"hidden_states = self\.norm\(self\.hc_head\(hidden_states\)\)\n"
    r"return \w+\(last_hidden_state=hidden_states(?:, \w+=\w+)*\)\n"
)


def _is_one_of(cls: Any, *outlines: str) -> bool:
    written = as_written(cls.forward)[0]
    return any(match_source(written, re.escape(outline)) for outline in outlines)


def is_site(cls: Any) -> bool:
    return _is_one_of(cls, *_SITES)


def is_head(cls: Any) -> bool:
    return _is_one_of(cls, _HEAD)


def is_layer(cls: Any) -> bool:
    """It is attention and an MLP, each with a norm before it and a site around both."""
    return _is_one_of(cls, *_LAYERS)


def is_backbone(cls: Any) -> bool:
    """It hands each layer's result to the next, and the last one's to the head, and reads none of them."""
    return bool(match_source(without_decorators(cls.forward), _BACKBONE))


@constant_when_compiled
def eps_attribute(forward: Any) -> str:
    """Where an RMS norm without a weight keeps its eps. "" for any other `forward`."""
    found = match_source(forward, _NORM)
    return found["eps"] if found else ""
