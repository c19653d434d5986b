"""Manifold-constrained hyper-connections (mHC) on Hopper GPUs, in DeepSeek-V4's convention.

The streams `x` are (..., n, hidden), and a sublayer's input `u` and output `y` are (..., hidden), all in
bfloat16 or float16. Gates and parameters are float32. A bad argument raises `ValueError`.
"""

from warpwright._mhc.functions import delayed_step, expand, head, post_mix, pre_mix, project, sinkhorn, step
from warpwright._mhc.modules import Carry, Head, HyperConnection

__all__ = [
    "Carry",
    "Head",
    "HyperConnection",
    "delayed_step",
    "expand",
    "head",
    "post_mix",
    "pre_mix",
    "project",
    "sinkhorn",
    "step",
]
