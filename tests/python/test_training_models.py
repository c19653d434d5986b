"""Models with the fused training step give float32's outputs and gradients as closely as plain ones do."""

import copy
import inspect
import io
import statistics
from collections import Counter
from contextlib import nullcontext

import peft
import pytest
import torch
import torch.nn.functional as F
import transformers
import wrappers
from reference import attend_each, relative_error
from tiny_models import BF16, FAMILIES, LAYERS, tiny, tokens
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.utils._python_dispatch import TorchDispatchMode

import warpwright as ww
from warpwright import accelerate

pytestmark = pytest.mark.filterwarnings("ignore:warpwright")
ALL = {"norm": 2 * LAYERS + 1, "rope": LAYERS, "gate": LAYERS, "loss": 1}


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        return operator(*args, **kwargs or {})


@pytest.fixture
def passes(hopper_or_host, monkeypatch):
    """Counts each pass's launches."""
    counts = Counter()

    def counted(name, launch):
        return lambda *given, **named: (counts.update([name]), launch(*given, **named))[1]

    for name in ALL:
        monkeypatch.setattr(
            ww._core, f"training_{name}", counted(name, getattr(ww._core, f"training_{name}"))
        )
    return counts


@pytest.fixture
def make(hopper_or_host):
    def make(family="llama", **changes):
        model = tiny(family, hopper_or_host, **{"head_dim": 16, **changes}).train()
        for name, parameter in model.named_parameters():
            if "norm" in name:
                parameter.data += 0.3 * torch.randn_like(parameter)
        return model

    return make


@pytest.fixture
def batch(hopper_or_host):
    ids = tokens(hopper_or_host, 12)
    return {"input_ids": ids, "labels": ids.masked_fill(ids % 5 == 0, -100), "use_cache": False}


def step(model, batch, autocast=False):
    """The loss, and the logits and gradients by name."""
    model.zero_grad()
    with torch.autocast(batch["input_ids"].device.type, BF16, enabled=autocast):
        output = model(**batch)
    output.loss.backward()
    grads = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    grads = {name: grad.to_local() if hasattr(grad, "to_local") else grad for name, grad in grads.items()}
    return output.loss.item(), grads | ({} if output.logits is None else {"logits": output.logits.detach()})


def assert_trains_alike(plain, batch, fast=None, *, autocast=False, skip=()):
    fast = fast or accelerate(copy.deepcopy(plain))
    exact = copy.deepcopy(plain).float()
    if hasattr(exact, "set_experts_implementation"):
        exact.set_experts_implementation("eager")
    (loss, ours), (_, theirs) = step(fast, batch, autocast), step(plain, batch, autocast)
    exact_loss, wanted = step(exact, batch)
    assert loss == pytest.approx(exact_loss, rel=3e-3)
    assert ours.keys() - skip == theirs.keys() - skip
    ratios = []
    for name in ours.keys() - skip:
        assert ours[name].dtype == theirs[name].dtype, name
        if not (("k_proj" in name or "router" in name) and name.endswith("bias")):  # its terms nearly cancel
            errors = [relative_error(got[name], wanted[name]) + 2e-3 for got in (ours, theirs)]
            ratios.append(errors[0] / errors[1])
            assert ratios[-1] < 3.5, name  # so small a tensor's error is noisy
    assert statistics.geometric_mean(ratios) < 1.6
    return ours


def forward_passes(passes, model, batch):
    passes.clear()
    model(**batch)
    return dict(passes)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("autocast", [False, True])
def test_every_family(make, batch, passes, family, autocast):
    plain = make(family, dtype=torch.float32 if autocast else BF16)
    fast = accelerate(copy.deepcopy(plain))
    assert_trains_alike(plain, batch, fast, autocast=autocast)
    wanted = {
        "gemma2": ALL | {"norm": 4 * LAYERS + 1},
        "gemma3": ALL | {"norm": 4 * LAYERS + 1},
        "glm4_moe": {"norm": ALL["norm"], "gate": LAYERS},  # its RoPE covers a part of each head
        "gemma": {name: ALL[name] for name in ("norm", "rope", "gate")},
    }.get(family, ALL)
    with torch.autocast(batch["input_ids"].device.type, BF16, enabled=autocast):
        assert forward_passes(passes, fast, batch) == wanted


def test_a_later_call_replaces_the_options_and_restore_undoes_all(make, batch, passes):
    model = make("qwen3_moe")
    classes = [type(module) for module in model.modules()]
    accelerate(accelerate(accelerate(model, "fp8", keep_logits=False)))
    assert forward_passes(passes, model, batch) == ALL
    assert model(**batch).logits is not None
    assert "2 layer fused: model.layers.*" in ww.summary(model)
    assert [type(module) for module in ww.restore(model).modules()] == classes
    assert forward_passes(passes, model, batch) == {}


def test_the_options_change_nothing_in_inference(make, batch, passes, launches):
    usual = ww.accelerate(make("qwen3", head_dim=64).eval())
    fast = accelerate(copy.deepcopy(usual), keep_logits=False)
    with torch.no_grad():
        before, logits, between = launches(), fast(**batch).logits, launches()
        assert torch.equal(logits, usual(**batch).logits)
    assert launches() - between == between - before
    assert torch.equal(*(model.generate(batch["input_ids"], max_new_tokens=3) for model in (fast, usual)))
    assert ww.summary(fast).startswith("generate replays a captured step for greedy and sampled decoding\n")
    assert not passes


def test_copies_pickles_and_the_signature(make, batch, passes):
    plain, file = make(), io.BytesIO()
    fast = accelerate(copy.deepcopy(plain), keep_logits=False)
    assert inspect.signature(fast.forward) == inspect.signature(plain.forward)
    assert fast.state_dict().keys() == plain.state_dict().keys()
    torch.save(fast, file)
    for other in (copy.deepcopy(fast), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert forward_passes(passes, other, batch) == ALL
        assert other(**batch).logits is None


@pytest.mark.parametrize("family", ["llama", "gemma2", "qwen3_moe"])
@pytest.mark.parametrize("keep_logits", [True, False])
def test_the_loss_takes_transformers_keywords(make, batch, family, keep_logits):
    extra = {"gemma2": {"final_logit_softcapping": 1.5}, "qwen3_moe": {"output_router_logits": True}}
    plain = make(family, **extra.get(family, {}))
    fast, ids = accelerate(copy.deepcopy(plain), keep_logits=keep_logits), batch["input_ids"]
    for keywords in (
        {},
        {"num_items_in_batch": 7},
        {"num_items_in_batch": torch.tensor(50), "shift_labels": ids.flip(1)},
        {"labels": ids, "ignore_index": int(ids[0, 3])},
    ):
        ours = assert_trains_alike(plain, batch | keywords, fast, skip={"logits"})
        assert ("logits" in ours) == keep_logits


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.eval(),
        lambda model: model.lm_head.register_forward_hook(lambda _, __, logits: logits * 2),
        lambda model: setattr(
            model, "loss_function", lambda logits, *_, **__: logits.float().square().mean()
        ),
    ],
)
def test_logits_stay_where_something_needs_them(make, batch, change):
    plain = make("gemma2", final_logit_softcapping=1.5)
    fast = accelerate(copy.deepcopy(plain), keep_logits=False)
    change(plain), change(fast)
    assert "logits" in assert_trains_alike(plain, batch, fast)


@pytest.mark.parametrize(
    ("mask", "scores_padding", "keywords", "is_dropped"),
    [
        ([1] * 7 + [0] * 5, False, {}, True),
        ([1] * 7 + [0] * 5, False, {"use_cache": True}, True),
        ([1] * 7 + [0] * 5, True, {}, False),
        ([1] * 7 + [0] * 5, False, {"position_ids": [[0, 1, 2, 0, 1, 2, 3, 4, 5, 6, 7, 8]]}, True),
        ([1] * 7 + [0] * 5, False, {"is_causal": False}, False),
        ([0] * 5 + [1] * 7, False, {}, False),
        ([1] * 4 + [0] * 4 + [1] * 4, False, {}, False),
    ],
)
def test_only_padding_that_nothing_sees_loses_its_mask(
    make, batch, monkeypatch, mask, scores_padding, keywords, is_dropped
):
    device, plain, masks = batch["input_ids"].device, make(), []
    mask = torch.tensor([[1] * 12, mask], device=device)
    batch |= {
        name: torch.tensor(value, device=device) if type(value) is list else value
        for name, value in keywords.items()
    }
    batch["attention_mask"] = mask
    batch["labels"] = batch["input_ids"].masked_fill(
        (mask * mask.roll(1, 1) == 0) & (not scores_padding), -100
    )
    fast = accelerate(copy.deepcopy(plain))
    ours = assert_trains_alike(plain, batch, fast, skip={"logits"})
    assert relative_error(ours["logits"][mask == 1], plain(**batch).logits[mask == 1]) < 0.03
    attend = F.scaled_dot_product_attention
    monkeypatch.setattr(
        F,
        "scaled_dot_product_attention",
        lambda *qkv, **rest: (masks.append(rest["attn_mask"]), attend(*qkv, **rest))[1],
    )
    fast(**batch)
    assert [mask is None for mask in masks] == [is_dropped] * LAYERS


@pytest.mark.parametrize(
    ("family", "changes", "keywords", "unmasked"),
    [
        ("qwen3", {}, {}, LAYERS),
        ("llama", {}, {"position_ids": [[3, 4, 5, 0, 0, 1, 2, 9, 10, 11, 12, 13]]}, LAYERS),
        ("llama", {}, {"position_ids": [list(range(12))]}, 0),
        ("llama", {}, {"use_cache": True}, 0),  # transformers then takes them for one sequence
        ("mistral", {"sliding_window": 3}, {}, 0),
        ("gemma3", {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}, {}, 1),
    ],
)
def test_packed_sequences_need_no_mask(make, batch, device, monkeypatch, family, changes, keywords, unmasked):
    calls, attend = [], attend_each if device == "cpu" else ww._compat.attend_packed
    monkeypatch.setattr(ww._compat, "attend_packed", lambda *given: (calls.append(1), attend(*given))[1])
    batch |= {"position_ids": [[0, 1, 2, 3, 4] * 2 + [0, 1], list(range(12))]} | keywords
    batch["position_ids"] = torch.tensor(batch["position_ids"], device=device)
    assert_trains_alike(make(family, **changes), batch)
    assert len(calls) == unmasked


def test_a_hook_may_change_the_mask_of_packed_sequences(make, batch, device):
    plain = make()
    fast = accelerate(copy.deepcopy(plain))
    for model in (plain, fast):
        model.model.layers[0].register_forward_pre_hook(
            lambda _, __, keywords: keywords["attention_mask"].fill_(True).shape and None, with_kwargs=True
        )
    assert_trains_alike(plain, batch | {"position_ids": torch.arange(12, device=device)[None] % 5}, fast)


def test_the_outputs_may_be_changed_before_the_backward_pass(make, batch):
    fast = accelerate(make())
    _, wanted = step(fast, batch)
    fast.zero_grad()
    output = fast(**batch, output_hidden_states=True)
    for tensor in (output.logits, *output.hidden_states[:-1]):
        tensor.detach().zero_()
    output.loss.backward()
    assert all(torch.equal(parameter.grad, wanted[name]) for name, parameter in fast.named_parameters())


@pytest.mark.parametrize("changes", [{"pad_token_id": 3}, {"tie_word_embeddings": True}])
@pytest.mark.parametrize("hooked", [False, True])
def test_the_embedding_s_gradient(make, batch, monkeypatch, changes, hooked):
    calls, launch, plain = [], ww._core.training_embedding, make(**changes)
    monkeypatch.setattr(ww._core, "training_embedding", lambda *given: (calls.append(1), launch(*given)))
    if hooked:
        plain.model.embed_tokens.register_forward_hook(lambda _, __, rows: rows * 2)
    batch["input_ids"] = batch["input_ids"] % 7
    gradient = assert_trains_alike(plain, batch)["model.embed_tokens.weight"]
    assert len(calls) == (not hooked)
    assert bool(gradient[3].any()) != ("pad_token_id" in changes)


def test_a_cache(make, batch):
    plain = make("qwen3")
    fast = accelerate(copy.deepcopy(plain))
    ours, theirs = (model(**batch | {"use_cache": True}).past_key_values.layers[1] for model in (fast, plain))
    assert max(relative_error(ours.keys, theirs.keys), relative_error(ours.values, theirs.values)) < 0.03


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("self_attn", {"rope": 1, "norm": -2}),
        ("self_attn.q_norm", {"rope": 1, "norm": -2}),
        ("self_attn.k_proj", {"rope": 1, "norm": -2}),
        ("self_attn.o_proj", {}),
        ("input_layernorm", {}),
        ("mlp", {"gate": 1}),
        ("mlp.act_fn", {"gate": 1}),
        ("mlp.up_proj", {"gate": 1}),
        ("mlp.down_proj", {}),
    ],
)
def test_a_hook_runs_and_costs_only_its_own_fusion(make, batch, passes, name, lost):
    def halve(_module, _inputs, output):
        return (output[0] * -0.5, *output[1:]) if type(output) is tuple else output * -0.5

    plain = make("qwen3")
    fast = accelerate(copy.deepcopy(plain))
    for model in (plain, fast):
        model.model.layers[0].get_submodule(name).register_forward_hook(halve)
    assert_trains_alike(plain, batch, fast)
    assert forward_passes(passes, fast, batch) == {kind: ALL[kind] - lost.get(kind, 0) for kind in ALL}


@pytest.mark.parametrize(
    ("family", "name", "lost"),
    [
        ("llama", "rotate_half", "rope"),
        ("llama", "apply_rotary_pos_emb", "rope"),
        ("gpt_oss", "_apply_rotary_emb", "rope"),
        ("llama", "LlamaRMSNorm.forward", "norm"),
        ("gemma2", "Gemma2RMSNorm._norm", "norm"),
        ("llama", "nn.functional.cross_entropy", "loss"),
    ],
)
def test_replaced_code_runs(make, batch, passes, monkeypatch, family, name, lost):
    plain = make(family)
    fast = accelerate(copy.deepcopy(plain))
    *path, name = name.split(".")
    owner = inspect.getmodule(plain)
    for part in path:
        owner = getattr(owner, part)
    stock = getattr(owner, name)

    def halved(*arguments, **keywords):
        result = stock(*arguments, **keywords)
        return tuple(part * 0.5 for part in result) if type(result) is tuple else result * 0.5

    monkeypatch.setattr(owner, name, halved)
    assert_trains_alike(plain, batch, fast)
    assert forward_passes(passes, fast, batch).keys() == ALL.keys() - {lost}


def adapted(model, **options):
    config = peft.LoraConfig(**{"r": 8, "target_modules": "all-linear", "init_lora_weights": False} | options)
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target_modules": ["q_proj", "v_proj", "up_proj"], "r": 3, "lora_alpha": 7},
        {"rank_pattern": {"k_proj": 2}, "use_rslora": True, "lora_alpha": 2, "bias": "all"},
    ],
)
def test_lora(make, batch, passes, monkeypatch, before, options):
    base = make("qwen2")
    plain = adapted(copy.deepcopy(base), **options)
    fast = adapted(accelerate(base), **options) if before else accelerate(adapted(base, **options))
    fast.load_state_dict(plain.state_dict())
    assert_trains_alike(plain, batch, fast)
    called = []
    monkeypatch.setattr(peft.tuners.lora.Linear, "_check_forward_args", lambda *_, **__: called.append(1))
    counts = forward_passes(passes, fast, batch)
    assert (counts["rope"], counts["gate"], called) == (LAYERS, LAYERS, [])


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_lora_s_dropout_draws_the_masks_that_peft_would(make, batch, reentrant):
    plain, seen = adapted(make(), lora_dropout=0.3).train(), set()
    if reentrant is not None:
        plain.gradient_checkpointing_enable({"use_reentrant": reentrant})
    for module in plain.modules():
        if type(module) is nn.Dropout:
            module.register_forward_pre_hook(lambda _, inputs: seen.add(inputs[0].dtype))
    results = []
    for model in (accelerate(copy.deepcopy(plain)), plain):
        torch.manual_seed(1)
        results.append(step(model, batch)[1])
    assert max(relative_error(results[0][name], theirs) for name, theirs in results[1].items()) < 0.15
    assert seen == {torch.float32}


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"use_dora": True}, lambda _: None),
        ({"lora_bias": True}, lambda _: None),
        ({}, lambda model: model.base_model.disable_adapter_layers()),
        ({}, lambda model: model.merge_adapter()),
        (
            {},
            lambda model: (
                model.add_adapter("other", model.peft_config["default"]),
                model.base_model.set_adapter(["default", "other"]),
            ),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*lora_bias")
def test_other_states_of_peft_run_its_own_code(make, batch, passes, options, change):
    plain = adapted(make(), **options)
    fast = accelerate(copy.deepcopy(plain))
    for model in (plain, fast):
        torch.manual_seed(1)
        change(model)
        model.get_input_embeddings().requires_grad_()
    assert_trains_alike(plain, batch, fast)
    assert "rope" not in passes


@pytest.mark.parametrize("family", ["llama", "gemma3", "mixtral"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(make, batch, family, reentrant):
    plain = make(family)
    fast = accelerate(copy.deepcopy(plain))
    _, whole = step(fast, batch)
    fast.gradient_checkpointing_enable({"use_reentrant": reentrant})
    ours = assert_trains_alike(plain, batch, fast)
    assert reentrant or all(torch.equal(ours[name], whole[name]) for name in whole)


@pytest.mark.parametrize("lora", [False, True])
def test_a_recomputation_follows_the_forward_pass_and_spares_the_last_product(make, batch, launches, lora):
    fast = accelerate(adapted(make()) if lora else make())
    fast.enable_input_require_grads()
    counts = []
    for _ in range(2):
        before, (_, whole) = launches(), step(fast, batch)
        counts.append(launches() - before)
        fast.gradient_checkpointing_enable()
    assert counts[1] - counts[0] == LAYERS * (11 if lora else 3)
    fast.zero_grad()
    loss = fast(**batch).loss
    with Watching():
        loss.backward()
    grads = {name: p.grad for name, p in fast.named_parameters() if p.requires_grad}
    assert max(relative_error(grad, whole[name]) for name, grad in grads.items()) < 0.05


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("keep_logits", [False, True])
def test_fsdp2(make, batch, passes, before, keep_logits):
    plain = make("qwen3")
    steps = [wrappers.shard_blocks, lambda model: accelerate(model, keep_logits=keep_logits)]
    fast = copy.deepcopy(plain)
    for change in steps[:: -1 if before else 1]:
        fast = change(fast)
    fast.gradient_checkpointing_enable()
    assert ("logits" in assert_trains_alike(plain, batch, fast, skip={"logits"})) == keep_logits
    assert forward_passes(passes, fast, batch) == ALL


def test_later_options_reach_a_forward_that_is_held(make, batch, passes):
    model = accelerate(make(), keep_logits=False)
    held = model.forward  # as Accelerate's mixed precision does
    accelerate(model)
    assert held(**batch).logits is not None
    ww.restore(model)
    assert forward_passes(passes, held, batch) == {}


def test_float32_keeps_its_mask(make, batch):
    plain = make(dtype=torch.float32)
    batch["attention_mask"] = (torch.arange(12, device=plain.device) < 7).expand(2, -1)
    batch["labels"] = batch["labels"].where(batch["attention_mask"], -100)
    assert torch.equal(accelerate(copy.deepcopy(plain))(**batch).logits, plain(**batch).logits)


def test_compiled_autograd_after_an_eager_forward_pass(make, batch):
    torch.compiler.reset()
    fast = accelerate(make(num_hidden_layers=1))
    _, wanted = step(fast, batch)
    fast.zero_grad()
    loss = fast(**batch).loss
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    assert max(relative_error(p.grad, wanted[name]) for name, p in fast.named_parameters()) < 0.05


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("options", [{}, {"precision": "fp8", "keep_logits": False}])
def test_a_graph_replays_a_step_on_new_tokens(make, batch, options):
    fast, graph, ids = (
        accelerate(make(intermediate_size=128), **options),
        torch.cuda.CUDAGraph(),
        batch["input_ids"],
    )
    batch |= {"labels": ids}
    with torch.cuda.stream(torch.cuda.Stream()):
        step(fast, batch)
    torch.cuda.synchronize()
    fast.zero_grad()
    with torch.cuda.graph(graph):
        output = fast(**batch)
        output.loss.backward()
    replayed = {name: parameter.grad for name, parameter in fast.named_parameters()}
    ids.random_(64)
    graph.replay()
    loss, wanted = step(fast, batch)
    assert output.loss.item() == pytest.approx(loss, rel=5e-3)
    assert max(relative_error(grad, wanted[name]) for name, grad in replayed.items()) < 0.15


def test_products_expect_collectives_once_several_ranks_train(make, batch, monkeypatch):
    fast, seen, launch = accelerate(make()), set(), ww._core.linear
    monkeypatch.setattr(ww._settings, "_DEFAULT", ww._settings.Settings())
    monkeypatch.setattr(
        ww._core, "linear", lambda *given: (seen.add(given[6].beside_collectives), launch(*given))[1]
    )
    _, alone = step(fast, batch)
    monkeypatch.setattr(ww._settings, "_rank_count", lambda: 2)
    with torch.no_grad():
        fast(**batch)
    assert seen == {False}
    seen.clear()
    _, among_others = step(fast, batch)
    assert seen == {True}
    assert all(torch.equal(among_others[name], alone[name]) for name in alone)


def test_second_derivatives(make, batch):
    def curvature(model):
        parameters = list(model.parameters())
        first = torch.autograd.grad(model(**batch).loss, parameters, create_graph=True)
        second = torch.autograd.grad(sum(grad.float().square().sum() for grad in first), parameters)
        return torch.cat([each.flatten() for each in second])

    plain = make("qwen3")
    plain.set_attn_implementation("eager")
    theirs, exact = curvature(plain), curvature(copy.deepcopy(plain).float())
    for keep_logits in (True, False):
        ours = curvature(accelerate(copy.deepcopy(plain), keep_logits=keep_logits))
        assert relative_error(ours, exact) < 1.5 * relative_error(theirs, exact)


def test_the_compiler_modes_and_float32_get_pytorch_s_passes(make, batch, passes):
    torch.compiler.reset()
    plain = make(num_hidden_layers=1)
    fast = accelerate(copy.deepcopy(plain))
    with Watching():
        assert_trains_alike(plain, batch, fast)
    assert_trains_alike(plain.float(), batch, copy.deepcopy(fast).float())
    fast.compile(backend="aot_eager", fullgraph=True)
    assert_trains_alike(plain.bfloat16(), batch, fast)
    assert not passes


def test_it_keeps_less_for_the_backward_pass(make, batch):
    def kept_bytes(model):
        storages = {}

        def keep(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            model(**batch)
        for parameter in model.parameters():
            storages.pop(parameter.data_ptr(), None)
        return sum(storage.nbytes() for storage in storages.values())

    plain = make(hidden_size=64, intermediate_size=224, num_key_value_heads=1, vocab_size=256)
    assert kept_bytes(accelerate(copy.deepcopy(plain))) < 0.7 * kept_bytes(plain)


@pytest.mark.parametrize("keep_logits", [True, False])
def test_trainer_with_accumulation_and_clipping(make, passes, device, tmp_path, keep_logits):
    rows = [
        {"input_ids": ids, "labels": ids.masked_fill(ids < 9 * i % 40, -100)}
        for i, ids in enumerate(tokens().repeat(6, 1))
    ]
    arguments = transformers.TrainingArguments(
        tmp_path,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        num_train_epochs=2,
        learning_rate=3e-3,
        bf16=True,
        use_cpu=device == "cpu",
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
    )

    def history(model):
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
        trainer.train()
        steps = [entry[name] for entry in trainer.state.log_history[:-1] for name in ("loss", "grad_norm")]
        return [*steps, trainer.evaluate()["eval_loss"]]

    plain = make(dtype=torch.float32)
    assert history(accelerate(copy.deepcopy(plain), keep_logits=keep_logits)) == pytest.approx(
        history(plain), rel=0.02
    )
    assert passes["loss"] >= 12 and passes["rope"] == 2 * 12 * LAYERS


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("llama", None),
        ("gemma3", None),
        ("qwen2", "autocast"),
        ("qwen3_moe", None),
        ("qwen3", "lora"),
        ("llama", "checkpointed"),
        ("gemma3", "wide"),
        ("llama", "sharded"),
        ("llama", "offloaded"),
        ("llama", "compiled"),
    ],
)
def test_fp8(make, batch, monkeypatch, family, change):
    sizes = (
        {"intermediate_size": 128} if change in ("wide", "checkpointed", "offloaded") else {}
    )  # gates are cast
    plain = make(
        family, initializer_range=0.03, dtype=torch.float32 if change == "autocast" else BF16, **sizes
    )
    plain = adapted(plain, lora_alpha=1) if change == "lora" else plain
    fast, products, scaled = accelerate(copy.deepcopy(plain), "fp8"), [], ww._core.scaled_linear
    monkeypatch.setattr(ww._core, "scaled_linear", lambda *given: (products.append(1), scaled(*given))[1])
    if change == "checkpointed":
        fast.gradient_checkpointing_enable()
    if change == "sharded":
        wrappers.shard_blocks(fast)
    if change == "compiled":
        torch.compiler.reset()
        fast.compile(backend="eager")
    packing = torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().contiguous(), lambda x: x)
    with packing if change == "offloaded" else nullcontext():
        loss, ours = step(fast, batch, change == "autocast")
    exact_loss, wanted = step(plain.float(), batch)
    assert loss == pytest.approx(exact_loss, rel=3e-3)
    assert ours.keys() == wanted.keys()
    errors = [relative_error(ours[name], wanted[name]) for name in wanted if not name.endswith("k_proj.bias")]
    assert 0.02 < statistics.median(errors) < 0.15 and max(errors) < 0.35
    # A product and its input's gradient for each group of weights, and a gradient for each weight.
    each_layer = {"lora": 8, "checkpointed": 18}.get(change, 8 if "moe" in family else 15)
    assert len(products) == LAYERS * each_layer - (change == "lora")
    assert "and trained in FP8" in ww.summary(fast)


def test_fp8_is_for_training_alone_and_refuses_what_it_cannot_serve(make, batch):
    usual = accelerate(make())
    fast = accelerate(copy.deepcopy(usual), "fp8")
    with torch.no_grad():
        assert torch.equal(fast(**batch).logits, usual(**batch).logits)
    assert torch.equal(fast.eval()(**batch).logits, usual.eval()(**batch).logits)
    with pytest.raises(ValueError, match="unknown precision 'fp4'; use fp8"):
        accelerate(fast, "fp4")
    assert "in FP8" in ww.summary(fast)
    with pytest.raises(
        ValueError, match="needs unquantised decoder layers of a known family, and Linear has none"
    ):
        accelerate(nn.Linear(8, 8), "fp8")


def test_fp8_warns_of_products_that_stay_in_16_bits(make, batch):
    fast = accelerate(make(), "fp8")
    with (
        Watching(),
        pytest.warns(UserWarning, match="leaves some products of a layer in 16"),
    ):
        fast(**batch)
    fast.model.layers[1].mlp.register_forward_hook(lambda *_: None)
    with pytest.warns(UserWarning, match="leaves some products of a layer in 16"):
        fast(**batch)


def test_a_recomputation_keeps_the_precision_of_its_forward_pass(make, batch):
    fast = accelerate(make(), "fp8")
    fast.gradient_checkpointing_enable()
    _, wanted = step(fast, batch)
    fast.zero_grad()
    loss = fast(**batch).loss
    fast.eval()
    loss.backward()
    assert all(torch.equal(parameter.grad, wanted[name]) for name, parameter in fast.named_parameters())


def test_further_outputs_cost_no_fusion_unless_they_are_attention_s(make, batch, passes):
    plain = make("qwen3_moe")
    plain.set_attn_implementation("eager")
    fast = accelerate(copy.deepcopy(plain))
    for name, keyword in (("hidden_states", "output_hidden_states"), ("attentions", "output_attentions")):
        ours, theirs = (model(**batch, **{keyword: True})[name] for model in (fast, plain))
        assert all(relative_error(*pair) < 0.05 for pair in zip(ours, theirs, strict=True))
    assert forward_passes(passes, fast, batch | {"output_router_logits": True}) == ALL


@pytest.mark.parametrize("name", ["mlp", "mlp.experts"])
def test_experts_may_have_a_checkpoint_of_their_own(make, batch, name):
    plain = make("mixtral")
    fast = accelerate(copy.deepcopy(plain))
    for layer in (*fast.model.layers, *plain.model.layers):
        layer.set_submodule(name, checkpoint_wrapper(layer.get_submodule(name)))
    assert_trains_alike(plain, batch, fast)


def test_a_mask_that_other_code_makes_is_kept(make, batch, monkeypatch):
    plain, mask = make(), torch.ones_like(batch["input_ids"])
    mask[1, 6:] = 0

    def both_ways(attention_mask, **_):
        return None if attention_mask is None else attention_mask.bool()[:, None, None].expand(-1, 1, 12, -1)

    monkeypatch.setattr(inspect.getmodule(plain), "create_causal_mask", both_ways)
    assert_trains_alike(
        plain, batch | {"attention_mask": mask, "labels": batch["labels"].where(mask == 1, -100)}
    )


@pytest.mark.parametrize("keep_logits", [True, False])
def test_gemma_3_with_a_vision_tower_and_a_mask_by_position(make, batch, passes, keep_logits):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma3Config(text_config=make("gemma3").config.to_dict(), vision_config=vision)
    ids = batch["input_ids"]
    plain = transformers.Gemma3ForConditionalGeneration(config).to(ids.device, BF16).train()
    fast = accelerate(copy.deepcopy(plain), keep_logits=keep_logits)
    ours, theirs = (model(ids, None, torch.ones_like(ids), labels=ids) for model in (fast, plain))
    assert ours.loss.item() == pytest.approx(theirs.loss.item(), rel=5e-3)
    assert (passes["loss"], ours.logits is not None) == (1, keep_logits)
