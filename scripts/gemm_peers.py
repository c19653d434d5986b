"""Adds PyTorch and Triton columns to a run of `warpwright bench`. `warpwright report` then shows them."""

import argparse
import math
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
import triton  # type: ignore[import-untyped]

import run_folder
import triton_matmul
from run_folder import Record

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
PLAIN_MEMBERS = {"m", "n", "k", "batch", "dtype", "layout"}
WAVES = (1, 2, 3, 4)
LAP_US = 1000
WARM_UP_US = 100_000
HEAT_ROUNDS, FINAL_ROUNDS, REPEATS = 2, 8, 3
METHOD = (
    "scripts/gemm_peers.py added PyTorch and Triton, and Triton's speedups are over torch.matmul. Each "
    "result is checked against fp32. They take turns as CUDA graphs after 0.1 s of load, on random normal "
    "data with B rotating through five times the L2. The best tiling of each variant runs a final of "
    f"{FINAL_ROUNDS} samples, {REPEATS} times over. Clocks are not recorded."
)

Product = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], object]  # a, b, out
Samples = list[list[float]]  # microseconds, by entrant and round


@dataclass
class Entrant:
    row: Record
    product: Product


def entrants(sms: int) -> list[Entrant]:
    """The baseline comes first."""
    baseline = {"role": "baseline", "schedule": "PyTorch", "kernel": "torch.matmul"}
    field = [Entrant(baseline, lambda a, b, out: torch.matmul(a, b, out=out))]
    for waves in (None, *WAVES):
        for tiling in triton_matmul.TILINGS:
            row = {"role": "peer", "schedule": "Triton tiled", "kernel": str(tiling)}
            if waves:
                row.update(schedule="Triton persistent", variant=f"{waves} wave{'s' * (waves > 1)}")
            blocks = waves and waves * sms
            field.append(Entrant(row, partial(triton_matmul.matmul, tiling=tiling, blocks=blocks)))
    return field


def is_supported(problem: Record) -> bool:
    m, n, k = problem["m"], problem["n"], problem["k"]
    plain = set(problem) <= PLAIN_MEMBERS and problem["batch"] == 1 and problem["dtype"] in DTYPES
    return bool(plain and m * n * k > 0 and max(m * k, n * k, m * n) < 2**31)


def operand(rows: int, columns: int, letter: str, dtype: torch.dtype) -> torch.Tensor:
    if letter == "t":
        return torch.randn(columns, rows, dtype=dtype, device="cuda").T
    return torch.randn(rows, columns, dtype=dtype, device="cuda")


def check(product: Product, a: torch.Tensor, b: torch.Tensor, exact: torch.Tensor) -> Record:
    """A row's verdict. The result may be off by twice what rounding `exact` costs."""
    out = torch.full_like(exact, math.nan, dtype=a.dtype)
    try:
        product(a, b, out)
    except triton.runtime.errors.OutOfResources as error:
        return {"check": "skipped", "reason": str(error)}
    distance, rounding = (float((result.float() - exact).norm()) for result in (out, exact.to(a.dtype)))
    if distance <= 2 * rounding:
        return {"check": "passed"}
    return {"check": "failed", "reason": f"off by {distance:.3g}, where rounding costs {rounding:.3g}"}


def replay_us(graphs: list[torch.cuda.CUDAGraph]) -> list[float]:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(graphs) + 1)]
    marks[0].record()
    for graph, mark in zip(graphs, marks[1:], strict=True):
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return [1e3 * marks[i].elapsed_time(marks[i + 1]) for i in range(len(graphs))]


def take_turns(graphs: list[torch.cuda.CUDAGraph], calls: int, rounds: int) -> Samples:
    warm_up = math.ceil(WARM_UP_US / sum(replay_us(graphs)))
    turns = [who for i in range(warm_up + rounds) for who in range(len(graphs))[:: (-1) ** i]]
    samples: Samples = [[] for _ in graphs]
    for who, time_us in zip(turns, replay_us([graphs[who] for who in turns]), strict=True):
        samples[who].append(time_us / calls)
    return [times[warm_up:] for times in samples]


def record(rows: list[Record], repeats: list[Samples], flops: int) -> None:
    """Sets the figures of rows that ran together, the baseline first."""
    for who, row in enumerate(rows):
        quartiles = [statistics.quantiles(samples[who], method="inclusive") for samples in repeats]
        times_us = [middle for _, middle, _ in quartiles]
        baseline_us = [statistics.median(samples[0]) for samples in repeats]
        p50_us = statistics.median(times_us)
        row.update(
            p50_us=p50_us,
            spread=statistics.median((high - low) / middle for low, middle, high in quartiles),
            tflops=flops / p50_us / 1e6,
            speedup=statistics.median(
                theirs / own for theirs, own in zip(baseline_us, times_us, strict=True)
            ),
            samples=sum(len(samples[who]) for samples in repeats),
            repeats_us=times_us if len(repeats) > 1 else [],
        )


def race(problem: Record) -> Record:
    card = torch.cuda.get_device_properties()
    m, n, k, dtype = problem["m"], problem["n"], problem["k"], DTYPES[problem["dtype"]]
    copies = min(256, max(2, math.ceil(5 * card.L2_cache_size / (2 * n * k))))
    a = operand(m, k, problem["layout"][0], dtype)
    bs = [operand(k, n, problem["layout"][1], dtype) * k**-0.5 for _ in range(copies)]
    exact = a.float() @ bs[0].float()
    out = exact.to(dtype)

    def capture(entrant: Entrant, calls: int) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for i in range(calls):
                entrant.product(a, bs[i % copies], out)
        return graph

    field = entrants(card.multi_processor_count)
    for entrant in field:
        entrant.row.update(check(entrant.product, a, bs[0], exact))
    result = {"problem": problem, "method": METHOD, "rows": [entrant.row for entrant in field]}
    if field[0].row["check"] != "passed":
        return result
    runners = [entrant for entrant in field if entrant.row["check"] == "passed"]
    calls = copies * math.ceil(LAP_US / replay_us([capture(runners[0], copies)] * 2)[1])
    graphs = [capture(entrant, calls) for entrant in runners]
    rows = [entrant.row for entrant in runners]
    record(rows, [take_turns(graphs, calls, HEAT_ROUNDS)], 2 * m * n * k)

    slowest_first = sorted(range(len(rows)), key=lambda who: rows[who]["speedup"])
    final = sorted({(rows[who]["schedule"], rows[who].get("variant")): who for who in slowest_first}.values())
    repeats = [take_turns([graphs[who] for who in final], calls, FINAL_ROUNDS) for _ in range(REPEATS)]
    record([rows[who] for who in final], repeats, 2 * m * n * k)
    return result


def add_columns(folder: Path) -> None:
    if (timer := run_folder.read_info(folder)["timer"]) != "graph":
        raise ValueError(f"this script times by graph replay, and {folder} used --timer {timer}")
    if not torch.cuda.is_available():
        raise ValueError("PyTorch finds no GPU")
    run_folder.require_card(folder, torch.cuda.get_device_name())
    problems = [own["problem"] for own in run_folder.read_results(folder, "races") if "method" not in own]
    versions = {"PyTorch": str(torch.__version__), "Triton": triton.__version__}
    supported = list(filter(is_supported, problems))
    for problem in supported:
        print("{m}x{n}x{k} {layout} {dtype}".format(**problem), file=sys.stderr)
        run_folder.add_results(folder, "peers", races=[race(problem)], versions=versions)
    if left := len(problems) - len(supported):
        note = f"PyTorch and Triton ran only plain 16-bit products, which leaves out {left} of the shapes."
        print(note, file=sys.stderr)
        run_folder.add_results(folder, "peers", omitted=[note])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the run's folder, such as runs/first")
    try:
        add_columns(parser.parse_args().run)
    except ValueError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
