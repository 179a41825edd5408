"""How a ray is measured out, and how unbounded space is folded into a grid.

A ray's *spacing* runs from s = 0 at its near plane to s = 1 at its far plane. With u linear in s, its distance is
t = closest + reach · u / (1 − u²), where `closest` is the distance at which it passes the scene's centre. Equal steps
in s are then short at the landmark and grow with the square of the distance from it, wherever the camera stands.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from nerfw_ns.kernels.fusion import fused

LEAST_FOOTPRINT = 2.0**-15
"""In `Samples.demand`, as no grid has smaller cells."""
LENGTH_AS_WIDTH = 0.3
"""A sample stands for its whole interval, so it counts as at least this share of its length wide. Detail that lies
between two samples would otherwise show as swirls, and reading it would cost most of a ray's time."""


class Spacing(NamedTuple):
    """Rays ready to be sampled. Every tensor is contiguous float32."""

    origins: Float[Tensor, "ray 3"]
    directions: Float[Tensor, "ray 3"]
    closest: Float[Tensor, " ray"]
    reach: Float[Tensor, " ray"]
    start: Float[Tensor, " ray"]
    """u at the near plane."""
    span: Float[Tensor, " ray"]
    """u at the far plane, less `start`."""
    spread: Float[Tensor, " ray"]
    """The width of the ray's pixel at a distance of 1."""

    @staticmethod
    def plan(
        origins: Float[Tensor, "ray 3"],
        directions: Float[Tensor, "ray 3"],
        near: Float[Tensor, " ray"],
        far: Float[Tensor, " ray"],
        spread: Float[Tensor, " ray"] | None = None,
    ) -> Spacing:
        closest, reach, start, span = _measure(origins, directions, near, far)
        spread = torch.zeros_like(near) if spread is None else spread.contiguous()
        return Spacing(origins.contiguous(), directions.contiguous(), closest, reach, start, span, spread)

    def fraction(self, distances: Float[Tensor, " ray"]) -> Float[Tensor, " ray"]:
        """s at a distance along each ray."""
        return (_to_u(distances, self.closest, self.reach) - self.start) / self.span.clamp(min=1e-9)


class Samples(NamedTuple):
    """Intervals along rays, each with one point."""

    edges: Float[Tensor, "ray sample+1"]
    """In s, ascending."""
    distances: Float[Tensor, "ray sample"]
    lengths: Float[Tensor, "ray sample"]
    """In contracted space, so that far density is not at once opaque."""
    positions: Float[Tensor, "ray sample 3"]
    """Grid coordinates, in [0, 1]³."""
    widths: Float[Tensor, "ray sample"] | None = None
    """Of the space that each stands for, in grid coordinates. None makes them points."""
    demand: Float[Tensor, " ray"] | None = None
    """Each ray's need of samples: Σ √(weight · length) / footprint over the bins that it was cut from. It is large if
    the ray may end anywhere along many pixels' depth, as in foliage or at an outline, and small if it is empty."""


class Splits(NamedTuple):
    """How to read each ray at a whole number of points, `factors`, evenly spread in each of its intervals."""

    factors: Float[Tensor, " ray"]
    most: int
    """No factor is larger."""
    strides: Float[Tensor, "ray sample 3"]
    """From the start of each interval to its end, in grid coordinates."""
    footprints: Float[Tensor, "ray sample"]
    """The pixel's width there, likewise. No point is narrower."""


def dot(a: Float[Tensor, "*#batch 3"], b: Float[Tensor, "*#batch 3"]) -> Float[Tensor, "*batch"]:
    """Written out, because torch is several times slower at reducing so short an axis, and autocast leaves it alone."""
    x, y, z = (a * b).unbind(-1)
    return x + y + z


def to_grid(points: Float[Tensor, "*batch 3"], extent: float) -> Float[Tensor, "*batch 3"]:
    """Contract all space into [-2, 2]³, leaving [-1, 1]³ as it is, then map [-extent, extent]³ to [0, 1]³."""
    return (points * grid_scale(points, extent)[..., None] + 0.5).clamp(0, 1)


def grid_scale(points: Float[Tensor, "*batch 3"], extent: float) -> Float[Tensor, "*batch"]:
    """What `to_grid` makes of a length at these points, across the direction to the centre."""
    norm = points.abs().amax(-1).clamp(min=1)
    return (2 - 1 / norm) / norm / (2 * extent)


def place(spacing: Spacing, edges: Float[Tensor, "ray sample+1"], within: Tensor | float, extent: float) -> Samples:
    """Put a point the fraction `within` of the way through each interval."""
    steps = edges[:, 1:] - edges[:, :-1]
    u = spacing.start[:, None] + spacing.span[:, None] * (edges[:, :-1] + within * steps)
    stretch, distances = 1 / (1 - u * u), distances_at(spacing, edges[:, :-1] + within * steps)
    points = spacing.origins[:, None] + spacing.directions[:, None] * distances[..., None]
    norm = points.abs().amax(-1).clamp(min=1)
    lengths = (spacing.reach * spacing.span)[:, None] * steps * (1 + u * u) * (stretch / norm) ** 2
    widths = torch.maximum(footprints(spacing, distances, extent), lengths * (LENGTH_AS_WIDTH / (2 * extent)))
    return Samples(edges, distances, lengths, to_grid(points, extent), widths)


def distances_at(spacing: Spacing, s: Float[Tensor, "ray sample"]) -> Float[Tensor, "ray sample"]:
    u = spacing.start[:, None] + spacing.span[:, None] * s
    return spacing.closest[:, None] + spacing.reach[:, None] * u * (1 / (1 - u * u))


def footprints(spacing: Spacing, distances: Float[Tensor, "ray sample"], extent: float) -> Float[Tensor, "ray sample"]:
    """The width of each ray's pixel at these distances, in grid coordinates."""
    points = spacing.origins[:, None] + spacing.directions[:, None] * distances[..., None]
    return spacing.spread[:, None] * distances * grid_scale(points, extent)


def split(samples: Samples, splits: Splits) -> tuple[Samples, Int64[Tensor, "ray point"]]:
    """The points as samples, and the interval that each lies in. Those that a ray does not need have no length."""
    count, factors = samples.lengths.shape[1], splits.factors[:, None]
    along = (torch.arange(count * splits.most, device=factors.device) + 0.5) * (1 / factors)
    holders = along.long().clamp(0, count - 1)
    middles, strides = (
        part.gather(1, holders[..., None].expand(-1, -1, 3)) for part in (samples.positions, splits.strides)
    )
    positions = (middles + (along - holders - 0.5)[..., None] * strides).clamp(0, 1)
    lengths, widths = samples.lengths.gather(1, holders) / factors * (along < count), samples.widths
    if widths is not None:
        widths = torch.maximum(widths / factors, splits.footprints).gather(1, holders)
    return samples._replace(lengths=lengths, positions=positions, widths=widths), holders


@fused
def strides_and_footprints(spacing: Spacing, edges: Tensor, extent: float) -> tuple[Tensor, Tensor]:
    """As in `Splits`."""
    distances = distances_at(spacing, edges)
    points = spacing.origins[:, None] + spacing.directions[:, None] * distances[..., None]
    ends, widths = points * grid_scale(points, extent)[..., None], footprints(spacing, distances, extent)
    return ends[:, 1:] - ends[:, :-1], (widths[:, 1:] + widths[:, :-1]) / 2


@fused
def _measure(origins: Tensor, directions: Tensor, near: Tensor, far: Tensor) -> tuple[Tensor, ...]:
    closest = -dot(origins, directions)
    reach = 1.5 * (dot(origins, origins) - closest * closest).clamp(min=1).sqrt()
    start = _to_u(near, closest, reach)
    return closest, reach, start, (_to_u(far, closest, reach) - start).clamp(min=0)


def _to_u(distances: Tensor, closest: Tensor, reach: Tensor) -> Tensor:
    offset = (distances - closest) / reach
    return 2 * offset / (1 + torch.sqrt(1 + 4 * offset * offset))
