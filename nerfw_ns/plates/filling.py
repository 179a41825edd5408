"""What lies behind a photo's occluders: a blend of the source views where they saw it, and otherwise the render."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nerfw_ns.plates.filters import Mask, Picture, Plane, blur, dilate, grey, weighted_blur
from nerfw_ns.plates.records import SourceView, TargetView
from nerfw_ns.rendering.views import SOLID


@dataclass(frozen=True)
class FillSettings:
    """Lengths are in pixels, and colours run from 0 to 1."""

    margin: int = 2
    """How far an occluder may reach beyond where it was found, in the photo or in a source view."""
    fine_blur: float = 1.5
    """The standard deviation that parts detail from colour, and over which errors are pooled."""
    tolerance: float = 0.07
    """A source view whose colour is this far from the render's may show an occluder of its own, and counts half."""
    fit_reach: float = 8
    """A source view is weighted by how well it fits the photo within about this distance."""
    least_error: float = 1e-4
    """A smaller squared error earns it no more weight."""
    fully_seen: float = 0.3
    """Where the best source view is this clear, the render has no part in the fill."""
    unseen: float = 0.1
    """A surface of which no source view is this clear is marked as unseen."""
    contrast_reach: float = 12
    """The fill's detail gets the strength that the photo's has within about this distance."""
    contrast_range: tuple[float, float] = (0.6, 1.4)
    """The factors by which it may be scaled for that."""
    seam_reach: float = 3
    """The fill's colour is corrected by its error within about this distance around a hole."""
    seam_outlier: float = 0.05
    """An error of this size may be a part of the occluder, and counts a quarter in that correction."""


SETTINGS = FillSettings()


class Filling(NamedTuple):
    rgb: Picture
    shares: list[Plane]
    """How much of it each source view gave."""
    unseen: Mask
    """Surfaces that no source view sees clearly."""


def fill(target: TargetView, sources: list[SourceView], holes: Mask) -> Filling:
    """The render and the source views must be in the photo's light."""
    around, smooth_render = ~dilate(holes, SETTINGS.margin), blur(target.render, 1)
    clear, weights = [], []
    for source in sources:
        deviation = blur(grey(abs(blur(source.rgb, 1) - smooth_render)), SETTINGS.fine_blur)
        deviation = blur(dilate(deviation, SETTINGS.margin), SETTINGS.margin)
        # The sky comes from the render alone, because clouds do not last.
        usable = blur(dilate(source.clear, -SETTINGS.margin), SETTINGS.fine_blur) ** 3 * target.opacity
        clear.append(usable / (1 + (deviation / SETTINGS.tolerance) ** 4))
        error = weighted_blur(grey((source.rgb - target.rgb) ** 2), around * usable, SETTINGS.fit_reach)
        weights.append(clear[-1] / (error + deviation**2 + SETTINGS.least_error) ** 2)
    best = np.max([0 * target.opacity, *clear], 0)
    total, seen = np.sum([1e-9 + 0 * best, *weights], 0), (best / SETTINGS.fully_seen).clip(0, 1)
    shares = [(weight / total * seen).astype(np.float32) for weight in weights]
    rgb = target.render + sum(share * (one.rgb - target.render) for share, one in zip(shares, sources, strict=True))
    rgb = _match_colour(_match_contrast(rgb, target.rgb, around, seen), target.rgb, around)
    return Filling(rgb.astype(np.float32), shares, holes & (best < SETTINGS.unseen) & (target.opacity > SOLID))


def _match_contrast(rgb: Picture, photo: Picture, around: Mask, seen: Plane) -> Picture:
    """Averaging softens. Give the detail of what was `seen` the strength that the photo's has close by."""
    detail, own = rgb - blur(rgb, SETTINGS.fine_blur), photo - blur(photo, SETTINGS.fine_blur)
    strengths = np.dstack([grey(abs(own)), grey(abs(detail))])
    wanted, present = np.dsplit(weighted_blur(strengths, around * (seen + 0.01), SETTINGS.contrast_reach) + 1e-3, 2)
    return rgb + detail * ((wanted / present).clip(*SETTINGS.contrast_range) - 1) * seen


def _match_colour(rgb: Picture, photo: Picture, around: Mask) -> Picture:
    """Carry the error around each hole into it, so that no seam shows."""
    error = photo - rgb
    weights = around / (1 + grey(error**2) / SETTINGS.seam_outlier**2) ** 2
    return rgb + weighted_blur(error, weights, SETTINGS.seam_reach)
