"""`vllm serve`, whose engine is a process that loads the plug-in by itself."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import pytest
import torch
from expecting import expected

COMMAND = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve"]
OPTIONS = {
    "--additional-config": '{"warpwright": true}',
    "--max-model-len": "128",
    "--max-num-seqs": "4",
    "--gpu-memory-utilization": "0.01",
    "--kv-cache-memory-bytes": str(1 << 24),
    "--compilation-config": '{"cudagraph_capture_sizes": [1, 4, 8]}',
    "--distributed-executor-backend": "benchmarks.in_vllm.extensions.FileExecutor",
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.hopper)])
def server(request, written, tmp_path):
    """A client of a server on a Unix socket, the model's folder, and the log."""
    folder, log, socket = written("llama bf16"), tmp_path / "log", str(tmp_path / "socket")
    environment = os.environ | {
        "VLLM_ENABLE_V1_MULTIPROCESSING": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    words = [str(folder), "--uds", socket, "--skip-tokenizer-init", *map("=".join, OPTIONS.items())]
    if request.param == "cuda":
        del environment["PRETEND_HOPPER"]
    else:
        words += ["--enforce-eager", "--no-enable-prefix-caching"]  # `pretend_worker` has no cache
    with log.open("w") as file:
        process = subprocess.Popen(
            COMMAND + words, env=environment, stdout=file, stderr=file, start_new_session=True
        )
    transport = httpx.HTTPTransport(uds=socket)
    try:
        with httpx.Client(transport=transport, base_url="http://localhost", timeout=120) as client:
            wait_for(client, process, log)
            yield client, folder, log
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for(client, process, log):
    deadline = time.monotonic() + 600
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if client.get("/health").is_success:
                return
        time.sleep(0.5)
    pytest.fail(log.read_text()[-5000:])


def test_a_server_answers_with_the_checkpoints_logprobs(server):
    client, folder, log = server
    prompt, logits = expected(folder)
    request = {"prompt": prompt, "max_tokens": 2, "temperature": 0, "ignore_eos": True}
    response = client.post("/v1/completions", json=request | {"prompt_logprobs": 0, "return_token_ids": True})
    assert response.is_success, response.text
    (choice,) = response.json()["choices"]
    places = zip(choice["prompt_logprobs"][1:], prompt[1:], strict=True)
    got = torch.tensor([place[str(token)]["logprob"] for place, token in places])
    logprobs = logits.log_softmax(1)
    assert (got - logprobs[range(len(got)), prompt[1:]]).abs().max() < 0.1
    assert logprobs[-1, choice["token_ids"][0]] > logprobs[-1].max() - 0.2
    assert "warpwright serves: linear (bfloat16)" in log.read_text()
