"""Gives a model on the meta device the modules that a checkpoint's tensors call for."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from warpwright import _compat
from warpwright._checkpoints.formats import Format, Mxfp4, Stored, mismatches
from warpwright._checkpoints.layers import STACKED, Mxfp4Experts, QuantizedLinear, SeparateExperts

# A quantised KV cache's. Ours stays in 16 bits, so they are only saved again.
_CACHE_TENSOR = re.compile(r"(q|k|v|kv|prob|output)_(scale|zero_point)")
_QUANTIZED_TENSOR = re.compile(r"(.*_)?(scale_inv|scales|blocks|qweight|qzeros)|weight_(scale|packed).*")
_EXPERT_LAYER = re.compile(r"(?P<experts>.*experts)\.(?P<layer>\d+\.(?P<name>\w+))")
_EXPERT_NAMES = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))


def names_quantized_tensor(key: str) -> bool:
    return bool(_QUANTIZED_TENSOR.fullmatch(key.rpartition(".")[2]))


def _is_quantized(found: Stored) -> bool:
    is_narrow = "weight" in found and (
        found["weight"].itemsize == 1 or not found["weight"].is_floating_point()
    )
    return is_narrow or any(map(names_quantized_tensor, found))


class _Builder:
    def __init__(self, model: Any, tensors: Stored, formats: Sequence[Format]) -> None:
        self.model, self.formats, self.modules = model, formats, dict(model.named_modules())
        self.found: dict[str, dict[str, Tensor]] = defaultdict(dict)  # by their module's path
        self.cache_tensors: list[tuple[str, str, Tensor]] = []
        self.prefixes: dict[str, str] = {}  # what the file calls each path
        rename = _compat.checkpoint_renamer(model)
        for key, tensor in tensors.items():
            prefix, _, name = key.rpartition(".")
            # Only a name that the unquantised model has is sure to be renamed in full.
            if expert := _EXPERT_LAYER.fullmatch(prefix):
                experts = rename(f"{expert['experts']}.down_proj").rpartition(".")[0]
                path = f"{experts}.{expert['layer']}"
            else:
                path = rename(f"{prefix}.weight").rpartition(".")[0]
            self.prefixes[path] = prefix
            if _CACHE_TENSOR.fullmatch(name):
                self.cache_tensors.append((path, name, tensor))
            else:
                self.found[path][name] = tensor

    def refusal(self, path: str, problem: str) -> ValueError:
        return ValueError(f"the checkpoint's {self.prefixes.get(path, path)}{problem}")

    def linear(self, path: str, n: int, k: int, has_bias: bool) -> nn.Linear:
        found, dtype = dict(self.found.get(path, {})), self.model.dtype
        has_bias |= found.pop("bias", None) is not None  # GPTQ's files give zeros to layers that have none
        if not _is_quantized(found):
            return nn.Linear(k, n, has_bias, device="meta", dtype=dtype)
        if not self.formats:
            raise self.refusal(path, " is quantised, but its config names no format for weights")
        problems = {form: mismatches(form.parts(n, k), found) for form in self.formats}
        form = min(problems, key=lambda form: len(problems[form]))
        if problems[form]:
            raise self.refusal(path, f".{problems[form][0]}")
        bias = nn.Parameter(torch.empty(n, device="meta", dtype=dtype)) if has_bias else None
        return QuantizedLinear(form, found, n, k, bias, dtype)

    def separate_experts(self, path: str, last_name: str) -> nn.Module:
        experts = self.modules[path]
        names = next((names for names in _EXPERT_NAMES if last_name in names), None)
        if names is None or _compat.experts_layout(experts) != "plain":
            raise self.refusal(path, f" are quantised, and warpwright does not know {type(experts).__name__}")
        count, hidden, width = experts.down_proj.shape
        shapes = dict(zip(names, ((width, hidden), (width, hidden), (hidden, width)), strict=True))
        layers = (
            {name: self.linear(f"{path}.{index}.{name}", *shape, False) for name, shape in shapes.items()}
            for index in range(count)
        )
        return SeparateExperts(layers, _compat.take_gate(experts), self.model.dtype)

    def mxfp4_experts(self, path: str) -> nn.Module:
        experts = self.modules[path]
        parts, shapes = {}, {}
        for name in STACKED:
            count, k, n = getattr(experts, name).shape
            shapes[name] = n, k
            for suffix, part in Mxfp4().parts(n, k).items():
                parts[f"{name}_{suffix}"] = part._replace(shapes=((count, *part.shapes[0]),))
        found = {name: tensor for name, tensor in self.found[path].items() if not name.endswith("_bias")}
        if problems := mismatches(parts, found):
            raise self.refusal(path, f".{problems[0]}")
        biases = {name: getattr(experts, f"{name}_bias") for name in STACKED}
        return Mxfp4Experts(found, shapes, biases, _compat.take_gate(experts), self.model.dtype)

    def replacement(self, path: str) -> nn.Module:
        module = self.modules[path]
        tied = self.model.all_tied_weights_keys
        if f"{path}.weight" in (*tied, *tied.values()):
            raise self.refusal(path, " is quantised, but the config ties its weight to another")
        if type(module) is nn.Linear:
            return self.linear(path, module.out_features, module.in_features, module.bias is not None)
        if Mxfp4() in self.formats and _compat.experts_layout(module) == "transposed":
            return self.mxfp4_experts(path)
        raise self.refusal(path, f" is quantised, and warpwright reads no such {type(module).__name__}")

    def build(self) -> bool:
        quantized = [path for path, found in self.found.items() if _is_quantized(found)]
        # What belongs to no module, such as a layer that predicts further tokens, is not loaded.
        for path in quantized:
            if path in self.modules:
                self.model.set_submodule(path, self.replacement(path))
        in_experts = {
            path: match
            for path in self.found
            if path not in self.modules
            and (match := _EXPERT_LAYER.fullmatch(path))
            and match["experts"] in self.modules
        }
        separates = not in_experts.keys().isdisjoint(quantized)
        if separates:  # all of them, since transformers stacks the experts of every layer or of none
            for path, last_name in {match["experts"]: match["name"] for match in in_experts.values()}.items():
                self.model.set_submodule(path, self.separate_experts(path, last_name))
        for path, name, tensor in self.cache_tensors:
            if path in self.modules and not hasattr(module := self.model.get_submodule(path), name):
                module.register_buffer(name, tensor)
        return separates


def fit_to_checkpoint(model: nn.Module, tensors: Stored, formats: Sequence[Format]) -> bool:
    """`tensors` are the files', on the meta device. Returns whether the model's experts are now separate."""
    return _Builder(model, tensors, formats).build()


def left_out(model: nn.Module, tensors: Stored) -> list[str]:
    """The files' tensors that a fitted model has no place for, but for RoPE's, which it computes."""
    state, renamers = model.state_dict(), [_compat.checkpoint_renamer(model, each) for each in (False, True)]
    keys = (key for key in tensors if not key.endswith("inv_freq"))
    return sorted(key for key in keys if not any(rename(key) in state for rename in renamers))
