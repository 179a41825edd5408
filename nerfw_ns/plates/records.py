"""What passes between the stages of cleaning a photo. The pictures of one record are in one frame, at one size."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from nerfw_ns.plates.filters import Mask, Picture, Plane

Line = Float[np.ndarray, " 3"]
"""Its product with a pixel's (x, y, 1) is proportional to the inverse depth of a plane there."""
Window = tuple[slice, slice]
"""Rows and columns."""


class TargetView(NamedTuple):
    """The photo that is cleaned, and what the run knows of its view."""

    rgb: Picture
    render: Picture
    opacity: Plane
    transient: Plane
    """The opacity of the photo's transient layer, or 0 if it has none."""
    points: Picture
    """What each pixel shows, in scene space."""
    depth: Plane
    """How far that is along the camera's axis, or 0 in the sky."""


class Recognised(NamedTuple):
    """The recogniser's log odds."""

    movable: Plane
    sky: Plane
    ground: Plane


class Evidence(NamedTuple):
    odds: Plane
    """The log odds of an occluder, before the recogniser's prior."""
    likeness: Plane
    """The best correlation of the photo's detail with a source view's."""


class Masks(NamedTuple):
    remove: Mask
    keep: Mask
    """As the user painted them."""
    excluded: Mask
    """`remove`, with what the photo's own mask excludes."""


class Holes(NamedTuple):
    things: Mask
    """The occluders that were found or selected."""
    solid: Mask
    """With their shadows and reflections."""
    replaced: Mask
    """With a margin too, and with what the masks exclude."""
    selected: Mask
    kept: Mask
    """What strokes selected to go, and to stay."""
    cut: Mask
    """Where a stroke keeps only a piece of something that goes."""
    spare: Mask
    """Plain parts of the photo, whose texture may be copied."""


class Ground(NamedTuple):
    """The plane on which people stand, also where they hide it."""

    where: Mask
    line: Line

    @property
    def nearness(self) -> Plane:
        """The plane's inverse depth."""
        rows, columns, _ = np.ogrid[: self.where.shape[0], : self.where.shape[1], :1]
        return (self.line[0] * columns + self.line[1] * rows + self.line[2]).astype(np.float32)

    def within(self, rows: slice) -> "Ground":
        return Ground(self.where[rows], np.array([*self.line[:2], self.line @ [0, rows.start, 1]]))


class SourceView(NamedTuple):
    """Another photo of the place, warped into the target view."""

    photo: int
    side: float
    """The length of that photo's longer side at which it has the target's scale."""
    uv: Picture
    """Where each pixel lies in that photo, as (x, y) in [0, 1]²."""
    rgb: Picture
    visible: Mask
    """False outside its frame, under its mask, and where the place itself is in the way."""
    transient: Plane
    """How likely it is that it shows an occluder of its own."""
    movable: Plane
    """How much it looks like a passer-by, as a statue does too."""
    stretch: Plane
    """How many of these pixels one pixel of its file is drawn over, in the direction in which that is most."""

    @property
    def clear(self) -> Plane:
        """How likely it is that it shows the place."""
        return self.visible * (1 - self.transient)
