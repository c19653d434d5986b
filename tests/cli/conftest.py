"""These tests run the program named by WARPWRIGHT_CLI, in an empty folder of their own."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def cli(tmp_path):
    """A function that runs the program, checks its exit status and gives the finished process."""
    program = Path(os.environ.get("WARPWRIGHT_CLI", ROOT / "build" / "warpwright")).resolve()

    def run(*arguments, status=0, env=None):
        done = subprocess.run(
            [program, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "WARPWRIGHT_STORE": str(tmp_path / "store"), **(env or {})},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def sample():
    """A function that finds one of the public sample files kept beside the checkout, or skips the test."""

    def find(name):
        path = Path(os.environ.get("WARPWRIGHT_SAMPLES", ROOT.parent / "shared" / "data")) / name
        if not path.exists():
            pytest.skip(f"{path} is absent")
        return path

    return find
