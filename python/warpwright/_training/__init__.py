"""The fused training step: the adapters of decoder layers and norms, and a causal model's `forward`."""
