"""The fused training step. Its GPU tests have not run, so only `_training.accelerate` turns it on."""
