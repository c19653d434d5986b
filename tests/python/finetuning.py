"""Trains a small model with and without `accelerate`. As a program, it is one rank under torchrun."""

import json
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import transformers
from accelerate.state import AcceleratorState
from safetensors.torch import save_file
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

import warpwright as ww

EXAMPLE = Path(__file__).parents[2] / "examples/finetune.py"
STEPS, LENGTH = 3, 8
SIDES = {"plain": lambda model: model, "ours": ww.accelerate}


def run_example(folder, out, *flags, text="text.txt"):
    """`folder` holds the text and the model."""
    sizes = "--steps", STEPS, "--length", LENGTH
    words = [EXAMPLE, folder / text, out, "--model", folder / "model", *sizes, *flags]
    with (
        mock.patch.object(sys, "argv", list(map(str, words))),
        mock.patch.dict("os.environ"),
        mock.patch.object(dist, "destroy_process_group"),  # later runs and other tests need the group
    ):
        try:
            runpy.run_path(str(EXAMPLE), run_name="__main__")
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)


def train_by_example(folder, out, *flags):
    """Gives the model that Trainer called."""
    trainer = transformers.Trainer
    with mock.patch.object(trainer, "train", autospec=True, side_effect=trainer.train) as train:
        run_example(folder, out, *flags)
    return train.call_args.args[0].model_wrapped


def train_sharded(folder, out):
    """Trainer has no FSDP2 on a CPU. This shards as it does on GPUs, and leaves the files that it would."""
    model = ww.accelerate(transformers.AutoModelForCausalLM.from_pretrained(folder / "model").train())
    options = {
        "mesh": dist.init_device_mesh("cpu", (dist.get_world_size(),)),
        "mp_policy": MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.bfloat16),
    }
    for unit in (*model.model.layers, model.model.embed_tokens):
        fully_shard(unit, **options)
    fully_shard([model.model.norm, model.lm_head], reshard_after_forward=False, **options)
    fully_shard(model, **options)
    optimizer, history = torch.optim.SGD(model.parameters(), lr=0.1), []
    torch.manual_seed(dist.get_rank())
    for tokens in torch.randint(model.config.vocab_size, (STEPS, 4, LENGTH)):
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).full_tensor()
        optimizer.step()
        optimizer.zero_grad()
        history.append({"loss": loss.item(), "grad_norm": norm.item()})
    weights = {name: shard.full_tensor() for name, shard in model.state_dict().items()}
    if dist.get_rank() == 0:
        out.mkdir(parents=True)
        save_file(weights, out / "model.safetensors")
        (out / "trainer_state.json").write_text(json.dumps({"log_history": history}))
    return model


def train_both(train, launches, folder, out, *flags):
    """Leaves a folder in `out` for each side, and gives what was seen of each."""
    seen = {}
    for side, change in SIDES.items():
        before = launches()
        with mock.patch.object(ww, "accelerate", change):
            model = train(folder, out / side, *flags)
        seen[side] = {
            "launches": launches() - before,
            "classes": [cls.__name__ for cls in type(model).__mro__],
            "checkpointed": any(getattr(part, "gradient_checkpointing", False) for part in model.modules()),
        }
    return seen


def gpu_launches():
    return sum(ww.stats()[kind] for kind in ("hits", "neighbours", "misses"))


def main(folder, out):
    if torch.cuda.is_available():
        seen = {"fsdp": train_both(train_by_example, gpu_launches, folder, out / "fsdp", "--fsdp")}
    else:
        import conftest

        launches = conftest.host.__wrapped__(pytest.MonkeyPatch()).launches
        seen = {
            "ddp": train_both(train_by_example, launches, folder, out / "ddp"),
            "fsdp": train_both(train_sharded, launches, folder, out / "fsdp"),
        }
    (out / f"rank{dist.get_rank()}.json").write_text(json.dumps(seen))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
