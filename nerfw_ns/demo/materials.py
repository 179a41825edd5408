"""Surface colours, in linear RGB, as functions of position and normal on the site."""

from collections.abc import Callable
from functools import cache

import numpy as np
from jaxtyping import Float

from nerfw_ns.demo.solids import Triple, vector

Samples = Float[np.ndarray, "3 point"]
Values = Float[np.ndarray, " point"]
Material = Callable[[Samples, Samples], Samples]

_NOISE_SIDE = 512


def noise(u: Values, v: Values) -> Values:
    """Cloudy noise of unit variance. It repeats every unit."""
    rows, columns = (np.floor(value * _NOISE_SIDE).astype(np.int32) & (_NOISE_SIDE - 1) for value in (v, u))
    return _noise_tile().take(rows * _NOISE_SIDE + columns)


def colour(rgb: Triple) -> Float[np.ndarray, "3 1"]:
    return vector(*rgb)[:, None]


def blend(first: Samples, second: Samples, amount: Values) -> Samples:
    return first + (second - first) * amount.clip(0, 1)


def plain(rgb: Triple) -> Material:
    return lambda points, normals: np.broadcast_to(colour(rgb), points.shape)


def stone(rgb: Triple, block: tuple[float, float] | None = None) -> Material:
    """Weathered stone, laid in courses if a `block` width and height are given."""

    def material(points: Samples, normals: Samples) -> Samples:
        u, v = _unwrap(points, normals)
        tone = 1 + 0.09 * noise(u / 9, v / 14)
        return colour(rgb) * (tone * _masonry(u / block[0], v / block[1]) if block else tone)

    return material


def frieze(points: Samples, normals: Samples) -> Samples:
    u, _ = _unwrap(points, normals)
    return blend(colour((0.72, 0.62, 0.45)), colour((0.07, 0.17, 0.36)), 0.5 + 3 * np.sin(u * 5.7))


def sunburst(points: Samples, normals: Samples) -> Samples:
    """Gold rays on red at the gable ends, and tiles on the slopes between."""
    x, height = points[0], points[2] - 6.5
    rays = (0.5 + 3 * np.cos(14 * np.arctan2(height, x))).clip(0, 1) * (2.6 - np.hypot(x, height))
    gold = np.maximum(rays, 6 * (0.75 - np.hypot(x, height)))
    gable = blend(colour((0.36, 0.07, 0.05)), colour((0.85, 0.58, 0.13)), gold)
    tiles = colour((0.45, 0.16, 0.08)) * _masonry(x / 0.9, points[1] / 0.6)
    return np.where(np.abs(normals[1]) > 0.5, gable, tiles)


def copper(points: Samples, normals: Samples) -> Samples:
    ribs = 1 + 0.2 * np.cos(14 * np.arctan2(normals[1], normals[0]))
    return colour((0.13, 0.40, 0.33)) * ribs * (1 + 0.1 * noise(points[0] / 8, points[2] / 16))


def foliage(points: Samples, normals: Samples) -> Samples:
    u, v = _unwrap(points, normals)
    return colour((0.06, 0.15, 0.04)) * np.exp(0.4 * noise(u / 5, v / 5))


def ground(points: Samples, normals: Samples) -> Samples:
    """A round paved square in a lawn, darker at the foot of the steps."""
    x, y = points[0], points[1]
    radius, mottle = np.sqrt(x * x + y * y), noise(x / 23, y / 23)
    slabs = blend(colour((0.36, 0.33, 0.29)), colour((0.33, 0.17, 0.12)), 4 * np.cos(radius * 1.2) - 2.4)
    paving = slabs * _masonry(x / 2.0, y / 2.0)
    contact = (0.65 + 0.25 * (np.maximum(np.abs(x), np.abs(y)) - 6)).clip(0.65, 1)
    return blend(paving, colour((0.11, 0.20, 0.05)), 2 * (radius - 24)) * (contact * (1 + 0.1 * mottle))


def _unwrap(points: Samples, normals: Samples) -> tuple[Values, Values]:
    """Coordinates along a wall and up it, or across a floor."""
    level = np.abs(normals[2]) > 0.9
    return np.where(level, points[0], points[0] + points[1]), np.where(level, points[1], points[2])


def _masonry(u: Values, v: Values) -> Values:
    """Brightness of staggered unit blocks, each of its own shade, with dark joints."""
    course = np.floor(v)
    u = u + course / 2
    block = np.floor(u)
    to_edge = 0.5 - np.maximum(np.abs(u - block - 0.5), np.abs(v - course - 0.5))
    return (1 + 0.11 * noise(block * 0.37, course * 0.61)) * np.minimum(0.62 + 5 * to_edge, 1)


@cache
def _noise_tile() -> Float[np.ndarray, " texel"]:
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(_NOISE_SIDE, 1 / _NOISE_SIDE)] * 2))
    white = np.fft.fft2(np.random.default_rng(0).standard_normal(frequency.shape))
    tile = np.fft.ifft2(white * np.exp(-((frequency / 30) ** 2)) / (2 + frequency) ** 1.3).real
    return ((tile - tile.mean()) / tile.std()).astype(np.float32).ravel()
