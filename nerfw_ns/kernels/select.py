"""Choosing a backend."""

from functools import cache
from typing import Literal

import torch

from nerfw_ns.kernels.reference import TorchBackend

BackendName = Literal["auto", "numba", "triton", "tcnn", "torch"]


@cache
def select_backend(name: BackendName, device: torch.device) -> TorchBackend:
    if name in ("auto", "numba") and device.type == "cpu":
        from nerfw_ns.kernels.numba_cpu.backend import NumbaBackend

        return NumbaBackend()
    return TorchBackend()
