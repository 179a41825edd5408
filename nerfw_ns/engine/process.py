"""Settings of the whole process that decide much of its speed on a CPU."""

import ctypes
import mmap
import platform
from functools import cache

import torch

from nerfw_ns.host.writers import silence_indexing_warnings

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_BLOCK, _BLOCKS = 30 << 20, 30


@cache
def tune_process() -> None:
    silence_indexing_warnings()
    # Adam's averages for rarely read table entries decay into denormals, which are slow on most processors.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # By default the tensors that a step frees go back to the system, and the next step faults every page in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 1024 << 20)
        _ask_for_huge_pages(libc)


def _ask_for_huge_pages(libc: ctypes.CDLL) -> None:
    """Mark the stretch of heap that the next tensors will take. It uses no memory until they do.

    With small pages, most lookups in a hash table also miss the processor's cache of addresses.
    """
    libc.malloc.restype = ctypes.c_size_t
    blocks = [libc.malloc(ctypes.c_size_t(_BLOCK)) for _ in range(_BLOCKS)]
    for block in filter(None, blocks):
        start = ctypes.c_size_t(block - block % mmap.PAGESIZE)
        libc.madvise(start, ctypes.c_size_t(_BLOCK + mmap.PAGESIZE), getattr(mmap, "MADV_HUGEPAGE", 0))
        libc.free(ctypes.c_size_t(block))
