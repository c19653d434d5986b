"""Checks and times vLLM with and without the plug-in, and prints the results as Markdown."""

import argparse
import json
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from benchmarks.in_vllm import engine
from benchmarks.in_vllm.cases import CASES, USUAL
from benchmarks.in_vllm.pair import OURS, STOCK, Pair, Sizes

FORMAT = {"format": "warpwright-in-vllm", "version": 2}
QUICK_LAYERS, QUICK_SIZES = 4, Sizes(repeats=0)  # the host bounds so few layers
COLUMNS = {
    "step_us": "Step, µs",
    "busy_us": "on the GPU",
    "prefill_us": "Prefill, µs",
    "busy_prefill_us": "on the GPU",
}

Results = dict[str, dict[str, Any]]  # by case


def parse_arguments(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.in_vllm", description=__doc__)
    parser.add_argument(
        "--cases",
        nargs="+",
        choices=CASES,
        default=USUAL,
        help=f"default: {', '.join(USUAL)}. Their engines are on the GPU together",
    )
    parser.add_argument(
        "--quick", action="store_true", help=f"{QUICK_LAYERS} layers, and only the times on the GPU"
    )
    usual = Sizes()
    parser.add_argument("--batches", nargs="+", type=int, help=f"default: {usual.batches}", metavar="ROWS")
    parser.add_argument("--prompt", type=int, help=f"default: {usual.prompt}", metavar="TOKENS")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(time.strftime("runs/vllm-%Y%m%d-%H%M%S")),
        help="the folder for the results and the engines' logs; default: a new one under runs/",
    )
    arguments = parser.parse_args(words)
    if arguments.batches and min(arguments.batches) < 1:
        parser.error("a batch has at least one row")
    if arguments.prompt is not None and arguments.prompt <= usual.few_steps:
        parser.error(f"the check decodes {usual.few_steps} of a prompt's tokens, so it needs more than that")
    return arguments


def measure(pairs: Mapping[str, Pair], sizes: Sizes, results: Results) -> Iterator[str]:
    """Fills in the results, and names each stage as it ends. A case that raises keeps what it has."""

    @contextmanager
    def noting_errors(name: str) -> Iterator[dict[str, Any]]:
        try:
            yield results.setdefault(name, {"batches": {batch: {} for batch in sizes.batches}})
        except Exception as error:
            traceback.print_exc()
            results[name]["error"] = f"{type(error).__name__}: {error}"

    for name, pair in pairs.items():  # nothing is timed while an engine starts
        with noting_errors(name) as case:
            pair.warm_up()
            case["log"] = pair.engines[OURS].said()
            case["weight_bytes"] = {
                side: each.call(engine.weight_bytes) for side, each in pair.engines.items()
            }
        yield f"{name}: started"
    stages: dict[str, Callable[[Pair, int], dict[str, Any]]] = {
        "checked": lambda pair, batch: {"check": pair.check(batch)},
        "timed": Pair.time,
        "profiled": Pair.profile,
    }
    if not sizes.repeats:
        del stages["timed"]
    for stage, run in stages.items():
        for name, pair in pairs.items():
            if "error" not in results[name]:
                with noting_errors(name) as case:
                    for batch, row in case["batches"].items():
                        row |= run(pair, batch)
                yield f"{name}: {stage}"


def _times(sides: Mapping[str, float] | None) -> str:
    if not sides or min(sides.values()) <= 0:
        return ""
    return f"{sides[STOCK]:.0f} / {sides[OURS]:.0f} ({sides[STOCK] / sides[OURS]:.3f})"


def _differences(check: Mapping[str, Any] | None) -> str:
    if not check:
        return ""
    return "{stock:.3f} / {decoding:.3f}, {prefill:.3f}".format(**check) + " **wrong**" * (
        not check["passed"]
    )


def markdown(heading: str, results: Results) -> str:
    lines = [
        f"{heading} Cells are without / with the plug-in, and the speedup.",
        "",
        f"| Case, batch | {' | '.join(COLUMNS.values())} | Error of decoding, and of our prefill |",
        "|---|" + "--:|" * (len(COLUMNS) + 1),
    ]
    notes = []
    for name, case in results.items():
        for batch, row in case["batches"].items():
            cells = *(_times(row.get(key)) for key in COLUMNS), _differences(row.get("check"))
            lines.append(f"| {name}, {batch} | {' | '.join(cells)} |")
        if held := case.get("weight_bytes"):
            notes.append(f"- {name}: the weights take {held[STOCK] >> 20} / {held[OURS] >> 20} MiB.")
        notes += [f"- {name}: {line}" for line in (*case.get("log", ()), case.get("error")) if line]
    return "\n".join([*lines, "", *notes, ""])


def is_right(results: Results) -> bool:
    return all(
        "error" not in case and all(row["check"]["passed"] for row in case["batches"].values())
        for case in results.values()
    )


def main(words: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(words)
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a Hopper GPU, and PyTorch finds no GPU.")
    layers, sizes = (QUICK_LAYERS, QUICK_SIZES) if arguments.quick else (None, Sizes())
    batches = tuple(sorted(set(arguments.batches or sizes.batches)))
    sizes = sizes._replace(batches=batches, prompt=arguments.prompt or sizes.prompt)
    heading = f"{torch.cuda.get_device_name()}; vLLM {version('vllm')}, torch {torch.__version__}"
    heading += f"; prompts of {sizes.prompt} tokens"
    heading += f"; {layers} layers." if layers else "."
    start = time.monotonic()
    results: Results = {}
    with ExitStack() as stack:
        pairs = {
            name: stack.enter_context(
                closing(Pair(case.config(layers), case.form, sizes, arguments.out / name))
            )
            for name, case in CASES.items()
            if name in arguments.cases
        }
        for stage in measure(pairs, sizes, results):
            print(f"{time.monotonic() - start:4.0f} s  {stage}", file=sys.stderr)
            saved = FORMAT | {"setting": heading, "sizes": sizes._asdict(), "cases": results}
            (arguments.out / "results.json").write_text(json.dumps(saved, indent=1))
            (arguments.out / "results.md").write_text(markdown(heading, results), encoding="utf-8")
    print(markdown(heading, results))
    return int(not is_right(results))


if __name__ == "__main__":
    sys.exit(main())
