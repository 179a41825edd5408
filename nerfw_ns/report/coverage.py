"""Which parts of the place few photos see."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from nerfw_ns.rendering.depth_views import DepthView

FEWEST_PHOTOS = 4
"""Fewer photos than this cannot both place a surface and tell it from a passer-by."""
_TOLERANCE = 6.0
"""How far a point may lie behind a photo's surface and still count as seen, in its pixels."""
_WIDE_FOCAL = 80
"""In pixels. A longer lens sees depth no better, so its tolerance is that of this one."""
_POINTS = 20_000


class Coverage(NamedTuple):
    points: Float[Tensor, "point 3"]
    """On the surfaces, spread as the photos' pixels are."""
    thin: Bool[Tensor, " point"]


def coverage_of(views: Sequence[DepthView]) -> Coverage:
    points = torch.cat([view.points(3) for view in views])
    points = points[torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:_POINTS]]
    return Coverage(points, is_thin(points, views))


def is_thin(points: Float[Tensor, "point 3"], views: Sequence[DepthView]) -> Bool[Tensor, " point"]:
    counts = torch.zeros(len(points))
    for view in views:
        inside, ahead, pixel, _ = view.look_up(points)
        counts[inside] += ahead > -_TOLERANCE * pixel * max(1.0, view.pinhole.focal / _WIDE_FOCAL)
    return counts < FEWEST_PHOTOS
