"""What `from_pretrained` makes of each family, and what it refuses."""

import json

import pytest
import torch
import transformers
from checkpoints import (
    FIXTURES,
    K_PROJ,
    assert_same_bits,
    block_fp8,
    changed,
    expected,
    load,
    rewrite,
    tensors_in,
)
from reference import relative_error
from tiny_models import tiny, tokens

import warpwright as ww
from warpwright._checkpoints.layers import QuantizedLinear

DEEPSEEK = {
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "n_group": 2,
    "topk_group": 1,
    "moe_intermediate_size": 16,
    "first_k_dense_replace": 1,
}
LATENT = {
    "q_lora_rank": 16,
    "kv_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 8,
}
FAMILIES = {
    "llama": {"hidden_size": 160, "intermediate_size": 272},
    "qwen2": {"tie_word_embeddings": True},
    "gemma3": {},
    "phi3": {"pad_token_id": 0},
    "mixtral": {},
    "qwen2_moe": {},
    "qwen3_moe": {},
    "glm4_moe": DEEPSEEK,
    "deepseek_v3": DEEPSEEK | LATENT | {"num_key_value_heads": 4},
}
pytestmark = pytest.mark.filterwarnings("error:.*are not saved")

EXPERT = "model.layers.1.block_sparse_moe.experts.1.w3"


def assert_same_model(quantized, widened):
    ids = tokens()
    plain = transformers.AutoModelForCausalLM.from_pretrained(widened, dtype=torch.float32)
    assert relative_error(load(quantized, dtype=torch.float32)(ids).logits, plain(ids).logits) < 1e-5


@pytest.fixture
def nothing_is_loaded(monkeypatch):
    """Fails if the checkpoint gets past its trial on the meta device."""
    real = transformers.AutoModelForCausalLM.from_pretrained

    def guarded(*arguments, device_map, **options):
        assert device_map == "meta"
        return real(*arguments, device_map=device_map, **options)

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", guarded)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_computes_and_saves_what_its_checkpoint_holds(family, tmp_path):
    quantized, widened = block_fp8(tiny(family, **FAMILIES[family]), tmp_path)
    assert_same_model(quantized, widened)
    model, stored = load(quantized), tensors_in(quantized)
    held = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
    assert held < 1.02 * sum(tensor.nbytes for tensor in stored.values())
    model.save_pretrained(tmp_path / "saved")
    saved = tensors_in(tmp_path / "saved")
    biases = [key for key in stored if key.endswith("e_score_correction_bias")]  # transformers widens these
    assert_same_bits(saved, stored | {key: stored[key].float() for key in biases})


@pytest.mark.parametrize(
    "pattern", [r"layers\.1\..*w\d\.weight", r"experts\.0\.w2\.weight", r"q_proj\.weight"]
)
def test_the_tensors_say_which_layers_are_quantized(pattern, tmp_path):
    quantized, widened = block_fp8(tiny("mixtral"), tmp_path, pattern)
    assert_same_model(quantized, widened)
    load(quantized).save_pretrained(tmp_path / "saved")
    assert_same_bits(tensors_in(tmp_path / "saved"), tensors_in(quantized))
    assert {each.dtype for each in load(quantized, dtype=torch.float16).parameters()} == {torch.float16}


@pytest.mark.parametrize("family", ["qwen3_moe", "deepseek_v3"])
def test_a_layer_that_the_model_lacks_is_left_out_and_saving_says_so(family, tmp_path):
    folders = block_fp8(tiny(family, **FAMILIES[family], num_hidden_layers=3), tmp_path)
    for folder in folders:
        rewrite(folder, config=lambda c: c.update(num_hidden_layers=2))
    assert_same_model(*folders)
    count = sum(".layers.2." in key for key in tensors_in(folders[0]))
    with pytest.warns(UserWarning, match=f"{count} of the source's tensors, such as model.layers.2"):
        load(folders[0]).save_pretrained(tmp_path / "saved")


def test_experts_of_an_unknown_kind_are_refused_as_such(tmp_path, nothing_is_loaded):
    def store_one_apart(tensors):
        name = "language_model.model.layers.0.feed_forward.experts.0.up_proj.weight"
        tensors[name] = torch.zeros(48, 32, dtype=torch.float8_e4m3fn)

    quantized, _ = block_fp8(tiny("llama4_text", num_local_experts=2), tmp_path, "q_proj")
    with pytest.raises(ValueError, match="does not know Llama4TextExperts"):
        load(rewrite(quantized, store_one_apart))


def test_a_folder_with_an_adapter_or_pickled_weights_is_refused(tmp_path, nothing_is_loaded):
    folder = changed("gptq", tmp_path)
    torch.save(tensors_in(folder), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(ValueError, match=r"only from safetensors files, not from .*pytorch_model\.bin"):
        load(folder)
    (folder / "adapter_config.json").write_text("{}")
    with pytest.raises(ValueError, match="holds an adapter"):
        load(folder)


def test_older_spellings_are_read(tmp_path):
    settings = {"quant_library": "modelopt", "quant_algo": "FP8"}
    folder = changed("modelopt-fp8", tmp_path, config=lambda c: c.update(quantization_config=settings))
    model = load(folder, torch_dtype=torch.float16)
    assert model.dtype == torch.float16
    assert isinstance(model.get_submodule(K_PROJ), QuantizedLinear)


def test_an_unquantized_checkpoint_is_transformers_own_model(tmp_path, hopper_or_host):
    plain = tiny(head_dim=64)
    plain.save_pretrained(tmp_path, max_shard_size="20KB")
    model = load(tmp_path, hopper_or_host)
    assert_same_bits(model.state_dict(), plain.state_dict())
    assert ww.summary(model) == ww.summary(ww.accelerate(plain.to(hopper_or_host)))
    assert "replays a captured step" in ww.summary(model)
    assert model.half().dtype == torch.float16


def test_options_reach_the_config_and_the_model(tmp_path):
    quantized, _ = block_fp8(tiny(), tmp_path)
    model = load(tmp_path, subfolder=quantized.name, num_hidden_layers=1, attn_implementation="eager")
    assert (len(model.model.layers), model.config._attn_implementation) == (1, "eager")
    config = transformers.AutoConfig.from_pretrained(quantized, num_hidden_layers=1)
    assert_same_bits(load(quantized, config=config).state_dict(), model.state_dict())
    assert config.quantization_config["quant_method"] == "fp8"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_modelopts_own_file_is_enough(tmp_path, encoding):
    folder = changed("modelopt-fp8", tmp_path, config=lambda config: config.pop("quantization_config", None))
    (folder / "hf_quant_config.json").write_text(
        json.dumps({"quantization": {"quant_algo": "FP8"}}), encoding
    )
    model = load(folder)
    assert_same_bits(model.state_dict(), tensors_in(folder))
    model.save_pretrained(tmp_path / "saved")
    assert_same_bits(load(tmp_path / "saved").state_dict(), tensors_in(folder))


def test_zero_biases_and_a_caches_scales_are_kept(tmp_path):
    extras = {
        f"{K_PROJ}.bias": torch.zeros(32, dtype=torch.float16),
        f"{K_PROJ}.k_scale": torch.tensor(0.3),
        "model.layers.0.self_attn.v_scale": torch.tensor([0.7]),
    }
    folder, ids = changed("gptq", tmp_path, lambda tensors: tensors.update(extras)), tokens()
    model = load(folder, dtype=torch.float16)
    assert relative_error(model(ids).logits, load(FIXTURES / "gptq", dtype=torch.float16)(ids).logits) < 2e-3
    model.save_pretrained(tmp_path / "saved")
    assert_same_bits(tensors_in(tmp_path / "saved"), tensors_in(folder))


def test_fbgemms_limit_caps_the_activations(tmp_path, hopper_or_host):
    settings = {"quant_method": "fbgemm_fp8", "activation_scale_ub": 4.0}
    folder = changed("ct-fp8-channel", tmp_path, config=lambda c: c.update(quantization_config=settings))
    layer = load(folder, hopper_or_host).get_submodule(K_PROJ)
    x = torch.randn(65, 64, device=hopper_or_host).bfloat16() * 4
    want = x.clamp(-4, 4).float().cpu() @ expected("ct-fp8-channel")["k_proj"].float().T
    assert relative_error(layer(x).cpu(), want) < 0.04


def weights_of(settings):
    return next(iter(settings["config_groups"].values()))["weights"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("gptq", lambda q: q.update(quant_method="bitsandbytes"), "quant_method 'bitsandbytes'"),
        ("gptq", lambda q: q.update(quant_method=["gptq"]), r"quant_method \['gptq'\]"),
        ("gptq", lambda q: q.update(bits=8), "bits 8"),
        ("gptq", lambda q: q.update(dynamic={".*down_proj": {"bits": 3}}), "bits 3"),
        ("gptq", lambda q: q.update(checkpoint_format="marlin"), "checkpoint_format 'marlin'"),
        ("gptq", lambda q: q.update(group_size=0), "group_size 0"),
        ("gptq", lambda q: q.update(group_size=16), "qzeros has shape"),
        ("awq", lambda q: q.update(version="gemv"), "version 'gemv'"),
        ("fp8-block", lambda q: q.update(weight_block_size=[128]), r"weight_block_size \[128\]"),
        ("fp8-block", lambda q: q.update(fmt="e5m2"), "fmt 'e5m2'"),
        ("fp8-block", lambda q: q.update(quant_method="modelopt", quant_algo="NVFP4"), "quant_algo 'NVFP4'"),
        ("ct-int4", lambda q: weights_of(q).update(num_bits=8), "num_bits 8"),
        ("ct-int4", lambda q: weights_of(q).update(symmetric=False), "weight_zero_point is missing"),
        ("ct-int4", lambda q: weights_of(q).update(actorder="group"), "weight_g_idx is missing"),
        ("ct-int4", lambda q: q.update(format="marlin-24"), "format 'marlin-24'"),
        ("ct-int4", lambda q: q.update(transform_config={"config_groups": {"u": {}}}), "transform_config"),
        ("ct-int4", lambda q: q.update(config_groups=["group_0"]), "config_groups"),
        ("ct-int4", lambda q: q.update(config_groups={}), "names no format"),
        (
            "ct-int4-zeros",
            lambda q: weights_of(q).update(symmetric=True),
            "weight_zero_point is no tensor of",
        ),
        ("ct-fp8-channel", lambda q: weights_of(q).update(num_bits=4), "num_bits 4"),
    ],
)
def test_other_formats_are_refused_by_name(name, change, message, tmp_path, nothing_is_loaded):
    folder = changed(name, tmp_path, config=lambda config: change(config["quantization_config"]))
    with pytest.raises(ValueError, match=message):
        load(folder)


@pytest.mark.parametrize("name", ["ct-fp8-channel", "gptq", "mxfp4", "fp8-block-experts"])
def test_quantized_tensors_need_their_config(name, tmp_path, nothing_is_loaded):
    with pytest.raises(ValueError, match="but its config has no quantization_config"):
        load(changed(name, tmp_path, config=lambda config: config.pop("quantization_config")))


def drop(*keys):
    return lambda tensors: [tensors.pop(key) for key in keys]


def edit(key, function):
    return lambda tensors: tensors.update({key: function(tensors.get(key))})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (drop(f"{K_PROJ}.weight_scale_inv"), f"{K_PROJ}.weight_scale_inv is missing"),
        (drop(f"{K_PROJ}.weight"), f"{K_PROJ}.weight is missing"),
        (drop(f"{K_PROJ}.weight", f"{K_PROJ}.weight_scale_inv"), f"{K_PROJ}.weight is missing"),
        (drop(f"{EXPERT}.weight_scale_inv"), f"{EXPERT}.weight_scale_inv is missing"),
        (drop(f"{EXPERT}.weight", f"{EXPERT}.weight_scale_inv"), r"experts\.1\.w3\.weight is missing"),
        (drop("model.norm.weight"), "model.norm.weight is missing"),
        (edit(f"{K_PROJ}.weight", lambda w: w.T), r"k_proj.weight has shape \(32, 16\), not \(16, 32\)"),
        (edit(f"{K_PROJ}.weight", lambda w: w.bfloat16()), "k_proj.weight is bfloat16, not float8_e4m3fn"),
        (edit(f"{EXPERT}.weight_scale_inv", lambda s: s.repeat(1, 2)), "w3.weight_scale_inv has shape"),
        (edit("model.norm.weight", lambda w: w[:1]), r"model.norm.weight has shape \(1,\), not \(32,\)"),
        (edit(f"{K_PROJ}.bias", lambda _: torch.zeros(1)), r"k_proj.bias has shape \(1,\), not \(16,\)"),
        (edit(f"{K_PROJ}.pre_quant_scale", lambda _: torch.ones(32)), "pre_quant_scale is no tensor of"),
        (edit("model.embed_tokens.weight_scale", lambda _: torch.ones(1)), "reads no such Embedding"),
    ],
)
def test_a_missing_or_misshapen_tensor_is_refused_by_name(change, message, tmp_path, nothing_is_loaded):
    with pytest.raises(ValueError, match=message):
        load(rewrite(block_fp8(tiny("mixtral"), tmp_path)[0], change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (drop(f"{K_PROJ}.weight"), f"{K_PROJ}.weight is missing"),
        (edit(f"{K_PROJ}.weight", lambda w: w.T), r"k_proj.weight has shape \(32, 16\), not \(16, 32\)"),
        (drop(f"{EXPERT.replace('w3', 'w2')}.weight"), r"experts.down_proj has shape \(1, 32, 48\)"),
    ],
)
def test_so_is_one_of_an_unquantized_checkpoint(change, message, tmp_path, nothing_is_loaded):
    tiny("mixtral").save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=message):
        load(rewrite(tmp_path, change))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("gptq-order", edit(f"{K_PROJ}.g_idx", lambda g: g + 1), "k_proj.g_idx names a group outside 0 to 1"),
        ("ct-int4", edit(f"{K_PROJ}.weight_shape", lambda s: s - 1), r"weight_shape says \(31, 63\)"),
        (
            "ct-int4",
            edit(f"{K_PROJ}.weight_scale", lambda s: s * 1e7),
            "k_proj has a scale of .* float16 cannot",
        ),
        ("ct-fp8-channel", edit(f"{K_PROJ}.weight_scale", lambda s: s * torch.nan), "has a scale of nan"),
        ("ct-fp8-tensor", edit(f"{K_PROJ}.weight_zero_point", lambda _: torch.ones(1)), "must be symmetric"),
        (
            "mxfp4",
            edit("model.layers.0.mlp.experts.down_proj_scales", lambda s: s + 30),
            "down_proj has a scale",
        ),
    ],
)
def test_values_that_cannot_be_right_are_refused(name, change, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load(changed(name, tmp_path, change), dtype=torch.float16)


def test_a_file_that_was_cut_short_is_named(tmp_path, nothing_is_loaded):
    file = sorted(changed("ct-int4-zeros", tmp_path).glob("model-*"))[1]
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ValueError, match=f"{file.name} is not a whole safetensors file"):
        load(file.parent)


def test_scales_may_be_stored_as_exponents(tmp_path):
    quantized, widened = block_fp8(tiny(), tmp_path)
    rewrite(quantized, edit(f"{K_PROJ}.weight_scale_inv", lambda scale: scale.to(torch.float8_e8m0fnu)))
    assert_same_model(quantized, widened)
    load(quantized).save_pretrained(tmp_path / "saved")
    assert_same_bits(tensors_in(tmp_path / "saved"), tensors_in(quantized))


def test_a_hub_name_loads():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        plain = transformers.AutoModelForCausalLM.from_pretrained(name, num_hidden_layers=1)
    except OSError as error:
        pytest.skip(f"{name} cannot be loaded: {error}")
    assert_same_bits(load(name, num_hidden_layers=1).state_dict(), plain.state_dict())


def test_a_quantized_head_is_read_unless_it_is_tied(tmp_path):
    quantized, widened = block_fp8(tiny(), tmp_path, "lm_head")
    assert_same_model(quantized, widened)
    assert isinstance(load(quantized).lm_head, QuantizedLinear)
    with pytest.raises(ValueError, match="lm_head is quantised, but the config ties"):
        load(quantized, tie_word_embeddings=True)


def test_offloading_and_other_quantizers_are_refused():
    with pytest.raises(ValueError, match="cannot be offloaded"):
        load(FIXTURES / "awq", {"model": "cpu", "lm_head": "disk"})
    with pytest.raises(ValueError, match="does not take quantization_config"):
        load(FIXTURES / "awq", quantization_config={"quant_method": "fp8"})
