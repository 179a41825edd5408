"""The outlines of whole things in one photo, by SAM."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from nerfw_ns.plates.filters import Mask, Picture, as_bytes, distance_to, resize, size_of
from nerfw_ns.pretrained.sam import Embedding, Sam


class Outline(NamedTuple):
    where: Mask
    quality: float
    """The IoU that it is expected to have with a true thing."""


class Outliner:
    def __init__(self, load: Callable[[], Sam | None], rgb: Picture) -> None:
        """SAM is loaded and run only when it is asked something."""
        self._load, self._rgb = load, rgb
        self._embedding: Embedding | None = None
        self.missing = False
        """Whether SAM was asked for in vain."""

    def at(self, pixels: Float[np.ndarray, "point 2"], box: Float[np.ndarray, "2 2"] | None = None) -> list[Outline]:
        """The things that may be meant by these (x, y): a sleeve, a coat, a person. Without SAM there is none."""
        if (sam := self._load()) is None:
            self.missing = True
            return []
        self._embedding = self._embedding or sam.embed(as_bytes(self._rgb))
        size = size_of(self._rgb)
        odds, qualities = sam.outlines(self._embedding, (pixels + 0.5) / size, None if box is None else box / size)
        # An outline that moves with the threshold is speckled, whatever SAM expects of it.
        qualities = np.minimum(qualities, (odds > 1).sum((1, 2)) / ((odds > -1).sum((1, 2)) + 1e-6))
        return [Outline(resize(one, size) > 0, float(quality)) for one, quality in zip(odds, qualities, strict=True)]


def depth_inside(mask: Mask) -> Float[np.ndarray, "height width"]:
    """How far each pixel is from the mask's outline or the picture's border."""
    return distance_to(~np.pad(mask[..., 0], 1))[1:-1, 1:-1, 0]
