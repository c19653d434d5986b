"""Every target sees all of src/, so what a folder may use is checked by reading its #include lines."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OPERATIONS = sorted(folder.name for folder in (ROOT / "src" / "ops").iterdir() if folder.is_dir())

BASE = r"include/.*|kernels/.*\.hpp|src/base/.*"
CORE = BASE + "|src/(gpu|measure|tune)/.*"
# The first pattern that matches a file gives the pattern of what it may include.
MAY_USE = {
    "kernels/.*": "kernels/.*",
    "include/.*": "include/.*",
    "src/base/.*": BASE,
    "src/gpu/.*": BASE + "|src/gpu/.*",
    "src/measure/.*": BASE + "|src/(gpu|measure)/.*",
    "src/tune/.*": CORE,
    r"src/ops/all\..*": CORE + "|src/ops/.*",
    **{f"src/ops/{name}/.*": CORE + f"|src/ops/{name}/.*|src/ops/[^/]*" for name in OPERATIONS},
    "src/ops/[^/]*": CORE + "|src/ops/[^/]*",
    **{
        f"src/apps/{name}/.*": BASE
        + rf"|src/apps/{name}/.*|src/ops/[^/]*/problem\w*\.hpp|src/measure/machine\.hpp"
        for name in ("runs", "present")
    },
    "src/apps/.*": BASE + "|src/.*",
}


def sources(*folders):
    return sorted(file for folder in folders for file in (ROOT / folder).rglob("*.*"))


def included(file):
    """Those of the project's files that `file` includes, found as the compiler finds them."""
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), re.MULTILINE):
        places = (folder / name for folder in (file.parent, ROOT / "include", ROOT / "src", ROOT))
        if found := next(filter(Path.is_file, places), None):
            yield os.path.relpath(found, ROOT)


def may_use(user, used):
    return bool(re.fullmatch(next(MAY_USE[files] for files in MAY_USE if re.fullmatch(files, user)), used))


def test_no_folder_includes_what_it_may_not_use():
    files = sources("kernels", "include", "src")
    uses = [(os.path.relpath(file, ROOT), used) for file in files for used in included(file)]
    assert len(uses) > len(files)
    assert [use for use in uses if not may_use(*use)] == []


@pytest.mark.parametrize(
    ("user", "used"),
    [
        ("kernels/gemm/spec.hpp", "src/base/types.hpp"),
        ("src/gpu/kernel.cpp", "kernels/gemm/gemm.cuh"),
        ("src/measure/timer.cpp", "src/tune/store.hpp"),
        ("src/tune/store.cpp", "src/ops/all.hpp"),
        ("src/ops/mhc/op.cpp", "src/ops/gemm/problem.hpp"),
        ("src/ops/gemm/plan.cpp", "src/apps/runs/run.hpp"),
        ("src/apps/runs/json.cpp", "src/gpu/device.hpp"),
    ],
)
def test_the_rules_forbid(user, used):
    assert not may_use(user, used)


def test_timing_and_tuning_name_no_operation():
    name = re.compile(f"({'|'.join(OPERATIONS)})(?!al|age)", re.IGNORECASE)  # as in "normal" and "package"
    lines = [line for file in sources("src/measure", "src/tune") for line in file.read_text().splitlines()]
    assert list(filter(name.search, lines)) == []


def test_the_shared_library_holds_no_application(program):
    def functions(*files):
        listing = subprocess.run(["nm", "--defined-only", *files], capture_output=True, text=True, check=True)
        return re.findall(r" ([Tt]) (_ZNK?10warpwright\w+)$", listing.stdout, re.MULTILINE)

    applications = {name for kind, name in functions(*program.parent.glob("libww_app_*.a")) if kind == "T"}
    library = {name for _, name in functions(program.with_name("libwarpwright.so"))}
    assert applications and library
    assert applications & library == set()
