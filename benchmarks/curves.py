"""Fine-tunes a model's first layers with and without `accelerate`, and prints the held-out losses."""

import argparse
import copy
import math
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import warpwright as ww

LENGTH, BATCH = 256, 8
POINTS = 10  # of a curve, after its start
HELD_OUT = 8  # one sequence in so many

# Each run's change to the model, and the seed of its order of data.
RUNS: dict[str, tuple[Callable[[Any], Any], int]] = {
    "plain": (lambda model: model, 0),
    "plain, second order": (lambda model: model, 1),
    "plain, third order": (lambda model: model, 2),
    "warpwright": (ww.accelerate, 0),
    "warpwright, FP8": (lambda model: ww.accelerate(model, "fp8"), 0),
}


def load(name: str, layers: int, text: str) -> tuple[Any, Tensor]:
    """The model, cut to its first layers and to the tokens that the text has, and the text's sequences."""
    transformers = import_module("transformers")  # slow to import
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(text, verbose=False).input_ids)
    if len(tokens) < (least := LENGTH * BATCH * HELD_OUT):
        raise ValueError(f"the text has {len(tokens)} tokens, and needs {least}")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if not 0 < layers <= len(model.model.layers):
        raise ValueError(f"{name} has {len(model.model.layers)} layers, so it cannot keep {layers}")
    del model.model.layers[layers:]
    model.config.num_hidden_layers = layers
    used, tokens = tokens.unique(return_inverse=True)
    for table in {model.get_input_embeddings().weight, model.get_output_embeddings().weight}:
        table.data[: len(used)] = table.data[used]
    model.get_input_embeddings().padding_idx = model.config.pad_token_id = None
    model.resize_token_embeddings(len(used), pad_to_multiple_of=8)
    return model, tokens.unfold(0, LENGTH, LENGTH)


def curve(model: Any, sequences: Tensor, steps: int, seed: int) -> Iterator[float]:
    """float32 weights train under bf16 autocast, as with Trainer(bf16=True)."""

    def loss_of(batch: Tensor) -> Any:
        with torch.autocast(batch.device.type, torch.bfloat16):
            return model(batch, labels=batch, use_cache=False).loss

    is_held = torch.arange(len(sequences)) % HELD_OUT == 0
    held, rest, shuffling = sequences[is_held], sequences[~is_held], torch.Generator().manual_seed(seed)
    epochs = range(math.ceil(steps * BATCH / len(rest)))
    order = torch.cat([torch.randperm(len(rest), generator=shuffling) for _ in epochs]).to(rest.device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 20, 1 - step / steps)
    )
    for step in range(steps + 1):
        if step % (steps // POINTS) == 0:
            model.eval()
            with torch.no_grad():
                total = sum(float(loss_of(batch)) * len(batch) for batch in held.split(4 * BATCH))
            yield total / len(held)
            model.train()
        if step < steps:
            loss_of(rest[order[step * BATCH : (step + 1) * BATCH]]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()


def table(model: Any, sequences: Tensor, steps: int) -> str:
    curves = [
        list(curve(change(copy.deepcopy(model)), sequences, steps, seed)) for change, seed in RUNS.values()
    ]
    rows = [["Step", *RUNS], ["--:"] * (len(RUNS) + 1)]
    for point, losses in enumerate(zip(*curves, strict=True)):
        rows.append([str(point * steps // POINTS), *(f"{loss:.4f}" for loss in losses)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.curves", description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--steps", type=int, default=300, help=f"a multiple of {POINTS}")
    arguments = parser.parse_args()
    if arguments.steps < 1 or arguments.steps % POINTS:
        parser.error(f"--steps must be a multiple of {POINTS} above 0")
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        parser.error("the curves need a Hopper GPU (H100 or H200), and PyTorch finds none")
    try:
        model, sequences = load(arguments.model, arguments.layers, arguments.text.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(table(model.cuda(), sequences.cuda(), arguments.steps))


if __name__ == "__main__":
    main()
