"""`accelerate` serves transformers' experts and routers, and leaves alone those that compute otherwise."""

import copy
import pickle
from unittest import mock

import peft
import pytest
import torch
import transformers
from reference import relative_error
from tiny_models import BF16, LAYERS, assert_as_accurate, tiny, tokens
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS, batched_mm_experts_forward

import warpwright as ww
from warpwright import _compat
from warpwright._models import products

DEEPSEEK = {
    "n_routed_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "first_k_dense_replace": 0,
    "n_group": 1,
    "topk_group": 1,
    "num_key_value_heads": 4,
    "kv_lora_rank": 16,
    "q_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 8,
}
# Every token chooses every expert, so that no near tie can part two models.
FAMILIES = {
    "mixtral": {},
    "qwen2_moe": {},
    "qwen3_moe": {},
    "gpt_oss": {},
    "deepseek_v2": DEEPSEEK,
    "deepseek_v3": DEEPSEEK,
    "glm4_moe": {"use_qk_norm": True},
    "olmoe": {"pad_token_id": 0},
}
ROUTE_IN_FLOAT32 = ("deepseek_v2", "deepseek_v3", "glm4_moe")


@pytest.fixture
def served(monkeypatch):
    """Counts the calls of `moe`."""
    monkeypatch.setattr(products, "moe", spy := mock.Mock(wraps=products.moe))
    return spy


def pair(family, device, **changes):
    plain = tiny(family, device, **{"experts_implementation": "eager"} | FAMILIES[family] | changes)
    return plain, ww.accelerate(copy.deepcopy(plain))


def experts_of(model):
    return model.model.layers[0].mlp.experts


def gradients(model, ids, **options):
    model.train()(ids, labels=ids, use_cache=False, **options).loss.backward()
    return [parameter.grad for parameter in model.parameters() if parameter.requires_grad]


def assert_trains_as_accurately(fast, plain, ids, **options):
    exact = copy.deepcopy(plain).float()
    for ours, theirs, want in zip(*(gradients(m, ids, **options) for m in (fast, plain, exact)), strict=True):
        assert relative_error(ours, want) < 2 * relative_error(theirs, want) + 0.02


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_in_inference_and_in_training(hopper_or_host, served, family):
    plain, fast = pair(family, hopper_or_host)
    left = [line for line in ww.summary(fast).splitlines()[1:-1] if "left alone" in line]
    router = f"{LAYERS} left alone (not a linear layer): model.layers.*.mlp.gate"
    assert left == [router] * (family in ROUTE_IN_FLOAT32)
    assert_as_accurate(fast, plain, tokens(hopper_or_host))
    assert_trains_as_accurately(fast, plain, tokens(hopper_or_host))
    assert served.call_count == 2 * LAYERS


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
@pytest.mark.parametrize("implementation", ["eager", "grouped_mm", "batched_mm"])
@torch.no_grad()
def test_a_choice_among_experts(hopper_or_host, randn, served, family, implementation):
    plain, fast = map(experts_of, pair(family, hopper_or_host, num_local_experts=5, initializer_range=0.7))
    fast.config._experts_implementation = implementation
    x, shares, chosen = randn(9, 32), randn(9, 2), randn(9, 5).argsort(1)[:, :2]
    got = fast(x, chosen, shares)
    assert served.call_count == 1
    assert relative_error(got, plain.float()(x.float(), chosen, shares.float())) < 0.01


@torch.no_grad()
def test_the_choices_of_other_ranks_add_nothing(hopper_or_host, randn):
    """Under expert parallelism, they name the expert after the last."""
    plain, fast = map(experts_of, pair("mixtral", hopper_or_host))
    x, shares, chosen = (
        randn(3, 32),
        randn(3, 2),
        torch.tensor([[0, 2], [2, 1], [2, 2]], device=hopper_or_host),
    )
    want = plain.float()(x.float(), chosen % 2, shares.float() * (chosen < 2))
    assert relative_error(fast(x, chosen, shares), want) < 0.01


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_the_routers_logits_are_ours_and_reach_the_auxiliary_loss(hopper_or_host, randn, launches, family):
    # With two experts, the gradient of a router's bias is one number, which may be near 0 by chance.
    six = {"num_local_experts" if family == "gpt_oss" else "num_experts": 6, "num_experts_per_tok": 6}
    plain, fast = pair(family, hopper_or_host, router_aux_loss_coef=1.0, **six)
    mlp, before = fast.model.layers[0].mlp, launches()
    (mlp.router if family == "gpt_oss" else mlp.gate)(randn(4, 32))
    assert launches() == before + 1
    ids = tokens(hopper_or_host)
    theirs, ours = (model(ids, output_router_logits=True) for model in (plain, fast))
    assert relative_error(torch.stack(ours.router_logits), torch.stack(theirs.router_logits)) < 0.03
    assert ours.aux_loss.requires_grad
    assert_trains_as_accurately(fast, plain, ids, output_router_logits=True)


def test_a_recomputation_takes_the_route_of_the_forward_pass(hopper_or_host, served):
    _, fast = pair("qwen3_moe", hopper_or_host, attn_implementation="eager")
    fast.train().gradient_checkpointing_enable()
    ids = tokens(hopper_or_host)
    want = gradients(copy.deepcopy(fast), ids)
    served.reset_mock()
    loss = fast(ids, labels=ids, use_cache=False).loss
    with FlopCounterMode(display=False):
        loss.backward()
    assert served.call_count == 2 * LAYERS
    for parameter, gradient in zip(fast.parameters(), want, strict=True):
        assert relative_error(parameter.grad, gradient) < 0.02


@pytest.mark.filterwarnings("ignore:warpwright")
@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_float32_weights_train_under_autocast(hopper_or_host, served, family):
    plain, fast = pair(family, hopper_or_host, dtype=torch.float32)
    ids = tokens(hopper_or_host)
    with torch.autocast(hopper_or_host, BF16):
        loss = fast.train()(ids, labels=ids).loss
    loss.backward()
    assert served.call_count == LAYERS
    for parameter, want in zip(fast.parameters(), gradients(plain, ids), strict=True):
        assert relative_error(parameter.grad, want) < 0.15


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_lora_on_the_experts_and_routers(hopper_or_host, served, family):
    plain = pair(family, hopper_or_host)[0]
    router = "router.weight" if family == "gpt_oss" else "mlp.gate.weight"
    targets = ["experts.gate_up_proj", "experts.down_proj", router]
    config = peft.LoraConfig(
        r=2, lora_alpha=1, target_modules=[], target_parameters=targets, init_lora_weights=False
    )
    plain = peft.get_peft_model(plain, config)
    fast = ww.accelerate(copy.deepcopy(plain))
    assert "left alone (experts" not in ww.summary(fast)
    assert_trains_as_accurately(fast, plain, tokens(hopper_or_host))
    assert served.call_count == LAYERS


def negated(function):
    return lambda *arguments: -function(*arguments)


def own_gate(model, _monkeypatch):
    experts_of(model)._apply_gate = negated(experts_of(model)._apply_gate)


def gate_of_the_class(model, monkeypatch):
    cls = next(cls for cls in type(experts_of(model)).__mro__ if "_apply_gate" in vars(cls))
    monkeypatch.setattr(cls, "_apply_gate", negated(cls._apply_gate))


def narrowed(model, _monkeypatch):
    experts = experts_of(model)
    experts.gate_up_proj.data = experts.gate_up_proj[:, :24].clone()
    experts.down_proj.data = experts.down_proj[..., :12].clone()


def registered(name):
    def change(model, monkeypatch):
        monkeypatch.setitem(ALL_EXPERTS_FUNCTIONS._global_mapping, name, negated(batched_mm_experts_forward))
        model.config._experts_implementation = name

    return change


def own_forward(model, _monkeypatch):
    """As expert parallelism does, where it comes first."""
    experts = experts_of(model)
    cls = next(cls for cls in type(experts).__mro__ if cls.__module__.startswith("transformers"))
    experts.forward = negated(cls.forward.__get__(experts))


@pytest.mark.filterwarnings("ignore:warpwright")
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    ("family", "change", "reason"),
    [
        ("mixtral", own_gate, "experts with another activation"),
        ("mixtral", gate_of_the_class, "experts with"),
        ("gpt_oss", gate_of_the_class, "experts with"),
        (
            "gpt_oss",
            lambda model, _: setattr(experts_of(model), "limit", 0.1),
            "experts with another activation",
        ),
        ("mixtral", lambda model, _: setattr(experts_of(model), "act_fn", nn.Tanh()), "experts with another"),
        ("mixtral", registered("mine"), "experts that run as mine"),
        ("mixtral", registered("batched_mm"), "experts that run as batched_mm"),
        ("mixtral", narrowed, "experts that are not packed in multiples of 8"),
        ("mixtral", own_forward, "has its own forward"),
    ],
)
@torch.no_grad()
def test_experts_that_compute_otherwise_are_left_alone(
    host, monkeypatch, served, when, family, change, reason
):
    model = tiny(family, num_hidden_layers=1, experts_implementation="batched_mm")
    if when == "after":
        ww.accelerate(model)
    change(model, monkeypatch)
    assert f"1 left alone ({reason}" in ww.summary(ww.accelerate(model))
    given = torch.randn(3, 32).to(BF16), torch.tensor([[0, 1]] * 3), torch.rand(3, 2).to(BF16)
    got = experts_of(model)(*given)
    assert not served.called
    assert torch.equal(got, experts_of(ww.restore(model))(*given))


@pytest.mark.filterwarnings("ignore:warpwright")
@pytest.mark.parametrize("family", ["qwen2_moe", "gpt_oss"])
@torch.no_grad()
def test_without_a_hopper_gpu_the_bits_are_pytorchs(family):
    plain, fast = pair(family, "cpu")
    ids = tokens()
    assert torch.equal(fast(ids).logits, plain(ids).logits)
    assert "served only when on a Hopper GPU" in ww.summary(fast)


@torch.no_grad()
def test_a_pickle_stays_served_until_it_is_restored(host, served):
    plain, fast = pair("gpt_oss", "cpu")
    other, ids = pickle.loads(pickle.dumps(fast)), tokens()
    assert torch.equal(other(ids).logits, fast(ids).logits)
    assert served.call_count == 2 * LAYERS
    assert [type(m) for m in ww.restore(other).modules()] == [type(m) for m in plain.modules()]


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
@torch.no_grad()
def test_a_block_compiles_to_one_graph(host, family):
    torch.compiler.reset()
    block, graphs = pair(family, "cpu")[1].model.layers[0].mlp, []
    compiled = torch.compile(
        block, backend=lambda graph, _: graphs.append(graph.code) or graph, fullgraph=True
    )
    x = torch.randn(1, 3, 32).to(BF16)
    torch.testing.assert_close(compiled(x), block(x), rtol=0, atol=0)
    assert "warpwright._moe" in graphs[0]
    assert "warpwright.linear" in graphs[0]


def test_the_private_names_mean_what_we_take_them_to():
    experts = experts_of(tiny("mixtral", experts_implementation="eager"))
    cls = type(experts)
    assert _compat.chooses_experts_implementation(cls.forward)
    assert (
        _compat.as_written(cls.forward)[0].__code__.co_filename
        == transformers.models.mixtral.modeling_mixtral.__file__
    )
    assert _compat.experts_implementation(experts) == ("eager", None)
    assert _compat.experts_flags(experts) == (True, True, False, False)
    experts.config._experts_implementation = "batched_mm"
    assert _compat.experts_implementation(experts) == ("batched_mm", batched_mm_experts_forward)
    with mock.patch.object(cls, "_apply_gate", autospec=True, side_effect=cls._apply_gate) as gate:
        experts(torch.ones(1, 32, dtype=BF16), torch.tensor([[0, 1]]), torch.ones(1, 2))
        assert _compat.gate_function(experts) is gate
    assert gate.called
