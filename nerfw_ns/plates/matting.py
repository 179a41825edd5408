"""A photo's matte: the estimate of `fields/estimate.py`, taken again pixel by pixel.

The prior is the recogniser's, with more patches than training could afford. The evidence is the transient layer, and
how far the render and the source views each fail to explain the photo. A recognised figure goes or stays whole.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from nerfw_ns.fields.estimate import UNRECOGNISED
from nerfw_ns.plates.filters import Mask, Picture, Plane, blur, grey, guided, size_of
from nerfw_ns.plates.records import SourceView, TargetView


@dataclass(frozen=True)
class Cue:
    weight: float
    """In the log odds of an occluder."""
    floor: float
    """Added to what is measured before its logarithm is taken, so that smaller values all count alike."""


@dataclass(frozen=True)
class MatteSettings:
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
    prior_weight: float = 0.6
    most_prior: float = 1.0
    """Of the recogniser's log odds, which are capped: a statue is recognised as surely as a passer-by."""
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

    figure: float = -1.9
    """A figure is a connected region with recognised log odds above this. It is low, to take in hair and shoes."""
    figure_share: float = 0.25
    """It goes if the evidence is against the place in this share of it. That is most of a passer-by, and no statue."""

    pooling: float = 4 / 640
    """The guided filter's standard deviation, as a share of the longer side."""
    edge: float = 0.03
    """It stops at the photo's edges that are stronger than this."""
    suspect: float = -0.3
    """A pixel is part of a patch if its pooled vote, from -1 to 1, is above this."""
    certain: float = 1.8
    """A pixel is certain at these log odds."""
    certain_share: float = 0.04
    """A patch is kept if more than this share of it is certain."""
    certain_pixels: int = 2
    """And if more pixels than this are."""
    rim: int = 2
    """Nothing this near to the photo's border is certain, because undistortion leaves a dark rim."""
    smallest_hole: float = 5e-4
    """A hole with a smaller share of the photo is closed. An occluder has the colour of what it hides there."""


SETTINGS = MatteSettings()


def find_occluders(target: TargetView, sources: list[SourceView]) -> Mask:
    """The render and the source views must be in the photo's light."""
    odds = evidence = _evidence(target, sources)
    figures = np.zeros_like(evidence, bool)
    if target.recognised is not None:
        figures = _with_cores(target.recognised > SETTINGS.figure, evidence > 0, SETTINGS.figure_share)
        odds = evidence + SETTINGS.prior_weight * target.recognised.clip(UNRECOGNISED, SETTINGS.most_prior)
    pooling = max(SETTINGS.cue_blur, SETTINGS.pooling * max(size_of(odds)))
    votes = guided(np.tanh(odds / 2).astype(np.float32), target.rgb, pooling, SETTINGS.edge)
    certain, rim = blur(odds, SETTINGS.cue_blur) > SETTINGS.certain, SETTINGS.rim
    certain[:rim] = certain[-rim:] = certain[:, :rim] = certain[:, -rim:] = False
    found = figures | _with_cores(votes > SETTINGS.suspect, certain, SETTINGS.certain_share)
    holes, _ = ndimage.label(~found)
    return found | (np.bincount(holes.ravel()) < SETTINGS.smallest_hole * holes.size)[holes]


def _with_cores(mask: Mask, cores: Mask, share: float) -> Mask:
    """The connected regions of which more than this share are `cores`."""
    regions, count = ndimage.label(mask, np.ones((3, 3, 3)))
    areas, inside = (np.bincount(regions.ravel(), weights, count + 1) for weights in (None, cores.ravel()))
    return mask & (inside > np.maximum(SETTINGS.certain_pixels, share * areas))[regions]


def _evidence(target: TargetView, sources: list[SourceView]) -> Plane:
    """The log odds of an occluder, before the prior."""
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
