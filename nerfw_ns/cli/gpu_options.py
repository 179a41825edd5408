"""The flags of `nerfw gpu`. They load without torch, which its stages need."""

from dataclasses import dataclass
from pathlib import Path


@dataclass
class GpuOptions:
    data: Path | None = None
    """A scene to train on. By default, a small one is generated."""
    minutes: float = 0.5
    """How long to train."""
    downscale_factor: int = 1
    """Of the photos."""
    smoke: bool = False
    """Run a few steps of every stage on the CPU. This only tries the command, so its figures mean nothing."""
