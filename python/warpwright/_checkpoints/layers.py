"""The modules that take the place of quantised linear layers and experts."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from warpwright import _checks
from warpwright._checkpoints.arranging import Repacked, Unserved, column_order, repack, scaled, stack, unstack
from warpwright._checkpoints.formats import Format, FourBit, Fp8, Mxfp4, Stored
from warpwright._checkpoints.products import Weight, product
from warpwright._checkpoints.quantized import Quantized
from warpwright._checkpoints.served import Scaled, ServedExperts, ServedLinear
from warpwright._compat import is_any_autocast_enabled
from warpwright._dispatch import autocast
from warpwright._models.routing import KERNEL_TYPES
from warpwright._ops.fp8_linear import fp8_linear
from warpwright._ops.linear import linear
from warpwright._ops.moe import moe
from warpwright._ops.moe_steps import GATES
from warpwright._packed import STRIP_ROWS, Packed

Gate = Callable[[Tensor], Tensor]  # a family's own activation, of gate and up together
STACKED = ("gate_up_proj", "down_proj")


def _operand(held: Repacked | Scaled) -> Packed | Scaled:
    return held.weight if isinstance(held, Repacked) else held


class QuantizedLinear(Quantized, nn.Linear):  # PEFT adapts only what is an `nn.Linear`
    def __init__(
        self, form: Format, stored: Stored, n: int, k: int, bias: nn.Parameter | None, dtype: torch.dtype
    ) -> None:
        super().__init__(dtype, stored)
        self.format, self.out_features, self.in_features = form, n, k
        self.register_parameter("bias", bias)

    def __getattr__(self, name: str) -> Any:
        """PEFT asks any linear layer's `weight` for its device, so the codes answer to that name too."""
        if name == "weight" and "format" in vars(self):
            name = "packed" if "packed" in self._buffers else self.format.codes_name
        return super().__getattr__(name)

    def weights(self) -> dict[str, Weight]:
        stored = {name: each for name, each in self._buffers.items() if each is not None and name != "packed"}
        stored |= self._dropped() if self._held else {}
        return {"": Weight(self.format, stored, self.out_features, self.in_features)}

    def served(self) -> ServedLinear | None:
        """None if PyTorch multiplies it. The members stay the same objects until it is moved or loaded."""
        if not self._held:
            return None
        held = self._held[0]
        return ServedLinear(_operand(held), held.order if isinstance(held, Repacked) else None, self.bias)

    def _check_arrangeable(self) -> None:
        if obstacle := self.format.obstacle(self.out_features, self.in_features):
            raise Unserved(obstacle)

    def _arrange(self) -> None:
        weight = self.weights()[""]
        form, stored = weight.format, weight.stored
        if isinstance(form, Fp8):
            self.weight = stored["weight"].contiguous()
            self._hold(weight=scaled(form, self.weight, stored[form.scale_name]))
        elif isinstance(form, FourBit):
            self._hold(packed=repack(form, stored, self.compute_dtype, column_order(weight)))
            self.drop_codes()

    def drop_codes(self) -> None:
        for name in self.format.packed_names() if isinstance(self.format, FourBit) else ("weight",):
            delattr(self, name)

    def _dropped(self) -> dict[str, Tensor]:
        held = self._held[0]
        return held.published() if isinstance(held, Repacked) else {}

    def forward(self, input: Tensor) -> Tensor:
        x = autocast(input) if is_any_autocast_enabled() else input
        bias: Tensor | None = self.bias
        if self._held and x.dtype in KERNEL_TYPES:
            held = self._held[0]
            bias = bias if bias is None or bias.dtype is x.dtype else bias.to(x.dtype)
            if isinstance(held, Scaled):
                return fp8_linear(x, *held, bias)
            if not held.weight.unfit[x.dtype]:
                if held.order is not None:
                    _checks.check_depth(x, held.weight.shape)
                    x = x.index_select(-1, held.order)
                return linear(x, held.weight, bias)
        return product(x, self.weights()[""], bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, format={self.format}"


class Experts(Quantized):
    """Stands in for transformers' experts. Unless arranged, they run one by one, and the host routes them."""

    def __init__(self, count: int, gate: Gate, dtype: torch.dtype, stored: Stored) -> None:
        super().__init__(dtype, stored)
        self.num_experts, self.gate = count, gate
        self.activation = self._gate_name()

    def _gate_name(self) -> str | None:
        """The activation of `moe` that gives the same values, over a range that any limit lies in."""
        sizes = torch.logspace(-2, 5, 15, dtype=torch.float64, device="cpu")
        pairs = torch.cartesian_prod(*[torch.cat([-sizes, sizes])] * 2)
        try:
            theirs = self.gate(pairs)
        except RuntimeError:  # it has tensors of its own
            return None
        same = (
            name
            for name, ours in GATES.items()
            if torch.allclose(ours(*pairs.chunk(2, 1)), theirs, 1e-7, 1e-9)
        )
        return next(same, None)

    def _biases(self) -> tuple[Tensor | None, Tensor | None]:
        return None, None

    def served(self) -> ServedExperts | None:
        """None if they run one by one. The members stay the same objects until they are moved or loaded."""
        if not self._held or self.activation is None:
            return None
        return ServedExperts(
            _operand(self._held[0]), _operand(self._held[1]), self.activation, *self._biases()
        )

    @abstractmethod
    def run_expert(self, index: int, x: Tensor) -> Tensor: ...

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        if (served := self.served()) is not None:
            x = hidden_states.to(self.compute_dtype)
            return _run_stacked(served, x, top_k_index, top_k_weights).to(hidden_states.dtype)
        total = torch.zeros_like(hidden_states, dtype=torch.float32)
        for index in top_k_index.unique().tolist():
            if 0 <= index < self.num_experts:  # any other choice is no expert
                is_chosen = top_k_index == index
                tokens = is_chosen.any(1).nonzero()[:, 0]  # each once, so that sums repeat bit for bit
                shares = torch.where(is_chosen, top_k_weights, 0)[tokens].float().sum(1, keepdim=True)
                total.index_add_(0, tokens, self.run_expert(index, hidden_states[tokens]) * shares)
        return total.to(hidden_states.dtype)


def _run_stacked(experts: ServedExperts, x: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
    gate_up, down, activation, gate_up_bias, down_bias = experts
    return moe(
        x,
        gate_up.values if isinstance(gate_up, Scaled) else gate_up,
        down.values if isinstance(down, Scaled) else down,
        chosen,
        shares,
        activation=activation,
        gate_up_bias=gate_up_bias,
        down_bias=down_bias,
        gate_up_scale=gate_up.scales if isinstance(gate_up, Scaled) else None,
        down_scale=down.scales if isinstance(down, Scaled) else None,
    )


class _Expert(nn.ModuleDict):
    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(value, "base_layer"):  # PEFT would train and save it, and never load it again
            raise ValueError(f"a quantised expert's {name} takes no adapter: leave it out of target_modules")
        super().__setattr__(name, value)


class SeparateExperts(Experts):
    """Each expert has its own gate, up and down layers, quantised or not.

    Once they are stacked, the layers keep only their small tensors, and are no longer submodules.
    """

    consequence = "which run one by one"

    def __init__(self, experts: Iterable[dict[str, nn.Linear]], gate: Gate, dtype: torch.dtype) -> None:
        own = [_Expert(expert) for expert in experts]
        super().__init__(len(own), gate, dtype, {})
        self._experts: list[Any] = own
        self._attach()
        for layer in self._quantized_layers():
            layer.is_expert = True

    def _attach(self) -> None:
        for index, expert in enumerate(self._experts):
            self.add_module(str(index), expert)

    def _quantized_layers(self) -> Iterator[QuantizedLinear]:
        return (
            layer
            for expert in self._experts
            for layer in expert.values()
            if isinstance(layer, QuantizedLinear)
        )

    def _stacks(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The layers whose rows make each stack, by their paths."""
        named = [
            (f"{i}.{name}", layer) for i, expert in enumerate(self._experts) for name, layer in expert.items()
        ]
        downs = dict(named[2::3])
        return {path: layer for path, layer in named if path not in downs}, downs

    def weights(self) -> dict[str, Weight]:
        return {}

    def _check_arrangeable(self) -> None:
        for layers in self._stacks():
            first, *others = layers.values()
            if not all(isinstance(layer, QuantizedLinear) for layer in layers.values()):
                raise Unserved("experts that are not all quantised")
            if any(layer.format != first.format for layer in others):
                raise Unserved("experts in mixed formats")
            if obstacle := first.format.obstacle(first.out_features, first.in_features):
                raise Unserved(f"experts, each an {obstacle}")
        if self.activation is None:
            raise Unserved("experts with another activation")
        gate, _, down = self._experts[0].values()
        if isinstance(gate.format, Fp8) != isinstance(down.format, Fp8):
            raise Unserved("experts in mixed formats")
        if gate.out_features % max(gate.format.block[0] if isinstance(gate.format, Fp8) else 0, STRIP_ROWS):
            raise Unserved(f"experts of width {gate.out_features}")  # gate and up would share a block

    def _arrange(self) -> None:
        layers = list(self._quantized_layers())
        biases: list[Tensor] = [layer.bias for layer in layers if layer.bias is not None]
        if biases and torch.cat(biases).any():  # GPTQ's files give zeros to layers that have none
            raise Unserved("experts with biases")
        for layer in layers:
            layer.publish()
        gate_up, down = (
            stack([layer.weights()[""] for layer in part.values()], self.num_experts, self.compute_dtype)
            for part in self._stacks()
        )
        self._hold(gate_up=gate_up, down=down)
        self._modules.clear()
        for layer in layers:
            layer.drop_codes()

    def arrange(self) -> None:
        super().arrange()
        if not self._held:
            for layer in self._quantized_layers():
                layer.arrange()

    def _dropped(self) -> dict[str, Tensor]:
        return {
            f"{path}.{name}": tensor
            for held, layers in zip(self._held, self._stacks(), strict=True)
            for name, tensors in unstack(held, next(iter(layers.values())).out_features).items()
            for path, tensor in zip(layers, tensors.unbind(), strict=True)
        }

    def _take_back(self, dropped: Stored) -> None:
        self._attach()
        super()._take_back(dropped)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for index, expert in enumerate(self._experts if self._held else ()):
            expert.state_dict(destination=destination, prefix=f"{prefix}{index}.", keep_vars=keep_vars)

    def run_expert(self, index: int, x: Tensor) -> Tensor:
        gate, up, down = self._experts[index].children()
        y: Tensor = down(self.gate(torch.cat([gate(x), up(x)], -1)))
        return y


def _gates_first(array: Tensor) -> Tensor:
    """From (E, 2I, ...) whose gates and ups take turns."""
    return torch.unflatten(array, 1, (-1, 2)).transpose(1, 2).flatten(1, 2)


def _interleaved(array: Tensor) -> Tensor:
    return torch.unflatten(array, 1, (2, -1)).transpose(1, 2).flatten(1, 2)


class Mxfp4Experts(Experts):
    """gpt-oss's, which its files hold stacked, with gates and ups in turn. The biases stay as published."""

    def __init__(
        self,
        stored: Stored,
        shapes: dict[str, tuple[int, int]],
        biases: dict[str, nn.Parameter],
        gate: Gate,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(len(biases[STACKED[0]]), gate, dtype, stored)
        self.shapes = shapes  # one expert's (N, K)
        for name, bias in biases.items():
            self.register_parameter(f"{name}_bias", bias)

    def _weight(self, name: str, experts: int | slice) -> Weight:
        stored = {part: self.get_buffer(f"{name}_{part}")[experts] for part in Mxfp4().packed_names()}
        return Weight(Mxfp4(), stored, *self.shapes[name])

    def weights(self) -> dict[str, Weight]:
        return {f"{name}_": self._weight(name, slice(None)) for name in STACKED}

    def _check_arrangeable(self) -> None:
        for shape in self.shapes.values():
            if obstacle := Mxfp4().obstacle(*shape):
                raise Unserved(obstacle)
        if self.activation is None:
            raise Unserved("MXFP4 weight of experts with another activation")

    def _arrange(self) -> None:
        gate_up, down = (weight.stored for weight in self.weights().values())
        self._hold(
            gate_up=repack(Mxfp4(), gate_up, self.compute_dtype, rows=_gates_first),
            down=repack(Mxfp4(), down, self.compute_dtype),
        )
        for name in STACKED:
            for part in Mxfp4().packed_names():
                delattr(self, f"{name}_{part}")
        bias = _gates_first(self.get_parameter("gate_up_proj_bias").detach()).to(self.compute_dtype)
        self.register_buffer("gate_up_bias", bias, persistent=False)

    def _dropped(self) -> dict[str, Tensor]:
        gate_up, down = (held for held in self._held if isinstance(held, Repacked))
        stored = zip(STACKED, (gate_up.published(_interleaved), down.published()), strict=True)
        return {f"{name}_{part}": tensor for name, parts in stored for part, tensor in parts.items()}

    def _biases(self) -> tuple[Tensor, Tensor]:
        """The first is copied each time, since nothing tells of every change to a parameter."""
        gate_up, down = (getattr(self, f"{name}_bias").to(self.compute_dtype) for name in STACKED)
        if is_compiling() or torch.is_grad_enabled():
            return _gates_first(gate_up), down
        copied: Any = self.gate_up_bias
        with torch.inference_mode():  # in which any tensor may be written
            copied.view(self.num_experts, 2, -1).copy_(gate_up.view(self.num_experts, -1, 2).mT)
        return copied, down

    def run_expert(self, index: int, x: Tensor) -> Tensor:
        def project(name: str, x: Tensor) -> Tensor:
            return product(x, self._weight(name, index), getattr(self, f"{name}_bias")[index])

        return project(STACKED[1], self.gate(project(STACKED[0], x)))
