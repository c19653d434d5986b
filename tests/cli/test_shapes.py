"""The shapes command, and the public sample files where they are present."""

import gzip
import json
import os
from collections import Counter
from pathlib import Path

import pytest

SAMPLES = Path(os.environ.get("WARPWRIGHT_SAMPLES", Path(__file__).parents[3] / "shared" / "data"))
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason=f"no sample files in {SAMPLES}")


@pytest.fixture
def shapes(cli):
    return lambda *arguments: json.loads(cli("shapes", *arguments, "--json").stdout)


def sizes(gemm):
    return tuple(gemm[key] for key in ("m", "n", "k", "layout"))


def test_lists_a_model_as_a_table(cli):
    lines = cli("shapes", "--tokens", "16", "llama-3.1-8b", "--tp", "2").stdout.splitlines()
    assert lines[0] == "llama-3.1-8b: 8,030,261,248 parameters"
    assert lines[3].split() == ["qkv", "16", "3072", "4096", "1", "nt", "bf16", "32"]


def test_json_has_the_products_and_the_parameters(shapes):
    result = shapes("mixtral-8x7b", "--tokens", "1,512", "--dtype", "fp16")
    assert (result["parameters"], result["active_parameters"]) == (46_702_792_704, 12_879_925_248)
    assert result["skipped"] == []
    assert {gemm["dtype"] for gemm in result["gemms"]} == {"fp16"}
    assert {gemm["expert_rows"] for gemm in result["gemms"] if "experts" in gemm} == {2, 1024}


def test_eight_bit_products_have_a_scaling(cli, shapes):
    assert shapes("16x64x128", "--dtype", "int8")["gemms"][0]["scales"] == "row"
    assert shapes("16x64x128", "--dtype", "e4m3", "--scaling", "tensor")["gemms"][0]["scales"] == "tensor"
    assert "add --dtype" in cli("shapes", "16x64x128", "--scaling", "block").stderr
    assert "use tensor, row, block" in cli("shapes", "16x64x128", "--scaling", "column", status=2).stderr


def test_what_no_tensor_core_takes_is_skipped(shapes):
    result = shapes("16x64x100", "--dtype", "e4m3")
    assert result["gemms"] == []
    assert "multiples of 16 bytes" in result["skipped"][0]["reason"]


def test_names_stay_text(cli, shapes, tmp_path):
    (tmp_path / "t.csv").write_text('name,M,N,K,dtype\n"\x1b[2J""<b>",1,2,3,bf16\nx,1,2,3,fp64\n')
    assert shapes("t.csv")["gemms"][0]["name"] == '\x1b[2J"<b>'
    text = cli("shapes", "t.csv").stdout
    assert "\x1b" not in text
    assert "t.csv:3" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.csv"], "missing.csv: no such file"),
        (["4096x4096"], "not three sizes"),
        (["llama-3.1-8b", "--tp", "5"], "5 does not divide"),
        (["llama-3.1-8b", "--tokens", "0"], "tokens must be"),
        (["llama-3.1-8b", "--tokens", "many"], "many"),
        (["llama-3.1-8b", "--dtype", "fp64"], "unknown dtype 'fp64'"),
    ],
)
def test_bad_arguments_name_their_cause(cli, arguments, cause):
    done = cli("shapes", *arguments, status=2)
    assert cause in done.stderr
    assert done.stdout == ""


@needs_samples
def test_sample_configs_have_their_parameter_totals(shapes):
    expected = json.loads((SAMPLES / "expected.json").read_text())
    found = {name: shapes(SAMPLES / "configs" / name)["parameters"] for name in expected}
    assert found == {name: entry["parameters"] for name, entry in expected.items()}


@needs_samples
def test_built_in_models_match_their_configs(cli, shapes):
    names = cli("shapes", "?", status=2).stderr.rpartition("(")[2].strip(")\n").split(", ")
    assert len(names) > 10
    for name in names:
        config = min((SAMPLES / "configs").glob(f"{name}*.json"), key=lambda path: len(path.name))
        built_in, read = shapes(name), shapes(config, "--dtype", "bf16")
        assert (built_in["parameters"], built_in["gemms"]) == (read["parameters"], read["gemms"]), name


@needs_samples
def test_four_recordings_of_one_pass_agree(shapes, tmp_path):
    def one_pass(path):
        gemms = shapes(path)["gemms"]
        plain = [g for g in gemms if g["dtype"] == "bf16" and g["batch"] == 1 and "bias" not in g]
        return Counter({sizes(gemm): gemm["count"] for gemm in plain})

    recorded = SAMPLES / "recorded"
    (tmp_path / "trace").write_bytes(gzip.compress((recorded / "llama_trace.json").read_bytes()))
    trace = one_pass("trace")
    assert sum(2 * m * n * k * count for (m, n, k, _), count in trace.items()) == 2_283_848_859_648
    assert one_pass(recorded / "llama_cublas.log") == trace
    assert one_pass(recorded / "llama_cublaslt.log") == trace
    assert one_pass(recorded / "llama_tunableop_untuned.csv").keys() == trace.keys()


@needs_samples
@pytest.mark.parametrize(
    ("name", "first", "rows", "skipped"),
    [
        ("aiter_a8w8.csv", (1, 1280, 8192, "nt"), 66, 0),
        ("aiter_bf16_batched.csv", (1, 1280, 8192, "nt"), 26, 0),
        ("aiter_bf16_mixed_outputs.csv", (64, 256, 5120, "nt"), 442, 0),
        ("aiter_gptoss_bf16.csv", (1, 128, 2880, "nt"), 89, 0),
        ("aiter_header_only.csv", None, 0, 0),
        ("aiter_llama70b_mnk.csv", (1, 1280, 8192, "nt"), 295, 0),
        ("cublas_api_sgemm.log", (1, 2, 2, "nt"), 3, 0),
        ("cublaslt_api_level_no_matmul.log", None, 0, 0),
        ("cublaslt_trace_fp16.log", (64, 32, 16, "nn"), 2, 0),
        ("cublaslt_trace_wrapped_mx.log", None, 0, 2),
        ("scalesim_gpt2.csv", (1024, 1024, 64, "nt"), 6, 0),
        ("tritonbench_gemm_mkn.csv", (152710, 2048, 512, "nt"), 58, 0),
        ("tunableop_results_batched_bias.csv", (1, 64, 1, "nt"), 26, 0),
        ("tunableop_results_bf16_square.csv", (256, 256, 256, "nt"), 6, 0),
        ("tunableop_results_old_no_ld.csv", (64, 32000, 8192, "nt"), 6, 0),
        ("tunableop_results_tf32.csv", (816, 16384, 2048, "nt"), 3, 0),
        ("tunableop_untuned_one_row.csv", (1024, 1024, 1024, "nn"), 1, 0),
    ],
)
def test_sample_lists_are_read(shapes, name, first, rows, skipped):
    result = shapes(SAMPLES / "shapes" / name)
    assert next(map(sizes, result["gemms"]), None) == first
    assert (sum(gemm["count"] for gemm in result["gemms"]), len(result["skipped"])) == (rows, skipped)


@needs_samples
def test_a_table_of_convolutions_is_refused(cli):
    done = cli("shapes", SAMPLES / "shapes" / "deepbench_as_convolutions.csv", status=2)
    assert "line 1: found no header with columns M, N and K" in done.stderr
