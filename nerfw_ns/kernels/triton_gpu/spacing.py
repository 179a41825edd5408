"""Points along rays, as `kernels/spacing.py` places them. A ray reaches the kernels as one row of numbers."""

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.kernels.spacing import Spacing

ORIGIN, DIRECTION, CLOSEST, REACH, START, SPAN, SPREAD, JITTER, COLUMNS = map(tl.constexpr, (0, 3, *range(6, 13)))


def pack_spacing(spacing: Spacing, jitter: Float[Tensor, " ray"]) -> Float[Tensor, "ray column"]:
    return torch.column_stack([*spacing, jitter]).detach().float().contiguous()


@triton.jit
def jitter_of(spacing: tl.tensor, ray: tl.tensor) -> tl.tensor:
    return tl.load(spacing + ray * COLUMNS + JITTER)


@triton.jit
def _to_unit(coordinate: tl.tensor) -> tl.tensor:
    return tl.where(coordinate < 0, 0.0, tl.where(coordinate > 1, 1.0, coordinate))


@triton.jit
def place(spacing: tl.tensor, ray: tl.tensor, s: tl.tensor, step: tl.tensor, extent: float) -> tuple[tl.tensor, ...]:
    """Grid x, y and z, distance, contracted length and footprint of an interval of `step` that is read at `s`."""
    row = spacing + ray * COLUMNS
    reach, span = tl.load(row + REACH), tl.load(row + SPAN)
    u = tl.load(row + START) + span * s
    stretch = 1 / (1 - u * u)
    distance = tl.load(row + CLOSEST) + reach * u * stretch
    x = tl.load(row + ORIGIN) + tl.load(row + DIRECTION) * distance
    y = tl.load(row + ORIGIN + 1) + tl.load(row + DIRECTION + 1) * distance
    z = tl.load(row + ORIGIN + 2) + tl.load(row + DIRECTION + 2) * distance
    shrink = 1 / tl.maximum(tl.maximum(tl.abs(x), tl.abs(y)), tl.maximum(tl.abs(z), 1.0))
    length = reach * span * step * (1 + u * u) * (stretch * shrink) * (stretch * shrink)
    fold = (2 - shrink) * shrink / (2 * extent)
    footprint = tl.load(row + SPREAD) * distance * fold
    return _to_unit(x * fold + 0.5), _to_unit(y * fold + 0.5), _to_unit(z * fold + 0.5), distance, length, footprint


@triton.jit
def place_bins(spacing: tl.tensor, ray: tl.tensor, step: tl.tensor, bins: int, extent: float) -> tuple[tl.tensor, ...]:
    """Grid x, y and z, contracted length and footprint of proposal bins, each read at its ray's jitter."""
    x, y, z, _, length, footprint = place(spacing, ray, (step + jitter_of(spacing, ray)) / bins, 1.0 / bins, extent)
    return x, y, z, length, footprint
