"""Calling a Triton kernel on torch tensors."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

INTERPRETED = not isinstance(tl.cumsum, triton.JITFunction)
"""Whether TRITON_INTERPRET=1 was set when Triton was imported."""


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Queue a kernel on the device of its first argument.

    Multiply-adds are not fused, so that a point falls in the same grid cell as it does in the reference.
    """
    if all(grid):
        with torch.cuda.device_of(arguments[0]):
            kernel[grid](*arguments, **constants, enable_fp_fusion=False)


def rows_per_program(row_size: int, elements: int) -> int:
    """How many rows make a tile of about `elements`. The interpreter pays per program, so its tiles are larger."""
    return max(1, elements * (32 if INTERPRETED else 1) // padded(row_size))


def padded(size: int) -> int:
    """The side of a tile that holds `size` values."""
    return 1 << max(size - 1, 1).bit_length()


def programs(rows: int, per_program: int) -> int:
    return -(-rows // per_program)


def dense(value: Tensor) -> Tensor:
    """Contiguous float32, as the kernels read it."""
    return value.float().contiguous()
