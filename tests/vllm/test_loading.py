"""vLLM loads each format, and our products give its logits."""

import gc
import shutil

import host_core
import pytest
import torch
from checkpoints import rewrite, tensors_in
from expecting import expected
from loading import error_of, held_bytes, load
from reference import relative_error
from vllm.config import set_current_vllm_config
from vllm.model_executor.model_loader.reload import finalize_layerwise_reload, initialize_layerwise_reload

MOST_ERROR = 0.02
DENSE = "linear ({}) x 4; head (bfloat16) x 1"
EXPERTS = "linear ({0}) x 2; linear (bfloat16) x 1; experts ({1}) x 1; head (bfloat16) x 1"
# What each checkpoint's line says is served. Those with one word were written by the format's own library.
SERVED = {
    "llama bf16": DENSE.format("bfloat16"),
    "qwen2 bf16": DENSE.format("bfloat16"),
    "gemma2 bf16": "tied embedding (bfloat16) x 1; linear (bfloat16) x 4",
    "llama fp8-block": DENSE.format("FP8, block scales"),
    "llama fp8-row": DENSE.format("FP8, row scales"),
    "qwen2 fp8-tensor": DENSE.format("FP8, tensor scales"),
    "llama int4": DENSE.format("int4"),
    "qwen2 int4-zeros": DENSE.format("int4"),
    "llama gptq": DENSE.format("int4"),
    "llama gptq-order": DENSE.format("int4"),
    "qwen2 awq": DENSE.format("int4"),
    "ct-fp8-channel": DENSE.format("FP8, row scales"),
    "ct-int4": DENSE.format("int4"),
    "ct-int4-zeros": DENSE.format("int4"),
    "ct-int4-channel": DENSE.format("int4"),
    "gptq": "linear (int4) x 4; head (float16) x 1",
    "awq": "linear (int4) x 4; head (float16) x 1",
    "qwen3_moe bf16": "linear (bfloat16) x 3; experts (bfloat16) x 1; head (bfloat16) x 1",
    "qwen2_moe bf16": "linear (bfloat16) x 5; experts (bfloat16) x 1; head (bfloat16) x 1",
    "gpt_oss bf16": "linear (bfloat16) x 3; experts (bfloat16) x 1; head (bfloat16) x 1",
    "qwen3_moe int4": EXPERTS.format("int4", "int4"),
    "qwen3_moe gptq": EXPERTS.format("int4", "int4"),
    "qwen3_moe awq": EXPERTS.format("int4", "int4"),
    "mxfp4": "linear (bfloat16) x 2; experts (MXFP4) x 1; head (bfloat16) x 1",
}


@pytest.mark.parametrize("name", SERVED)
def test_a_checkpoint_gives_its_logits_and_one_line(written, said, name):
    worker = load(written(name))
    (line,) = said()
    assert line.startswith(f"warpwright serves: {SERVED[name]}. Left to vLLM: ")
    before = host_core.launches()
    assert error_of(worker, written(name)) < MOST_ERROR
    assert host_core.launches() - before >= 5


@pytest.mark.parametrize("form", ["fp8-block", "fp8-row", "fp8-tensor"])
def test_fp8_experts_are_ours_for_few_tokens(written, said, form):
    worker = load(written(f"qwen3_moe {form}"))
    assert "experts (FP8, up to 4 tokens) x 1" in said()[0]
    prompt, logits = expected(written(f"qwen3_moe {form}"))
    torch.testing.assert_close(worker.logits(prompt[:4]).float(), logits[:4], atol=0.05, rtol=0)

    class Reached(Exception):
        pass

    def stock(*_arguments, **_options):
        raise Reached

    worker.model.model.layers[0].mlp.experts.routed_experts.quant_method.moe_kernel.apply = stock
    with pytest.raises(Reached):
        worker.logits(prompt[:5])


def live_bytes():
    gc.collect()
    tensors = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor))
    storages = (
        tensor.untyped_storage() for tensor in tensors if tensor.is_cpu and type(tensor.data) is torch.Tensor
    )
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


@pytest.mark.parametrize(
    "name", ["llama bf16", "llama fp8-block", "llama int4", "qwen2 awq", "qwen3_moe gptq"]
)
def test_no_weight_is_held_twice(written, name):
    stored = sum(tensor.nbytes for tensor in tensors_in(written(name)).values())
    load(written(name))  # vLLM keeps its RoPE tables
    before = live_bytes()
    worker = load(written(name))
    assert 0.9 * stored < held_bytes(worker.model) < 1.2 * stored  # with a padded vocabulary, and RoPE
    assert live_bytes() - before < 1.2 * stored


@pytest.mark.parametrize(
    "name", ["llama bf16", "llama fp8-block", "llama int4", "qwen2 awq", "qwen3_moe int4"]
)
def test_weights_are_loaded_again_into_the_same_memory(written, name):
    worker = load(written(name))
    model = worker.model
    addresses = {key: parameter.data_ptr() for key, parameter in model.named_parameters()}
    for key, parameter in model.named_parameters():
        if "layers" in key:
            parameter.data.zero_()
    assert error_of(worker, written(name)) > 0.5
    with set_current_vllm_config(worker.vllm_config):
        initialize_layerwise_reload(model)
        model.load_weights(tensors_in(written(name)).items())
        finalize_layerwise_reload(model, worker.model_config)
    assert {key: parameter.data_ptr() for key, parameter in model.named_parameters()} == addresses
    assert error_of(worker, written(name)) < MOST_ERROR


def test_a_weight_is_quantised_as_it_loads(written, said):
    worker = load(written("llama bf16"), quantization="fp8")
    assert DENSE.format("FP8, tensor scales") in said()[0]
    assert MOST_ERROR < error_of(worker, written("llama bf16")) < 0.1


def test_scales_that_we_cannot_take_go_back_to_vllm(written, said, tmp_path):
    def shrink(tensors):
        tensors["model.layers.0.mlp.gate_proj.weight_scale"][0, 0] = 2.0**-125

    folder = rewrite(shutil.copytree(written("llama int4"), tmp_path / "tiny"), shrink)
    worker = load(folder)
    assert "leaves model.layers.0.mlp.gate_up_proj to vLLM after all: int4 weight with scales" in said()[1]
    before = host_core.launches()
    logits = worker.logits([3, 5, 7])
    assert host_core.launches() - before == 4
    assert relative_error(logits, load(folder, additional_config={}).logits([3, 5, 7])) < MOST_ERROR
