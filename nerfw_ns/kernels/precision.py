"""Asking about autocast and leaving it, on any device."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """What autocast makes of matrix products on the device, or None if it is off."""
    if device.type not in ("cpu", "cuda"):
        return None
    if not hasattr(torch, "get_autocast_dtype"):  # Before torch 2.4.
        if device.type == "cpu":
            return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
        return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """For small layers, where converting to float16 and back takes more launches than the layer."""
    return nullcontext() if autocast_dtype(device) is None else torch.autocast(device.type, enabled=False)
