"""The steps of volume rendering that the kernels share. Tiles are [ray, sample], in float32.

Limits are written with `tl.where`: on a GPU `tl.minimum` would swallow a NaN, which must reach the loss.
"""

import triton
import triton.language as tl

from nerfw_ns.kernels import reference

MAX_LOG_DENSITY = tl.constexpr(reference.MAX_LOG_DENSITY)
OPAQUE = tl.constexpr(110.0)
"""An optical depth whose exp(−x) is zero in float32."""


@triton.jit
def density(log_density: tl.tensor) -> tl.tensor:
    return tl.exp(tl.where(log_density > MAX_LOG_DENSITY, MAX_LOG_DENSITY, log_density))


@triton.jit
def opacity(depth: tl.tensor) -> tl.tensor:
    """1 − exp(−depth), by its series where the subtraction would cancel."""
    series = depth * (1 - depth * 0.5 * (1 - depth * (1 / 3) * (1 - depth * 0.25 * (1 - depth * 0.2))))
    return tl.where(tl.abs(depth) < 0.1, series, 1 - tl.exp(-depth))


@triton.jit
def transmittance(depth: tl.tensor) -> tl.tensor:
    """exp(−Σ_{j<k} depth_j). The cap keeps a huge depth from rounding away the sum of those before it."""
    capped = tl.where(depth > OPAQUE, OPAQUE, depth)
    return tl.exp(capped - tl.cumsum(capped, 1))


@triton.jit
def sum_behind(value: tl.tensor) -> tl.tensor:
    """Σ_{j>k} value_j. Summed from the back, so that hidden samples get exactly zero, not noise for Adam to amplify."""
    return tl.cumsum(value, 1, reverse=True) - value
