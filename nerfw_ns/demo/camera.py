"""A visitor's pinhole camera, with COLMAP's axes: x right, y down, z forward."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from nerfw_ns.demo.solids import Point, Vectors, normalised, vector

_ASPECTS = (4 / 3, 3 / 2, 4 / 3, 1.0, 3 / 4)


@dataclass(frozen=True)
class Camera:
    position: Point
    rotation: Float[np.ndarray, "3 3"]
    """From the site's axes to the camera's."""
    focal: float
    width: int
    height: int

    @classmethod
    def random(cls, rng: np.random.Generator, azimuth: float, long_side: int) -> "Camera":
        """Held at about eye height, `azimuth` radians round from the front, with the temple roughly filling it."""
        aspect, long_side = _ASPECTS[rng.integers(len(_ASPECTS))], round(long_side * rng.uniform(0.85, 1))
        width, height = round(long_side * min(1, aspect)), round(long_side / max(1, aspect))
        distance = rng.uniform(15, 27)
        position = vector(distance * np.sin(azimuth), -distance * np.cos(azimuth), rng.uniform(1.4, 2.3))
        forward = normalised(vector(*rng.uniform(-1.2, 1.2, 2), rng.uniform(3.4, 4.8)) - position)
        right = normalised(np.cross(forward, vector(*rng.normal(0, 0.015, 2), 1)))
        focal = min(width, height) * distance / rng.uniform(15, 21)
        return cls(position, np.stack([right, np.cross(forward, right), forward]), focal, width, height)

    def directions(self, x: Float[np.ndarray, "*rays"], y: Float[np.ndarray, "*rays"]) -> Vectors:
        """Unit rays through pixel coordinates, where (0.5, 0.5) is the centre of the top left pixel."""
        local = np.stack([x - self.width / 2, y - self.height / 2, np.full_like(x, self.focal)], dtype=np.float32)
        return np.tensordot(self.rotation.T, normalised(local), 1)

    def project(
        self, points: Float[np.ndarray, "point 3"]
    ) -> tuple[Float[np.ndarray, "point 2"], Float[np.ndarray, " point"]]:
        """Pixel coordinates, and depths along the optical axis."""
        local = (points.astype(np.float64) - self.position) @ self.rotation.T
        return self.focal * local[:, :2] / local[:, 2:] + (self.width / 2, self.height / 2), local[:, 2]
