"""How a ray is measured out, and how unbounded space is folded into a grid.

A ray's *spacing* runs from s = 0 at its near plane to s = 1 at its far plane. With u linear in s, its distance is
t = closest + reach · u / (1 − u²), where `closest` is the distance at which it passes the scene's centre. Equal steps
in s are then short at the landmark and grow with the square of the distance from it, wherever the camera stands.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.kernels.fusion import fused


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

    @staticmethod
    def plan(
        origins: Float[Tensor, "ray 3"],
        directions: Float[Tensor, "ray 3"],
        near: Float[Tensor, " ray"],
        far: Float[Tensor, " ray"],
    ) -> Spacing:
        return Spacing(origins.contiguous(), directions.contiguous(), *_measure(origins, directions, near, far))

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


def dot(a: Float[Tensor, "*#batch 3"], b: Float[Tensor, "*#batch 3"]) -> Float[Tensor, "*batch"]:
    """Written out, because torch is several times slower at reducing so short an axis, and autocast leaves it alone."""
    x, y, z = (a * b).unbind(-1)
    return x + y + z


def to_grid(points: Float[Tensor, "*batch 3"], extent: float) -> Float[Tensor, "*batch 3"]:
    """Contract all space into [-2, 2]³, leaving [-1, 1]³ as it is, then map [-extent, extent]³ to [0, 1]³."""
    norm = points.abs().amax(-1, keepdim=True).clamp(min=1)
    return (points * ((2 - 1 / norm) / norm / (2 * extent)) + 0.5).clamp(0, 1)


def place(spacing: Spacing, edges: Float[Tensor, "ray sample+1"], within: Tensor | float, extent: float) -> Samples:
    """Put a point the fraction `within` of the way through each interval."""
    widths = edges[:, 1:] - edges[:, :-1]
    u = spacing.start[:, None] + spacing.span[:, None] * (edges[:, :-1] + within * widths)
    stretch = 1 / (1 - u * u)
    distances = spacing.closest[:, None] + spacing.reach[:, None] * u * stretch
    points = spacing.origins[:, None] + spacing.directions[:, None] * distances[..., None]
    norm = points.abs().amax(-1).clamp(min=1)
    lengths = (spacing.reach * spacing.span)[:, None] * widths * (1 + u * u) * (stretch / norm) ** 2
    return Samples(edges, distances, lengths, to_grid(points, extent))


@fused
def _measure(origins: Tensor, directions: Tensor, near: Tensor, far: Tensor) -> tuple[Tensor, ...]:
    closest = -dot(origins, directions)
    reach = 1.5 * (dot(origins, origins) - closest * closest).clamp(min=1).sqrt()
    start = _to_u(near, closest, reach)
    return closest, reach, start, (_to_u(far, closest, reach) - start).clamp(min=0)


def _to_u(distances: Tensor, closest: Tensor, reach: Tensor) -> Tensor:
    offset = (distances - closest) / reach
    return 2 * offset / (1 + torch.sqrt(1 + 4 * offset * offset))
