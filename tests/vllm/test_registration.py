"""When the plug-in acts, and what it says when it does not."""

import subprocess
import sys
from importlib.metadata import entry_points

import host_core
import pretend_hopper
import pytest
import vllm
from loading import configure, error_of, load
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
    monkeypatch.setattr(pretend_hopper.PretendHopper, "capability", (8, 0))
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
