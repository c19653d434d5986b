"""Runs a prompt through the layers, and leaves the logits of its last token in the engine.

Each row's tokens are moved to the front, so that padding comes last, where causal attention needs no mask for
it. The kernel that appends to the cache puts them back in their slots.
"""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from warpwright._generate.description import Attention, Tensors
from warpwright._generate.engine import MOST_SHORT_ROWS, Engine, embed
from warpwright._generate.forward import Activations
from warpwright._generate.kv import KvCache
from warpwright._generate.prompt import Prompt

_MOST_SHORT_READS = 1 << 18  # in a short prompt each token reads the cache for itself
_LENGTH_STEP = 64  # longer prompts are padded to this, so that they share plans: ours, and cuDNN's
_MOST_MASKED_QUERIES = 4096  # at a time, which bounds the mask, and spares the keys outside their windows


def _with_sinks(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor, scale: float) -> tuple[Tensor, ...]:
    """Puts a token first whose value is zero, and whose score is each head's sink.

    The heads get 8 more elements, which are zero in all other keys. The new key has 1 / scale there, in two
    parts so that it is not rounded, and each query has its sink.
    """
    size = q.shape[-1]
    q, k, v = (F.pad(x, (0, 8, 1, 0)) for x in (q, k, v))
    q[..., size : size + 2] = sinks[:, None, None]
    rounded = torch.tensor(1 / scale, dtype=k.dtype, device="cpu").item()
    k[:, :, 0, size].fill_(rounded)
    k[:, :, 0, size + 1].fill_(1 / scale - rounded)
    return q, k, v


def _attention(
    q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None, branch: Attention, sinks: Tensor | None
) -> Tensor:
    """Causal, unless `visible` says which keys each query sees."""
    if sinks is not None:
        size, (q, k, v) = q.shape[-1], _with_sinks(q, k, v, sinks, branch.scale)
        visible = None if visible is None else F.pad(visible, (1, 0, 1, 0), value=True)
        return _attention(q, k, v, visible, branch, None)[:, :, 1:, :size]
    if visible is None:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=branch.scale, enable_gqa=True)
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    if not branch.softcap:
        return F.scaled_dot_product_attention(q, k, v, visible, scale=branch.scale)
    scores = (q @ k.mT).mul_(branch.scale / branch.softcap).tanh_().mul_(branch.softcap)
    return scores.masked_fill_(~visible, -torch.inf).softmax(-1) @ v


def _attend(
    tensors: Tensors, kv: KvCache, prompt: Prompt, firsts: Tensor, layer: int, branch: Attention, qkv: Tensor
) -> Tensor:
    """PyTorch's attention."""
    batch, tokens, _, size = qkv.shape
    q, k, v = qkv.transpose(1, 2).split([width // size for width in branch.qkv.widths], 1)
    sinks, past, window = tensors.sinks[layer] if branch.sinks else None, prompt.past, branch.window
    if not past and not branch.softcap and not 0 < window < tokens:
        return _attention(q, k, v, None, branch, sinks).transpose(1, 2).contiguous().view(batch * tokens, -1)

    origin = kv.origins[layer] if past else 0
    if past:
        k, v = kv.slots(layer, origin, past + tokens)
    pieces = []
    for start in range(0, tokens, _MOST_MASKED_QUERIES):
        stop = min(start + _MOST_MASKED_QUERIES, tokens)
        begin, end = max(origin, past + start + 1 - window if window else 0), past + stop
        slots = torch.arange(begin, end, device=q.device)
        own = slots[start - stop :, None]
        visible = slots <= own
        if window:
            visible &= slots > own - window
        if past and any(prompt.firsts):
            visible = visible & (slots >= firsts[:, None, None, None])
        keys, values = (x[:, :, begin - origin : end - origin] for x in (k, v))
        pieces.append(_attention(q[:, :, start:stop], keys, values, visible, branch, sinks).transpose(1, 2))
    return (torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]).contiguous().view(batch * tokens, -1)


def prefill(engine: Engine, tensors: Tensors, kv: KvCache, prompt: Prompt) -> None:
    batch, count = prompt.new.shape[:2]
    tokens = max(2, 1 << (count - 1).bit_length())
    is_short = batch * tokens <= MOST_SHORT_ROWS and batch * tokens * prompt.length <= _MOST_SHORT_READS
    is_short &= not engine.settings.batch_invariant  # the two ways round differently
    if not is_short:
        step = min(_LENGTH_STEP, max(1, tokens // 8))
        tokens = -(-count // step) * step

    firsts = torch.tensor(prompt.firsts, device="cpu")[:, None]
    starts = firsts.clamp(min=prompt.past)
    rows = torch.arange(batch, device="cpu")[:, None]
    sources = rows * count + (starts - prompt.past + torch.arange(tokens, device="cpu")).clamp(max=count - 1)
    lasts = rows * tokens + prompt.length - 1 - starts
    indices = torch.cat([x.flatten() for x in (firsts, starts, lasts, sources)]).to(prompt.new.device)
    firsts, starts, lasts, sources = indices.split([batch, batch, batch, batch * tokens])
    engine.firsts.copy_(firsts)
    engine.lengths.copy_(starts)
    kv.reserve(prompt.past, prompt.past + tokens)

    if is_short:
        forward = engine.short_pass(tokens)
    else:
        forward = engine.new_pass(
            tokens, Activations.allocate(engine.model, batch * tokens, indices, attends=False)
        )
    if prompt.new.dim() == 3:
        torch.index_select(prompt.new.flatten(0, 1), 0, sources, out=forward.hidden)
    else:
        embed(tensors, prompt.new.flatten().index_select(0, sources), forward.hidden)
    if not is_short:
        forward.add_layers(functools.partial(_attend, tensors, kv, prompt, firsts))
    forward.program.run()
    engine.run_head(forward.output.index_select(0, lasts))
    engine.lengths.fill_(prompt.length - 1)  # choosing a token moves them on
    kv.length = prompt.length
