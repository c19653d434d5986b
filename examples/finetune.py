"""Fine-tunes a Hugging Face model on a text file with `Trainer`, after `accelerate`.

python examples/finetune.py book.txt tuned
torchrun --nproc-per-node 8 examples/finetune.py book.txt tuned --fsdp
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import warpwright as ww


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("out", type=Path, help="a new or empty folder, for the model and its losses")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    parser.add_argument("--steps", type=int, default=100, help="each takes four sequences on every GPU")
    parser.add_argument("--length", type=int, default=1024, help="the tokens in a sequence")
    parser.add_argument("--lora", action="store_true", help="train and save only adapters; needs peft")
    parser.add_argument("--checkpointing", action="store_true", help="recompute activations to save memory")
    parser.add_argument("--fsdp", action="store_true", help="under torchrun, use FSDP2 in place of DDP")
    return parser


def load_model(name: str, lora: bool) -> Any:
    # Weights that are trained stay in float32, since bfloat16 would round small updates away.
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16 if lora else torch.float32)
    if not lora:
        return model
    from peft import LoraConfig, get_peft_model

    return get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear"))


def main() -> None:
    parser = make_parser()
    arguments = parser.parse_args()
    if arguments.steps < 1 or arguments.length < 2:
        parser.error("--steps must be at least 1, and --length at least 2")
    if arguments.fsdp and not (torch.cuda.is_available() and torch.distributed.is_torchelastic_launched()):
        parser.error("--fsdp needs torchrun and a GPU")  # on CPUs, Trainer would silently run DDP
    if arguments.out.is_file() or any(arguments.out.glob("*")):
        parser.error(f"{arguments.out} is in use: name a new or empty folder")
    try:
        text = arguments.text.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        parser.error(f"{arguments.text} cannot be read as UTF-8 text: {error}")

    longest = getattr(AutoConfig.from_pretrained(arguments.model), "max_position_embeddings", None)
    if longest and arguments.length > longest:
        parser.error(f"--length is past the model's {longest} positions")
    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    if len(tokens) < arguments.length:
        parser.error(f"{arguments.text} has {len(tokens)} tokens, fewer than --length {arguments.length}")
    sequences = tokens.unfold(0, arguments.length, arguments.length)  # drops a shorter last one

    settings = TrainingArguments(
        str(arguments.out),
        max_steps=arguments.steps,
        per_device_train_batch_size=4,
        learning_rate=2e-4 if arguments.lora else 2e-5,
        bf16=True,
        gradient_checkpointing=arguments.checkpointing,
        fsdp=arguments.fsdp,
        ddp_find_unused_parameters=False,
        logging_steps=max(1, arguments.steps // 20),
        save_strategy="no",
        use_cpu=not torch.cuda.is_available(),  # there, PyTorch does all the work
    )
    transformers.set_seed(settings.seed)  # for the adapters' first values
    model = ww.accelerate(load_model(arguments.model, arguments.lora))

    rows = [{"input_ids": sequence, "labels": sequence} for sequence in sequences]
    trainer = Trainer(model, settings, transformers.default_data_collator, rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()
    trainer.save_state()
    trainer.accelerator.end_training()


if __name__ == "__main__":
    main()
