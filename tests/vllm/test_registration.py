"""When the plug-in acts, and what it says when it does not."""

import shutil
import subprocess
import sys
from importlib.metadata import entry_points
from types import SimpleNamespace

import host_core
import pytest
import vllm
from checkpoints import rewrite
from loading import ON, configure, error_of, load
from vllm.model_executor.layers.linear import UnquantizedLinearMethod


def assert_left_alone(worker, folder):
    mlp = worker.model.model.layers[0].mlp
    assert type(mlp.gate_up_proj.quant_method) is UnquantizedLinearMethod
    before = host_core.launches()
    assert error_of(worker, folder) < 0.02
    assert host_core.launches() == before


def test_the_entry_point_has_its_name():
    (point,) = entry_points(group="vllm.general_plugins", name="warpwright")
    assert point.value == "_warpwright_vllm:register"


@pytest.mark.parametrize(("imported", "absent"), [("warpwright", "vllm"), ("_warpwright_vllm", "warpwright")])
def test_an_import_brings_no_more(imported, absent):
    subprocess.run(
        [sys.executable, "-c", f"import sys, {imported}; assert {absent!r} not in sys.modules"], check=True
    )


@pytest.mark.parametrize("settings", [{}, {"warpwright": False}, {"another": True}])
def test_it_is_off_unless_asked_even_after_an_engine_that_asked(written, said, settings):
    folder = written("llama bf16")
    load(folder)
    assert_left_alone(load(folder, additional_config=settings), folder)
    assert len(said()) == 1


@pytest.mark.parametrize("value", ["true", 1, None])
def test_a_setting_that_is_not_true_or_false_is_named(written, value):
    with pytest.raises(ValueError, match=f"must be true or false, not {value!r}"):
        load(written("llama bf16"), additional_config={"warpwright": value})


def test_the_setting_is_in_the_key_of_compiled_graphs(written):
    keys = [
        configure(written("llama bf16"), additional_config={"warpwright": on}).compute_hash()
        for on in (0, 0, 1)
    ]
    assert keys[0] == keys[1] != keys[2]


def test_layers_that_are_handed_back_are_in_the_key_of_compiled_graphs(written, tmp_path):
    def key_without(*projections):
        def shrink(tensors):
            for name in projections:
                tensors[f"model.layers.0.mlp.{name}.weight_scale"][0, 0] = 2.0**-125

        folder = shutil.copytree(written("llama int4"), tmp_path / "model", dirs_exist_ok=True)
        return load(rewrite(folder, shrink)).model.model.vllm_config.compute_hash()

    key_without()  # the first engine of a process has another key than the same engine later
    keys = [key_without(), key_without("gate_proj"), key_without("down_proj")]
    assert len(set(keys)) == 3
    assert [key_without(), key_without("gate_proj")] == keys[:2]
    assert ON == {"warpwright": True}


@pytest.mark.parametrize("version", ["0.25.1", "0.26.1", "0.26.0rc1", "dev"])
def test_another_version_gets_one_warning_and_its_own_kernels(written, said, monkeypatch, version):
    monkeypatch.setattr(vllm, "__version__", version)
    folder = written("llama bf16")
    load(folder, additional_config={})
    assert said() == []
    assert_left_alone(load(folder), folder)
    (line,) = said()
    assert f"tested with vLLM 0.26.0, and this is {version}," in line


def test_a_version_without_our_way_in_gets_the_warning(said, monkeypatch):
    import _warpwright_vllm

    monkeypatch.delattr(vllm.config, "get_current_vllm_config_or_none")
    _warpwright_vllm.register.__wrapped__()
    (line,) = said()
    assert line.startswith("warpwright serves nothing")


def test_a_build_for_another_cuda_is_the_same_version(written, said, monkeypatch):
    monkeypatch.setattr(vllm, "__version__", "0.26.0+cu130")
    load(written("llama bf16"))
    assert said()[0].startswith("warpwright serves: linear")


def test_another_gpu_keeps_its_kernels(written, said, monkeypatch):
    monkeypatch.setattr("pretend_hopper.PretendHopper.capability", (8, 0))
    assert_left_alone(load(written("llama bf16")), written("llama bf16"))
    assert said() == ["warpwright serves nothing, and vLLM keeps its own kernels: the GPU is not Hopper"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"dtype": "float32"}, "not bfloat16 or float16"),
        ({"enable_lora": True}, "LoRA is enabled"),
        ({"enable_sleep_mode": True}, "sleep mode is enabled"),
        ({"cpu_offload_gb": 1}, "weights are offloaded"),
    ],
)
def test_an_engine_that_does_not_suit_is_told_why(written, said, options, reason):
    assert_left_alone(load(written("llama bf16"), **options), written("llama bf16"))
    (line,) = said()
    assert line.endswith(reason)


@pytest.mark.parametrize(
    ("name", "options", "left"),
    [
        ("llama bf16", {}, "no linear layers or experts"),
        ("ct-fp8-tensor", {}, "linear (FP8 with static activation scales) x 4"),
        ("llama fp8-block", {"dtype": "float16"}, "linear (FP8 beside float16) x 4"),
        ("llama fp8-row", {"linear_backend": "cutlass"}, "linear (another kernel was asked for) x 4"),
        ("qwen2_moe bf16", {}, "linear (a size that is no multiple of 8) x 1"),
        ("qwen3_moe bf16", {"moe_backend": "triton"}, "experts (another kernel was asked for) x 1"),
    ],
)
def test_the_line_says_what_is_left(written, said, name, options, left):
    load(written(name), **options)
    (line,) = said()
    assert line.endswith(f"Left to vLLM: {left}.")


@pytest.mark.parametrize(("name", "kind"), [("llama bf16", "head"), ("gemma2 bf16", "tied embedding")])
def test_a_head_of_another_type_is_left(written, said, name, kind):
    worker = load(written(name), hf_overrides={"head_dtype": "float32"})
    assert said() == [
        f"warpwright serves: linear (bfloat16) x 4. Left to vLLM: {kind} (head_dtype is float32) x 1."
    ]
    before = host_core.launches()
    worker.logits([3, 5, 7])
    assert host_core.launches() - before == 4


def test_a_pooling_models_embedding_is_left(written, said):
    load(written("gemma2 bf16"), runner="pooling")
    assert said()[0].endswith("Left to vLLM: tied embedding (a pooling model computes no logits) x 1.")


def test_the_first_pipeline_ranks_embedding_is_left(written, said, monkeypatch):
    from warpwright._vllm import adoption

    monkeypatch.setattr(adoption, "get_pp_group", lambda: SimpleNamespace(is_last_rank=False))
    load(written("gemma2 bf16"))
    assert said()[0].endswith("Left to vLLM: tied embedding (another pipeline rank computes the logits) x 1.")


def test_an_embedding_that_is_tied_to_a_head_is_not_counted(written, said):
    load(written("llama bf16"), hf_overrides={"tie_word_embeddings": True})
    assert said()[0].startswith("warpwright serves: linear (bfloat16) x 4; head (bfloat16) x 1.")


def test_a_model_with_nothing_for_us_has_a_line_of_its_own(written, said):
    load(written("ct-fp8-tensor"), hf_overrides={"head_dtype": "float32"})
    assert said(of_eager=True) == [
        "warpwright serves: no linear layers or experts. Left to vLLM: "
        "linear (FP8 with static activation scales) x 4; head (head_dtype is float32) x 1."
    ]
    load(written("llama bf16"))
    assert said()[1].endswith("Left to vLLM: no linear layers or experts.")


@pytest.mark.parametrize("is_eager", [False, True])
def test_an_eager_engine_is_warned(written, said, is_eager):
    load(written("llama bf16"), enforce_eager=is_eager)
    _line, *warnings = said(of_eager=True)
    assert ["--enforce-eager" in warning for warning in warnings] == [True] * is_eager
