import csv
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"
STEPS = list(csv.DictReader((FIXTURES / "decode-steps" / "steps.csv").read_text().splitlines()))
GIB = 2**30
LENGTHS = ("--prompt-len", 1000, "--output-len", 1048)


@pytest.fixture
def serve(forecast):
    return lambda model, *flags, gpu="h200", lengths=LENGTHS: forecast(
        model, "--serve", "--gpu", gpu, *lengths, *flags
    )


@pytest.mark.parametrize(
    ("model", "tp", "cache_bytes", "vocabulary"),
    [
        ("llama-3.1-8b", 1, 2048 * 32 * 2 * 8 * 128 * 2, 128256),
        ("llama-3.1-8b", 4, 2048 * 32 * 2 * 2 * 128 * 2, 128256),
        ("llama-3.1-8b", 16, 2048 * 32 * 2 * 1 * 128 * 2, 128256),  # a key-value head is never split
        ("deepseek-v3", 16, 2048 * 61 * (512 + 64) * 2, 129280),  # every rank holds the latent
        ("gpt-oss-20b", 1, (2048 + 128) * 12 * 2 * 8 * 64 * 2, 201088),  # every other layer has a window
    ],
)
def test_a_sequence_takes_its_cache_and_its_logits(serve, model, tp, cache_bytes, vocabulary):
    memory = serve(model, "--tp", tp)["memory_gib"]
    assert memory["sequence"] * GIB == pytest.approx(cache_bytes + 4 * vocabulary)


@pytest.mark.parametrize(("form", "bits"), [(None, 16), ("fp8", 8), ("int4", 4.125)])
def test_weights_are_held_as_the_checkpoint_stores_them(serve, checkpoint, form, bits):
    tables, layers = 2 * 128256 * 4096, 32 * 4096 * (6144 + 4096 + 3 * 14336)
    weights = serve(checkpoint("llama-3.1-8b", form))["memory_gib"]["weights"]
    assert weights * GIB == pytest.approx(2 * tables + layers * bits / 8, rel=0.002)


def test_the_largest_batch_is_the_last_that_fits(serve):
    result = serve("llama-3.1-8b")
    most = result["max_batch"]
    assert [row["batch"] for row in result["batches"]] == [1, 2, 4, 8, 16, 32, 64, 128, 256, most]
    assert result["warnings"] == []
    rates = [row["tokens_per_s"] for row in result["batches"]]
    assert rates == sorted(rates)

    result = serve("llama-3.1-8b", "--batch", f"{most},{most + 1}")
    fitting, beyond = result["batches"]
    assert fitting["memory_gib"] <= result["memory_gib"]["capacity"] < beyond["memory_gib"]
    assert (fitting["fits"], beyond["fits"]) == (True, False)
    assert "it fits with --tp 2" in result["warnings"][0]


def test_a_model_that_does_not_fit_is_told_how_many_gpus_it_needs(serve):
    result = serve("llama-3.1-405b", gpu="h100")
    assert (result["max_batch"], result["batches"]) == (0, [])
    assert "it fits with --tp 16" in result["warnings"][0]
    assert "spans nodes" in serve("llama-3.1-405b", "--tp", 16, gpu="h100")["warnings"][0]


def test_tensor_parallelism_speeds_a_step_by_less_than_its_size(serve):
    two, eight = (serve("llama-3.1-70b", "--tp", tp, "--batch", 1)["batches"][0] for tp in (2, 8))
    assert 1.5 < two["step_us"] / eight["step_us"] < 4
    assert 1.5 < two["first_token_ms"] / eight["first_token_ms"] < 4


@pytest.mark.parametrize("step", STEPS, ids=lambda step: "-".join(list(step.values())[:6]))
def test_measured_steps_are_forecast_within_15_percent(serve, checkpoint, step):
    flags = (
        "--batch",
        step["batch"],
        *(("--decode-kernels", "separate") if step["engine"] == "vllm" else ()),
    )
    lengths = ("--prompt-len", step["prompt_len"], "--output-len", step["output_len"])
    (row,) = serve(checkpoint(step["model"], step["form"]), *flags, gpu=step["gpu"], lengths=lengths)[
        "batches"
    ]
    assert row["step_us"] == pytest.approx(float(step["step_us"]), rel=0.15)
    assert row["tokens_per_s"] == pytest.approx(row["batch"] * 1e6 / row["step_us"])
    if step["first_token_ms"]:
        # A short prompt's time depends on the host, which varies by some milliseconds.
        assert row["first_token_ms"] == pytest.approx(float(step["first_token_ms"]), rel=0.15, abs=15)


@pytest.mark.parametrize(
    ("model", "form", "flags", "obstacle"),
    [
        ("qwen3-0.6b", None, ("--gpu", "h200"), None),
        ("qwen3-0.6b", "fp8", ("--gpu", "h200", "--precision", "bf16"), None),
        ("qwen3-0.6b", "int4", ("--gpu", "h200"), "quantized weights"),
        ("qwen3-0.6b", None, ("--gpu", "h200", "--precision", "fp8"), "quantized weights"),
        ("qwen3-0.6b", None, ("--gpu", "h200", "--tp", 2), "tensor parallelism"),
        ("qwen3-0.6b", None, ("--gpu", "a100"), "this GPU"),
        ("qwen3-30b-a3b, 12 layers", None, ("--gpu", "h200"), "experts"),
    ],
)
def test_the_default_is_our_step_for_dense_models_in_16_bits(
    cli, forecast, checkpoint, model, form, flags, obstacle
):
    command = (checkpoint(model, form), "--serve", *LENGTHS, *flags)
    assert forecast(*command)["decode_kernels"] == ("separate" if obstacle else "fused")
    said = f"is not forecast for {obstacle}" if obstacle else "those of warpwright's generate"
    assert said in " ".join(cli("forecast", *command).stdout.split())


def test_generate_holds_the_activations_of_every_prompt_at_once(serve):
    lengths = ("--prompt-len", 16000, "--output-len", 16)
    cache, activations = 32 * 2 * 8 * 128 * 2, 2 * (2 * 4096 + 14336 + 4096)
    ours = serve("llama-3.1-8b", lengths=lengths)
    assert ours["memory_gib"]["sequence"] * GIB == pytest.approx(16000 * (cache + activations) + 4 * 128256)
    assert (
        ours["max_batch"]
        < serve("llama-3.1-8b", "--decode-kernels", "separate", lengths=lengths)["max_batch"]
    )


def test_few_kv_heads_leave_bandwidth_unused_at_batch_one(serve):
    def cache_us(batch):
        short, long = (
            serve("qwen2.5-7b", "--batch", batch, lengths=("--prompt-len", n, "--output-len", 2))["batches"][
                0
            ]
            for n in (1000, 31000)
        )
        return (long["step_us"] - short["step_us"]) / batch

    assert cache_us(1) > 1.5 * cache_us(8)
    assert cache_us(8) == pytest.approx(cache_us(16))


def test_published_rates_under_full_load_are_forecast_within_15_percent_on_average(serve, checkpoint):
    errors = []
    for run in csv.DictReader((FIXTURES / "published-runs" / "serving.csv").read_text().splitlines()):
        lengths = ("--prompt-len", run["prompt_len"], "--output-len", run["output_len"])
        model = checkpoint(run["model"], "fp8 with its cache")
        largest = serve(model, "--tp", run["tp"], gpu=run["gpu"], lengths=lengths)["batches"][-1]
        errors.append(abs(largest["overall_tokens_per_s"] / float(run["tokens_per_s"]) - 1))
    assert len(errors) == 60
    assert sum(errors) / len(errors) < 0.15


# From github.com/msaroufim/megakernels-vs-cuda-graphs: a graph of 100 kernels with dependent launch.
@pytest.mark.parametrize(("gpu", "measured_us"), [("h100", 980), ("h200", 795)])
def test_a_published_fused_step_is_forecast_within_15_percent(serve, checkpoint, gpu, measured_us):
    lengths = ("--prompt-len", 32, "--output-len", 128)
    (row,) = serve(checkpoint("llama-3.2-1b"), "--batch", 1, gpu=gpu, lengths=lengths)["batches"]
    assert row["step_us"] == pytest.approx(measured_us, rel=0.15)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--serve", "--prompt-len", 8), "--output-len"),
        (("--serve", "--prompt-len", 0, "--output-len", 8), "prompt length must be from 1"),
        (("--serve", *LENGTHS, "--batch", "1,0"), "a batch must be from 1"),
        (("--serve", *LENGTHS, "--tp", 3), "does not divide the model's 32 attention heads"),
        (("--serve", *LENGTHS, "--pp", 2), "excludes"),
        (("--serve", *LENGTHS, "--search"), "excludes"),
        (("--batch", 4), "--serve"),
    ],
)
def test_a_request_that_cannot_be_served_is_named(cli, flags, cause):
    assert cause in cli("forecast", "llama-3.1-8b", "--gpu", "h100", *flags, status=2).stderr


def test_the_help_parts_the_flags_of_training_from_those_of_serving(cli):
    shared, _, rest = cli("forecast", "--help").stdout.partition("Training:")
    training, _, serving = rest.partition("Serving:")
    assert ("--tp INT" in shared, "--pp INT" in training, "--prompt-len INT" in serving) == (True,) * 3
    assert "Excludes" not in shared + rest


def test_the_page_plots_the_rate_by_batch(cli, tmp_path):
    cli("forecast", "llama-3.1-8b", "--serve", "--gpu", "h100", *LENGTHS, "--html", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "Output tokens a second, by batch" in page
    assert "batch 128" in page
