"""The worker of `pretend_hopper`. It has no KV cache: each step runs every sequence again, one at a time."""

from types import SimpleNamespace

import host_core
import pretend_kernels  # noqa: F401
import torch
import torch.nn.functional as F
from vllm.config import set_current_vllm_config
from vllm.distributed import destroy_model_parallel, init_distributed_environment, initialize_model_parallel
from vllm.forward_context import set_forward_context
from vllm.model_executor.model_loader import get_model
from vllm.v1.attention.backend import AttentionBackend, AttentionImpl
from vllm.v1.outputs import LogprobsTensors, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

import warpwright as ww


def use_the_host():
    for name in ("Program", "moe", "pack"):
        setattr(ww._core, name, getattr(host_core, name))
    ww.stats = lambda: {"hits": 0, "neighbours": 0, "misses": host_core.launches()}
    ww._checks.DEVICE_TYPE = "cpu"


class Attention(AttentionImpl):
    def __init__(self, heads, _size, scale, kv_heads, *_rest, sinks=None, **_options):
        self.scale, self.group, self.sinks = scale, heads // kv_heads, sinks

    def forward(self, _layer, query, key, value, _cache, _metadata, output, **_options):
        key, value = (each.float().repeat_interleave(self.group, 1) for each in (key, value))
        scores = torch.einsum("qhd,khd->hqk", query.float(), key) * self.scale
        scores = F.pad(scores + torch.full(scores.shape[1:], -torch.inf).triu(1), (0, 1), value=-torch.inf)
        if self.sinks is not None:
            scores[..., -1] = self.sinks[:, None]
        output.copy_(torch.einsum("hqk,khd->qhd", scores.softmax(2)[..., :-1], value))


class Backend(AttentionBackend):
    get_name = staticmethod(lambda: "CUSTOM")
    get_impl_cls = staticmethod(lambda: Attention)


def logprobs_of(logits, tokens):
    chosen = logits.float().log_softmax(1).gather(1, tokens[:, None])
    return LogprobsTensors(tokens[:, None], chosen, torch.ones_like(tokens))


class Worker(WorkerBase):
    def init_device(self):
        use_the_host()
        assert self.distributed_init_method.startswith("file://")
        ranks = self.parallel_config.tensor_parallel_size
        init_distributed_environment(ranks, self.rank, self.distributed_init_method, self.local_rank, "gloo")
        destroy_model_parallel()  # only a model with experts has their group
        initialize_model_parallel(ranks)
        self.texts = {}

    def load_model(self):
        with set_current_vllm_config(self.vllm_config):
            self.model = get_model(vllm_config=self.vllm_config)
        self.model_runner = SimpleNamespace(model_memory_usage=sum(p.nbytes for p in self.model.parameters()))

    def get_model(self):
        return self.model

    def get_supported_tasks(self):
        return ("generate",)

    def get_kv_cache_spec(self):
        return {}

    def initialize_from_config(self, _config):
        pass

    def compile_or_warm_up_model(self):
        self.logits([0] * 5)
        return CompilationTimes(0, 0)

    @torch.inference_mode()
    def logits(self, tokens):
        with set_forward_context(None, self.vllm_config, num_tokens=len(tokens)):
            hidden = self.model(torch.tensor(tokens, dtype=torch.int32), torch.arange(len(tokens)))
        return self.model.compute_logits(hidden)

    def execute_model(self, scheduled):
        new = {request.req_id: request for request in scheduled.scheduled_new_reqs}
        self.texts |= {name: list(request.prompt_token_ids) for name, request in new.items()}
        names = list(scheduled.num_scheduled_tokens)
        output = ModelRunnerOutput(names, {name: index for index, name in enumerate(names)})
        last = []
        for name in names:
            text = self.texts[name]
            logits = self.logits(text)
            if name in new and new[name].sampling_params.prompt_logprobs is not None:
                output.prompt_logprobs_dict[name] = logprobs_of(logits[:-1], torch.tensor(text[1:]))
            text.append(int(logits[-1].argmax()))
            output.sampled_token_ids.append(text[-1:])
            last.append(logits[-1])
        if last:
            chosen = torch.tensor(output.sampled_token_ids)[:, 0]
            output.logprobs = logprobs_of(torch.stack(last), chosen).tolists()
        return output
