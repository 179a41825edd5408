"""How far a photo and a render show the same, whatever their light."""

import cv2
import numpy as np
from jaxtyping import Float

from nerfw_ns.localization.photos import Pixels

Plane = Float[np.ndarray, "height width"]
_NOISE = 0.01
"""Brightness, contrast and errors below this say nothing."""
_PATCHES = 150
"""Errors are pooled with a standard deviation of the longer side over this."""
_USUAL_QUANTILE = 0.3
"""The quantile of the errors that counts as usual. It is low, so that a crowd may cover most of a photo."""
_OUTLIER = 3
"""A patch with this many times the usual error counts half."""


def blurred(image: Float[np.ndarray, "height width *channel"], sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma).reshape(image.shape)


def structure(rgb: Float[np.ndarray, "height width 3"], scale: float) -> Plane:
    """Detail of about `scale` pixels, divided by its local contrast, so that the light hardly matters."""
    grey = np.sqrt(rgb.mean(-1, dtype=np.float32) + _NOISE)
    detail = blurred(grey, scale) - blurred(grey, 3 * scale)
    return detail / np.sqrt(blurred(detail**2, 4 * scale) + _NOISE**2)


def agreement(render: Float[np.ndarray, "height width 3"], pixels: Pixels, scale: float = 1) -> float:
    """The correlation of a render's structure with a photo's: 1 for the same picture, about 0 for unrelated ones."""
    counts = pixels[..., 3] > 0
    first, second = (structure(rgb, scale)[counts] for rgb in (render, pixels[..., :3] / 255))
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))


def inlier_weights(render: Float[np.ndarray, "height width 3"], pixels: Pixels) -> Plane:
    """Near 0 in the patches where a photo differs from its render far more than elsewhere, and otherwise 1."""
    counts = pixels[..., 3] > 0
    error = blurred(np.abs(render - pixels[..., :3] / 255).mean(-1) * counts, max(render.shape) / _PATCHES)
    usual = np.quantile(error[counts], _USUAL_QUANTILE) + _NOISE if counts.any() else 1
    return (counts / (1 + (error / (_OUTLIER * usual)) ** 6)).astype(np.float32)
