"""Why somebody should look at a plate. Each concern is a clause."""

from dataclasses import dataclass

import numpy as np

from nerfw_ns.messages import counted
from nerfw_ns.plates.filling import Filling
from nerfw_ns.plates.filters import (
    Picture,
    blur,
    correlation,
    dilate,
    grey,
    largest_first,
    region_means,
    regions_of,
    size_of,
    smoothed,
)
from nerfw_ns.plates.matting import with_cores
from nerfw_ns.plates.recognition import USUAL, look_closer
from nerfw_ns.plates.records import Masks, SourceView
from nerfw_ns.plates.retouch import Retouch
from nerfw_ns.pretrained.recogniser import Recogniser
from nerfw_ns.rendering.views import SOLID


@dataclass(frozen=True)
class ReviewSettings:
    """Shares are of the photo."""

    person: float = 1
    sure: float = 2.5
    """A region with recognised log odds above the first is reported if some of it is above the second."""
    aloft: float = 0.02
    """One that touches neither the ground, a hole nor the photo's foot, and has a smaller share, is a statue."""
    near: int = 8
    """Things touch within so many pixels."""
    unknown: float = 0.8
    """A thing of which this share looks like no occluder may be real."""
    noticeable: float = 0.005
    """A doubtful filling is reported from this share."""
    noticeable_ground: float = 0.03
    """Ground that was continued is reported from this one, as it seldom shows."""
    coarse: float = 2.5
    """A filling is soft if a pixel of its source views is drawn over so many."""
    changed: float = 0.06
    unlike: float = 0.5
    """A patch has gone if its colour has moved by more than the first, and its detail's correlation is below this."""
    least_gone: float = 0.02
    """What was to be removed is still there if a smaller share of it has."""


SETTINGS = ReviewSettings()


def review_people(retouch: Retouch, recogniser: Recogniser, plate: Picture, masks: Masks) -> list[str]:
    """The recogniser looks again where the photo has changed. `plate` has the working size."""
    before, holes, concerns = retouch.recognised, retouch.holes, []
    unchanged = np.where(holes.replaced, np.float32(USUAL), before.movable)
    movable = look_closer(recogniser, plate, holes.replaced, unchanged, max(size_of(plate)))
    wanted = dilate(holes.kept | masks.keep, SETTINGS.near)
    regions = regions_of(with_cores((movable > SETTINGS.person) & ~wanted, movable > SETTINGS.sure, 0))
    footing, places = dilate((before.ground > 0) | holes.replaced, SETTINGS.near), []
    footing[-SETTINGS.near :] = True
    for region in largest_first(regions):
        if region.mean() > SETTINGS.aloft or footing[region].any():
            row, column, _ = (np.argwhere(region).mean(0) + 0.5) / region.shape
            places.append(f"{column:.0%} across and {row:.0%} down")
    if places:
        others = f", and in {counted(len(places) - 1, 'other place')}" * (len(places) > 1)
        concerns.append(f"what looks like a person or a vehicle is left {places[0]}{others}")
    if dilate(holes.cut, -1).any():
        concerns.append("a stroke keeps a piece of something that was removed")
    found = holes.things & ~with_cores(holes.things, masks.remove, 0) & ~masks.keep
    if (unknown := with_cores(found, before.movable < USUAL, SETTINGS.unknown).mean()) > SETTINGS.noticeable:
        concerns.append(f"{unknown:.1%} of it was removed without looking like a person or a vehicle, and may be real")
    return concerns


def review_filling(retouch: Retouch, filling: Filling, sources: list[SourceView], masks: Masks) -> list[str]:
    view, rows, concerns = retouch.view, retouch.rows, []
    pixels, changed = masks.keep.size, (retouch.holes.replaced & ~retouch.holes.kept & ~masks.keep)[rows]
    unseen = filling.unseen & changed & (view.opacity[rows] > SOLID)
    share, upright = unseen.sum() / pixels, (unseen & ~retouch.ground.where[rows]).sum() / pixels
    if upright > SETTINGS.noticeable or share > SETTINGS.noticeable_ground:
        concerns.append(f"{share:.1%} of it is made up, as no other photo saw it")
    coarse = (
        its * (retouch.zoom * one.stretch > SETTINGS.coarse) for its, one in zip(filling.shares, sources, strict=True)
    )
    if (soft := (sum(coarse) * changed).sum() / pixels) > SETTINGS.noticeable:
        concerns.append(f"{soft:.1%} of it is soft, as only coarser photos saw it")
    if (asked := (masks.remove | retouch.holes.selected)[rows] & changed).any():
        moved = blur(grey(abs(view.rgb[rows] - filling.rgb)), 1) > SETTINGS.changed
        gone = filling.unseen | smoothed(moved & (correlation(view.rgb[rows], filling.rgb) < SETTINGS.unlike), 1, 2)
        if (region_means(regions_of(asked), gone)[1:] < SETTINGS.least_gone).any():
            concerns.append("something that was to be removed is still there, as the other photos show it too")
    return concerns
