"""The evidence of an occluder, pixel by pixel: the estimate of `fields/estimate.py`, taken again in finer detail.

It is the transient layer, and how far the render and the source views each fail to explain the photo.
"""

from dataclasses import dataclass

import numpy as np

from nerfw_ns.plates.filters import Picture, Plane, blur, correlation, grey
from nerfw_ns.plates.records import Evidence, SourceView, TargetView


@dataclass(frozen=True)
class Cue:
    weight: float
    """In the log odds of an occluder."""
    floor: float
    """Added to what is measured before its logarithm is taken, so that smaller values all count alike."""
    most: float = np.inf
    """Larger values count alike too."""


@dataclass(frozen=True)
class EvidenceSettings:
    """Lengths are in pixels, and colours run from 0 to 1.

    The weights are those of a logistic regression on real crowds, pasted figures and an empty room.
    """

    render_error: Cue = Cue(0.34, floor=0.005)
    render_hue: Cue = Cue(1.6, floor=0.02)
    """How far the photo is from the render, and how far its hue is. Light and shadow change that least."""
    source_error: Cue = Cue(0.64, floor=0.005, most=0.3)
    source_hue: Cue = Cue(1.6, floor=0.02, most=0.5)
    """The same for the source view that is most like it. The render alone is no proof: it can have learnt a figure."""
    unwitnessed: float = 0.086
    """Where no source view is clear, both count as if they were this large, with their floors."""
    correlation_weight: float = -2.2
    """Of the best correlation of its detail with a source view's."""
    transient_weight: float = 1.2
    """Of the opacity of its transient layer."""
    bias: float = 5.15
    """Added to the log odds."""

    cue_blur: float = 1.5
    """The standard deviation over which errors and odds are pooled."""
    hue_black: float = 0.08
    """Added to both sides of a ratio of colours, because the hue of a dark one is noise."""
    noise_black: float = 0.05
    """Errors are measured against the square root of the brightness plus this."""
    detail_window: float = 3
    """The standard deviation over which details are correlated."""


SETTINGS = EvidenceSettings()


def weigh_evidence(target: TargetView, sources: list[SourceView]) -> Evidence:
    """The render and the source views must be in the photo's light."""
    photo, noise = target.rgb, np.sqrt(grey(blur(target.rgb, 2)) + SETTINGS.noise_black)

    def error(other: Picture) -> Plane:
        return blur(grey(abs(photo - other)), SETTINGS.cue_blur)

    def hue(other: Picture) -> Plane:
        ratios = blur(np.log((photo + SETTINGS.hue_black) / (other.clip(0) + SETTINGS.hue_black)), SETTINGS.cue_blur)
        return grey(abs(ratios - grey(ratios)))

    def term(cue: Cue, value: Plane, unit: Plane | float = 1) -> Plane:
        return cue.weight * np.log((value.clip(max=cue.most) + cue.floor) / unit)

    odds = SETTINGS.bias + SETTINGS.transient_weight * target.transient
    odds += term(SETTINGS.render_error, error(target.render), noise) + term(SETTINGS.render_hue, hue(target.render))
    (witnessed, likeness), (errors, hues) = (
        np.zeros((2, *noise.shape), np.float32),
        np.ones((2, *noise.shape), np.float32),
    )
    for source in sources:
        clear = source.clear
        unclear = np.square(np.square(1 - clear))  # Such a view explains nothing.
        errors, hues = np.minimum(errors, error(source.rgb) + unclear), np.minimum(hues, hue(source.rgb) + unclear)
        likeness = np.maximum(likeness, clear * correlation(photo, source.rgb, SETTINGS.detail_window))
        witnessed = np.maximum(witnessed, clear**2)
    usual = SETTINGS.unwitnessed
    unlike = term(SETTINGS.source_error, errors, usual * noise) + term(SETTINGS.source_hue, hues, usual)
    return Evidence(odds + witnessed * unlike + SETTINGS.correlation_weight * likeness, likeness)
