"""Convex solids that can be hit by rays.

Vectors are stored axis first, `[3, ...]`, which numpy handles several times faster than `[..., 3]`.
All rays of a call share one origin, outside the solid. `hit` gives the distance along each, or infinity.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

Point = Float[np.ndarray, "3"]
Vectors = Float[np.ndarray, "3 *rays"]
Scalars = Float[np.ndarray, "*rays"]
Triple = tuple[float, float, float]


def vector(*values: float) -> Float[np.ndarray, " axis"]:
    return np.array(values, np.float32)


def normalised(vectors: Vectors) -> Vectors:
    return vectors / np.sqrt((vectors * vectors).sum(0))


@dataclass(frozen=True)
class Prism:
    """A convex outline in the xz plane, anticlockwise, drawn out from `front` to `back` along y."""

    outline: tuple[tuple[float, float], ...]
    front: float
    back: float

    @classmethod
    def box(cls, low: Triple, high: Triple) -> "Prism":
        (left, front, bottom), (right, back, top) = low, high
        return cls(((left, bottom), (right, bottom), (right, top), (left, top)), front, back)

    @cached_property
    def bounds(self) -> tuple[Triple, Triple]:
        xs, zs = zip(*self.outline, strict=True)
        return (min(xs), self.front, min(zs)), (max(xs), self.back, max(zs))

    @cached_property
    def _planes(self) -> tuple[Float[np.ndarray, "face 3"], Float[np.ndarray, " face"]]:
        """Outward normals n and offsets d, with n·x = d on each face. The two ends come last."""
        corners = np.array(self.outline, np.float32).T
        edges = np.roll(corners, -1, axis=1) - corners
        sides = normalised(np.stack([edges[1], 0 * edges[0], -edges[0]]))
        normals = np.vstack([sides.T, vector(0, -1, 0), vector(0, 1, 0)])
        return normals, np.hstack([(sides[::2] * corners).sum(0), vector(-self.front, self.back)])

    def hit(self, origin: Point, directions: Vectors) -> Scalars:
        normals, offsets = self._planes
        slopes = normals @ directions.reshape(3, -1)
        with np.errstate(divide="ignore", invalid="ignore"):
            crossings = (offsets - normals @ origin)[:, None] / slopes
        entering = np.signbit(slopes)
        enter = np.where(entering, crossings, -np.inf).max(0)
        leave = np.where(entering, np.inf, crossings).min(0)
        return np.where((enter > 0) & (enter <= leave), enter, np.inf).reshape(directions.shape[1:])

    def normal(self, points: Float[np.ndarray, "3 point"]) -> Float[np.ndarray, "3 point"]:
        normals, offsets = self._planes
        return normals[(normals @ points - offsets[:, None]).argmax(0)].T


@dataclass(frozen=True)
class Cylinder:
    """Upright. Rays hit only its side, so other solids must hide its ends."""

    x: float
    y: float
    radius: float
    bottom: float
    top: float

    @property
    def bounds(self) -> tuple[Triple, Triple]:
        x, y, radius = self.x, self.y, self.radius
        return (x - radius, y - radius, self.bottom), (x + radius, y + radius, self.top)

    def hit(self, origin: Point, directions: Vectors) -> Scalars:
        distance = _hit_unit_ball((origin[:2] - vector(self.x, self.y)) / self.radius, directions[:2] / self.radius)
        with np.errstate(invalid="ignore"):
            height = origin[2] + distance * directions[2]
        return np.where((height >= self.bottom) & (height <= self.top), distance, np.inf)

    def normal(self, points: Float[np.ndarray, "3 point"]) -> Float[np.ndarray, "3 point"]:
        return normalised(np.stack([points[0] - self.x, points[1] - self.y, 0 * points[2]]))


@dataclass(frozen=True)
class Ellipsoid:
    """Aligned with the axes."""

    centre: Triple
    radii: Triple

    @property
    def bounds(self) -> tuple[Triple, Triple]:
        (x, y, z), (a, b, c) = self.centre, self.radii
        return (x - a, y - b, z - c), (x + a, y + b, z + c)

    def hit(self, origin: Point, directions: Vectors) -> Scalars:
        radii = vector(*self.radii)
        squeezed = directions / radii.reshape(3, *[1] * (directions.ndim - 1))
        return _hit_unit_ball((origin - vector(*self.centre)) / radii, squeezed)

    def normal(self, points: Float[np.ndarray, "3 point"]) -> Float[np.ndarray, "3 point"]:
        return normalised((points - vector(*self.centre)[:, None]) / vector(*self.radii)[:, None] ** 2)


Solid = Prism | Cylinder | Ellipsoid


def _hit_unit_ball(origin: Float[np.ndarray, " axis"], directions: Float[np.ndarray, "axis *rays"]) -> Scalars:
    # Measuring from the ray's closest approach keeps float32 accurate for a small, distant ball.
    origin = origin.reshape(-1, *[1] * (directions.ndim - 1))
    squared_speed = (directions * directions).sum(0)
    closest = -(origin * directions).sum(0) / squared_speed
    clearance = 1 - ((origin + closest * directions) ** 2).sum(0)
    distance = closest - np.sqrt(np.maximum(clearance, 0) / squared_speed)
    return np.where((clearance > 0) & (distance > 0), distance, np.inf)
