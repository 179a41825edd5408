"""The coordinates in which an export is written."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from nerfw_ns.scene import Scene

Vectors = Float[np.ndarray, "*vector 3"]


class Frame(NamedTuple):
    """A point of scene space lies at scale · rotation @ point + origin. All are float64."""

    rotation: Float[np.ndarray, "3 3"]
    scale: float
    origin: Float[np.ndarray, " 3"]

    def points(self, points: Vectors) -> Vectors:
        return self.scale * points.astype(np.float64) @ self.rotation.T + self.origin

    def directions(self, directions: Vectors) -> Vectors:
        return directions @ self.rotation.T


def input_frame(scene: Scene) -> Frame:
    """The inverse of scene = scale · transform(input), in float64: float32 has steps of 0.5 m at UTM coordinates."""
    transform = np.asarray(scene.exact_transform, dtype=np.float64)
    rotation = np.linalg.inv(transform[:, :3])
    return Frame(rotation, 1 / scene.scale, -transform[:, 3] @ rotation.T)


def upright_frame(home: Float[np.ndarray, "3 4"], y_down: bool) -> Frame:
    """Scene space, turned so that a format's default camera faces the place as the `home` camera does.

    In glTF, y is up and the camera looks along −z. Splat files follow COLMAP, with y down and a view along +z.
    """
    heading, up = np.arctan2(home[1, 0], home[0, 0]), np.array([0.0, 0.0, -1.0 if y_down else 1.0])
    right = np.array([np.cos(heading), np.sin(heading), 0.0], np.float64)
    return Frame(np.stack([right, up, np.cross(right, up)]), 1.0, np.zeros(3))
