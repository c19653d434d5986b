"""Modules whose buffers are a checkpoint's tensors, with the file's names, shapes and types."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from warpwright._checkpoints.formats import Format, Mxfp4, Stored
from warpwright._checkpoints.products import Weight, product
from warpwright._checkpoints.served import ServedExperts, ServedLinear
from warpwright._compat import KeepsBufferTypes

Gate = Callable[[Tensor], Tensor]  # a family's own activation, of gate and up together
STACKED = ("gate_up_proj", "down_proj")


class Quantized(KeepsBufferTypes):
    @abstractmethod
    def weights(self) -> dict[str, Weight]:
        """By how the names of their tensors start."""


class QuantizedLinear(Quantized, nn.Linear):  # PEFT adapts only what is an `nn.Linear`
    def __init__(
        self, form: Format, stored: Stored, n: int, k: int, bias: nn.Parameter | None, dtype: torch.dtype
    ) -> None:
        nn.Module.__init__(self)
        self.format, self.out_features, self.in_features = form, n, k
        self.compute_dtype = dtype  # PEFT gives adapters this type, or else that of `weight`
        self.register_parameter("bias", bias)
        for name, tensor in stored.items():
            self.register_buffer(name, tensor)

    def __getattr__(self, name: str) -> Any:
        """PEFT asks any linear layer's `weight` for its device, so packed codes answer to that name too."""
        return super().__getattr__(self.format.codes_name if name == "weight" else name)

    def weights(self) -> dict[str, Weight]:
        stored = dict(self.named_buffers(recurse=False, remove_duplicate=False))
        return {"": Weight(self.format, stored, self.out_features, self.in_features)}

    def served(self) -> ServedLinear | None:
        """None if PyTorch multiplies it. Its members stay the same objects until the layer is moved or loaded."""
        return None

    def forward(self, input: Tensor) -> Tensor:
        return product(input, self.weights()[""], self.bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, format={self.format}"


class Experts(nn.Module):
    """Stands in for transformers' experts. It reads the routing on the host, and runs them one by one."""

    def __init__(self, count: int, gate: Gate) -> None:
        super().__init__()
        self.num_experts, self.gate = count, gate

    def served(self) -> ServedExperts | None:
        """None if they run one by one. Its members stay the same objects until they are moved or loaded."""
        return None

    @abstractmethod
    def run_expert(self, index: int, x: Tensor) -> Tensor: ...

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        total = torch.zeros_like(hidden_states, dtype=torch.float32)
        for index in top_k_index.unique().tolist():
            if 0 <= index < self.num_experts:  # any other choice is no expert
                is_chosen = top_k_index == index
                tokens = is_chosen.any(1).nonzero()[:, 0]  # each once, so that sums repeat bit for bit
                shares = torch.where(is_chosen, top_k_weights, 0)[tokens].float().sum(1, keepdim=True)
                total.index_add_(0, tokens, self.run_expert(index, hidden_states[tokens]) * shares)
        return total.to(hidden_states.dtype)


class _Expert(nn.ModuleDict):
    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(value, "base_layer"):  # PEFT would train and save it, and never load it again
            raise ValueError(f"a quantised expert's {name} takes no adapter: leave it out of target_modules")
        super().__setattr__(name, value)


class SeparateExperts(Experts):
    """Each expert has its own gate, up and down layers, quantised or not."""

    def __init__(self, experts: Iterable[dict[str, nn.Linear]], gate: Gate) -> None:
        layers = [_Expert(expert) for expert in experts]
        super().__init__(len(layers), gate)
        for index, expert in enumerate(layers):
            self.add_module(str(index), expert)

    def run_expert(self, index: int, x: Tensor) -> Tensor:
        gate, up, down = self.get_submodule(str(index)).children()
        y: Tensor = down(self.gate(torch.cat([gate(x), up(x)], -1)))
        return y


class Mxfp4Experts(Quantized, Experts):
    """gpt-oss's, which its files hold stacked."""

    def __init__(
        self, stored: Stored, shapes: dict[str, tuple[int, int]], biases: dict[str, nn.Parameter], gate: Gate
    ) -> None:
        super().__init__(len(biases[STACKED[0]]), gate)
        self.shapes = shapes  # one expert's (N, K)
        for name, tensor in stored.items():
            self.register_buffer(name, tensor)
        for name, bias in biases.items():
            self.register_parameter(f"{name}_bias", bias)

    def _weight(self, name: str, experts: int | slice) -> Weight:
        stored = {part: self.get_buffer(f"{name}_{part}")[experts] for part in ("blocks", "scales")}
        return Weight(Mxfp4(), stored, *self.shapes[name])

    def weights(self) -> dict[str, Weight]:
        return {f"{name}_": self._weight(name, slice(None)) for name in STACKED}

    def run_expert(self, index: int, x: Tensor) -> Tensor:
        def project(name: str, x: Tensor) -> Tensor:
            return product(x, self._weight(name, index), getattr(self, f"{name}_bias")[index])

        return project(STACKED[1], self.gate(project(STACKED[0], x)))
