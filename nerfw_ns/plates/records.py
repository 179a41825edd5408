"""What passes between the stages of cleaning a photo. All pictures are in that photo's frame, at one size."""

from typing import NamedTuple

from nerfw_ns.plates.filters import Mask, Picture, Plane


class TargetView(NamedTuple):
    """The photo that is cleaned, and what the run knows of its view."""

    rgb: Picture
    render: Picture
    opacity: Plane
    transient: Plane
    """The opacity of the photo's transient layer, or 0 if it has none."""
    recognised: Plane | None
    """The recogniser's log odds of something movable, if there is a recogniser."""


class SourceView(NamedTuple):
    """Another photo of the place, warped into the target view."""

    photo: int
    zoom: float
    """The length of that photo's longer side at the target's scale, as a multiple of the target's."""
    uv: Picture
    """Where each pixel lies in that photo, as (x, y) in [0, 1]²."""
    rgb: Picture
    visible: Mask
    """False outside its frame, under its mask, and where the place itself is in the way."""
    transient: Plane
    """How likely it is that it shows an occluder of its own."""

    @property
    def clear(self) -> Plane:
        """How likely it is that it shows the place."""
        return self.visible * (1 - self.transient)
