"""Bringing the render and the witnesses into a photo's light, and into register with it."""

import cv2
import numpy as np

from nerfw_ns.plates.filters import Picture, Plane, blur, grey, pixel_places, resize, sample, size_of, spread
from nerfw_ns.plates.records import Witness

_DARK = 0.05
"""Added to both sides of a ratio of colours, so that black has one."""
_LIGHT_SIDE = 128
_FARTHEST_SHIFT = 0.02
"""Of the longer side."""


def relit(picture: Picture, like: Picture, counts: Plane) -> Picture:
    """`picture` under a smooth gain that makes it most like the other. Pixels that still differ get no say."""
    width, height = size_of(picture)
    shrink = max(1, max(width, height) / _LIGHT_SIDE)
    small = max(1, round(width / shrink)), max(1, round(height / shrink))
    ratios = np.log((resize(like, small).clip(0) + _DARK) / (resize(picture, small).clip(0) + _DARK))
    weights = counts = resize(counts.astype(np.float32), small) ** 2 + 1e-6
    for reach in (1, 1 / 8, 1 / 32):
        gains = spread(ratios, weights, reach * max(small))
        weights = counts / (1 + grey((ratios - gains) ** 2) / 0.12**2) ** 2
    return (picture + _DARK) * resize(np.exp(gains), (width, height)) - _DARK


def registered(witness: Witness, guide: Picture, render: Picture) -> Witness:
    """The witness in the light of `guide`, moved by the optical flow that mends errors of depth and pose."""
    clear = witness.seen * (1 - witness.crowd)
    rgb = relit(witness.rgb, guide, clear)
    if min(size_of(rgb)) < 32:  # Too small for the flow's pyramid.
        return witness._replace(rgb=rgb)
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(1)
    flow = solver.calc(_bytes(guide), _bytes(render + clear * (rgb - render)), None)  # type: ignore[call-overload]
    reach = _FARTHEST_SHIFT * max(size_of(rgb))
    places = pixel_places(size_of(rgb)) + blur(flow.clip(-reach, reach), 2) / np.array(size_of(rgb), np.float32)
    return Witness(
        witness.photo,
        witness.zoom,
        sample(witness.places, places),
        sample(rgb, places, cv2.INTER_CUBIC),
        sample(witness.seen.view(np.uint8), places, cv2.INTER_NEAREST) > 0,
        sample(witness.crowd, places),
    )


def _bytes(picture: Picture) -> np.ndarray:
    return (255 * np.sqrt(grey(picture).clip(0, 1))).astype(np.uint8)
