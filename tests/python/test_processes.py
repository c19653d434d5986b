"""What a new process does."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SERVE = """
import json, torch, warpwright as ww
x, weight = (torch.randn(rows, 512, device="cuda", dtype=torch.bfloat16) for rows in (48, 1280))
error = ww.linear(x, weight, activation="relu").double() - (x.double() @ weight.double().T).relu()
assert error.abs().max() < 0.5
print(json.dumps(ww.stats()))
"""


def run(*command, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


def test_importing_needs_no_gpu_and_warns_of_a_cuda_12_pytorch():
    code = """
import torch
torch.version.cuda = "12.8"
import warpwright
assert not torch.cuda.is_initialized() and not any(warpwright.stats().values())
"""
    assert "built for CUDA 12.8" in run(sys.executable, "-c", code, CUDA_VISIBLE_DEVICES="").stderr


def test_a_process_may_end_or_fork_while_a_daemon_thread_plans():
    code = """
import os, sys, threading, time, torch, host_core, warpwright as ww
ww._core.shortcut_linear = host_core.shortcut_linear
assert host_core.plan_slowly(3000)
threading.Thread(target=ww.linear, args=(torch.ones(2, 8), torch.ones(8, 8)), daemon=True).start()
while not host_core.planning_threads():
    time.sleep(0.01)
if os.fork() == 0:
    host_core.forget_planning_threads()
    sys.exit(7)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run(sys.executable, "-c", code).stdout == "7\n"


@pytest.mark.gpu
def test_a_process_may_end_while_a_daemon_thread_tunes(tmp_path):
    code = """
import threading, time, torch, warpwright as ww
x, weight = (torch.randn(rows, 256, device="cuda", dtype=torch.bfloat16) for rows in (999, 384))
def tune():
    with ww.tuning():
        for m in range(1, 999):
            ww.linear(x[:m], weight)
ww.linear(x, weight)
thread = threading.Thread(target=tune, daemon=True)
thread.start()
time.sleep(0.3)
print(thread.is_alive())
"""
    assert run(sys.executable, "-c", code, WARPWRIGHT_STORE=tmp_path).stdout == "True\n"


@pytest.mark.gpu
@pytest.mark.hopper
def test_record_a_run_tune_offline_and_serve_without_compiling(tmp_path):
    store, misses = tmp_path / "store", tmp_path / "misses"

    def serve(**variables):
        done = run(
            sys.executable,
            "-c",
            SERVE,
            WARPWRIGHT_STORE=store,
            WARPWRIGHT_CACHE=tmp_path / "empty",
            **variables,
        )
        return {name: count for name, count in json.loads(done.stdout).items() if count}

    assert serve(WARPWRIGHT_MISSES=misses) == {"misses": 1}
    program = os.environ.get("WARPWRIGHT_CLI", Path(__file__).parents[2] / "build" / "warpwright")
    run(program, "tune", misses, WARPWRIGHT_STORE=store)
    before = sorted(store.rglob("*"))
    assert serve() == {"hits": 1}
    assert sorted(store.rglob("*")) == before


@pytest.mark.gpu
def test_the_first_call_may_come_from_autograds_thread():
    code = """
import torch, warpwright as ww
x = torch.ones(64, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
y = x.view(64, 64)
y.register_hook(lambda grad: ww.matmul(grad, grad))
y.backward(x.detach())
print(x.grad.unique().tolist())
"""
    assert run(sys.executable, "-c", code).stdout == "[64.0]\n"


@pytest.mark.parametrize(
    ("cuda", "sentence"),
    [
        ("'12.8'", "built for CUDA 12: install"),
        ("None", "built without CUDA: install"),
        ("'13.0'", "CUDA 13.\n"),
    ],
)
def test_the_wheels_doctor_describes_pytorch_and_passes_arguments_on(tmp_path, cuda, sentence):
    for package in ("torch", "warpwright"):
        (tmp_path / package / "bin").mkdir(parents=True)
        (tmp_path / package / "__init__.py").write_text("raise ImportError")
    (tmp_path / "torch" / "version.py").write_text(f"cuda: Optional[str] = {cuda}\n")
    program = tmp_path / "warpwright" / "bin" / "warpwright"
    program.write_text('#!/bin/sh\nprintf "%s|" "$@"\n')
    program.chmod(0o755)
    launcher = shutil.copy(Path(__file__).parents[2] / "python" / "launcher.py", tmp_path)
    done = run(sys.executable, launcher, "doctor", "two words")
    assert sentence in done.stderr
    assert done.stdout == "doctor|two words|"
