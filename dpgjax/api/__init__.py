"""What Python callers use: `fit`, `run` and `tune`."""
