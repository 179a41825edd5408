"""Calling a numba kernel on torch tensors."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import torch
from torch import Tensor

# The viewer renders from its own threads, and numba's fallback thread pool aborts if it is entered twice.
_LOCK = threading.RLock()
_own = threading.local()


def threads() -> int:
    """As many threads as torch uses."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def launch(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Run a kernel. Tensors that it writes to must be contiguous; others are copied if they are not."""
    arrays = [value.detach().contiguous().numpy() if isinstance(value, Tensor) else value for value in arguments]
    with _LOCK:
        wanted = torch.get_num_threads()
        if getattr(_own, "threads", None) != wanted:  # numba keeps a count for each thread that calls it.
            numba.set_num_threads(threads())
            _own.threads = wanted
        if torch.get_num_threads() != wanted:  # They share OpenMP, which numba sets to every core as it starts.
            torch.set_num_threads(wanted)
        return kernel(*arrays)
