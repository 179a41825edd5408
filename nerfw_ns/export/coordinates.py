"""The coordinates in which an export is written."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from nerfw_ns.export.reframe import InputFrame
from nerfw_ns.scene import Scene


class Frame(NamedTuple):
    """A point of scene space lies at scale · rotation @ point + origin. All are float64."""

    rotation: Float[np.ndarray, "3 3"]
    scale: float
    origin: Float[np.ndarray, " 3"]

    def points(self, points: Float[np.ndarray, "point 3"]) -> Float[np.ndarray, "point 3"]:
        return self.scale * points.astype(np.float64) @ self.rotation.T + self.origin


def input_frame(scene: Scene) -> Frame:
    frame = InputFrame(scene)
    return Frame(frame.rotation, 1 / frame.scale, frame.points(np.zeros(3)))


def upright_frame(home: Float[np.ndarray, "3 4"], y_down: bool) -> Frame:
    """Scene space, turned so that a format's default camera faces the place as the `home` camera does.

    In glTF, y is up and the camera looks along −z. Splat files follow COLMAP, with y down and a view along +z.
    """
    heading, up = np.arctan2(home[1, 0], home[0, 0]), np.array([0.0, 0.0, -1.0 if y_down else 1.0])
    right = np.array([np.cos(heading), np.sin(heading), 0.0], np.float64)
    return Frame(np.stack([right, up, np.cross(right, up)]), 1.0, np.zeros(3))
