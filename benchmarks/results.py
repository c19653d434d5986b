"""What a run has measured so far, and its Markdown."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from benchmarks.case import OURS, PYTORCH, Suite, label
from benchmarks.measure import Row

FORMAT = {"format": "warpwright-benchmarks", "version": 1}
COLUMNS = TUNED, UNTUNED, PEERS, GENERATE = "tuned", "untuned", "peers", "generate"
MEAN = "geometric mean"


@dataclass
class Comparison:
    suite: str
    case: str
    column: str  # one of COLUMNS
    rows: list[Row]  # PyTorch's first

    def heading(self, row: Row) -> str:
        """The table column that the row belongs in."""
        return self.column.capitalize() if row["name"] == OURS else str(row["name"])

    def failures(self) -> list[Row]:
        return [row for row in self.rows if row["check"] != "passed"]


@dataclass
class Results:
    card: str
    commit: str
    versions: dict[str, str]
    complete: bool = False
    not_run: dict[str, str] = field(default_factory=dict)  # the reason, by peer
    comparisons: list[Comparison] = field(default_factory=list)

    def best(self, suite: str) -> dict[str, dict[str, Row]]:
        """The fastest timed row, by table column and case. PyTorch's is from the first column."""
        found: dict[str, dict[str, Row]] = {}
        for comparison in sorted(self.comparisons, key=lambda c: COLUMNS.index(c.column)):
            timed = [row for row in comparison.rows if "p50_us" in row and comparison.suite == suite]
            for row in sorted(timed, key=lambda row: row["p50_us"]):
                found.setdefault(comparison.heading(row), {}).setdefault(comparison.case, row)
        return found


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in (header, *lines))
    return "\n".join([head, "|---|" + "--:|" * (len(header) - 1), *body])


def _mean(rows: Mapping[str, Row], suite: Suite) -> str:
    """A mean over only some of the cases says so."""
    if not rows:
        return ""
    mean = _speedup(statistics.geometric_mean(row["speedup"] for row in rows.values()))
    return mean if len(rows) == len(suite.cases) else f"{mean} ({len(rows)} of {len(suite.cases)} cases)"


def _speedup(value: float) -> str:
    return f"**{value:.3f}**" if value < 1 else f"{value:.2f}"


def _worst(rows: Mapping[str, Row]) -> str:
    return _speedup(min(row["speedup"] for row in rows.values())) if rows else ""


def _cell(row: Row | None) -> str:
    if row is None:
        return ""
    text = f"{row['p50_us']:.{1 if row['p50_us'] < 1000 else 0}f}"
    if "peak_bytes" in row:
        text += f", {row['peak_bytes'] / 2**20:.0f} MiB"
    return text if row["name"] == PYTORCH else f"{text} ({_speedup(row['speedup'])})"


def _speed_table(results: Results, suites: Mapping[str, Suite]) -> str:
    ran = {comparison.column for comparison in results.comparisons}
    headings = [column.capitalize() for column in (TUNED, UNTUNED) if column in ran]
    lines = []
    for name, suite in suites.items():
        columns = [results.best(name).get(heading, {}) for heading in headings]
        lines.append(
            [suite.title, *(cell for rows in columns for cell in (_mean(rows, suite), _worst(rows)))]
        )
    return _table(
        ["Speedup over PyTorch", *(cell for each in headings for cell in (each, "worst case"))], lines
    )


def _details(best: Mapping[str, Mapping[str, Row]], suite: Suite) -> str:
    others = {heading: rows for heading, rows in best.items() if heading != PYTORCH}
    lines = [
        [case, *(_cell(rows.get(case)) for rows in (best[PYTORCH], *others.values()))]
        for case in map(label, suite.cases)
    ]
    if len(suite.cases) > 1:
        lines.append([MEAN, "", *(_mean(rows, suite) for rows in others.values())])
    shared = {
        f"{heading}, share of the roofline": {
            case: row["floor_us"] / row["p50_us"] for case, row in rows.items()
        }
        for heading, rows in others.items()
        if all("floor_us" in row for row in rows.values())
    }
    for shares in shared.values():
        shares[MEAN] = statistics.geometric_mean(shares.values())
        for line in lines:
            line.append(f"{shares[line[0]]:.2f}" if line[0] in shares else "")
    return _table([suite.legend, PYTORCH, *others, *shared], lines)


def _generate_table(comparisons: Sequence[Comparison]) -> str:
    def figure(row: Row, name: str, unit: float = 1) -> str:
        return f"{row[name] / unit:.0f}" if name in row else ""

    lines, rates = [], []
    for comparison in comparisons:
        plain, ours = comparison.rows[0], comparison.rows[-1]
        share = f"{ours['floor_us'] / ours['p50_us']:.2f}" if "p50_us" in ours else ""
        if "attention_share" in ours:
            share += f" (attention: {ours['attention_share']:.2f})"
        speeds = [figure(row, "tokens_per_s") for row in (ours, plain)]
        firsts = [figure(row, "first_token_us", 1e3) for row in (ours, plain)]
        lines.append([comparison.case, *speeds, figure(ours, "p50_us"), share, *firsts])
        rates += [ours["copy_tb_per_s"]] if "copy_tb_per_s" in ours else []
    header = ["Tokens/s", "plain", "Step, µs", "Share of the floor", "First token, ms", "plain"]
    table = _table(["`generate`, batch x prompt", *header], lines)
    return table + (
        f"\n\nThe floor is at the copy rate, {statistics.median(rates):.2f} TB/s." if rates else ""
    )


def _code(text: str) -> str:
    return "`" + text.replace("`", "'") + "`"


def markdown(results: Results, suites: Mapping[str, Suite]) -> str:
    """The tables of `generate` and of speedups, then every case, then what has no figure."""
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    parts = [f"{results.card}, commit {_code(results.commit)}; {versions}."]
    if not results.complete:
        parts.append("**The run did not finish.**")
    if generated := [comparison for comparison in results.comparisons if comparison.column == GENERATE]:
        parts.append(_generate_table(generated))
    if suites:
        parts += [_speed_table(results, suites), "Cells below are µs, with the speedup in brackets."]
    for name, suite in suites.items():
        if best := results.best(name):
            parts += [f"### `{name}`: {suite.title}", _details(best, suite)]
    notes = [f"- {peer} did not run: {_code(reason)}" for peer, reason in results.not_run.items()]
    notes += [
        f"- `{comparison.suite}` {comparison.case}, {comparison.column}: "
        f"{' '.join(filter(None, (row['name'], row.get('variant'))))} has no time: {_code(row['reason'])}"
        for comparison in results.comparisons
        for row in comparison.failures()
    ]
    if notes:
        parts += ["### Not measured", "\n".join(notes)]
    return "\n\n".join(parts) + "\n"
