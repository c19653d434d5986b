"""What a checkpoint's logits should be."""

from pathlib import Path

from safetensors.torch import load_file


def expected(folder):
    """A prompt, and the logits of the checkpoint's values in float32."""
    stored = load_file(Path(folder) / "expected")
    return stored["input_ids"][0].tolist(), stored["logits"][0]
