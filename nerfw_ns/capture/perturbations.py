"""The paper's colour changes and occluders for synthetic scenes. Each depends only on its seed."""

import numpy as np
from jaxtyping import UInt8

from nerfw_ns.capture.records import Perturbation

_STRIPES = 10
_COLOR_STREAM, _OCCLUDER_STREAM = 0, 1


def perturb(image: UInt8[np.ndarray, "h w 4"], perturbation: Perturbation) -> UInt8[np.ndarray, "h w 4"]:
    """Per channel clip(s·I + b) with s in U(0.8, 1.2) and b in U(−0.2, 0.2); then an opaque striped square."""
    image = image.copy()
    if perturbation.color:
        random = np.random.default_rng([perturbation.seed, _COLOR_STREAM])
        gain, offset = random.uniform(0.8, 1.2, 3), random.uniform(-0.2, 0.2, 3)
        image[..., :3] = np.rint(np.clip(gain * image[..., :3] + 255 * offset, 0, 255))
    if perturbation.occluder:
        rows, columns, colors = _occluder(perturbation.seed, image.shape[1], image.shape[0])
        square = image[rows, columns]
        square[..., :3] = colors[np.arange(square.shape[1]) * _STRIPES // square.shape[1]]
        square[..., 3] = 255
    return image


def _occluder(seed: int, width: int, height: int) -> tuple[slice, slice, UInt8[np.ndarray, "stripe 3"]]:
    """At 800 px, a 200 px square with its corner in [200, 400)²."""
    random = np.random.default_rng([seed, _OCCLUDER_STREAM])
    left, top = (random.uniform(0.25, 0.5, 2) * (width, height)).astype(int)
    colors = random.integers(0, 256, (_STRIPES, 3), dtype=np.uint8)
    return slice(top, top + max(height // 4, 1)), slice(left, left + max(width // 4, 1)), colors
