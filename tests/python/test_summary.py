"""What `summary` and the warning of `accelerate` say."""

import functools

import pytest
import torch
import wrappers
from tiny_models import BF16, LAYERS, tiny, tokens
from torch import nn
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import warpwright as ww

pytestmark = pytest.mark.filterwarnings("error:warpwright")


def layer(rows=8, dtype=BF16):
    return nn.Linear(8, rows, dtype=dtype)


def test_it_says_what_is_left_alone_and_why(host):
    class Doubled(nn.Linear):
        pass

    class Shard(torch.Tensor):
        pass

    model = nn.ModuleDict({name: layer() for name in ("plain", "hooked", "patched", "sharded")})
    model.update({"subclass": Doubled(8, 8, dtype=BF16), "wide": layer(2, torch.float64)})
    model.update({"lora": nn.ModuleDict({"base_layer": layer(48), "a": layer()})})
    model.update({"table": nn.Embedding(99, 8), "conv": nn.Conv1d(8, 8, 1, dtype=BF16), "again": model.plain})
    model.hooked.register_forward_pre_hook(lambda module, inputs: None)
    model.patched.forward = torch.relu
    model.sharded.weight = nn.Parameter(torch.ones(8, 8, dtype=BF16).as_subclass(Shard))
    ww.accelerate(model)["later"] = layer(16)
    *lines, total = ww.summary(model).splitlines()
    assert lines == [
        "3 served: plain, hooked, lora.base_layer",
        "1 left alone (has its own forward): patched",
        "1 left alone (sharded or quantised weight): sharded",
        "1 left alone (subclass Doubled): subclass",
        "1 left alone (float64 weight): wide",
        "1 left alone (part of an adapter): lora.a",
        "1 left alone (not a linear layer): conv",
        "1 left alone (not accelerated): later",
    ]
    assert total.startswith("50% of the weight bytes are served; 12.5% left alone (not accelerated), ")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda module: functools.partial(type(module).forward, module),
        lambda module: functools.partial(lambda forward, x: -forward(x), module.forward),
        lambda module: (lambda forward: lambda x: forward(module, x))(type(module).forward),
    ],
    ids=["partial", "argument", "closure"],
)
def test_a_layer_is_served_through_a_wrapper_on_its_instance(host, wrap):
    module, before = ww.accelerate(layer()), host.launches()
    module.forward = wrap(module)
    module(torch.ones(8, dtype=BF16))
    assert host.launches() == before + 1
    assert ww.summary(module).startswith("1 served")


def test_a_dense_model_is_served_whole(device):
    assert ww.summary(ww.accelerate(tiny(device=device))).endswith("\n100% of the weight bytes are served")


def test_experts_are_named_and_counted(host):
    model = tiny("mixtral", num_local_experts=8, hidden_act="tanh")
    sizes = {name: p.numel() for name, p in model.named_parameters() if p.dim() > 1 and "embed" not in name}
    share = sum(size for name, size in sizes.items() if "experts" in name) / sum(sizes.values())
    with pytest.warns(UserWarning, match=rf"{share:.1%} left alone \(experts with another") as heard:
        ww.accelerate(model)
    assert [warning.filename for warning in heard] == [__file__]
    assert f"{LAYERS} left alone (experts with another activation): model.layers.*.mlp.experts" in ww.summary(
        model
    )


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (
            lambda: layer(dtype=torch.float32),
            "100% served only when training its float32 weights under autocast",
        ),
        (lambda: layer().to("meta"), "100% served only when on a Hopper GPU"),
        (
            lambda: nn.MultiheadAttention(8, 1),
            r"75% left alone \(not a linear layer\), 25% left alone \(subclass",
        ),
        (lambda: nn.LazyLinear(8), "no linear layers with weights"),
        (nn.ReLU, "no linear layers"),
    ],
)
def test_the_warning_gives_the_reason(host, make, reason):
    with pytest.warns(UserWarning, match=f"warpwright: 0% of the weight bytes are served.*{reason}"):
        ww.accelerate(make())


def test_a_model_on_the_cpu_is_not_called_served():
    with pytest.warns(UserWarning, match="only when on a Hopper GPU"):
        assert ww.summary(ww.accelerate(layer())).startswith("1 served only when on a Hopper GPU: the model")


def test_a_fusion_is_listed_only_while_it_runs(host):
    fast = ww.accelerate(tiny())
    with fast.model.layers[0].self_attn.k_proj.register_forward_hook(lambda *_: None):
        assert "1 q, k and v fused" in ww.summary(fast)
    assert "2 q, k and v fused" in ww.summary(fast)
    assert ww.summary(wrappers.lora(fast)).count("fused") == 1  # the layer itself, for training


@torch.no_grad()
def test_fsdp2_is_read_as_it_calls_the_layers(device, launches):
    fast = ww.accelerate(wrappers.shard(tiny(device=device, dtype=torch.float32), param_dtype=BF16))
    assert ww.summary(fast).endswith("\n100% of the weight bytes are served")
    before = launches()
    fast(tokens(device))
    assert launches() - before == 4 * LAYERS + 1


def test_a_tensor_parallel_weight_is_not_called_served(host):
    model, before = ww.accelerate(nn.Sequential(layer())), host.launches()
    parallelize_module(model, wrappers.mesh("cpu"), {"0": ColwiseParallel()})
    model(torch.ones(2, 8, dtype=BF16))
    assert host.launches() == before
    assert ww.summary(model).startswith("1 left alone (sharded or quantised weight): 0\n0% ")
