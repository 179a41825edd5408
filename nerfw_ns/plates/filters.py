"""Image filters. Pictures are float32 [height, width, channel], also where there is one channel."""

from collections.abc import Iterator

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

Picture = Float[np.ndarray, "height width channel"]
Plane = Float[np.ndarray, "height width 1"]
Mask = Bool[np.ndarray, "height width 1"]
Regions = Int[np.ndarray, "height width 1"]
_WIDE_BLUR = 5
"""A Gaussian of this standard deviation or more is taken on a smaller copy."""
_COARSER_WEIGHT = 0.02
"""In `weighted_blur`, the weight of the next coarser level beside the pixels' own."""


def resize(picture: Picture, size: tuple[int, int], growing: int = cv2.INTER_LINEAR) -> Picture:
    """To a width and a height."""
    method = cv2.INTER_AREA if size[0] < picture.shape[1] else growing
    return cv2.resize(picture, size, interpolation=method).reshape(size[1], size[0], -1)


def as_bytes(rgb: Picture) -> UInt8[np.ndarray, "height width channel"]:
    return np.rint(255 * rgb.clip(0, 1)).astype(np.uint8)


def size_of(picture: np.ndarray) -> tuple[int, int]:
    return picture.shape[1], picture.shape[0]


def blur(picture: Picture, sigma: float) -> Picture:
    """Gaussian."""
    picture = picture.astype(np.float32, copy=False)
    if sigma < _WIDE_BLUR:
        return cv2.GaussianBlur(picture, (0, 0), sigma).reshape(picture.shape)
    (width, height), shrink = size_of(picture), sigma / 2
    return resize(blur(resize(picture, (int(width / shrink) + 1, int(height / shrink) + 1)), 2), (width, height))


def grey(picture: Picture) -> Plane:
    return (picture @ np.full(picture.shape[-1], 1 / picture.shape[-1], np.float32))[..., None]


def weighted_blur(values: Picture, weights: Plane, sigma: float) -> Picture:
    """The weighted mean around each pixel, by push-pull: it reaches as far as it must where weights are missing."""
    weights = weights.astype(np.float32, copy=False)
    return _weighted_blur(values * weights, weights, sigma)


def spread(values: Picture, weights: Plane, sigma: float, ground: Mask, grain: int = 4) -> Picture:
    """As `weighted_blur`, but the ground and what stands on it keep to themselves.

    Perspective squeezes the first into rows, and the second is mostly upright. Values reach `grain` times as far
    that way.
    """
    size, (width, height) = size_of(weights), size_of(weights)
    both, parts = np.dstack([values * weights, weights]), []
    for kind, squeezed in ((ground, (-(-width // grain), height)), (~ground, (width, -(-height // grain)))):
        sums = cv2.resize(both * (kind + np.float32(1e-3)), squeezed, interpolation=cv2.INTER_AREA)
        parts.append(cv2.resize(_weighted_blur(sums[..., :-1], sums[..., -1:], sigma), size).reshape(values.shape))
    return parts[1] + blur(ground, 1.5) * (parts[0] - parts[1])


def _weighted_blur(totals: Picture, weights: Plane, sigma: float) -> Picture:
    width, height = size_of(weights)
    if max(width, height) <= 2:
        return np.broadcast_to(totals.sum((0, 1)) / (weights.sum() + 1e-12), totals.shape).astype(np.float32)
    half = (width + 1) // 2, (height + 1) // 2
    farther = resize(_weighted_blur(resize(totals, half), resize(weights, half), max(sigma / 2, 1)), (width, height))
    if sigma > 2:
        return farther
    return (blur(totals, sigma) + _COARSER_WEIGHT * farther) / (blur(weights, sigma) + _COARSER_WEIGHT)


def dilate(picture: np.ndarray, reach: int) -> np.ndarray:
    """The largest value within `reach` pixels, or the smallest if that is negative. A mask stays a mask."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE if abs(reach) > 1 else cv2.MORPH_RECT, (2 * abs(reach) + 1,) * 2)
    grown = (cv2.dilate if reach > 0 else cv2.erode)(picture.view(np.uint8) if picture.dtype == bool else picture, disc)
    return grown.reshape(picture.shape).astype(picture.dtype, copy=False)


def correlation(first: Picture, second: Picture, window: float = 5) -> Plane:
    """Of their fine detail, within a Gaussian window."""
    one, other = (blur(plane, 0.7) - blur(plane, 2.5) for plane in (grey(first), grey(second)))
    return blur(one * other, window) / np.sqrt((blur(one * one, window) + 1e-5) * (blur(other * other, window) + 1e-5))


def smoothed(mask: Mask, gap: int, speck: int) -> Mask:
    """Without gaps and specks of these radii."""
    return dilate(dilate(dilate(mask, gap), -gap - speck), speck)


def inside_rim(like: Mask, rim: int) -> Mask:
    """All but so many pixels along the picture's border."""
    inside = np.zeros_like(like)
    inside[rim : len(like) - rim, rim : like.shape[1] - rim] = True
    return inside


def distance_to(mask: Mask) -> Plane:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5)[..., None]


def regions_of(mask: Mask) -> Regions:
    """Its connected regions, numbered from 1."""
    return cv2.connectedComponents(np.ascontiguousarray(mask).view(np.uint8))[1][..., None]


def largest_first(regions: Regions) -> Iterator[Mask]:
    return (regions == number for number in 1 + np.argsort(-np.bincount(regions.ravel())[1:]))


def region_means(regions: Regions, values: Plane, where: Mask | bool = True) -> Float[np.ndarray, " region"]:
    """By their number. That of the pixels outside them all is 0."""
    inside = (regions > 0) & where
    areas, sums = (np.bincount(regions[inside], weights, regions.max() + 1) for weights in (None, values[inside]))
    return sums / areas.clip(1)


def guided(values: Plane, guide: Picture, sigma: float, softness: float) -> Plane:
    """Smooth `values` but for the guide's edges that are stronger than `softness` (He et al. 2010)."""
    mean, level = blur(guide, sigma), blur(values, sigma)
    offsets = blur(guide * values, sigma) - mean * level
    slopes = offsets / (3 * grey(blur(guide * guide, sigma) - mean * mean) + softness**2)
    return blur(level - 3 * grey(slopes * mean), sigma) + 3 * grey(blur(slopes, sigma) * guide)


def sample(picture: np.ndarray, uv: Float[np.ndarray, "height width 2"], method: int = cv2.INTER_LINEAR) -> Picture:
    """At (x, y) in [0, 1]²."""
    pixels = (uv * np.array(size_of(picture), np.float32) - 0.5).astype(np.float32, copy=False)
    found = cv2.remap(picture, pixels, None, method, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
    return found.reshape(*uv.shape[:2], -1)


def pixel_uv(size: tuple[int, int]) -> Float[np.ndarray, "height width 2"]:
    """Every pixel's centre, as `sample` takes it."""
    return np.stack(np.meshgrid(*((np.arange(count, dtype=np.float32) + 0.5) / count for count in size)), -1)
