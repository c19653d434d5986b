"""Accelerates a Hugging Face model, tunes it for one prompt, and generates from it."""

import argparse
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import warpwright as ww


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    parser.add_argument("--prompt", default="The capital of France is")
    arguments = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"  # on the CPU, PyTorch does all the work
    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.model)
    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
    ww.accelerate(model.to(device))
    print(ww.summary(model))

    prompt = tokenizer(arguments.prompt, return_tensors="pt").to(device)
    with ww.tuning():  # the winners are stored, so only the first run waits here
        model.generate(**prompt, max_new_tokens=2)
    print(tokenizer.decode(model.generate(**prompt, max_new_tokens=20)[0]))
    print(ww.stats())


if __name__ == "__main__":
    main()
