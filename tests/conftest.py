"""The `gpu` and `hopper` markers, and the program named by WARPWRIGHT_CLI."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

collect_ignore = ["vllm"]  # `make test-vllm` names that folder


def pytest_runtest_setup(item):
    needs_hopper = item.get_closest_marker("hopper")
    if needs_hopper or item.get_closest_marker("gpu"):
        import torch  # takes seconds, which the command line's tests are spared

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        if needs_hopper and torch.cuda.get_device_capability() != (9, 0):
            pytest.skip("needs a Hopper GPU")


@pytest.fixture(scope="session")
def program():
    return Path(os.environ.get("WARPWRIGHT_CLI", ROOT / "build" / "warpwright")).resolve()


@pytest.fixture
def cli(program, tmp_path):
    """A function that runs the program in an empty folder, checks its exit status and gives the process."""

    def run(*arguments, status=0, env=None, **options):
        done = subprocess.run(
            [program, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "WARPWRIGHT_STORE": str(tmp_path / "store"), **(env or {})},
            text=True,
            check=False,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        )
        assert done.returncode == status, done.stderr
        return done

    return run
