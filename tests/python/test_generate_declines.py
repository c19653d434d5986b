"""Whatever the captured step would not compute runs the plain loop, and `summary` says why."""

import functools
import re

import pytest
import torch
import transformers as t
import wrappers
from generating import VOCABULARY, assert_near, compare, filled_cache, models, pair_of, seeded_run
from torch import nn
from torch.overrides import BaseTorchFunctionMode
from transformers.models.cohere import modeling_cohere
from transformers.models.qwen3 import modeling_qwen3 as qwen3

import warpwright as ww

# One token is allowed, so that no near tie can part the two models.
FORCED = {
    "max_new_tokens": 2,
    "suppress_tokens": [token for token in range(VOCABULARY) if token != 7],
    "return_dict_in_generate": True,
    "output_logits": True,
}


def assert_declined(pair, reason, **arguments):
    theirs, ours = (seeded_run(model, FORCED | arguments).output for model in pair)
    assert list(ours) == list(theirs)
    assert torch.equal(ours.sequences, theirs.sequences)
    assert_near(torch.stack(ours.logits), torch.stack(theirs.logits), pair[0].dtype)
    assert re.search(f"plain loop: .*{reason}", ww.summary(pair[1]).splitlines()[0])


class OwnCache(t.DynamicCache):
    pass


def shifted(given):
    return {"position_ids": given["attention_mask"].cumsum(1) + 5}


@pytest.mark.parametrize(
    ("reason", "arguments"),
    [
        ("output_hidden_states", {"output_hidden_states": True}),
        ("output_attentions", {"output_attentions": True}),
        ("use_cache=False", {"use_cache": False}),
        ("prefill_chunk_size", {"prefill_chunk_size": 2}),
        ("called with is_causal", {"is_causal": True}),
        ("logits_to_keep", {"logits_to_keep": torch.tensor([-1])}),
        ("DynamicCache", {"cache_implementation": "static", "disable_compile": True}),
        ("DynamicCache", {"past_key_values": OwnCache()}),
        ("position_ids", shifted),
        ("not left padding", lambda given: {"attention_mask": given["attention_mask"].flip(1)}),
        ("not left padding", lambda given: {"attention_mask": given["attention_mask"].roll(1, 1)}),
        ("pad token", {"pad_token_id": VOCABULARY}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arguments(pair, given, reason, arguments):
    assert_declined(pair, reason, **given | (arguments(given) if callable(arguments) else arguments))
    compare(*pair, **given, max_new_tokens=1)  # the reason is forgotten, and any hooks it left are idle


def test_caches_that_do_not_fit_the_prompt(pair, given):
    ids, mask = given.values()
    whole = filled_cache(pair[0], given, 4)
    assert_declined(pair, "prompt is empty", **given, past_key_values=whole)
    assert_declined(pair, "does not cover", input_ids=ids[:, 2:], attention_mask=mask, past_key_values=whole)
    for model in pair:  # its cache slides, and its mask does not
        model.config.sliding_window, model.config.layer_types = 3, ["sliding_attention"] * 2
        cache = t.DynamicCache(config=model.config)
        model.config.layer_types = ["full_attention"] * 2
    assert_declined(pair, "DynamicCache", **given, past_key_values=cache)


def test_as_an_assistant(pair, given):
    plain, fast = pair
    output = plain.generate(given["input_ids"][:1], **FORCED | {"max_new_tokens": 4}, assistant_model=fast)
    assert output.sequences[0, 4:].tolist() == [7] * 4
    assert "plain loop: it was called with is_assistant" in ww.summary(fast)


def test_synced_gpus(pair, given, monkeypatch):
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda *_, **__: None)  # this is the only process
    assert_declined(pair, "synced_gpus", **given, synced_gpus=True)


@pytest.mark.hopper
@pytest.mark.filterwarnings("ignore:You are calling .generate")
def test_a_prompt_on_another_device():
    assert_declined(models("cuda"), "model's type and device", input_ids=torch.tensor([[3, 4]]))


def test_modes(pair, given, hopper_or_host):
    with BaseTorchFunctionMode():
        assert_declined(pair, "a mode", **given)
    plain, fast = models(hopper_or_host, dtype=torch.bfloat16)
    with torch.autocast(hopper_or_host, torch.float16):
        assert_declined((plain, fast), "autocast", **given)


def test_beams_and_an_assistant_have_their_own_loops(pair, given):
    one_row = {name: value[:1] for name, value in given.items()}
    for arguments in ({"num_beams": 2}, {"prompt_lookup_num_tokens": 2}):
        theirs, ours = (model.generate(**one_row, **FORCED, **arguments) for model in pair)
        assert_near(ours.logits[0], theirs.logits[0])


@pytest.mark.filterwarnings("ignore:warpwright")
@pytest.mark.parametrize(
    ("reason", "changes"),
    [
        ("float32", {"dtype": torch.float32}),
        ("heads have 32", {"head_dim": 32}),
        ("36 features", {"hidden_size": 36}),
        ("MLP of width 50", {"intermediate_size": 50}),
        ("ReLU", {"hidden_act": "relu"}),
        ("dynamic RoPE", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
        ("not causal", {"family": "gemma3_text", "use_bidirectional_attention": True}),
        ("not causal", {"is_causal": False}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_configs(hopper_or_host, given, reason, changes):
    assert_declined(models(hopper_or_host, **changes), reason, **given)


class Around(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, *arguments, **keywords):
        return self.layer(*arguments, **keywords)


def last(model):
    return model.model.layers[-1]


def doubled(function):
    return functools.wraps(function)(lambda *arguments, **keywords: 2 * function(*arguments, **keywords))


def wrapped(function):
    return functools.wraps(function)(lambda *arguments, **keywords: function(*arguments, **keywords))


def with_dropout(model):
    model.set_attn_implementation("eager")  # whose random numbers do not depend on strides
    last(model.train()).self_attn.attention_dropout = 0.5


def with_checkpointing(model):
    model.train().gradient_checkpointing_enable()


def one_bias(model):
    layer = last(model).self_attn.v_proj
    layer.bias = nn.Parameter(layer.weight[:, 0].detach().clone())


def transposed(model):
    weight = last(model).mlp.up_proj.weight
    weight.data = weight.data.T.contiguous().T


def misaligned(model):
    weight = model.model.norm.weight
    weight.data = nn.functional.pad(weight.data, (1, 0))[1:]


def plain_attribute(model):
    weight = model.lm_head.weight.detach()
    del model.lm_head.weight
    model.lm_head.weight = weight


def swapped(model):
    model.model.layers = model.model.layers[::-1]


def wider_head(model):
    model.lm_head.weight.data = model.lm_head.weight.data.repeat(2, 1)


def own_method(name, part=lambda model: model, wrap=wrapped):
    return lambda model: setattr(part(model), name, wrap(getattr(part(model), name)))


CHANGES = {
    "a hook on a layer": ("Linear has hooks", wrappers.hook),
    "a hook on the model": ("has hooks", lambda model: model.register_forward_pre_hook(lambda *_: None)),
    "a hook on an activation": (
        "no MLP",
        lambda model: last(model).mlp.act_fn.register_forward_hook(lambda _, __, y: -y),
    ),
    "its own forward": ("own forward", own_method("forward", lambda model: model.model.norm, doubled)),
    "its own prefill": ("its own _prefill", own_method("_prefill")),
    "pruned": ("has hooks", wrappers.pruned),
    "parametrized": ("usual Linear", wrappers.weight_norm),
    "offloaded": ("own forward", wrappers.offload),
    "a first layer of another class": (
        "usual DecoderLayer",
        lambda model: model.model.layers.__setitem__(0, Around(model.model.layers[0])),
    ),
    "no norm": ("usual RMSNorm", lambda model: setattr(last(model).self_attn, "q_norm", nn.Identity())),
    "layers swapped": ("reordered", swapped),
    "dropout": ("dropout", with_dropout),
    "checkpointing": ("checkpointing", with_checkpointing),
    "max_norm": ("max_norm", lambda model: setattr(model.model.embed_tokens, "max_norm", 0.5)),
    "one bias": ("only some", one_bias),
    "transposed": ("not a packed tensor", transposed),
    "misaligned": ("not a packed tensor", misaligned),
    "no parameter": ("not a parameter", plain_attribute),
}


@pytest.mark.filterwarnings("ignore:You are calling .generate")
@pytest.mark.parametrize("name", CHANGES)
def test_changed_models(pair, given, name):
    reason, change = CHANGES[name]
    compare(*pair, **given, max_new_tokens=2)  # an engine is ready, and must not be used
    for model in pair:
        change(model)
    assert_declined(pair, reason, **given)


def with_noise(model):
    last(model.train()).mlp.jitter_noise = 0.1


MIXTURE_CHANGES = {
    "a hook on a router": (
        "Router has hooks",
        lambda m: last(m).mlp.gate.register_forward_hook(lambda *_: None),
    ),
    "a hook on experts": (
        "Experts has hooks",
        lambda m: last(m).mlp.experts.register_forward_hook(lambda *_: None),
    ),
    "its own gate": ("another activation", own_method("_apply_gate", lambda m: last(m).mlp.experts, doubled)),
    "parametrized": (
        "usual Experts",
        lambda m: nn.utils.parametrize.register_parametrization(last(m).mlp.experts, "down_proj", nn.Tanh()),
    ),
    "noise": ("noise before its routers", with_noise),
}


@pytest.mark.parametrize("name", MIXTURE_CHANGES)
def test_changed_mixtures(hopper_or_host, given, name):
    reason, change = MIXTURE_CHANGES[name]
    pair = models(hopper_or_host, "mixtral")
    for model in pair:
        model.set_experts_implementation("eager")
        change(model)
    assert_declined(pair, reason, **given)


def test_a_model_that_was_trained_with_checkpointing_is_served_once_it_evaluates(pair, given):
    with_checkpointing(pair[1])
    pair[1].enable_input_require_grads()
    compare(pair[0], pair[1].eval(), **given, max_new_tokens=2)


def test_weights_of_two_types(hopper_or_host, given):
    pair = models(hopper_or_host, "gemma3_text")
    for model in pair:
        model.model.norm.float()
    assert_declined(pair, "differ in type", **given)


def test_a_head_with_more_tokens_than_the_embedding(pair, given):
    for model in pair:
        wider_head(model)
    suppressed = [token for token in range(2 * VOCABULARY) if token != 7]
    assert_declined(pair, "134 tokens", **given, suppress_tokens=suppressed)


def test_a_hook_on_every_module(pair, given):
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert_declined(pair, "every module has a hook", **given)


SDPA, MASKS = t.AttentionInterface._global_mapping, t.AttentionMaskInterface._global_mapping
PATCHES = {
    "a norm": (qwen3.Qwen3RMSNorm, "forward", doubled),
    "an MLP": (qwen3.Qwen3MLP, "forward", doubled),
    "an attention": (qwen3.Qwen3Attention, "forward", wrapped),
    "a layer's call": (qwen3.Qwen3DecoderLayer, "__call__", doubled),
    "every linear layer": (nn.Linear, "forward", doubled),
    "F.linear": (nn.functional, "linear", doubled),
    "SDPA": (nn.functional, "scaled_dot_product_attention", doubled),
    "RoPE": (qwen3, "apply_rotary_pos_emb", wrapped),
    "RoPE's pairs, by Cohere's": (qwen3, "rotate_half", lambda _: modeling_cohere.rotate_half),
    "RoPE, by Cohere's": (qwen3, "apply_rotary_pos_emb", lambda _: modeling_cohere.apply_rotary_pos_emb),
    "the loop": (t.GenerationMixin, "_sample", wrapped),
    "the inputs": (t.GenerationMixin, "prepare_inputs_for_generation", wrapped),
}


@pytest.mark.filterwarnings("ignore:warpwright")
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("name", PATCHES)
def test_code_that_is_patched_before_or_after_accelerate(hopper_or_host, given, monkeypatch, name, when):
    owner, attribute, change = PATCHES[name]
    pair = models(hopper_or_host) if when == "after" else None
    monkeypatch.setattr(owner, attribute, change(getattr(owner, attribute)))
    pair = pair or models(hopper_or_host)
    assert_declined(pair, f"{attribute}.* has been replaced", **given)


@pytest.mark.parametrize("attribute", ["forward", "_prefill"])
def test_a_patch_of_the_accelerated_models_own_class(pair, given, monkeypatch, attribute):
    monkeypatch.setattr(type(pair[1]), attribute, wrapped(getattr(type(pair[1]), attribute)))
    assert_declined(pair, f"{attribute} has been replaced", **given)


@pytest.mark.parametrize("table", [SDPA, MASKS], ids=["attention", "mask"])
def test_a_registered_function(pair, given, monkeypatch, table):
    monkeypatch.setitem(table, "sdpa", wrapped(table["sdpa"]))
    assert_declined(pair, "its attention, sdpa,", **given)


def test_another_family_and_a_subclass(pair, given, hopper_or_host):
    config = t.GPT2Config(
        vocab_size=VOCABULARY, n_embd=32, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=2
    )
    assert_declined(pair_of(config, hopper_or_host), "does not know GPT2LMHeadModel", **given)
    for model in pair:
        ww.restore(model).__class__ = type("Mine", (qwen3.Qwen3ForCausalLM,), {"__module__": __name__})
    ww.accelerate(pair[1])
    assert_declined(pair, "does not know Mine", **given)


@pytest.mark.filterwarnings("ignore:warpwright")
def test_a_model_that_is_not_on_a_hopper_gpu():
    assert_declined(models("cpu"), "not on a Hopper GPU", input_ids=torch.tensor([[3, 4]]))


def test_an_adapter_runs_plainly_until_it_is_merged_and_unloaded(pair, given):
    adapted = []
    for model in pair:
        torch.manual_seed(1)
        adapted.append(wrappers.lora(model).eval())
    assert_declined(adapted, "peft.*Linear", **given)
    for model in adapted:
        model.merge_adapter()
    assert_declined(adapted, "peft.*Linear", **given)
    for model in adapted:
        model.unmerge_adapter()
    compare(*(model.merge_and_unload() for model in adapted), **given)
