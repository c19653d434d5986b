"""examples/finetune.py, alone and under torchrun. Ranks on the CPU check the wiring, and no kernel."""

import json
import os
import subprocess
import sys

import finetuning
import peft
import pytest
import tokenizers
import torch
import transformers
from finetuning import SIDES, STEPS, run_example, train_both, train_by_example
from safetensors.torch import load_file
from tiny_models import LAYERS, tiny

WORDS = [f"wörd{number}" for number in range(62)]
TEXT = "\n".join(" ".join(WORDS[start::step]) for step in (3, 5, 7) for start in range(step))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finetune")
    vocabulary = {word: index for index, word in enumerate(["?", "\n", *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(r"[^ \n]+|\n"), "removed", True)
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / "model")
    torch.manual_seed(0)
    tiny(dtype=torch.float32, head_dim=64).save_pretrained(folder / "model")
    (folder / "text.txt").write_text(TEXT, encoding="utf-8")
    return folder


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def logged(out, figure):
    history = json.loads((out / "trainer_state.json").read_text())["log_history"]
    return [entry[figure] for entry in history if figure in entry]


def updates(folder, out):
    """What training added to each matrix. LoRA's B starts at zero."""
    if (adapter := out / "adapter_model.safetensors").exists():
        return {name: weight for name, weight in load_file(adapter).items() if "lora_B" in name}
    start = load_file(folder / "model/model.safetensors")
    return {name: weight - start[name] for name, weight in load_file(out / "model.safetensors").items()}


def assert_ours_ran(seen):
    assert seen["plain"]["launches"] == 0
    assert seen["ours"]["launches"] >= STEPS * LAYERS * 8  # four products a layer, each way


def assert_follows_the_plain_model(folder, out):
    for figure, tolerance in (("loss", 3e-3), ("grad_norm", 0.02)):
        plain, ours = (logged(out / side, figure) for side in SIDES)
        assert len(ours) == STEPS
        assert ours == pytest.approx(plain, rel=tolerance)
    plain, ours = (updates(folder, out / side) for side in SIDES)
    assert ours.keys() == plain.keys() != set()
    # Adam takes a whole step on a tiny gradient, whose sign rounding decides: hence the 1-norm.
    errors = {name: float((ours[name] - plain[name]).norm(1) / plain[name].norm(1)) for name in plain}
    assert all(error < 0.15 for error in errors.values()), errors


@pytest.mark.parametrize("flags", ["", "--lora --checkpointing"])
def test_one_process_follows_the_plain_model(hopper_or_host, launches, folder, tmp_path, flags, request):
    if hopper_or_host == "cpu":
        request.getfixturevalue("no_gpu")
    else:  # Trainer would take every GPU
        request.getfixturevalue("monkeypatch").setattr(torch.cuda, "device_count", lambda: 1)
    seen = train_both(train_by_example, launches, folder, tmp_path, *flags.split())
    assert_ours_ran(seen)
    assert seen["ours"]["checkpointed"] == ("--checkpointing" in flags)
    assert_follows_the_plain_model(folder, tmp_path)
    loader = peft.AutoPeftModelForCausalLM if "--lora" in flags else transformers.AutoModelForCausalLM
    saved = loader.from_pretrained(tmp_path / "ours")
    prompt = transformers.AutoTokenizer.from_pretrained(tmp_path / "ours")(WORDS[3], return_tensors="pt")
    assert prompt.input_ids.tolist() == [[5]]
    assert saved(prompt.input_ids).logits.isfinite().all()


def torchrun(ranks, folder, out, **variables):
    """What each rank saw."""
    launcher = "-m", "torch.distributed.run", "--nproc-per-node", str(ranks)
    loopback = "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"
    done = subprocess.run(
        [sys.executable, *launcher, *loopback, finetuning.__file__, folder, out],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"} | variables,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return [json.loads((out / f"rank{rank}.json").read_text()) for rank in range(ranks)]


@pytest.fixture(scope="module")
def two_cpu_ranks(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("ranks")
    return out, torchrun(2, folder, out, CUDA_VISIBLE_DEVICES="")


@pytest.mark.parametrize(("run", "wrapper"), [("ddp", "DistributedDataParallel"), ("fsdp", "FSDPModule")])
def test_two_cpu_ranks_follow_the_plain_model(folder, two_cpu_ranks, run, wrapper):
    out, ranks = two_cpu_ranks
    for seen in ranks:
        assert_ours_ran(seen[run])
        assert wrapper in seen[run]["ours"]["classes"]
    assert_follows_the_plain_model(folder, out / run)


@pytest.mark.gpu
@pytest.mark.hopper
def test_one_fsdp2_rank_follows_the_plain_model(folder, tmp_path):
    (seen,) = torchrun(1, folder, tmp_path)
    assert_ours_ran(seen["fsdp"])
    assert "FSDPModule" in seen["fsdp"]["ours"]["classes"]
    assert_follows_the_plain_model(folder, tmp_path / "fsdp")


def test_a_file_from_windows_trains_the_same(host, no_gpu, folder, tmp_path):
    (tmp_path / "windows.txt").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    for name, text in (("clean", "text.txt"), ("windows", tmp_path / "windows.txt")):
        run_example(folder, tmp_path / name, "--steps", 1, "--length", 100, text=text)
    assert logged(tmp_path / "windows", "loss") == logged(tmp_path / "clean", "loss") != []


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (None, "", "No such file"),
        (TEXT.encode("utf-16"), "", "cannot be read as UTF-8"),
        (b"", "", "has 0 tokens, fewer than --length 8"),
        (b"", "--steps 0", "--steps must be at least 1"),
        (b"", "--length 1", "--length at least 2"),
        (b"", "--length 2049", "past the model's 2048 positions"),
        (b"", "--fsdp", "needs torchrun and a GPU"),
    ],
    ids=["missing", "utf-16", "empty", "steps", "short", "long", "fsdp"],
)
def test_bad_input_is_refused(folder, tmp_path, capsys, content, flags, cause):
    if content is not None:
        (tmp_path / "text.txt").write_bytes(content)
    with pytest.raises(SystemExit, match="2"):
        run_example(folder, tmp_path / "out", *flags.split(), text=tmp_path / "text.txt")
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("out", ["model", "text.txt"])
def test_nothing_is_overwritten(folder, capsys, out):
    with pytest.raises(SystemExit, match="2"):
        run_example(folder, folder / out)
    assert "name a new or empty folder" in capsys.readouterr().err
