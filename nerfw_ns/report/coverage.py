"""Which parts of the place few photos see."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from nerfw_ns.rendering.depth_views import DepthView, times_seen

FEWEST_PHOTOS = 4
"""Fewer photos than this cannot both place a surface and tell it from a passer-by."""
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
    return times_seen(points, views) < FEWEST_PHOTOS
