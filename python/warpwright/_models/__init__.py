"""Serves a model's linear layers.

A module is served by giving it a subclass of its own class that differs in `forward` alone. Its parameters,
children and name stay as they are, and it holds no further state.
"""
