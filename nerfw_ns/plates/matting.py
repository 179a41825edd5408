"""Where a photo shows something that neither the render nor any witness shows."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from nerfw_ns.plates.filters import Mask, Picture, Plane, blur, grey, guided, size_of, spread
from nerfw_ns.plates.records import Shot, Witness


class _Clues(NamedTuple):
    """What speaks for an occluder at each pixel, mostly as logarithms."""

    miss: Plane
    """How far the photo is from the render or the witness that is most like it."""
    hue: Plane
    """How far its hue is from the render's. Light and shadow change that least."""
    unrest: Plane
    """How far the witnesses are from the render themselves, as in foliage."""
    texture: Plane
    """How much rougher or smoother it is than they are."""
    plainness: Plane
    """How much smoother it is, beyond what its own blur explains. Clothes before a hedge may differ in nothing else."""
    likeness: Plane
    """The best correlation of its detail with theirs."""
    transient: Plane
    recognised: Plane
    """Its logarithmic odds, capped: the recogniser cannot place an outline, so it never decides alone."""


_WEIGHTS = dict(
    miss=2.1, hue=1.6, unrest=-0.3, texture=0.6, plainness=5.0, likeness=-2.5, transient=1.3, recognised=0.9
)
"""Of each clue in the logarithm of the odds of an occluder."""
_BIAS = {True: 6.6, False: 8.15}
"""With and without a recogniser."""
_CLOUDS = 1.5
"""Taken off in the sky, which no other photo shares."""
_CERTAIN = 1.8
"""A patch is kept if a part of it has these logarithmic odds."""


def find_occluders(shot: Shot, witnesses: list[Witness]) -> Mask:
    """Both must be in the photo's light."""
    odds = _BIAS[shot.recognised is not None] - _CLOUDS * (1 - shot.opacity)
    for name, clue in _clues(shot, witnesses)._asdict().items():
        odds = odds + _WEIGHTS[name] * clue
    scale = max(size_of(odds)) / 640
    votes = guided(np.tanh(odds / 2).astype(np.float32), shot.rgb, max(1.5, 4 * scale), 0.03)
    certain = blur(odds, 1.5) > _CERTAIN
    certain[:2] = certain[-2:] = certain[:, :2] = certain[:, -2:] = False  # Undistortion leaves a dark rim.
    patches, count = ndimage.label(votes[..., 0] > -0.3, np.ones((3, 3)))
    areas, cores = (np.bincount(patches.ravel(), weights, count + 1) for weights in (None, certain.ravel()))
    kept = cores > np.maximum(2, 0.04 * areas)
    kept[0] = False
    # Where an occluder happens to have the colour of what it hides, it leaves a hole.
    holes, count = ndimage.label(~kept[patches])
    return (kept[patches] | (np.bincount(holes.ravel()) < 5e-4 * holes.size)[holes])[..., None]


def _clues(shot: Shot, witnesses: list[Witness]) -> _Clues:
    photo, render = shot.rgb, shot.render
    others = [render, *(witness.rgb for witness in witnesses)]
    clear = [np.ones_like(shot.opacity), *(witness.seen * (1 - witness.crowd) for witness in witnesses)]

    def among_witnesses(values: list[Plane]) -> Plane:
        weights = [0.01 * clear[0], *clear[1:]]
        total = np.sum(weights, 0)
        return spread(np.sum(np.multiply(weights, values), 0) / total, np.minimum(total, 1), 2)

    misses = [blur(grey(abs(photo - other)), 1.5) + (1 - its) ** 4 for other, its in zip(others, clear, strict=True)]
    ratios = blur(np.log((photo + 0.08) / (render.clip(0) + 0.08)), 1.5)
    (detail, energy), theirs = _detail(photo), [_detail(other) for other in others]
    correlations = [blur(detail * other, 3) / (energy * its) for other, its in theirs]
    light = np.sqrt(grey(blur(photo, 2)) + 0.05)
    smoother = among_witnesses([np.log(its) for _, its in theirs]) - np.log(energy)
    crowded = 0.0 if shot.recognised is None else (shot.recognised / 0.05).clip(0, 1)
    return _Clues(
        np.log((np.min(misses, 0) + 0.005) / light),
        np.log(grey(abs(ratios - grey(ratios))) + 0.02),
        np.log((among_witnesses([grey(abs(other - render)) for other in others]) + 0.01) / light),
        np.minimum(abs(smoother), 1.2),
        (smoother - max(np.median(smoother), 0) - 0.5).clip(0, 1) * shot.opacity * crowded,
        np.max(np.multiply(clear, correlations), 0),
        shot.transient,
        0 * light
        if shot.recognised is None
        else np.log((shot.recognised + 0.01) / (1.01 - shot.recognised)).clip(-3, 1),
    )


def _detail(picture: Picture) -> tuple[Plane, Plane]:
    """A band of fine detail, and its local strength."""
    band = blur(grey(picture), 0.7) - blur(grey(picture), 2.5)
    return band, np.sqrt(blur(band * band, 3) + 1e-5)
