"""What occluders leave on the ground: their shadows and their reflections."""

from dataclasses import dataclass

import cv2
import numpy as np

from nerfw_ns.plates import matting
from nerfw_ns.plates.filters import Mask, Picture, dilate, grey, inside_rim, regions_of, size_of, weighted_blur


@dataclass(frozen=True)
class ShadowSettings:
    """Contrasts are logarithms of the ratio to what is expected, and lengths are shares of the photo's longer side."""

    black: float = 0.03
    """Added to both sides of that ratio."""
    reach: float = 1 / 25
    """The bare ground's colour is that of its pixels within about this distance."""
    faint: float = 0.1
    """The least contrast of a mark, if the ground's own texture is not stronger than half of that."""
    striking: float = 1.5
    """A mark that is not darker must have so many times that."""
    core: float = 0.6
    """A patch that is darker by that much is a mark as a whole, unless both the render and the source views have more
    than the rest of it. The render alone is no proof: it learns shadows on ground that few photos see."""
    contact: float = 5 / 1000
    """A mark belongs to the occluders that it comes this close to."""
    largest: float = 1.5
    """A mark that is more than so many times as large as they are is the shadow of something else."""


SETTINGS = ShadowSettings()


def find_shadows(rgb: Picture, render: Picture, things: Mask, ground: Mask, unexplained: Mask) -> tuple[Mask, Mask]:
    """The things' own marks, which stand out from the ground and are not the place's. Then all that stands out."""
    side, bare = max(size_of(rgb)), ground & ~dilate(things, 1) & inside_rim(ground, matting.SETTINGS.rim)
    if not bare.any():
        return bare, bare
    logs, rendered = (np.log(picture.clip(0) + SETTINGS.black) for picture in (rgb, render))
    logs, rendered = (weighted_blur(picture, bare, 1.5) for picture in (logs, rendered))
    plain, unrendered = (_contrast(values, bare, SETTINGS.reach * side) for values in (logs, logs - rendered))
    least = max(SETTINGS.faint, 2.5 * float(np.median(abs(grey(plain))[bare])))
    dark = np.maximum(grey(plain), grey(unrendered)) < -least
    coloured = np.minimum(grey(abs(plain)), grey(abs(unrendered))) > SETTINGS.striking * least
    marks = bare & unexplained & (dark | coloured & _mirrored(things))
    # The dark side of a kerb is no shadow: that has brighter ground on both sides.
    reach = round(SETTINGS.reach * side / 2)
    sunk = np.maximum(grey(plain), grey(logs) - dilate(dilate(grey(logs), reach), -reach))
    marks |= matting.with_cores(bare & (sunk < -SETTINGS.striking * least), unexplained | dark, SETTINGS.core)
    contact = max(3, round(SETTINGS.contact * side))
    joined = _widened(marks, contact // 3) & ground
    marked, owners = regions_of(joined), regions_of(_widened(things, contact // 2))
    pairs = np.unique(np.stack([marked, owners])[:, (marked > 0) & (owners > 0)], axis=1)
    casting = np.bincount(pairs[0], np.bincount(owners.ravel(), things.ravel())[pairs[1]], marked.max() + 1)
    owned = np.bincount(marked.ravel(), marks.ravel()) < SETTINGS.largest * casting
    return owned[marked] & dilate(marks, 1), bare & (grey(abs(plain)) > SETTINGS.striking * least)


def _widened(mask: Mask, reach: int) -> Mask:
    """By so many rows, and by more columns, because perspective flattens the ground."""
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * reach + 1, 8 * reach + 1), np.uint8))[..., None] > 0


def _contrast(logs: Picture, bare: Mask, reach: float) -> Picture:
    """To the usual value of the bare ground nearby, in which marks have no say, and dark ones least."""
    weights = bare.astype(np.float32)
    for scale in (4, 1, 1):
        contrast = logs - weighted_blur(logs, weights, scale * reach)
        weights = bare / (1 + ((grey(abs(contrast)) - grey(contrast) / 3) / SETTINGS.faint) ** 4)
    return contrast


def _mirrored(things: Mask) -> Mask:
    """As far below each column of a thing as that column is high."""
    zone, height, left = np.zeros_like(things), np.zeros(things.shape[1:]), np.zeros(things.shape[1:])
    for row, inside in enumerate(things):
        height = (height + 1) * inside
        left = np.maximum(left - 1, height)
        zone[row] = left > 0
    return dilate(zone, 3)
