"""Where a photo shows something that neither the render nor any source view shows.

Several cues add up to the log odds of an occluder at each pixel. A filter that stops at the photo's edges pools them,
and a patch is kept only if a part of it is certain.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from nerfw_ns.plates.filters import Mask, Picture, Plane, blur, grey, guided, size_of, weighted_blur
from nerfw_ns.plates.records import SourceView, TargetView


@dataclass(frozen=True)
class Cue:
    weight: float
    """In the log odds of an occluder."""
    floor: float
    """Added to what is measured before its logarithm is taken, so that smaller values all count alike."""


@dataclass(frozen=True)
class MatteSettings:
    """Lengths are in pixels, and colours run from 0 to 1."""

    residual: Cue = Cue(2.1, floor=0.005)
    """How far the photo is from the render or the source view that is most like it."""
    hue: Cue = Cue(1.6, floor=0.02)
    """How far its hue is from the render's. Light and shadow change that least."""
    disagreement: Cue = Cue(-0.3, floor=0.01)
    """How far the source views are from the render themselves, as in foliage."""
    recognised: Cue = Cue(0.9, floor=0.01)
    """The recogniser's odds."""
    recognised_range: tuple[float, float] = (-3, 1)
    """Its log odds are capped: the recogniser cannot place an outline, so it never decides alone."""
    texture_weight: float = 0.6
    """Of how much rougher or smoother the photo is than the source views, as a log ratio."""
    most_texture: float = 1.2
    """A larger ratio says no more."""
    plainness_weight: float = 5.0
    """Of how much smoother it is than its own blur explains. Clothes before a hedge may differ in nothing else."""
    least_plainness: float = 0.5
    """The log ratio from which that counts."""
    plainness_recognised: float = 0.05
    """It counts in full only where the recogniser gives at least this probability."""
    correlation_weight: float = -2.5
    """Of the best correlation of its detail with the render's or a source view's."""
    transient_weight: float = 1.3
    """Of the opacity of its transient layer."""
    bias: float = 6.6
    """Added to the log odds."""
    bias_without_recogniser: float = 8.15
    """The same for a run that has none."""
    sky_penalty: float = 1.5
    """Taken off them in the sky, whose clouds no other photo shares."""

    cue_blur: float = 1.5
    """The standard deviation over which errors and odds are pooled."""
    hue_black: float = 0.08
    """Added to both sides of a ratio of colours, because the hue of a dark one is noise."""
    noise_black: float = 0.05
    """Errors are measured against the square root of the brightness plus this."""
    render_weight: float = 0.01
    """Of the render in a mean over the source views. It decides only where none of them is clear."""
    detail_band: tuple[float, float] = (0.7, 2.5)
    """Detail is the difference of two Gaussians with these standard deviations."""
    detail_window: float = 3
    """The standard deviation over which its strength and its correlation are measured."""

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
    odds = _log_odds(target, sources)
    pooling = max(SETTINGS.cue_blur, SETTINGS.pooling * max(size_of(odds)))
    votes = guided(np.tanh(odds / 2).astype(np.float32), target.rgb, pooling, SETTINGS.edge)
    certain, rim = blur(odds, SETTINGS.cue_blur) > SETTINGS.certain, SETTINGS.rim
    certain[:rim] = certain[-rim:] = certain[:, :rim] = certain[:, -rim:] = False
    patches, count = ndimage.label(votes[..., 0] > SETTINGS.suspect, np.ones((3, 3)))
    areas, cores = (np.bincount(patches.ravel(), weights, count + 1) for weights in (None, certain.ravel()))
    kept = cores > np.maximum(SETTINGS.certain_pixels, SETTINGS.certain_share * areas)
    kept[0] = False
    holes, _ = ndimage.label(~kept[patches])
    small = np.bincount(holes.ravel()) < SETTINGS.smallest_hole * holes.size
    return (kept[patches] | small[holes])[..., None]


def _log_odds(target: TargetView, sources: list[SourceView]) -> Plane:
    photo, render, recognised = target.rgb, target.render, target.recognised
    others = [render, *(source.rgb for source in sources)]
    clear = [np.ones_like(target.opacity), *(source.clear for source in sources)]

    def mean_over_views(values: list[Plane]) -> Plane:
        weights = [SETTINGS.render_weight * clear[0], *clear[1:]]
        total = np.sum(weights, 0)
        return weighted_blur(np.sum(np.multiply(weights, values), 0) / total, np.minimum(total, 1), 2)

    def term(cue: Cue, value: Plane, unit: Plane | float = 1) -> Plane:
        return cue.weight * np.log((value + cue.floor) / unit)

    bias = SETTINGS.bias_without_recogniser if recognised is None else SETTINGS.bias
    odds = bias - SETTINGS.sky_penalty * (1 - target.opacity)

    noise = np.sqrt(grey(blur(photo, 2)) + SETTINGS.noise_black)
    residuals = [
        blur(grey(abs(photo - other)), SETTINGS.cue_blur) + (1 - its) ** 4  # A view that is not clear explains nothing.
        for other, its in zip(others, clear, strict=True)
    ]
    ratios = blur(np.log((photo + SETTINGS.hue_black) / (render.clip(0) + SETTINGS.hue_black)), SETTINGS.cue_blur)
    odds = odds + term(SETTINGS.residual, np.min(residuals, 0), noise)
    odds = odds + term(SETTINGS.hue, grey(abs(ratios - grey(ratios))))
    odds = odds + term(SETTINGS.disagreement, mean_over_views([grey(abs(other - render)) for other in others]), noise)

    (detail, strength), theirs = _detail(photo), [_detail(other) for other in others]
    smoother = mean_over_views([np.log(its) for _, its in theirs]) - np.log(strength)
    odds = odds + SETTINGS.texture_weight * np.minimum(abs(smoother), SETTINGS.most_texture)
    if recognised is not None:
        plainness = (smoother - max(np.median(smoother), 0) - SETTINGS.least_plainness).clip(0, 1) * target.opacity
        odds = odds + SETTINGS.plainness_weight * (plainness * (recognised / SETTINGS.plainness_recognised).clip(0, 1))
    correlations = [blur(detail * other, SETTINGS.detail_window) / (strength * its) for other, its in theirs]
    odds = odds + SETTINGS.correlation_weight * np.max(np.multiply(clear, correlations), 0)

    odds = odds + SETTINGS.transient_weight * target.transient
    if recognised is not None:
        weight, floor = SETTINGS.recognised.weight, SETTINGS.recognised.floor
        odds = odds + weight * np.log((recognised + floor) / (1 + floor - recognised)).clip(*SETTINGS.recognised_range)
    return odds


def _detail(picture: Picture) -> tuple[Plane, Plane]:
    """A band of fine detail, and its local strength."""
    fine, coarse = (blur(grey(picture), sigma) for sigma in SETTINGS.detail_band)
    band = fine - coarse
    return band, np.sqrt(blur(band * band, SETTINGS.detail_window) + 1e-5)
