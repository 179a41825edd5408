"""What passes between the stages of cleaning a photo. All pictures are in that photo's frame, at one size."""

from typing import NamedTuple

from nerfw_ns.plates.filters import Mask, Picture, Plane


class Witness(NamedTuple):
    """Another photo of the place."""

    photo: int
    zoom: float
    """The length of that photo's longer side at this one's scale, as a multiple of this one's."""
    places: Picture
    """Where each pixel lies in that photo, as (x, y) in [0, 1]²."""
    rgb: Picture
    seen: Mask
    """False outside its frame, under its mask, and where the place itself is in the way."""
    crowd: Plane
    """How likely it is that it shows an occluder of its own."""


class Shot(NamedTuple):
    """The photo that is cleaned, and what the run knows of its view."""

    rgb: Picture
    render: Picture
    opacity: Plane
    transient: Plane
    """The opacity of the photo's transient layer, or 0 if it has none."""
    recognised: Plane | None
    """The recogniser's answer, if the run has one."""
