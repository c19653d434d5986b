"""Checks and times vLLM with and without the plug-in."""
