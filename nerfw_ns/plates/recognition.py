"""What a photo seems to show. The recogniser sees it whole, and then enlarged where small people may be."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from nerfw_ns.plates.filters import Mask, Picture, Plane, as_bytes, dilate, resize, size_of
from nerfw_ns.plates.records import Recognised, Window
from nerfw_ns.pretrained.recogniser import Recogniser

USUAL = -2.5
"""The log odds of something movable at which the evidence is left to decide alone."""


@dataclass(frozen=True)
class RecognitionSettings:
    patches: int = 1600
    """About how many patches of the whole photo the recogniser sees."""
    tile: tuple[float, float] = (0.29, 0.15)
    """The width and the height of a part that is enlarged, as shares of the photo's longer side."""
    tile_patches: int = 750
    tiles: int = 6
    """The most such parts."""
    doubtful: tuple[float, float] = (-3.5, 1.5)
    """A pixel is in doubt between these log odds."""
    least_doubt: float = 0.005
    """A part is enlarged only if more than this share of it is in doubt."""
    hint: float = -1
    """The log odds from which a filling is suspected of showing somebody."""
    rim: int = 8
    """Parts overlap by at least twice this many pixels, over which they are blended."""


SETTINGS = RecognitionSettings()


def assume(opacity: Plane) -> Recognised:
    """Without the recogniser, nothing is a figure, the sky is the render's, and the ground is at the foot."""
    low = np.arange(len(opacity))[:, None, None] > 5 / 6 * len(opacity)
    return Recognised(np.full_like(opacity, USUAL), 1 - 2 * opacity, (2 * low - 1) * np.ones_like(opacity))


def recognise(recogniser: Recogniser, rgb: Picture) -> Recognised:
    whole = Recognised(*np.dsplit(_odds(recogniser, rgb, SETTINGS.patches), 3))
    ground, (least, most) = whole.ground > 0, SETTINGS.doubtful
    # The smallest people stand where the ground ends.
    doubt = (whole.movable < most) & ((whole.movable > least) | dilate(ground, 8) & ~ground)
    closer = look_closer(recogniser, rgb, doubt, whole.movable, max(size_of(rgb)))
    return whole._replace(movable=np.maximum(closer, (closer + whole.movable) / 2))


def look_closer(recogniser: Recogniser, rgb: Picture, doubt: Mask, otherwise: Plane, side: int) -> Plane:
    """The log odds of something movable, in the parts that hold the most `doubt`. `side` is the whole photo's."""
    total, weight = otherwise * np.float32(1e-3), np.full_like(otherwise, 1e-3)
    for tile in _tiles(doubt.astype(np.float32), side):
        inner = np.pad(np.ones_like(weight[tile][2:, 2:, 0], np.uint8), 1)
        inward = cv2.distanceTransform(inner, cv2.DIST_L1, 3)[..., None].clip(0.2, 2 * SETTINGS.rim)
        total[tile] += inward * _odds(recogniser, rgb[tile], SETTINGS.tile_patches)[..., :1]
        weight[tile] += inward
    return total / weight


def find_people(recogniser: Recogniser, rgb: Picture, where: Mask, side: int) -> Mask:
    """What looks at all like one in this part of a picture."""
    return look_closer(recogniser, rgb, where, np.full(where.shape, USUAL, np.float32), side) > SETTINGS.hint


def _tiles(doubt: Plane, side: int) -> list[Window]:
    """They lie in overlapping columns that span the picture, each at the height where it holds the most doubt."""
    size, rim = np.array(size_of(doubt)), SETTINGS.rim
    width, height = np.minimum(size, np.maximum(np.multiply(SETTINGS.tile, side), 8 * rim)).astype(int)
    lefts = np.linspace(0, size[0] - width, 1 + math.ceil((size[0] - width) / max(width - 2 * rim, 1))).astype(int)
    tiles: list[Window] = []
    while len(tiles) < SETTINGS.tiles:
        means = cv2.blur(doubt, (width, height), anchor=(0, 0))[: size[1] - height + 1, lefts]
        if means.max() < SETTINGS.least_doubt:
            break
        column = means.max(0).argmax()
        tops = np.flatnonzero(means[:, column] > 0.97 * means.max())
        tiles.append(np.s_[tops[len(tops) // 2] : tops[len(tops) // 2] + height, lefts[column] : lefts[column] + width])
        doubt[tiles[-1]] = 0
    return tiles


def _odds(recogniser: Recogniser, rgb: Picture, patches: int) -> Picture:
    return resize(recogniser(as_bytes(rgb), patches).permute(1, 2, 0).numpy(), size_of(rgb))
