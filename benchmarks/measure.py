"""Checks candidates, and times those that pass. A row has the members of a run folder's rows."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from benchmarks import roofline
from benchmarks.case import Candidate, Case, Outputs, Tolerance
from benchmarks.timing import Gpu, Method, Samples, Step, take_turns

Row = dict[str, Any]


def as_tuple(outputs: Outputs) -> tuple[Tensor, ...]:
    return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


def relative_error(got: Outputs, expected: Outputs) -> float:
    """The largest of the outputs' ‖got - expected‖ / ‖expected‖, and infinite for a NaN."""
    pairs = zip(as_tuple(got), as_tuple(expected), strict=True)
    flat = ((output.detach().flatten(), exact.detach().flatten()) for output, exact in pairs)
    errors = [float((output.to(exact.dtype) - exact).norm() / exact.norm()) for output, exact in flat]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def verdict(got: Outputs, expected: Outputs, tolerance: Tolerance) -> Row:
    errors = [relative_error(*pair) for pair in zip(as_tuple(got), as_tuple(expected), strict=True)]
    limits = tolerance if isinstance(tolerance, Sequence) else [tolerance] * len(errors)
    for index, (error, limit) in enumerate(zip(errors, limits, strict=True)):
        if not error <= limit < math.inf:
            where = f" in output {index}" if len(errors) > 1 else ""
            reason = f"a relative error of {error:.3g}{where}, where {limit:.3g} is allowed"
            return {"check": "failed", "reason": reason}
    return {"check": "passed", "error": max(errors)}


def skipped(cause: Exception | str) -> Row:
    text = cause if isinstance(cause, str) else f"{type(cause).__name__}: {cause}"
    return {"check": "skipped", "reason": " ".join(text.split())[:300]}


def prepare(
    gpu: Gpu, method: Method, candidate: Candidate, copies: int, tolerance: Tolerance
) -> tuple[Row, Step | None]:
    """The candidate's verdict and, if it passed, the step to time: one call on each copy."""

    def rotation() -> Outputs:
        for copy in range(copies - 1):
            candidate.call(copy)
        return candidate.call(copies - 1)

    try:
        rotation()  # plans, compiles, and lets a peer's autotuner spoil a result
        step: Step = rotation
        if method.clock == "graph":
            step, got = gpu.capture(rotation)
            for output in as_tuple(got):  # what is checked must come from the graph that is timed
                output.detach().fill_(math.nan if output.is_floating_point() else 0)
            step()
        else:
            got = rotation()
        row = verdict(got, candidate.expected(), tolerance)
        if method.clock == "wall":
            row["peak_bytes"] = gpu.peak_bytes(rotation)
    except Exception as error:  # one candidate's failure must not cost the others
        return skipped(error), None
    return row, step if row["check"] == "passed" else None


def median_and_spread(times_us: Sequence[float]) -> tuple[float, float]:
    """The spread is the interquartile range over the median."""
    low, median, high = statistics.quantiles(times_us, method="inclusive")
    return median, (high - low) / median


def add_times(rows: Sequence[Row], repeats: Sequence[Samples], calls: int) -> None:
    """Sets the figures of rows that took turns, at `calls` calls a step. The baseline comes first."""
    baseline_us = [statistics.median(samples[0]) for samples in repeats]
    for who, row in enumerate(rows):
        times_us, spreads = zip(*(median_and_spread(samples[who]) for samples in repeats), strict=True)
        row.update(
            p50_us=statistics.median(times_us) / calls,
            spread=statistics.median(spreads),
            speedup=statistics.median(base / own for base, own in zip(baseline_us, times_us, strict=True)),
            samples=sum(len(samples[who]) for samples in repeats),
        )
        if len(repeats) > 1:
            row["repeats_us"] = [time_us / calls for time_us in times_us]


def compare(gpu: Gpu, method: Method, case: Case, others: Sequence[Candidate]) -> list[Row]:
    """PyTorch's row, then one for each of the others. Nothing is timed unless PyTorch passes."""
    rows, timed, steps = [], [], []
    for candidate in (case.pytorch, *others):
        row, step = prepare(gpu, method, candidate, case.copies, case.tolerance)
        rows.append({"name": candidate.name, "variant": candidate.variant, **row})
        if step:
            timed.append(rows[-1])
            steps.append(step)
    if rows[0]["check"] == "passed" and len(steps) > 1:
        add_times(timed, [take_turns(gpu, method, steps)], case.copies)
    for row in timed:
        if case.work and row["name"] == case.ours.name:
            row["floor_us"] = roofline.floor_us(gpu, *case.work)
    return rows
