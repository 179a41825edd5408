"""Which things in a photo are occluders. Each goes whole or stays whole.

A recognised figure goes if enough of it is evidence against the place. Whatever else is in doubt is outlined, and goes
if most of the thing that it belongs to is in doubt too.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from nerfw_ns.fields.estimate import UNRECOGNISED
from nerfw_ns.plates.filters import Mask, Picture, Plane, blur, dilate, guided, size_of
from nerfw_ns.plates.outlines import Outliner, depth_inside


@dataclass(frozen=True)
class MatteSettings:
    """Lengths are in pixels, and colours run from 0 to 1."""

    figure: float = -1.9
    """A figure is a connected region with recognised log odds above this. It is low, to take in hair and shoes."""
    figure_share: float = 0.25
    explained: float = -2
    """It goes if the evidence is above these log odds in that share of it. A statue's is far lower."""

    prior_weight: float = 0.6
    most_prior: float = 1.0
    """Of the recogniser's log odds, which are capped: a statue is recognised as surely as a passer-by."""
    pooling: float = 4 / 640
    """The guided filter's standard deviation, as a share of the longer side."""
    least_pooling: float = 1.5
    edge: float = 0.03
    """It stops at the photo's edges that are stronger than this."""
    suspect: float = -0.3
    """A pixel is part of a patch if its pooled vote, from -1 to 1, is above this."""
    certain: float = 1.8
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
    least_radius: float = 2.5
    """Nothing thinner is outlined."""
    least_quality: float = 0.5
    """An outline that is expected to have a lower IoU is ignored."""
    thing_share: float = 0.55
    """An outlined thing goes if this share of it is in doubt."""
    slack: float = 8 / 1000
    """How far doubt spreads beyond a thing's outline, as a share of the longer side."""


SETTINGS = MatteSettings()


class Occluders(NamedTuple):
    things: Mask
    around: Mask
    """The things with what is in doubt beside them."""


def find_occluders(rgb: Picture, evidence: Plane, movable: Plane | None, outliner: Outliner) -> Occluders:
    """`evidence` and `movable` are log odds, the second of them the recogniser's."""
    figures, odds = np.zeros_like(evidence, bool), evidence
    if movable is not None:
        figures = with_cores(movable > SETTINGS.figure, evidence > SETTINGS.explained, SETTINGS.figure_share)
        odds = evidence + SETTINGS.prior_weight * movable.clip(UNRECOGNISED, SETTINGS.most_prior)
    doubtful = _closed(figures | _patches(rgb, odds))
    sure = figures if movable is None else figures & (movable > 1)
    slack = round(SETTINGS.slack * max(size_of(rgb)))
    going, staying, left = np.zeros_like(figures), np.zeros_like(figures), doubtful.copy()
    for _ in range(SETTINGS.prompts):
        depth = depth_inside(left)
        if (radius := depth.max()) < SETTINGS.least_radius:
            break
        row, column = np.unravel_index(depth.argmax(), depth.shape)
        outlines = [
            one.where
            for one in outliner.at(np.array([[column, row]]))
            if one.quality > SETTINGS.least_quality and one.where[row, column]
        ]
        gains = [(one & doubtful).sum() - SETTINGS.thing_share * one.sum() for one in outlines]
        if gains and max(gains) > 0:
            going |= (thing := outlines[np.argmax(gains)])
            left &= ~dilate(thing, 2)
        elif gains:
            staying |= (thing := min(outlines, key=np.sum) & ~figures)
            left &= ~thing
        left[max(0, row - int(radius)) : row + int(radius) + 1, max(0, column - int(radius)) : column + int(radius) + 1] = 0
    rest = doubtful & ~staying & ~going
    rest = figures & rest | dilate(dilate(rest, -2), 2) & rest
    beside = rest & dilate(going, slack) & ~sure
    beside &= ~dilate(rest & ~beside, slack)
    return Occluders(_closed(going | rest & ~beside), _closed(going | rest))


def _patches(rgb: Picture, odds: Plane) -> Mask:
    pooling = max(SETTINGS.least_pooling, SETTINGS.pooling * max(size_of(odds)))
    votes = guided(np.tanh(odds / 2).astype(np.float32), rgb, pooling, SETTINGS.edge)
    certain, rim = blur(odds, max(SETTINGS.least_pooling, pooling / 2.5)) > SETTINGS.certain, SETTINGS.rim
    certain[:rim] = certain[-rim:] = certain[:, :rim] = certain[:, -rim:] = False
    return with_cores(votes > SETTINGS.suspect, certain, SETTINGS.certain_share)


def _closed(mask: Mask) -> Mask:
    holes, _ = ndimage.label(~mask)
    return mask | (np.bincount(holes.ravel()) < SETTINGS.smallest_hole * holes.size)[holes]


def with_cores(mask: Mask, cores: Mask, share: float) -> Mask:
    """The connected regions of which more than this share are `cores`."""
    regions, count = ndimage.label(mask, np.ones((3, 3, 3)))
    areas, inside = (np.bincount(regions.ravel(), weights, count + 1) for weights in (None, cores.ravel()))
    return mask & (inside > np.maximum(SETTINGS.certain_pixels, share * areas))[regions]
