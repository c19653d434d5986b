"""Every private name of PyTorch or transformers that the package uses. Each has a test of its own."""

import ctypes
import inspect
import re
import sys
import traceback
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import CellType, FunctionType
from typing import Any, TypeVar

import torch
from torch import _C, _compile, nn
from torch._C import (
    _are_functorch_transforms_active,
    _current_graph_task_id,
    _is_fwd_grad_enabled,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._C._autograd import _get_sequence_nr, _top_saved_tensors_default_hooks
from torch.autograd import Function, forward_ad, profiler
from torch.compiler import is_dynamo_compiling
from torch.nn.modules.module import Module, _has_any_global_hook
from torch.utils import checkpoint
from torch.utils._device import DeviceContext

_Function = TypeVar("_Function", bound=Callable[..., Any])

is_any_autocast_enabled = _C._is_any_autocast_enabled
is_zero_tensor = _C.TensorBase._is_zerotensor
never_compiled = _compile._disable_dynamo  # unlike `torch.compiler.disable`, it imports nothing until called
is_batched = _C._functorch.is_legacy_batchedtensor  # as `is_grads_batched` makes gradients
assert_on_device = torch._assert_async
profiler_event = _C._profiler._RecordFunctionFast
without_dispatch_modes = _C._DisableTorchDispatch


def allocator(is_cuda: bool) -> tuple[Callable[..., torch.Tensor], Callable[[], int]]:
    """For the binding: Inductor's `empty_strided`, which skips the dispatcher, and the device it uses."""
    guards: Any = _C._dynamo.guards
    if is_cuda:
        return guards._empty_strided_cuda, _C._cuda_getDevice
    return guards._empty_strided_cpu, lambda: 0


def is_profiling() -> bool:
    return profiler._is_profiler_enabled


def in_backward() -> bool:
    return _current_graph_task_id() != -1


def cached_cast(weight: torch.Tensor) -> torch.Tensor:
    """The cast that autocast keeps of a CUDA tensor. Only an operator gets it, and this one just views it."""
    view: torch.Tensor = _C._VariableFunctions.einsum("...", (weight,))  # type: ignore[attr-defined]
    return view if view._base is None else view._base


def in_transform() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_watched() -> bool:
    """Whether a compiler, tracer, mode or transform needs to see each operator."""
    return (
        is_dynamo_compiling()
        or _is_torch_function_mode_enabled()
        or _len_torch_dispatch_stack() > 0
        or _is_tracing()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


# For the binding's shortcuts: what `is_watched`, `is_profiling` and `in_backward` ask, bar the compiler. Each
# function runs no Python, and comes with the object that it returns while its answer is no.
IDLE_PROBES = (
    (_is_torch_function_mode_enabled, False),
    (_len_torch_dispatch_stack, 0),
    (_is_tracing, False),
    (_are_functorch_transforms_active, False),
    (partial(getattr, forward_ad, "_current_level"), -1),
    (partial(getattr, profiler, "_is_profiler_enabled"), False),
    (_current_graph_task_id, -1),
)


def below_autograd(overload: Any, keys: Any, *arguments: Any) -> Any:
    """Carries on with a call that the dispatcher has brought to an operator's autograd kernel."""
    with _C._AutoDispatchBelowAutograd():
        return overload.redispatch(keys & _C._after_autograd_keyset, *arguments)


def plain_apply(function: type[Function]) -> Callable[..., Any]:
    """`function.apply` for plain tensors outside transforms, which need none of its work in Python."""
    apply: Callable[..., Any] = super(Function, function).apply  # type: ignore[misc]
    return apply


def thread_state(key: str, default: Any) -> Any:
    """A value in PyTorch's thread-local state, which autograd carries to the threads of a backward pass."""
    return _C._get_obj_in_tls(key) if _C._is_key_in_tls(key) else default


def set_thread_state(key: str, value: object) -> None:
    # PyTorch 2.11 takes no reference to the object, yet drops one when it is replaced.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    _C._stash_obj_in_tls(key, value)


# Checkpointing. Each checkpoint has an object that lives from its forward pass to its recomputation, and its
# notes are that object's attributes.

Notes = dict[str, Any]
SELECTIVE_MODES = (checkpoint._CachingTorchDispatchMode, checkpoint._CachedTorchDispatchMode)
_FORWARD_HOOK = "_checkpoint_hook.__init__.<locals>.pack_hook"
_RECOMPUTATION_HOOK = "_recomputation_hook.__init__.<locals>.pack_hook"


def recomputation_hook() -> Any:
    """What takes each tensor that a non-reentrant checkpoint saves again, and raises once it has them all."""
    hooks = _top_saved_tensors_default_hooks(False)
    return hooks[0] if hooks and getattr(hooks[0], "__qualname__", "") == _RECOMPUTATION_HOOK else None


def _pack_hooks() -> list[Any]:
    """Innermost first. PyTorch shows only the top of this stack."""
    taken = []
    try:
        while (hooks := _top_saved_tensors_default_hooks(False)) is not None:
            _C._autograd._pop_saved_tensors_default_hooks()
            taken.append(hooks)
    finally:
        for hooks in reversed(taken):
            _C._autograd._push_saved_tensors_default_hooks(*hooks)
    return [pack for pack, _ in taken]


def _enclosed(hook: Any, name: str) -> Any:
    hook = getattr(hook, "__wrapped__", hook)
    return hook.__closure__[hook.__code__.co_freevars.index(name)].cell_contents


def _notes_of(hook: Any) -> tuple[Notes, Notes | None] | None:
    name = getattr(hook, "__qualname__", "")
    if name == _RECOMPUTATION_HOOK:
        return vars(_enclosed(hook, "target_frame_ref")()), vars(hook)
    return (vars(_enclosed(hook, "frame")), None) if name == _FORWARD_HOOK else None


def checkpoint_notes() -> tuple[Notes, Notes | None] | None:
    """Of a checkpoint that takes what is saved now: those that its passes share, and any recomputation's."""
    hooks = _top_saved_tensors_default_hooks(False)
    return _notes_of(hooks[0]) if hooks else None


def may_be_in_checkpoint() -> bool:
    """A quick test that is also true in any backward pass."""
    return (
        _top_saved_tensors_default_hooks(False) is not None
        or _current_graph_task_id() != -1
        or not (_is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    )


def checkpoints() -> tuple[list[Notes], Notes | None]:
    """The non-reentrant checkpoints in their forward pass, and any checkpoint that is being recomputed."""
    running: list[Notes] = []
    for shared, of_recomputation in filter(None, map(_notes_of, _pack_hooks())):
        if of_recomputation is not None:
            return running, shared
        running.append(shared)
    node = _C._current_autograd_node() if _current_graph_task_id() != -1 else None
    return running, vars(node) if hasattr(node, "run_function") else None


def autograd_function_number() -> int | None:
    """Inside an `autograd.Function`'s forward pass: a number that changes when this thread starts another."""
    return None if _is_fwd_grad_enabled() or torch.is_inference_mode_enabled() else _get_sequence_nr()


def reentrant_checkpoints() -> list[Notes]:
    """Those in their forward pass, which shows only on Python's stack."""
    running, frame = [], inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "forward" and frame.f_code.co_varnames[:1] == ("ctx",):
            context = frame.f_locals.get("ctx")
            if hasattr(context, "run_function"):
                running.append(vars(context))
        frame = frame.f_back
    return running


# Modules, and transformers, which is imported only by the calls that use it.


without_function_modes = _C.DisableTorchFunction


def has_mode() -> bool:
    """Whether a dispatch or function mode is at work, other than the one that sets a default device."""
    if not is_dynamo_compiling() and _len_torch_dispatch_stack() > 0:  # nothing is compiled under one
        return True
    return any(type(mode) is not DeviceContext for mode in torch.overrides._get_current_function_mode_stack())


def needs_stock_operators() -> bool:
    """`is_watched`, except that a default device does not count."""
    return is_dynamo_compiling() or in_transform() or has_mode() or _is_tracing()


def is_stock_linear() -> bool:
    """Whether `F.linear` is still PyTorch's. DeepSpeed replaces it, for one."""
    return nn.functional.linear is _C._nn.linear


def constant_when_compiled(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, which would import the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


_CAPTURING_HOME = "transformers.utils.output_capturing"


@constant_when_compiled  # the compiler fails in a function whose closure it has read
def _captured_output(hook: Any) -> str:
    return _enclosed(hook, "key") if hook.__globals__.get("__name__") == _CAPTURING_HOME else ""


def _captures_nothing(hook: Any) -> bool:
    """A call that asks for any further output leaves a hook for each kind of them, for good."""
    if type(hook) is not FunctionType or not (output := _captured_output(hook)):
        return False
    return output not in (sys.modules[_CAPTURING_HOME]._active_collector.get() or ())


def calls_only_forward(module: nn.Module, idle_hooks: bool = False) -> bool:
    """Whether calling the module would run its class's `forward` and nothing else, bar any `idle_hooks`."""
    if type(module).__call__ is not Module._wrapped_call_impl:
        return False
    own = module.__dict__  # several times quicker than a module's attributes
    return not (
        (
            own["_forward_hooks"]
            and not (idle_hooks and all(map(_captures_nothing, own["_forward_hooks"].values())))
        )
        or own["_forward_pre_hooks"]
        or own["_backward_hooks"]
        or own["_backward_pre_hooks"]
        or _has_any_global_hook()
        or module._compiled_call_impl is not None
        or "forward" in own
    )


def is_wrapper_class(cls: type) -> bool:
    """Whether FSDP2, `replicate` or a parametrization made this class, over a module's own: its last base."""
    homes = ("torch.nn.utils.parametrize", "torch.distributed.")
    return cls.__module__.startswith(homes) and cls.__name__.endswith(cls.__bases__[-1].__name__)


def fsdp_policy(module: nn.Module) -> Any:
    """The `MixedPrecisionPolicy` of a module that was given to `fully_shard`, or None."""
    state_of = getattr(type(module), "_get_fsdp_state", None)
    return state_of(module)._mp_policy if state_of else None


def execution_device(module: nn.Module) -> torch.device | None:
    """Where Accelerate's offloading moves the module's weights for each call."""
    hook = vars(module).get("_hf_hook")
    devices = [getattr(each, "execution_device", None) for each in getattr(hook, "hooks", [hook])]
    return next((torch.device(device) for device in devices if device is not None), None)


EXPERTS_HOME = "transformers.integrations.moe"

# Each wrapper's name, with its home and the variable that holds what it calls.
_WRAPPERS = {
    "wrapped_func": ("transformers.utils.deprecation", "func"),
    "forward_with_checkpointing": ("transformers.modeling_layers", "forward"),
    "new_forward": ("kernels.", "orig_forward"),
    "forward": (EXPERTS_HOME, "original_forward"),
    "forward_with_fused_loss": ("warpwright.", "stock"),
    "forward_with_signature": ("warpwright.", "adapted"),
}


def as_written(function: Any) -> tuple[Any, frozenset[str]]:
    """A `forward` without transformers' own wrappers, and the deprecated keywords that they catch."""
    if type(function) is FunctionType and function.__code__.co_name in _WRAPPERS:
        home, held = _WRAPPERS[function.__code__.co_name]
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if function.__globals__.get("__name__", "").startswith(home) and held in cells:
            written, keywords = as_written(cells[held].cell_contents)
            return written, keywords | ({cells["old_name"].cell_contents} if held == "func" else set())
    return function, frozenset()


def without_decorators(forward: Any) -> Any:
    """A model's `forward` without the decorators of transformers' utilities. None if it has any other."""
    while type(forward) is FunctionType and hasattr(forward, "__wrapped__"):
        if not forward.__globals__.get("__name__", "").startswith("transformers.utils."):
            return None
        forward = forward.__wrapped__
    return forward


def redecorated(forward: Any, change: Callable[[Any], Any]) -> Any:
    """Copies of those decorators around `change(without_decorators(forward))`."""
    if (inner := getattr(forward, "__wrapped__", None)) is None:
        return change(forward)
    cells = tuple(
        CellType(redecorated(inner, change)) if cell.cell_contents is inner else cell
        for cell in forward.__closure__
    )
    return FunctionType(forward.__code__, forward.__globals__, None, None, cells)


@constant_when_compiled
def is_written_as(function: Any, written: Any) -> bool:
    return as_written(function)[0] is written


def _is_sharding(hook: Any) -> bool:
    return getattr(hook, "__module__", "").startswith("torch.distributed.fsdp._fully_shard.")


def _checkpoints_as_usual(module: Any) -> bool:
    """Whether transformers gave the layer its checkpointing function. Another may expect one tensor."""
    function = module._gradient_checkpointing_func
    function = function.func if isinstance(function, partial) else function
    return (
        function is checkpoint.checkpoint
        or getattr(function, "__module__", "") == "transformers.modeling_utils"
    )


def passes_tensors_on(module: nn.Module) -> bool:
    """Whether a call at most shards, checkpoints or compiles around `forward`, whatever tensors it passes."""
    own = module.__dict__
    return (
        type(module).__call__.__module__ in ("torch.nn.modules.module", "transformers.modeling_layers")
        and (not own.get("gradient_checkpointing") or _checkpoints_as_usual(module))
        and all(map(_is_sharding, own["_forward_pre_hooks"].values()))
        and all(_is_sharding(hook) or _captures_nothing(hook) for hook in own["_forward_hooks"].values())
        and not (own["_backward_hooks"] or own["_backward_pre_hooks"] or _has_any_global_hook())
        and "forward" not in own
    )


def is_hub_function(function: Any) -> bool:
    """Whether this is one of transformers' functions, as the `kernels` package wraps it to be exchanged."""
    cls = type(function)
    return hasattr(cls, "kernel_layer_name") and cls.__module__.startswith(("transformers.", "kernels."))


def unwrapped_hub_function(function: Any) -> Any:
    """What such a function calls, if it is bare. Any other is given back."""
    if not is_hub_function(function):
        return function
    called = inspect.getclosurevars(type(function).forward).nonlocals.get("func")
    return called if calls_only_forward(function) else None


def inner_norm(cls: type) -> Any:
    """The method that Gemma's norms call."""
    return getattr(cls, "_norm", None)


def lora_input(layer: Any, x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """What a layer of PEFT's gives to the dropout of an adapter of that type."""
    cast: torch.Tensor = layer._cast_input_dtype(x, dtype)
    return cast


def has_own_inner_norm(module: nn.Module) -> bool:
    return "_norm" in vars(module)


def is_kernelized(module: nn.Module) -> bool:
    """Whether `kernels.kernelize` has been at the functions that the module calls, such as its RoPE."""
    return any("forward" in vars(function) for function in getattr(module, "_kernel_funcs", {}).values())


def rope_function(cls: type) -> Any:
    """The function with which one of transformers' attention classes rotates its q and k."""
    return sys.modules[cls.__module__].apply_rotary_pos_emb


def with_globals(forward: Any, names: dict[str, Any]) -> Any:
    """A copy that sees these globals in place of its module's, under any decorators that it has."""

    def change(inner: Any) -> Any:
        copy = FunctionType(
            inner.__code__, inner.__globals__ | names, None, inner.__defaults__, inner.__closure__
        )
        copy.__kwdefaults__ = inner.__kwdefaults__
        return copy

    return redecorated(forward, change)


def with_sdpa(cls: type, stand_in: Callable[..., Any]) -> dict[str, Any]:
    """Globals under which an attention class calls `stand_in`, with its function for SDPA first."""
    stock = sys.modules[cls.__module__].ALL_ATTENTION_FUNCTIONS
    table = type(stock)()
    table.update(stock, sdpa=partial(stand_in, stock["sdpa"]))
    return {"ALL_ATTENTION_FUNCTIONS": table}


def attend_packed(*arguments: Any) -> Any:
    """Causal attention within sequences. Takes q, k and v as (tokens, heads, size), then the rest."""
    *heads, starts, longest, scale = arguments
    flash = torch.ops.aten._flash_attention_forward
    return flash(*heads, starts, starts, longest, longest, 0.0, True, False, scale=scale)[0]


def version_of(tensor: torch.Tensor) -> int:
    return tensor._version


def attention_function(cls: type, config: Any) -> Any:
    """The function to which one of transformers' attention classes hands its q, k and v."""
    home = sys.modules[cls.__module__]
    return home.ALL_ATTENTION_FUNCTIONS.get(config._attn_implementation, home.eager_attention_forward)


def chooses_experts_implementation(forward: Any) -> bool:
    """Whether this wrapper runs either a module's own loop or a function of transformers' usual table."""
    if type(forward) is not FunctionType or forward.__globals__.get("__name__") != EXPERTS_HOME:
        return False
    table = inspect.getclosurevars(forward).nonlocals.get("experts_interface")
    return table is sys.modules[EXPERTS_HOME].ALL_EXPERTS_FUNCTIONS


def experts_implementation(experts: Any) -> tuple[str, Any]:
    """Its name, and what it calls in place of the module's own loop: that name, if it is not registered."""
    name = experts.config._experts_implementation or "eager"
    return name, sys.modules[EXPERTS_HOME].ALL_EXPERTS_FUNCTIONS.get(name, None if name == "eager" else name)


def experts_flags(experts: Any) -> tuple[bool, ...]:
    """What those functions take the module's parameters to be."""
    return experts.has_gate, experts.is_concatenated, experts.is_transposed, experts.has_bias


def gate_function_of(cls: type) -> Any:
    """What they call between the two products."""
    return getattr(cls, "_apply_gate", None)


def gate_function(experts: Any) -> Any:
    """The same for a module, or None if it has its own."""
    return None if "_apply_gate" in experts.__dict__ else gate_function_of(type(experts))


# transformers' `generate`.

SAMPLING_LOOP = "_sample"
LOOP_HELPERS = ("_prefill", "prepare_inputs_for_generation", "_update_model_kwargs_for_generation")
COMPUTING_METHODS = ("forward", "_norm")
MODULE_CALL = "_wrapped_call_impl"  # the name of the function that is `nn.Module.__call__`

has_global_hooks: Callable[[], object] = _has_any_global_hook
# Dictionaries by name, which are several times quicker than a module's attributes.
children_of, parameters_of = attrgetter("_modules"), attrgetter("_parameters")


def has_own_method(model: nn.Module, name: str) -> bool:
    """PEFT leaves a model's own bound method in an attribute."""
    return name in vars(model) and vars(model)[name] != getattr(type(model), name).__get__(model)


def _is_idle(hook: Any) -> bool:
    """Those that `output_hidden_states` and `gradient_checkpointing_enable` leave behind."""
    home = getattr(hook, "__module__", "")
    return home == _CAPTURING_HOME or (
        home == "transformers.modeling_utils" and getattr(hook, "__name__", "") == "make_inputs_require_grads"
    )


def is_bare(module: nn.Module) -> bool:
    """Whether the instance adds nothing to its class's forward pass, where no gradient is recorded."""
    own = module.__dict__
    if own["_forward_pre_hooks"] or own.get("_compiled_call_impl") or "forward" in own:
        return False
    return not own["_forward_hooks"] or all(map(_is_idle, own["_forward_hooks"].values()))


def attention_name(config: Any) -> str:
    return config._attn_implementation or "eager"


def mask_function(config: Any) -> Any:
    return sys.modules["transformers.masking_utils"].ALL_MASK_ATTENTION_FUNCTIONS.get(attention_name(config))


def is_stock_cross_entropy() -> bool:
    function = nn.functional.cross_entropy
    return type(function) is FunctionType and function.__globals__ is vars(nn.functional)


def is_stock_sdpa() -> bool:
    return nn.functional.scaled_dot_product_attention is _C._nn.scaled_dot_product_attention


def output_class() -> Any:
    return sys.modules["transformers.generation.utils"].GenerateDecoderOnlyOutput


def cache_keyword() -> str:
    """What the loop's keywords and its result call the cache. Later versions say "cache"."""
    return "cache" if "cache" in output_class().__dataclass_fields__ else "past_key_values"


def mask_length(mask: torch.Tensor | None, config: Any) -> int | None:
    """Later versions drop a mask of ones, and note how long it was."""
    return getattr(config, "_mask_length", None) if mask is None else mask.shape[-1]


def pad_token(config: Any) -> int | None:
    return None if config._pad_token_tensor is None else int(config._pad_token_tensor)


def is_users_cache(cache: Any) -> bool:
    return getattr(cache, "_is_user_defined", False)


def holds_keys(cache: Any, index: int) -> bool:
    return index < len(cache.layers) and cache.layers[index].get_seq_length() > 0


def kept_window(cache: Any, index: int) -> int:
    """How many slots a sliding layer of the cache keeps, or 0 if the layer keeps all."""
    is_sliding = index < len(cache.layers) and cache.layers[index].is_sliding
    return cache.layers[index].sliding_window - 1 if is_sliding else 0


def plain_cache_length(
    cache: Any, windows: list[int], sizes: tuple[int, int, int], dtype: torch.dtype, device: torch.device
) -> int | None:
    """The slots in a `DynamicCache` with these windows and (batch, heads, head size). None for any other."""
    home = sys.modules["transformers.cache_utils"]
    if type(cache) is not home.DynamicCache or cache.offloading or "update" in vars(cache):
        return None
    if len(cache.layers) < len(windows):  # it has more if the config lists layers that were removed
        return 0 if not cache.layers and cache.layer_class_to_replicate is home.DynamicLayer else None
    length: int = cache.layers[0].get_seq_length()
    for index, (layer, window) in enumerate(zip(cache.layers, windows, strict=False)):
        slides = type(layer) is home.DynamicSlidingWindowLayer and layer.sliding_window == window > 1
        if not (type(layer) is home.DynamicLayer or (slides and not getattr(layer, "record_past", False))):
            return None
        shape = (*sizes[:2], min(length, kept_window(cache, index) or length), sizes[2])
        held = (layer.keys, layer.values) if length else ()
        if layer.get_seq_length() != length or any(
            (type(x), x.shape, x.dtype, x.device) != (torch.Tensor, shape, dtype, device) for x in held
        ):
            return None
    return length


def set_cache_layer(cache: Any, index: int, keys: torch.Tensor, values: torch.Tensor, length: int) -> None:
    if index >= len(cache.layers) or not cache.layers[index].is_initialized:
        cache.update(keys[:, :, :0], values[:, :, :0], index)
    layer = cache.layers[index]
    layer.keys, layer.values = keys, values
    if layer.is_sliding:
        layer.cumulative_length = length


# transformers' loading.


def is_reading_legacy_file() -> bool:
    """`torch.load` then fills the tensors only after it has unpickled everything."""
    reader = torch.serialization._legacy_load.__code__
    return any(frame.f_code is reader for frame, _ in traceback.walk_stack(sys._getframe()))


class KeepsBufferTypes(nn.Module):
    """`to` moves this module's buffers, and never casts them."""

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        own = list(self._buffers.values())

        def without_cast(tensor: torch.Tensor) -> torch.Tensor:
            if (
                any(tensor is buffer for buffer in own)
                and (probe := fn(tensor.new_empty(0))).dtype != tensor.dtype
            ):
                return tensor.to(probe.device)
            return fn(tensor)

        return super()._apply(without_cast, recurse)  # type: ignore[no-untyped-call]


def optional_file(source: Any, name: str, hub_options: dict[str, Any]) -> str | None:
    """The path of a file in a checkpoint's folder or repository, if it has one."""
    path: str | None = sys.modules["transformers.utils.hub"].cached_file(
        source,
        name,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
        **hub_options,
    )
    return path


def safetensors_type(name: str) -> torch.dtype | None:
    types: dict[str, torch.dtype] = sys.modules["transformers.modeling_utils"].str_to_torch_dtype
    return torch.float8_e8m0fnu if name == "F8_E8M0" else types.get(name)


def checkpoint_renamer(model: Any, converts: bool = False) -> Callable[[str], str]:
    """From a file's name for a tensor to the model's: before it is stacked or split, unless `converts`."""
    loading = sys.modules["transformers.core_model_loading"]
    transforms = sys.modules["transformers.conversion_mapping"].get_model_conversion_mapping(model)
    renamings = [each for each in transforms if isinstance(each, loading.WeightRenaming)]
    converters = [each for each in transforms if converts and isinstance(each, loading.WeightConverter)]
    state, prefix = model.state_dict(), model.base_model_prefix
    return lambda key: (
        key if key in state else loading.rename_source_key(key, renamings, converters, prefix, state)[0]
    )


def stacks_experts(transform: Any) -> bool:
    merge = sys.modules["transformers.core_model_loading"].MergeModulelist
    return any(isinstance(operation, merge) for operation in getattr(transform, "operations", ()))


def is_kept_in_float32(model: Any, dtype: torch.dtype) -> Callable[[str], bool]:
    """Whether transformers loads the tensor of that name in float32, where it was asked for `dtype`."""
    patterns = [pattern.replace("*", ".*") for pattern in model._get_dtype_plan(dtype)]
    return lambda name: any(re.search(pattern, name) for pattern in patterns)


def experts_layout(module: nn.Module) -> str | None:
    """It is "plain" for (E, 2I, H) and (E, H, I) with no biases, and "transposed" for gpt-oss's."""
    flags: Any = tuple(
        getattr(module, name, None) for name in ("has_gate", "is_concatenated", "is_transposed", "has_bias")
    )
    layout = {(True, True, False, False): "plain", (True, False, True, True): "transposed"}.get(flags)
    return layout if len(module.state_dict()) == (2 if layout == "plain" else 4) else None


def take_gate(experts: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    """The activation of one of transformers' expert modules, which is left with no parameters."""
    experts._parameters.clear()
    return partial(type(experts)._apply_gate, experts)  # the bound method would not unpickle
