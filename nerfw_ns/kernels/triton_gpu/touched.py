"""Updating the entries that have a gradient. The others cost one read of that gradient."""

import triton
import triton.language as tl
from torch import Tensor

from nerfw_ns.kernels.reference import Touched
from nerfw_ns.kernels.triton_gpu.launch import launch, programs, rows_per_program


@triton.jit(do_not_specialize=["count"])
def update_touched(
    values: tl.tensor,
    gradients: tl.tensor,
    squares: tl.tensor,
    last_steps: tl.tensor,
    steps: tl.tensor,
    scales: tl.tensor,
    skips: tl.tensor,
    count: int,
    rate: float,
    fading: float,
    eps: float,
    decay: float,
    ENTRIES: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * ENTRIES + tl.arange(0, ENTRIES)
    gradient, step = tl.load(gradients + at, at < count, 0.0) / tl.load(scales), tl.load(steps)
    touched = (gradient != 0) & (gradient - gradient + tl.load(skips) == 0)  # Finite, and the step is not skipped.
    square, gap = tl.load(squares + at, touched, 0.0), step - tl.load(last_steps + at, touched, 0.0)
    missed = (tl.exp(tl.minimum(0.5 * fading * gap, 20.0)) - 1) * (2 / fading)
    value = tl.load(values + at, touched, 0.0) * tl.exp(-rate * decay * missed / (tl.sqrt(square) + eps))
    square = square * tl.exp(-fading * gap) + (1 - tl.exp(-fading)) * gradient * gradient
    tl.store(values + at, value - rate * gradient / (tl.sqrt(square / (1 - tl.exp(-fading * step))) + eps), touched)
    tl.store(squares + at, square, touched)
    tl.store(last_steps + at, step + tl.full((ENTRIES,), 0.0, tl.float32), touched)


def update(state: Touched, step: Tensor, scale: Tensor, skip: Tensor, *settings: float) -> None:
    count, block = state.values.numel(), rows_per_program(2, 2048)
    arguments = (*state, step, scale, skip, count, *map(float, settings))
    launch(update_touched, (programs(count, block),), *arguments, ENTRIES=block)
