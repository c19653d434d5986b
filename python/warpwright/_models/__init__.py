"""Runs a model's linear layers and experts on our kernels.

A module is patched by giving it a subclass of its own class that differs in `forward` alone. That `forward`
is an adapter. The module's parameters, children and name stay as they are, and it holds no further state.
"""
