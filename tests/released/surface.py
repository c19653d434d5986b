"""Reads the public surface off a build. At a release, this saves the lists that later builds must keep:

PYTHONPATH=build/python python tests/released/surface.py build/warpwright
"""

import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import warpwright as ww

HERE = Path(__file__).resolve().parent
SAVED = HERE / "saved"
FIXTURES = HERE.parent / "fixtures"
STORES = ["store-v1", "scaled-store-v1", "mhc-store-v1"]
RUNS = {
    "example": HERE.parents[1] / "examples" / "run",
    "mhc": FIXTURES / "run-v1-mhc",
    "fp8": FIXTURES / "run-v1-fp8",
}

# Between them these print every kind of JSON that needs no GPU. @ is the folder of the tests.
COMMANDS = {
    "tune": "tune 16x256x512 1x105x107",
    "tune-8-bit": "tune mixtral-8x7b --tokens 4 --dtype e4m3 --scaling block --backend cublaslt",
    "shapes-model": "shapes mixtral-8x7b --tokens 16 --training --dtype e4m3",
    "shapes-files": "shapes @/fixtures/workload/cublas.log @/fixtures/workload/table.csv",
    "store-list": "store list --store @/fixtures/store-v1",
    "store-merge": "store merge @/fixtures/store-v1",
    "store-prune": "store prune --dry-run --store @/released/inputs/damaged-store",
    "doctor": "doctor",
    "bench": "bench 512x512x512 --dry-run",
    "bench-mhc": "bench mhc --dry-run",
    "bench-fp8": "bench fp8 --dry-run",
    "bench-ops": "bench --ops all --dry-run",
    "estimate": "estimate 512x4096x4096 --gpu h100",
    "estimate-classic": "estimate 512x4096x4096 --gpu h100 --model classic",
    "report": "report @/../examples/run --compare @/../examples/run --out pages",
    "mfu": "mfu llama-3.1-8b --gpu h200 --seq-len 4096 --tokens-per-second 9000 --store @/fixtures/store-v1",
    "roofline": "roofline mixtral-8x7b --gpu h100 --seq-len 4096 --training",
    "forecast": "forecast llama-3.1-70b --gpu h100 --gpus 64 --seq-len 8192 --global-batch 128",
    "forecast-search": "forecast qwen3-30b-a3b --search --gpu h100 --gpus 16 --global-batch 64",
    "forecast-serve": "forecast llama-3.1-70b --serve --gpu h200 --tp 2 --prompt-len 2048 --output-len 512",
    "forecast-runs": "forecast --runs @/released/inputs/runs.csv",
    "trace": "trace @/released/inputs/step.json --store @/fixtures/store-v1",
}


class Program:
    """The command line in a folder of its own, as on a machine without a GPU."""

    def __init__(self, path, folder):
        self.path, self.folder = Path(path).resolve(), Path(folder)

    def text(self, *words):
        own = {"CUDA_VISIBLE_DEVICES": "", "WARPWRIGHT_STORE": "store", "WARPWRIGHT_CACHE": "cache"}
        command = [self.path, *words]
        done = subprocess.run(command, cwd=self.folder, env=os.environ | own, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *words):
        return json.loads(self.text(*words, "--json"))


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([one.replace(annotation=one.empty) for one in parameters]))


def python_names():
    """Each public name, followed by its signature where it has one."""
    for module in (ww, ww.mhc, ww.classic):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path + (signature(value) if inspect.isfunction(value) or inspect.isclass(value) else "")
            if not inspect.isclass(value):
                continue
            ours = [base for base in value.__mro__ if base.__module__.startswith("warpwright")]
            for member in {
                member for base in ours for member in (*vars(base), *inspect.get_annotations(base))
            }:
                if not member.startswith("_") or member in ("__enter__", "__exit__"):
                    method = getattr(value, member, None)
                    yield f"{path}.{member}" + (signature(method) if inspect.isroutine(method) else "")
    yield from (f"warpwright.stats[{key!r}]" for key in ww.stats())


def schemas():
    return [str(one) for one in torch._C._jit_get_all_schemas() if one.name.startswith("warpwright::")]


def symbols(program):
    """Without the weak ones: inline functions, which a user's program has too."""
    command = ["nm", "--dynamic", "--defined-only", "--demangle", program.path.with_name("libwarpwright.so")]
    return re.findall(r" T (.*)", subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def flags(program, *command):
    """Each command with each of its flags, whether that takes a value, and each value that its help lists."""
    usage, _, subcommands = program.text(*command, "--help").partition("\nSubcommands:")
    start = " ".join(("warpwright", *command))
    for names, kind in re.findall(r"^  (-\S+)(?: (\S+))?", usage, re.MULTILINE):
        choices = re.search(r"(?<=\{).*(?=\})|^\w+(\|\w+)+", kind)
        values = re.split("[,|]", choices[0]) if choices else []
        takes_value = kind and not kind.startswith(("Excludes:", "Needs:"))
        for name in names.split(","):
            yield from (f"{start} {name} {value}" for value in values)
            yield f"{start} {name} VALUE" if takes_value else f"{start} {name}"
    for name in re.findall(r"^  (\S+)", subcommands, re.MULTILINE):
        yield from flags(program, *command, name)


def paths(value, path):
    if isinstance(value, dict):
        for key, member in value.items():
            yield from paths(member, f"{path}.{key}")
    elif isinstance(value, list):
        for member in value:
            yield from paths(member, f"{path}[]")
    yield path
    if kind := {str: "text", bool: "boolean", int: "number", float: "number"}.get(type(value)):
        yield f"{path}: {kind}"


def json_keys(program, name):
    words = [word.replace("@", str(HERE.parent)) for word in COMMANDS[name].split()]
    return set(paths(program.json(*words), name))


def without_prefixes(keys):
    return [key for key in keys if not any(re.match(re.escape(key) + r"[.:\[]", other) for other in keys)]


def stored_files(program):
    """What the program reads from each fixture of a released format, less what depends on the machine."""
    for store in STORES:
        records = program.json("store", "list", "--store", FIXTURES / store)["records"]
        yield f"{store}.json", [{key: row[key] for key in row if key != "state"} for row in records]
    yield "misses-v1.json", program.json("shapes", FIXTURES / "workload" / "misses-v1.jsonl")["gemms"]
    for name, run in RUNS.items():
        answer = program.json("report", run, "--out", name)
        yield f"run-v1-{name}.json", {key: answer[key] for key in answer if key != "files"}
        for table in sorted((program.folder / name).glob("*.csv")):
            yield f"run-v1-{name}.{table.name}", table.read_text()


def save(program):
    lists = {
        "python": python_names(),
        "operators": schemas(),
        "symbols": symbols(program),
        "flags": flags(program),
        "json": [key for name in COMMANDS for key in without_prefixes(json_keys(program, name))],
    }
    for name, lines in lists.items():
        (SAVED / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(set(lines))))
    for name, content in stored_files(program):
        if not (SAVED / name).exists():  # the format's first release is the witness
            (SAVED / name).write_text(content if isinstance(content, str) else json.dumps(content) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        save(Program(sys.argv[1], scratch))
