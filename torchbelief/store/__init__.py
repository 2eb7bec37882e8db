"""Model files: one versioned safetensors file, with no pickle. See docs/model-file.md."""

from torchbelief.store.file import load, save

__all__ = ["load", "save"]
