"""The evidence of an occluder, pixel by pixel: the estimate of `fields/estimate.py`, taken again in finer detail.

It is the transient layer, and how far the render and the source views each fail to explain the photo.
"""

from dataclasses import dataclass

import numpy as np

from nerfw_ns.plates.filters import Picture, Plane, blur, grey
from nerfw_ns.plates.records import SourceView, TargetView


@dataclass(frozen=True)
class Cue:
    weight: float
    """In the log odds of an occluder."""
    floor: float
    """Added to what is measured before its logarithm is taken, so that smaller values all count alike."""


@dataclass(frozen=True)
class EvidenceSettings:
    """Lengths are in pixels, and colours run from 0 to 1.

    The weights are those of a logistic regression on real crowds, pasted figures and an empty room.
    """

    residual: Cue = Cue(1.8, floor=0.005)
    """How far the photo is from the render or the source view that is most like it."""
    hue: Cue = Cue(1.0, floor=0.02)
    """How far its hue is from the render's. Light and shadow change that least."""
    correlation_weight: float = -3.4
    """Of the best correlation of its detail with the render's or a source view's."""
    transient_weight: float = 2.5
    """Of the opacity of its transient layer."""
    bias: float = 6.4
    """Added to the log odds."""
    sky_penalty: float = 1.7
    """Taken off them in the sky, whose clouds no other photo shares."""

    cue_blur: float = 1.5
    """The standard deviation over which errors and odds are pooled."""
    hue_black: float = 0.08
    """Added to both sides of a ratio of colours, because the hue of a dark one is noise."""
    noise_black: float = 0.05
    """Errors are measured against the square root of the brightness plus this."""
    detail_band: tuple[float, float] = (0.7, 2.5)
    """Detail is the difference of two Gaussians with these standard deviations."""
    detail_window: float = 3
    """The standard deviation over which its strength and its correlation are measured."""


SETTINGS = EvidenceSettings()


def weigh_evidence(target: TargetView, sources: list[SourceView]) -> Plane:
    """The log odds of an occluder, before the prior. The render and the source views must be in the photo's light."""
    photo, render = target.rgb, target.render
    others = [render, *(source.rgb for source in sources)]
    clear = [np.ones_like(target.opacity), *(source.clear for source in sources)]

    def term(cue: Cue, value: Plane, unit: Plane | float = 1) -> Plane:
        return cue.weight * np.log((value + cue.floor) / unit)

    noise = np.sqrt(grey(blur(photo, 2)) + SETTINGS.noise_black)
    residuals = [
        blur(grey(abs(photo - other)), SETTINGS.cue_blur) + (1 - its) ** 4  # A view that is not clear explains nothing.
        for other, its in zip(others, clear, strict=True)
    ]
    ratios = blur(np.log((photo + SETTINGS.hue_black) / (render.clip(0) + SETTINGS.hue_black)), SETTINGS.cue_blur)
    (detail, strength), theirs = _detail(photo), map(_detail, others)
    correlations = [blur(detail * other, SETTINGS.detail_window) / (strength * its) for other, its in theirs]
    odds = SETTINGS.bias - SETTINGS.sky_penalty * (1 - target.opacity) + SETTINGS.transient_weight * target.transient
    odds = odds + term(SETTINGS.residual, np.min(residuals, 0), noise)
    odds = odds + term(SETTINGS.hue, grey(abs(ratios - grey(ratios))))
    return odds + SETTINGS.correlation_weight * np.max(np.multiply(clear, correlations), 0)


def _detail(picture: Picture) -> tuple[Plane, Plane]:
    """A band of fine detail, and its local strength."""
    fine, coarse = (blur(grey(picture), sigma) for sigma in SETTINGS.detail_band)
    band = fine - coarse
    return band, np.sqrt(blur(band * band, SETTINGS.detail_window) + 1e-5)
