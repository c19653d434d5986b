"""Models with the fused training step give float32's outputs and gradients as closely as plain ones do."""

import copy
import inspect
import io

import pytest
import torch
import training_steps
import transformers
import wrappers
from reference import relative_error
from tiny_models import BF16, FAMILIES, LAYERS, tokens
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from training_steps import ALL, Watching, adapted, assert_trains_alike, forward_passes, step

import warpwright as ww
from warpwright import accelerate

pytestmark = pytest.mark.filterwarnings("ignore:warpwright")
batch, make, passes = training_steps.batch, training_steps.make, training_steps.passes  # fixtures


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
    monkeypatch.setattr(ww._core, "shortcut_linear", lambda *_: None)  # it would find the settings by itself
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
