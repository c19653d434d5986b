"""The plug-in for vLLM. Only `_warpwright_vllm` imports it, for an engine of a tested version that asks."""
