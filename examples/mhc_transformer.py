"""Trains a small transformer with hyper-connections, beside a twin whose sites are plain PyTorch.

The task is to repeat a random sequence. Exits with status 1 if the two losses part ways.
"""

import argparse
import copy
import sys

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from warpwright import mhc

VOCABULARY, LENGTH, HIDDEN, HEADS, LAYERS, STREAMS = 32, 16, 128, 4, 2, 4


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(HIDDEN)
        self.qkv = nn.Linear(HIDDEN, 3 * HIDDEN)
        self.out = nn.Linear(HIDDEN, HIDDEN)

    def forward(self, u: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(u.float())).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        y: Tensor = self.out(
            F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        )
        return y


class FeedForward(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
            nn.LayerNorm(HIDDEN), nn.Linear(HIDDEN, 4 * HIDDEN), nn.GELU(), nn.Linear(4 * HIDDEN, HIDDEN)
        )


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, HIDDEN)
        self.position = nn.Parameter(torch.randn(2 * LENGTH - 1, HIDDEN))
        sublayers = [kind() for _ in range(LAYERS) for kind in (Attention, FeedForward)]
        self.sites = nn.Sequential(
            *(mhc.HyperConnection(sublayer, HIDDEN, STREAMS) for sublayer in sublayers)
        )
        self.head = mhc.Head(HIDDEN, STREAMS)
        self.out = nn.Sequential(nn.LayerNorm(HIDDEN), nn.Linear(HIDDEN, VOCABULARY))

    def forward(self, ids: Tensor, plain: bool) -> Tensor:
        embedded = (self.embedding(ids) + self.position).bfloat16()
        if plain:
            u = plain_stack(self, embedded)
        else:
            # Passing a Carry from site to site fuses each post_mix with the next site's work.
            u = self.head(self.sites(mhc.Carry(mhc.expand(embedded, STREAMS))))
        logits: Tensor = self.out(u)
        return logits


def plain_stack(model: Model, embedded: Tensor) -> Tensor:
    def gates(x: Tensor, module: mhc.HyperConnection | mhc.Head, sizes: list[int]) -> list[Tensor]:
        with torch.autocast(x.device.type, enabled=False):
            h = F.rms_norm(x.float().flatten(-2), [STREAMS * HIDDEN], eps=1e-6) @ module.weight.T
        return [
            a * part + b
            for a, part, b in zip(module.alpha, h.split(sizes, -1), module.beta.split(sizes), strict=True)
        ]

    def collapse(x: Tensor, z: Tensor) -> Tensor:
        return ((z.sigmoid() + 1e-6)[..., None] * x).sum(-2).bfloat16()

    x = embedded.unsqueeze(-2).expand(-1, -1, STREAMS, -1)
    for site in model.sites:
        assert isinstance(site, mhc.HyperConnection)
        pre, post, logits = gates(x, site, [STREAMS, STREAMS, STREAMS**2])
        res = logits.unflatten(-1, (STREAMS, STREAMS)).softmax(-1) + 1e-6
        for turn in range(39):  # columns first and last
            res = res / (res.sum(turn % 2 - 2, keepdim=True) + 1e-6)
        y = site.sublayer(collapse(x, pre))
        x = (
            2 * post.sigmoid()[..., None] * y.unsqueeze(-2) + (res[..., None] * x.unsqueeze(-2)).sum(-3)
        ).bfloat16()
    return collapse(x, gates(x, model.head, [STREAMS])[0])


def train(model: Model, plain: bool, steps: int, device: str) -> list[float]:
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=2e-3)
    generator = torch.Generator().manual_seed(1)
    losses = []
    for _ in range(steps):
        ids = torch.randint(VOCABULARY, (64, LENGTH), generator=generator).repeat(1, 2).to(device)
        with torch.autocast(device, torch.bfloat16):
            logits = model(ids[:, :-1], plain)
            loss = F.cross_entropy(logits[:, LENGTH - 1 :].flatten(0, 1), ids[:, LENGTH:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    model = Model()
    ours, theirs = (train(copy.deepcopy(model), plain, steps, "cuda") for plain in (False, True))
    print("step  warpwright  PyTorch")
    for step in sorted({*range(0, steps, 10), steps - 1}):
        print(f"{step:4}  {ours[step]:10.4f}  {theirs[step]:7.4f}")
    gap = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    print(f"largest gap: {gap:.4f}")
    return 0 if gap < 0.05 else 1


if __name__ == "__main__":
    sys.exit(main())
