"""Why somebody should look at a plate. Each concern is a clause."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from nerfw_ns.messages import some
from nerfw_ns.plates.filling import Filling
from nerfw_ns.plates.filters import Mask, Picture, blur, dilate, grey, regions_of
from nerfw_ns.plates.matting import with_cores
from nerfw_ns.plates.recognition import look_closer
from nerfw_ns.plates.records import Holes, Recognised, SourceView, TargetView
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
    noticeable: float = 0.005
    """A doubtful filling is reported from this share."""
    noticeable_ground: float = 0.03
    """Ground that was continued is reported from this one, as it seldom shows."""
    coarse: float = 2.5
    """A filling is soft if a pixel of its source views is drawn over so many."""
    unchanged: float = 0.8
    """What was to be removed is still there if the filling's detail has this correlation with it."""


SETTINGS = ReviewSettings()


def review_people(
    recogniser: Recogniser, plate: Picture, before: Recognised, holes: Holes, size: tuple[int, int]
) -> list[str]:
    """The recogniser looks again where the photo has changed. Places are given for a plate of this size."""
    movable = look_closer(
        recogniser, plate, holes.replaced, np.where(holes.replaced, -9, before.movable), max(plate.shape)
    )
    left = with_cores((movable > SETTINGS.person) & ~dilate(holes.kept, 8), movable > SETTINGS.sure, 0)
    footing = dilate((before.ground > 0) | holes.replaced, 8)
    footing[-8:] = True
    regions, places = regions_of(left), []
    for number in 1 + np.argsort(-np.bincount(regions.ravel())[1:]):
        if (region := regions == number).mean() > SETTINGS.aloft or footing[region].any():
            row, column, _ = np.multiply(ndimage.center_of_mass(region), size[0] / plate.shape[1])
            places.append(f"({column:.0f}, {row:.0f})")
    unknown = with_cores(holes.things, before.movable < -2, 0.8).mean()
    return [f"what looks like a person or a vehicle is left at {some(places, 3)}"] * bool(places) + [
        f"{unknown:.1%} of it was removed without looking like a person or a vehicle, and may be real"
    ] * bool(unknown > SETTINGS.noticeable)


def review_filling(
    view: TargetView,
    holes: Holes,
    filling: Filling,
    sources: list[SourceView],
    rows: slice,
    ground: Mask,
    remove: Mask,
    zoom: float,
) -> list[str]:
    """The filling and the source views are of these `rows` alone. `zoom` is the photo's full size over the view's."""
    concerns, pixels = [], ground.size
    unseen, ground = filling.unseen & (view.opacity[rows] > SOLID), ground[rows]
    if (unseen & ~ground).sum() > SETTINGS.noticeable * pixels or unseen.sum() > SETTINGS.noticeable_ground * pixels:
        concerns.append(f"{unseen.sum() / pixels:.1%} of it is made up, as no other photo saw it")
    coarse = [
        share * (zoom * one.stretch > SETTINGS.coarse) for share, one in zip(filling.shares, sources, strict=True)
    ]
    if (soft := (sum(coarse) * holes.replaced[rows]).sum() / pixels) > SETTINGS.noticeable:
        concerns.append(f"{soft:.1%} of it is soft, as only coarser photos saw it")
    if (asked := remove[rows]).any():
        old, new = ((grey(blur(rgb, 1) - blur(rgb, 4)))[asked] for rgb in (view.rgb[rows], filling.rgb))
        if old @ new > SETTINGS.unchanged * np.linalg.norm(old) * np.linalg.norm(new):
            concerns.append("what was to be removed is still there, as the other photos show it too")
    return concerns
