"""Faster matrix products for LLMs on Hopper GPUs. Importing compiles nothing and needs no GPU."""

import sys as _sys

from warpwright import _checks, classic, mhc
from warpwright._checkpoints.load import from_pretrained
from warpwright._core import __version__, stats
from warpwright._mfu import Mfu, MfuMeter, mfu
from warpwright._models.accelerate import accelerate, restore, summary
from warpwright._ops.grouped_linear import grouped_linear
from warpwright._ops.linear import linear
from warpwright._ops.linear_cross_entropy import linear_cross_entropy
from warpwright._ops.matmul import matmul
from warpwright._ops.moe import moe
from warpwright._ops.quantize import quantize
from warpwright._ops.scaled_linear import scaled_linear
from warpwright._packed import pack
from warpwright._settings import options, tuning

__all__ = [
    "Mfu",
    "MfuMeter",
    "__version__",
    "accelerate",
    "classic",
    "from_pretrained",
    "grouped_linear",
    "linear",
    "linear_cross_entropy",
    "matmul",
    "mfu",
    "mhc",
    "moe",
    "options",
    "pack",
    "quantize",
    "restore",
    "scaled_linear",
    "stats",
    "summary",
    "tuning",
]

# A pickle names a function by its module, and stored ones have these names.
for _name, _call in {
    "_linear": linear,
    "_matmul": matmul,
    "_scaled": scaled_linear,
    "_grouped": grouped_linear,
    "_quantize": quantize,
}.items():
    _sys.modules[f"warpwright.{_name}"] = _sys.modules[_call.__module__]

_checks.warn_of_old_cuda()
