"""Times transformers' `generate` on whole models with random weights, before and after `accelerate`."""

import gc
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from importlib import import_module
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

import warpwright as ww
from benchmarks import checkpoints
from benchmarks.case import OURS, PYTORCH
from benchmarks.measure import Row, skipped
from benchmarks.roofline import copy_rate
from benchmarks.timing import Gpu

LLAMA, QWEN = "Llama 3.1 8B", "Qwen3-0.6B"
QWEN_MOE, GPT_OSS = "Qwen3-30B-A3B (12 layers)", "gpt-oss-20b (6 layers)"
MODELS: dict[str, dict[str, Any]] = {
    LLAMA: {
        "model_type": "llama",
        "num_hidden_layers": 32,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
        "vocab_size": 128256,
    },
    QWEN: {
        "model_type": "qwen3",
        "num_hidden_layers": 28,
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_attention_heads": 16,
        "vocab_size": 151936,
        "tie_word_embeddings": True,
    },
    QWEN_MOE: {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 12,
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "vocab_size": 151936,
    },
    GPT_OSS: {
        "model_type": "gpt_oss",
        "num_hidden_layers": 6,
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "num_local_experts": 32,
        "num_experts_per_tok": 4,
        "num_attention_heads": 64,
        "head_dim": 64,
        "sliding_window": 128,
        "max_position_embeddings": 131072,
        "vocab_size": 201088,
    },
}
SHARED = {"num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 32768, "eos_token_id": 2}
SAMPLING: dict[str, Any] = {"temperature": 0.6, "top_k": 50, "top_p": 0.9}
STEPS = {PYTORCH: 6, OURS: 256}  # the plain loop is bound by the host, so all its steps take as long


class Job(NamedTuple):
    model: str
    batch: int
    prompt: int = 512
    sampled: bool = False
    repeats: int = 3
    form: str = ""  # a key of `checkpoints.FORMATS`. The plain model has the same values in 16 bits

    def label(self) -> str:
        words = self.model, self.form, "sampled" if self.sampled else "greedy"
        return f"{', '.join(filter(None, words))}, {self.batch} x {self.prompt}"


class Models(NamedTuple):
    plain: Any
    loaded: Any  # from its quantised checkpoint. Without one, the plain model is accelerated for a while
    stored_bytes: Mapping[str, int]  # of the quantised parameters, by name


class Stopwatch:
    """A streamer that notes when each token reaches the host."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.times_us: list[float] = []

    def put(self, tokens: Tensor) -> None:
        if tokens.dim() == 1:  # the prompt has two
            self.times_us.append(self._gpu.clock_us())

    def end(self) -> None:
        pass


def build_model(name: str, device: str, **changes: int) -> Any:
    transformers = import_module("transformers")  # slow to import
    torch.manual_seed(0)
    with torch.device(device):
        config = transformers.AutoConfig.for_model(**SHARED | MODELS[name] | changes)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def _build_models(name: str, form: str, device: str) -> Models:
    plain = build_model(name, device)
    return (
        Models(plain, *checkpoints.quantize_and_load(plain, form, device))
        if form
        else Models(plain, None, {})
    )


def least_bytes(models: Models, job: Job, touched: float = 1) -> tuple[float, float]:
    """What our average step must read: of the weights, with that share of the experts, and of the cache."""
    model, config = models.plain, models.plain.config
    weights = sum(
        models.stored_bytes.get(name, parameter.nbytes) * (touched if ".experts." in name else 1)
        for name, parameter in model.named_parameters()
    )
    unread = 0 if config.tie_word_embeddings else model.get_input_embeddings().weight.nbytes
    length = job.prompt + (STEPS[OURS] + 1) / 2
    sliding = getattr(config, "layer_types", []).count("sliding_attention")
    slots = config.num_hidden_layers * length
    slots -= sliding * max(0, length - config.sliding_window) if sliding else 0
    slot = 2 * config.num_key_value_heads * config.head_dim * model.dtype.itemsize
    return weights - unread, slot * job.batch * slots


@torch.no_grad()
def touched_experts(plain: Any, job: Job, texts: Tensor) -> float:
    """The share of a layer's experts that an average step chose, as the plain model routes our texts."""
    shares: list[float] = []

    def note(experts: Any, arguments: tuple[Tensor, ...]) -> None:
        steps = arguments[1].reshape(job.batch, texts.shape[1] - 1, -1)[:, job.prompt :].unbind(1)
        shares.extend(len(set(chosen.flatten().tolist())) / experts.num_experts for chosen in steps)

    with ExitStack() as hooks:
        for layer in plain.model.layers:
            hooks.enter_context(layer.mlp.experts.register_forward_pre_hook(note))
        plain.model(texts[:, :-1], use_cache=False)
    return statistics.fmean(shares)


def _time(gpu: Gpu, model: Any, job: Job, prompt: Tensor, name: str) -> tuple[Row, Tensor]:
    """The figures, and the last call's tokens. The first call warms up."""
    new = STEPS[name] + 1
    options = {"max_new_tokens": new, "min_new_tokens": new, "do_sample": job.sampled, "pad_token_id": 0}
    options |= SAMPLING if job.sampled else {}
    firsts_us, steps_us = [], []
    for _ in range(1 + job.repeats):
        watch, mask = Stopwatch(gpu), torch.ones_like(prompt)
        gpu.wait()
        start_us = gpu.clock_us()
        tokens = model.generate(prompt, attention_mask=mask, streamer=watch, **options)
        firsts_us.append(watch.times_us[0] - start_us)
        steps_us.append((watch.times_us[-1] - watch.times_us[0]) / STEPS[name])
    figures = {
        "p50_us": statistics.median(steps_us[1:]),
        "first_token_us": statistics.median(firsts_us[1:]),
        "cold_first_token_us": firsts_us[0],
    }
    return {"name": name, "check": "passed", **figures}, tokens


@torch.no_grad()
def _require_likely(plain: Any, job: Job, text: Tensor) -> None:
    """Deep random layers amplify rounding, so two right texts part. The plain model reads ours instead."""
    chosen = text[job.prompt :, None]
    logits = plain(text[None, :-1], use_cache=False, logits_to_keep=len(chosen)).logits[0]
    ranks = (~(logits <= logits.gather(1, chosen))).sum(1)  # a NaN counts against us
    best = (SAMPLING["top_k"] if job.sampled else 1) + logits.shape[1] // 200
    if (likely := int((ranks < best).sum())) < 0.9 * len(chosen):
        raise ValueError(f"only {likely} of {len(chosen)} tokens are among the plain model's best {best}")


def _time_plain(gpu: Gpu, models: Models, job: Job, prompt: Tensor) -> Row:
    return _time(gpu, models.plain, job, prompt, PYTORCH)[0]


def _time_accelerated(gpu: Gpu, models: Models, job: Job, prompt: Tensor) -> Row:
    compilations = ww.stats()["compilations"]
    try:
        model = ww.accelerate(models.plain) if models.loaded is None else models.loaded
        row, tokens = _time(gpu, model, job, prompt, OURS)
        if "plain loop" in (loop := ww.summary(model).splitlines()[0]):
            raise ValueError(loop)
    finally:
        ww.restore(models.plain)
    _require_likely(models.plain, job, tokens[-1])
    if hasattr(models.plain.config, "num_experts_per_tok"):
        row["touched_experts"] = touched_experts(models.plain, job, tokens)
    return row | {"compilations": ww.stats()["compilations"] - compilations}


def _measure(gpu: Gpu, models: Models, job: Job) -> list[Row]:
    rate = copy_rate(gpu)
    prompt = torch.randint(3, models.plain.config.vocab_size, (job.batch, job.prompt), device=gpu.device)
    rows = []
    for name, side in ((PYTORCH, _time_plain), (OURS, _time_accelerated)):
        try:
            rows.append(side(gpu, models, job, prompt))
        except Exception as error:  # either side's figures are worth having alone
            rows.append({"name": name, **skipped(error)})
    weights, cache = least_bytes(models, job, rows[1].get("touched_experts", 1))
    for row in rows:
        if "p50_us" in row:
            row["tokens_per_s"] = 1e6 * job.batch / row["p50_us"]
            if "p50_us" in rows[0]:
                row["speedup"] = rows[0]["p50_us"] / row["p50_us"]
    rows[1] |= {"floor_us": (weights + cache) / rate, "cache_us": cache / rate, "copy_tb_per_s": rate / 1e6}
    return rows


def _add_attention_share(row: Row, shorter: Row) -> None:
    """A longer cache changes only attention's work, so the time that it adds is attention's."""
    if "p50_us" in row and "p50_us" in shorter and row["p50_us"] > shorter["p50_us"]:
        row["attention_share"] = (row["cache_us"] - shorter["cache_us"]) / (row["p50_us"] - shorter["p50_us"])


def run(gpu: Gpu, jobs: Sequence[Job]) -> Iterator[tuple[Job, list[Row]]]:
    """Each job with the plain model's row and ours. Neighbours share their model."""
    firsts: dict[tuple[str, str, int, bool], Row] = {}  # our row at the first length of prompt
    for key, group in groupby(jobs, lambda job: (job.model, job.form)):
        models = None
        for job in group:
            try:
                models = models or _build_models(*key, gpu.device)
                rows = _measure(gpu, models, job)
            except Exception as error:  # one job's failure must not cost the rest
                rows = [{"name": OURS, **skipped(error)}]
            _add_attention_share(rows[-1], firsts.setdefault((*key, job.batch, job.sampled), rows[-1]))
            yield job, rows
        del models
        gc.collect()  # its reference cycles would keep the weights on the GPU
