"""Which things in a photo are occluders. Each goes whole or stays whole.

A recognised figure goes if enough of it is evidence against the place. Whatever else is in doubt is outlined, and goes
if most of the thing that it belongs to is in doubt too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nerfw_ns.plates.filters import (
    Mask,
    Picture,
    Plane,
    Regions,
    blur,
    dilate,
    guided,
    inside_rim,
    region_means,
    regions_of,
    size_of,
    smoothed,
)
from nerfw_ns.plates.outlines import Outliner, depth_inside
from nerfw_ns.plates.recognition import USUAL
from nerfw_ns.plates.records import Evidence


@dataclass(frozen=True)
class MatteSettings:
    """Lengths are in pixels, and colours run from 0 to 1."""

    figure: float = -1.9
    """A figure is a connected region with recognised log odds above this. It is low, to take in hair and shoes."""
    figure_share: float = 0.25
    explained: float = -2.5
    """It goes if the evidence is above these log odds in that share of it. A statue's is far lower."""
    shared: float = 0.56
    """It is real, in any colour, if its mean likeness is above this. Of an outlined thing, only the rim counts."""
    rooted: float = -2
    """So is one whose mean log odds are below this: a bush, say."""
    thing_prior: float = 0.45
    """Those are the evidence, and this share of the recogniser's."""

    prior_weight: float = 0.76
    prior_range: tuple[float, float] = (-3.5, 1)
    """Of the recogniser's log odds, which are capped: a statue is recognised as surely as a passer-by."""
    pooling: float = 4 / 640
    """The guided filter's standard deviation, as a share of the longer side."""
    least_pooling: float = 1.5
    edge: float = 0.03
    """It stops at the photo's edges that are stronger than this."""
    suspect: float = -0.3
    """A pixel is part of a patch if its pooled vote, from -1 to 1, is above this."""
    certain: float = 0.8
    """A pixel is certain at these log odds."""
    certain_share: float = 0.04
    """A patch is in doubt if more than this share of it is certain."""
    certain_pixels: int = 2
    """And if more pixels than this are."""
    rim: int = 3
    """Nothing this near to the photo's border is certain, because undistortion leaves a dark rim."""
    smallest_hole: float = 1e-4
    """A hole with a smaller share of the photo is closed. An occluder has the colour of what it hides there."""

    prompts: int = 40
    """The most things that are outlined in a photo, the largest first."""
    least_radius: int = 2
    """Nothing thinner is outlined."""
    least_quality: float = 0.5
    """An outline that is expected to have a lower IoU is ignored."""
    thing_share: float = 0.55
    """An outlined thing goes if this share of it is in doubt."""
    part_share: float = 0.12
    """With more than this, a part of it is in doubt, and stays. With less, it is only the backdrop of the doubt."""
    slack: float = 8 / 1000
    """How far doubt spreads beyond a thing's outline, as a share of the longer side."""


SETTINGS = MatteSettings()


class Occluders(NamedTuple):
    things: Mask
    around: Mask
    """The things with what is in doubt beside them."""


def find_occluders(rgb: Picture, evidence: Evidence, movable: Plane, outliner: Outliner) -> Occluders:
    """`movable` is the recogniser's log odds."""
    unexplained, odds = evidence.odds > SETTINGS.explained, evidence.odds + SETTINGS.thing_prior * movable
    figures = with_cores(movable > SETTINGS.figure, unexplained, SETTINGS.figure_share)
    regions = regions_of(figures)
    figures &= (region_means(regions, evidence.likeness) < SETTINGS.shared)[regions]
    patches = _patches(rgb, evidence.odds + SETTINGS.prior_weight * (movable.clip(*SETTINGS.prior_range) - USUAL))

    going, staying = np.zeros((2, *figures.shape), bool)
    for thing, goes in _outline(patches | figures, patches | figures & unexplained, figures, outliner):
        if goes and not _real(thing.view(np.uint8), evidence.likeness, odds, ~dilate(thing, -2)).any():
            going |= thing
        else:
            staying |= dilate(thing, 2) & ~(figures & unexplained)

    figures = with_cores(figures & ~staying, unexplained, SETTINGS.figure_share)
    patches = smoothed(patches & ~dilate(staying, 2) & ~going & (blur(odds, 3) > SETTINGS.rooted), gap=0, speck=2)
    patches &= ~_real(regions_of(patches), evidence.likeness, odds)
    if not outliner.missing:  # What has no outline of its own is at most something that a figure carries.
        patches = with_cores(patches, dilate(going | figures, 3), 0)
    rest, slack = figures & ~going | patches, round(SETTINGS.slack * max(size_of(rgb)))
    beside = rest & dilate(going, slack) & ~(figures & (movable > SETTINGS.prior_range[1]))
    beside &= ~dilate(rest & ~beside, slack)
    return Occluders(_closed(going | rest & ~beside), _closed(going | rest))


def _real(regions: Regions, likeness: Plane, odds: Plane, where: Mask | bool = True) -> Mask:
    """Those of the regions that belong to the place, although they are in doubt. Likeness counts `where`."""
    shared = region_means(regions, likeness, where) > SETTINGS.shared
    return (regions > 0) & (shared | (region_means(regions, odds) < SETTINGS.rooted))[regions]


def _outline(left: Mask, doubtful: Mask, figures: Mask, outliner: Outliner) -> Iterator[tuple[Mask, bool]]:
    """The things at the pixels that are `left`, and whether enough of each is doubtful for it to go."""
    for _ in range(SETTINGS.prompts):
        depth = depth_inside(left)
        if (radius := int(depth.max())) < SETTINGS.least_radius:
            break
        row, column = np.unravel_index(depth.argmax(), depth.shape)
        regions = regions_of(left)
        places = np.argwhere(regions[..., 0] == regions[row, column, 0])[:, ::-1]
        left[max(0, row - radius) : row + radius + 1, max(0, column - radius) : column + radius + 1] = False
        for box in (None, np.array([places.min(0), places.max(0) + 1])):
            found = outliner.at(np.array([[column, row]]), box)
            things = [one.where for one in found if one.quality > SETTINGS.least_quality and one.where[row, column]]
            areas, inside = np.array([[one.sum(), (one & doubtful).sum()] for one in things]).reshape(-1, 2).T
            if (gains := inside - SETTINGS.thing_share * areas).max(initial=0) > 0:
                left &= ~dilate(things[gains.argmax()], 2)
                yield things[gains.argmax()], True
                break
            if things:
                thing, share = things[areas.argmin()], (inside / areas)[areas.argmin()]
                if (share < SETTINGS.figure_share) if figures[row, column] else (share > SETTINGS.part_share):
                    left &= ~dilate(thing, 2) | figures & doubtful
                    yield thing, False
                    break


def _patches(rgb: Picture, odds: Plane) -> Mask:
    pooling = max(SETTINGS.least_pooling, SETTINGS.pooling * max(size_of(odds)))
    votes = guided(np.tanh(odds / 2).astype(np.float32), rgb, pooling, SETTINGS.edge)
    certain = blur(odds, max(SETTINGS.least_pooling, pooling / 2.5)) > SETTINGS.certain
    return with_cores(votes > SETTINGS.suspect, certain & inside_rim(certain, SETTINGS.rim), SETTINGS.certain_share)


def _closed(mask: Mask) -> Mask:
    holes = regions_of(~mask)
    return mask | (np.bincount(holes.ravel()) < SETTINGS.smallest_hole * holes.size)[holes]


def with_cores(mask: Mask, cores: Mask, share: float) -> Mask:
    """The connected regions of which more than this share are `cores`."""
    regions = regions_of(mask)
    areas, inside = (np.bincount(regions.ravel(), weights) for weights in (None, cores.ravel()))
    return mask & (inside > np.maximum(SETTINGS.certain_pixels, share * areas))[regions]
