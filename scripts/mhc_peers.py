"""Checks and times other libraries' mHC operators, and adds them as columns to a run of `bench mhc`."""

import argparse
import contextlib
import statistics
import sys
from collections.abc import Callable, Iterator
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

import mhc_plain
import run_folder
from mhc_sources import SOURCES, STREAMS, Source
from run_folder import Record

Shape = tuple[int, int, int]  # sequence, batch, hidden
Timer = Callable[[str, Callable[[], object]], Record]

INPUTS = {
    "project": "x weight alpha beta",
    "sinkhorn": "logits",
    "pre_mix": "x pre",
    "post_mix": "x y post res",
    "step": "x y post res weight alpha beta",
}
OUTPUTS = {
    "project": "pre post logits",
    "sinkhorn": "res",
    "pre_mix": "u",
    "post_mix": "x",
    "step": "x u post res",
}
DIRECTIONS = ("forward", "backward")
SHAPES = [(4096, 1, 7168), (4096, 1, 4096), (16384, 1, 7168)]
SAMPLES = 9
TOLERANCE = 2e-2  # some libraries round the gates to bf16; a wrong convention is off by far more


def make_inputs(shape: Shape, device: str) -> dict[str, Tensor]:
    *tokens, hidden = shape
    generator = torch.Generator(device).manual_seed(0)

    def normal(*size: int) -> Tensor:
        return torch.randn(size, device=device, generator=generator)

    gates, width = STREAMS * (STREAMS + 2), STREAMS * hidden
    logits = normal(*tokens, STREAMS, STREAMS)
    return {
        "x": normal(*tokens, STREAMS, hidden).bfloat16(),
        "y": normal(*tokens, hidden).bfloat16(),
        "pre": normal(*tokens, STREAMS).sigmoid(),
        "post": 2 * normal(*tokens, STREAMS).sigmoid(),
        "res": mhc_plain.sinkhorn(logits),
        "logits": logits,
        "weight": normal(gates, width) / width**0.5,
        "alpha": 1 + normal(3) / 5,
        "beta": normal(gates) / 3,
    }


def as_tuple(result: Any) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else tuple(result)


def expected_outputs(operation: str, source: Source, inputs: list[Tensor]) -> tuple[Tensor, ...]:
    if operation == "sinkhorn":
        return (mhc_plain.sinkhorn(inputs[0], sinkhorn_eps=source.sinkhorn_eps),)
    if operation == "step":
        x = mhc_plain.post_mix(*inputs[:4])
        pre, post, logits = mhc_plain.project(x, *inputs[4:])
        return x, mhc_plain.pre_mix(x, pre), post, mhc_plain.sinkhorn(logits)
    outputs = as_tuple(getattr(mhc_plain, operation)(*inputs))
    if operation == "project" and source.project_runs_sinkhorn:
        return *outputs[:2], mhc_plain.sinkhorn(outputs[2])
    return outputs


def verdict(source: Source, names: list[str], got: tuple[Tensor, ...], wanted: tuple[Tensor, ...]) -> Record:
    for name, result, expected in zip(names, got, wanted, strict=True):
        converted = source.convert(name, expected.detach()).float().flatten()
        error = float((result.detach().float().flatten() - converted).norm() / converted.norm())
        if not error <= TOLERANCE:
            return {"check": "failed", "reason": f"{name} has a relative error of {error:.3g}"}
    return {"check": "passed"}


def measure(operation: str, source: Source, data: dict[str, Tensor], timer: Timer) -> list[Record]:
    """The forward row and the backward row."""
    names, output_names = INPUTS[operation].split(), [f"out.{name}" for name in OUTPUTS[operation].split()]
    wide = [data[name].double().requires_grad_() for name in names]
    wanted = expected_outputs(operation, source, wide)
    upstream = [torch.randn_like(output) for output in wanted]
    wanted_gradients = torch.autograd.grad(wanted, wide, upstream)

    inputs = [source.convert(name, data[name]).contiguous().detach().requires_grad_() for name in names]

    def forward() -> tuple[Tensor, ...]:
        return as_tuple(source.operators[operation](*inputs))

    got = forward()
    given = [
        source.convert(name, gradient).to(output.dtype).reshape(output.shape).contiguous()
        for name, gradient, output in zip(output_names, upstream, got, strict=True)
    ]

    def backward() -> tuple[Tensor, ...]:
        return torch.autograd.grad(got, inputs, given, retain_graph=True)

    def row(direction: str, call: Callable[[], tuple[Tensor, ...]], keys: list[str], exact: Any) -> Record:
        try:
            call()  # an autotuner's trials may spoil the first result
            checked = verdict(source, keys, call(), exact)
        except Exception as error:
            return skipped(error)
        return checked | (timer(f"{operation} {direction}", call) if checked["check"] == "passed" else {})

    return [row("forward", forward, output_names, wanted), row("backward", backward, names, wanted_gradients)]


def skipped(cause: Exception | str) -> Record:
    text = cause if isinstance(cause, str) else f"{type(cause).__name__}: {cause}"
    return {"check": "skipped", "reason": " ".join(text.split())[:200]}


def measure_source(
    title: str, source: Source, shape: Shape, wanted: list[str], timer: Timer, device: str
) -> list[Record]:
    data = make_inputs(shape, device)
    pairs = {}
    for operation in (name for name in wanted if name in source.operators or name in source.missing):
        try:
            reason = source.missing.get(operation)
            pairs[operation] = [skipped(reason)] * 2 if reason else measure(operation, source, data, timer)
        except Exception as error:  # one library's failure must not cost the other columns
            pairs[operation] = [skipped(error)] * 2

    parts = ["project", "pre_mix", "post_mix"] + ([] if source.project_runs_sinkhorn else ["sinkhorn"])
    times = [
        [pairs[name][side].get("p50_us") if name in pairs else None for name in parts] for side in (0, 1)
    ]
    lacking = skipped("an operator has no time")
    pairs["sum"] = [
        lacking if None in side else {"check": "passed", "p50_us": sum(t or 0 for t in side)}
        for side in times
    ]
    common = {
        "tokens": shape[0] * shape[1],
        "hidden": shape[2],
        "streams": STREAMS,
        "dtype": "bf16",
        "source": title,
    }
    return [
        common | {"operation": operation, "direction": direction} | row
        for operation, pair in pairs.items()
        for direction, row in zip(DIRECTIONS, pair, strict=True)
    ]


def kernel_timer(prefix: str, nsys: bool) -> Timer:
    """Times the kernels of a call from a cold L2, inside an NVTX range."""
    large = torch.zeros(torch.cuda.get_device_properties(None).L2_cache_size, device="cuda")

    def once(label: str, call: Callable[[], object]) -> None:
        with torch.cuda.nvtx.range(f"{prefix} {label}"):
            call()
            torch.cuda.synchronize()

    def sample(label: str, call: Callable[[], object]) -> float:
        large.sum().item()
        if nsys:  # it holds CUPTI, which PyTorch's profiler needs too
            once(label, call)
            return 0.0
        with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as trace:
            once(label, call)
        return float(
            sum(event.device_time_total for event in trace.events() if event.device_type.name == "CUDA")
        )

    def timer(label: str, call: Callable[[], object]) -> Record:
        low, median, high = statistics.quantiles([sample(label, call) for _ in range(SAMPLES)])
        return {"p50_us": median, "spread": (high - low) / median} if median > 0 else {}

    return timer


def parse_shape(text: str) -> Shape:
    parts = text.split(",")
    if len(parts) != 3 or not all(part.strip().isdecimal() and int(part) > 0 for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not SEQ,BATCH,HIDDEN, three positive numbers")
    return int(parts[0]), int(parts[1]), int(parts[2])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "run", nargs="?", type=Path, help="the run folder; without one, times are only printed"
    )
    parser.add_argument("--source", action="append", choices=SOURCES, help="repeatable; default: every peer")
    parser.add_argument(
        "--shape",
        action="append",
        type=parse_shape,
        metavar="SEQ,BATCH,HIDDEN",
        help="repeatable; default: the run's shapes, or else those of `bench mhc`",
    )
    parser.add_argument("--operator", action="append", choices=INPUTS, help="repeatable; default: all")
    parser.add_argument("--nsys", action="store_true", help="leave the timing to Nsight Systems")
    arguments = parser.parse_args()
    if arguments.nsys and arguments.run:
        parser.error("--nsys measures nothing that could be added to a run")
    return arguments


def shapes_of(run: Path | None) -> list[Shape]:
    rows = run_folder.read_results(run, "mhc") if run else []
    return list(dict.fromkeys((row["tokens"], 1, row["hidden"]) for row in rows)) or SHAPES


def measure_all(key: str, source: Source, arguments: argparse.Namespace) -> Iterator[Record]:
    title = SOURCES[key][0]
    with import_module("warpwright").tuning() if key == "warpwright" else contextlib.nullcontext():
        for shape in arguments.shape or shapes_of(arguments.run):
            label = ",".join(map(str, shape))
            timer = kernel_timer(f"{title} {label}", arguments.nsys)
            for row in measure_source(
                title, source, shape, arguments.operator or list(INPUTS), timer, "cuda"
            ):
                result = (
                    f"{row['p50_us']:.1f} us"
                    if "p50_us" in row
                    else f"{row['check']} {row.get('reason', '')}"
                )
                print(f"{title:18}{label:16}{row['operation']:10}{row['direction']:10}{result}", flush=True)
                yield row


def main() -> int:
    arguments = parse_arguments()
    if not torch.cuda.is_available():
        raise ValueError("PyTorch sees no GPU")
    if arguments.run:
        run_folder.require_card(arguments.run, torch.cuda.get_device_name())
    torch.backends.cuda.matmul.fp32_precision = "tf32"  # as the other libraries do
    rows: list[Record] = []
    for key in arguments.source or [key for key in SOURCES if key != "warpwright"]:
        title, distribution, load = SOURCES[key]
        results: Record = {}
        try:
            source = load()
        except Exception as error:  # a package without its compiled part raises all sorts
            results["omitted"] = [f"{title}: {skipped(error)['reason']}"]
            print(f"skipped {results['omitted'][0]}", file=sys.stderr)
        else:
            results["mhc"] = list(measure_all(key, source, arguments))
            rows += results["mhc"]
            with contextlib.suppress(metadata.PackageNotFoundError):
                results["versions"] = {distribution: metadata.version(distribution)}
        if arguments.run:
            run_folder.add_results(arguments.run, "mhc-peers", **results)
    return int(not rows or any(row["check"] == "failed" for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ValueError as problem:
        sys.exit(f"mhc_peers: {problem}")
