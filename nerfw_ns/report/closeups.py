"""Test photos at their full size: a crop of each at 100%, and the size up to which their renders hold up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median_high
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from nerfw_ns.rendering.colour_maps import blurred
from nerfw_ns.rendering.views import resize_picture, with_longer_side

Pixels = UInt8[Tensor, "height width 3"]


@dataclass(frozen=True)
class CloseupSettings:
    crop: int = 256
    """Its side, in pixels."""
    alike: float = 0.85
    """Renders are good at a size if SSIM's structure term reaches this in the median of the photos' textured parts.
    Passers-by hardly move a median, and a blank sky cannot lift it."""
    textured: float = 0.5
    """Those parts have more contrast than this quantile of their photo."""
    smallest: int = 64
    """No shorter picture is tried."""


SETTINGS = CloseupSettings()


class Comparison(NamedTuple):
    photo: Pixels
    render: Pixels

    def crop(self, right_half: bool) -> Comparison:
        """Where the photo has the most detail, unless the render shows something else there, as behind a crowd."""
        (height, width), (photo, render) = self.photo.shape[:2], (picture.float().mean(-1) / 255 for picture in self)
        rows, columns = min(SETTINGS.crop, height), min(SETTINGS.crop, width)
        worth = (photo - blurred(photo, 2)).abs() - blurred(photo - render, 4).abs() / 2
        first = min(width // 2, width - columns) if right_half else 0
        means = F.avg_pool2d(worth[None, :, first:], (rows, columns), 16)[0]
        top, left = (16 * at for at in divmod(int(means.argmax()), means.shape[1]))
        return Comparison(*(picture[top : top + rows, first + left : first + left + columns] for picture in self))

    def likeness(self, zoom: float) -> float:
        """Of the two when they are shrunk by this factor."""
        height, width = self.photo.shape[:2]
        size = with_longer_side((height, width), round(zoom * max(height, width)))
        photo, render = (resize_picture(picture, *size).mean(-1) for picture in self)
        contrast = _variance(photo)
        alike = 1 - _variance(photo - render) / (contrast + _variance(render) + 0.03**2)
        least = np.quantile(contrast.numpy(), SETTINGS.textured)
        return float(alike[contrast >= least].median())


def usual_side(comparisons: Sequence[Comparison]) -> int:
    return median_high(max(it.photo.shape[:2]) for it in comparisons)


def good_side(comparisons: Sequence[Comparison]) -> int | None:
    """The greatest longer side, in half octaves below the median photo's, at which the renders are good."""
    side, zoom = usual_side(comparisons), 1.0
    while zoom == 1 or zoom * side >= SETTINGS.smallest:
        if fmean(it.likeness(zoom) for it in comparisons) >= SETTINGS.alike:
            return side if zoom == 1 else round(zoom * side / 10) * 10
        zoom /= 2**0.5
    return None


def _variance(plane: Float[Tensor, "height width"]) -> Float[Tensor, "height width"]:
    return blurred(plane * plane, 1.5) - blurred(plane, 1.5).square()
