"""What lies behind a photo's occluders: the witnesses where they saw it, and otherwise the render."""

from typing import NamedTuple

import numpy as np

from nerfw_ns.plates.filters import Mask, Picture, Plane, blur, grey, grow, spread
from nerfw_ns.plates.records import Shot, Witness

_TOLERANCE = 0.07
"""A witness whose colour is this far from the render's may show an occluder of its own, and counts half."""


class Filling(NamedTuple):
    rgb: Picture
    shares: list[Plane]
    """How much of it each witness gave."""
    unseen: Mask
    """Surfaces that no witness has a clear view of."""


def fill(shot: Shot, witnesses: list[Witness], holes: Mask) -> Filling:
    """Both must be in the photo's light."""
    around, smooth = ~grow(holes, 2), blur(shot.render, 1)
    clear, weights = [], []
    for witness in witnesses:
        odd = blur(grow(blur(grey(abs(blur(witness.rgb, 1) - smooth)), 1.5), 2), 2)
        free = blur(grow(witness.seen * (1 - witness.crowd), -2), 1.5) ** 3 * shot.opacity  # Clouds do not last.
        clear.append(free / (1 + (odd / _TOLERANCE) ** 4))
        miss = spread(grey((witness.rgb - shot.rgb) ** 2), around * free, 8)
        weights.append(clear[-1] / (miss + odd**2 + 1e-4) ** 2)
    best = np.max([0 * shot.opacity, *clear], 0)
    total, witnessed = np.sum([1e-9 + 0 * best, *weights], 0), (best / 0.3).clip(0, 1)
    shares = [(weight / total * witnessed).astype(np.float32) for weight in weights]
    rgb = shot.render + sum(share * (one.rgb - shot.render) for share, one in zip(shares, witnesses, strict=True))

    # Averaging softens. Give the detail the strength that the photo's has close by, and then its colour too.
    detail, own = rgb - blur(rgb, 1.5), shot.rgb - blur(shot.rgb, 1.5)
    strengths = spread(np.dstack([grey(abs(own)), grey(abs(detail))]), around * (witnessed + 0.01), 12) + 1e-3
    rgb = rgb + detail * ((strengths[..., :1] / strengths[..., 1:]).clip(0.6, 1.4) - 1) * witnessed
    miss = shot.rgb - rgb
    rgb = rgb + spread(miss, around / (1 + grey(miss**2) / 0.05**2) ** 2, 3)
    return Filling(rgb.astype(np.float32), shares, holes & (best < 0.1) & (shot.opacity > 0.5))
