"""Writes a model's forward pass into a program of launches."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from warpwright import _core
from warpwright._generate.description import Attention, Description, Experts, Linear, Mlp, Norm

# Gives attention's output for a layer, from q, k and v that have been rotated and appended to the cache.
Attend = Callable[[int, Attention, Tensor], Tensor]


class Addresses(NamedTuple):
    """Of an engine's small tensors."""

    table: int
    lengths: int
    firsts: int
    biases: int
    frequencies: int


def _pitch(width: int) -> int:
    """Of rows that start on 16 bytes."""
    return -(-width // 8) * 8


def _inner_width(branch: Attention | Mlp | Experts, hidden: int) -> int:
    if isinstance(branch, Attention):
        return sum(branch.qkv.widths)
    if isinstance(branch, Mlp):
        return branch.gate_up.widths[0]
    return _pitch(sum(branch.router.widths)) + (
        hidden + branch.shared.gate_up.widths[0] if branch.shared else 0
    )


class Activations(NamedTuple):
    """Flat tensors, which each pass views with its own number of rows."""

    hidden: Tensor
    normed: Tensor
    wide: Tensor  # q, k and v, or the gated activation; or a shared expert's, its output and the logits
    attended: Tensor

    @staticmethod
    def allocate(model: Description, rows: int, like: Tensor, *, attends: bool = True) -> "Activations":
        wide = max(_inner_width(block.branch, model.hidden) for block in model.blocks)
        widths = model.hidden, model.hidden, wide, model.heads * model.head_size * attends
        return Activations(*(like.new_empty(rows * width, dtype=model.dtype) for width in widths))


class ForwardPass:
    """`batch` sequences of `tokens` new ones each, whose embeddings are in `hidden` when the program runs."""

    def __init__(
        self,
        model: Description,
        addresses: Addresses,
        program: _core.Program,
        room: Activations,
        batch: int,
        tokens: int,
    ) -> None:
        self._model, self._addresses, self._room = model, addresses, room
        self._batch, self._tokens = batch, tokens
        self._views: dict[tuple[int, int, int], Tensor] = {}
        self.program = program
        self.hidden, self._normed = (
            self._rows(room.hidden, model.hidden),
            self._rows(room.normed, model.hidden),
        )
        # Where branches' outputs are normalised, that kernel also applies the norm that follows.
        self._is_normed_ahead = model.blocks[-1].after is not None
        self.output = self._normed if self._is_normed_ahead else self.hidden

    def _rows(self, flat: Tensor, width: int, after: int = 0) -> Tensor:
        """A matrix that follows others whose widths add up to `after`."""
        key, rows = (id(flat), width, after), self._batch * self._tokens
        if key not in self._views:
            self._views[key] = flat[rows * after : rows * (after + width)].view(-1, width)
        return self._views[key]

    def _linear(
        self,
        x: Tensor,
        layer: Linear,
        out: Tensor,
        norm: Norm | None = None,
        activation: str = "none",
        keeps: bool = False,
    ) -> Tensor:
        bias = layer.bias if layer.joined_bias is None else self._addresses.biases + 2 * layer.joined_bias
        adds = out is self.hidden
        self.program.linear(
            x,
            layer.weights,
            layer.format,
            layer.order,
            bias,
            out,
            activation,
            adds,
            norm,
            self._normed,
            keeps,
        )
        return out

    def _gated(self, x: Tensor, norm: Norm | None, mlp: Mlp) -> Tensor:
        out = self._rows(self._room.wide, mlp.gate_up.widths[0])
        return self._linear(x, mlp.gate_up, out, norm, mlp.activation)

    def _add_experts(self, norm: Norm, branch: Experts) -> None:
        x, wide, shared, count = self._normed, self._room.wide, None, sum(branch.router.widths)
        used = branch.shared.gate_up.widths[0] + x.shape[1] if branch.shared else 0
        logits = self._rows(wide, _pitch(count), used)[:, :count]
        self._linear(self.hidden, branch.router, logits, norm, keeps=True)
        if branch.shared:
            gated = self._gated(x, None, branch.shared)
            shared = self._linear(gated, branch.shared.down, self._rows(wide, x.shape[1], gated.shape[1]))
        self.program.experts(
            x,
            logits,
            branch.top,
            branch.normalises,
            branch.gate_up,
            branch.down,
            branch.activation,
            branch.is_transposed,
            shared,
            self.hidden,
        )

    def _attention(
        self, x: Tensor, norm: Norm | None, layer: int, branch: Attention, attend: Attend | None
    ) -> Tensor:
        model, at = self._model, self._addresses
        qkv = self._linear(x, branch.qkv, self._rows(self._room.wide, sum(branch.qkv.widths)), norm)
        qkv = qkv.view(self._batch, self._tokens, -1, model.head_size)
        out = None if attend else self._rows(self._room.attended, branch.qkv.widths[0])
        cache = at.table + 32 * layer, at.lengths, at.firsts
        rope = at.frequencies + 2 * model.head_size * branch.rope, branch.rope_scale
        self.program.attention(
            qkv,
            out,
            model.kv_heads,
            cache,
            rope,
            branch.q_norm,
            branch.k_norm,
            branch.scale,
            branch.softcap,
            branch.window,
            branch.sinks,
        )
        if attend is None:
            return self._rows(self._room.attended, branch.qkv.widths[0])
        self.program.flush()
        return attend(layer, branch, qkv)

    def add_layers(self, attend: Attend | None = None) -> None:
        """With `attend`, the program runs as it is written, and only its last launches are left in it."""
        blocks, layer = self._model.blocks, 0
        x, is_normed = self.hidden, False
        for block, next_norm in zip(
            blocks, [*(block.before for block in blocks[1:]), self._model.norm], strict=True
        ):
            branch, norm = block.branch, None if is_normed else block.before
            if isinstance(branch, Experts):  # no family has both these and norms of the branches' outputs
                self._add_experts(block.before, branch)
                continue
            if isinstance(branch, Mlp):
                inner, last = self._gated(x, norm, branch), branch.down
            else:
                inner, last = self._attention(x, norm, layer, branch, attend), branch.out
                layer += 1
            x, is_normed = (
                self._linear(inner, last, self._normed if block.after else self.hidden),
                bool(block.after),
            )
            if block.after:
                self.program.rms_norm(x, block.after, x, self.hidden, next_norm)

    def add_head(self, logits: Tensor) -> None:
        """From `output`."""
        self._linear(
            self.output, self._model.head, logits, None if self._is_normed_ahead else self._model.norm
        )
