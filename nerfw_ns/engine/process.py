"""Settings of the whole process that decide much of its speed on a CPU."""

import ctypes
import platform
import warnings
from functools import cache

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def tune_process() -> None:
    # Not speed, but also for the whole process: the host's `generate_rays` would print five of these in every command.
    warnings.filterwarnings("ignore", "Using a non-tuple sequence", module="nerfstudio")
    # Adam's averages for rarely read table entries decay into denormals, which are slow on most processors.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # By default the tensors that a step frees go back to the system, and the next step faults every page in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
