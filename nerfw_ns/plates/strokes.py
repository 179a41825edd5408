"""The whole things under the rough strokes of a user's mask."""

from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from nerfw_ns.plates.filters import Mask, Picture, blur, dilate, distance_to, largest_first, regions_of
from nerfw_ns.plates.matting import with_cores
from nerfw_ns.plates.outlines import Outline, Outliner, depth_inside


@dataclass(frozen=True)
class StrokeSettings:
    most: int = 40
    """Only so many of a mask's regions are tried, the largest first."""
    crumb: int = 10
    """One that is within so many pixels of a larger one is a crumb of that."""
    long: float = 2.2
    round: float = 0.94
    """A stroke's area is above the first times its width squared, or a round brush can paint the second share of it."""
    on_edges: float = 1.7
    """A region is exact if the photo's edges along its outline are so many times as strong as those beside it."""
    exact: float = 0.7
    """Or if it has this IoU with a thing."""
    points: int = 5
    """So many are spread along a stroke."""
    under: float = 0.6
    """A thing is under a stroke if it holds this share of it."""
    largest: float = 0.05
    """One that covers a larger share of the photo with what is no occluder is the backdrop."""
    least_quality: float = 0.5
    quality_slack: float = 0.2
    """The largest thing is chosen of those whose quality is within this of the best's."""


SETTINGS = StrokeSettings()


class Selection(NamedTuple):
    things: Mask
    strokes: Mask
    """The regions of the mask that are rough."""


def select(mask: Mask, rgb: Picture, outliner: Outliner, occluders: Mask, backdrop: Mask) -> Selection:
    """A region that follows an outline, or that no brush drew, selects nothing. Nor is the `backdrop` ever selected."""
    things, strokes, larger = np.zeros((3, *mask.shape), bool)
    for region in islice(largest_first(regions_of(mask)), SETTINGS.most):
        if not larger[region].any() and _is_rough(region, rgb):
            thing = _thing_under(region, outliner, occluders, backdrop)
            if thing is not None:
                things |= thing
                strokes |= region
        larger |= dilate(region, SETTINGS.crumb)
    return Selection(things, strokes)


def _is_rough(region: Mask, rgb: Picture) -> bool:
    depth = depth_inside(region)
    radius, area = depth.max(), region.sum()
    painted = distance_to(depth[..., None] > 0.85 * radius) <= 0.85 * radius + 0.5
    if radius < 2 or (area < SETTINGS.long * (2 * radius) ** 2 and painted[region].mean() < SETTINGS.round):
        return False
    edges = np.hypot(*np.gradient(blur(rgb, 1), axis=(0, 1))).mean(-1, keepdims=True) + 0.005
    along, near = (dilate(region, reach) & ~dilate(region, -reach) for reach in (1, 6))
    return bool(along.any() and edges[along].mean() < SETTINGS.on_edges * edges[near].mean())


def _thing_under(stroke: Mask, outliner: Outliner, occluders: Mask, backdrop: Mask) -> Mask | None:
    """None if the stroke is that thing's exact mask. Without an outline, it is the occluders under the stroke."""
    depth = depth_inside(stroke)
    middle = np.argwhere(depth >= 0.6 * depth.max())[:, ::-1]
    along = middle[np.argsort(middle[:, middle.std(0).argmax()], kind="stable")]
    points = along[np.linspace(0, len(along) - 1, 2 * SETTINGS.points + 1).astype(int)[1::2]]
    # A stroke can stray from its thing, and many points on a coat are taken to mean the coat alone.
    found = [one for some in (points, *points[:, None]) for one in outliner.at(some)]
    found = [one for one in found if one.quality > SETTINGS.least_quality and one.where[stroke].mean() > SETTINGS.under]
    found = [
        one for one in found if (one.where & ~occluders).mean() < SETTINGS.largest and backdrop[one.where].mean() < 0.5
    ]
    if not found:
        found = [Outline(with_cores(occluders, stroke, 0), 1)]
    if any((one.where & stroke).sum() > SETTINGS.exact * (one.where | stroke).sum() for one in found):
        return None
    least = max(one.quality for one in found) - SETTINGS.quality_slack
    return dilate(max((one.where for one in found if one.quality > least), key=np.sum), 1)
