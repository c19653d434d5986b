"""Runs transformers' `generate` as a captured step of our own kernels.

`hook` takes over the model's sampling loop. On each call, `reader` describes the model and `prompt` the
arguments, and either may decline. `loop` then drives an `engine`, which holds the `forward` pass's programs,
over a `kv` cache.
"""
