"""The surfaces that a view shows: the render's depth without its noise, and the plane on which people stand."""

from dataclasses import dataclass

import cv2
import numpy as np

from nerfw_ns.plates.filters import Mask, Plane, dilate
from nerfw_ns.plates.quilting import UPRIGHT
from nerfw_ns.plates.records import Ground


@dataclass(frozen=True)
class SurfaceSettings:
    depth_edge: float = 0.08
    """Smoothing the depth keeps the steps in its logarithm that are larger than this."""
    samples: int = 1000
    trials: int = 100
    """So many planes, each through three pixels of the ground, are tried on so many others."""
    off_plane: float = 0.05
    """A pixel is on a plane if its depth is within this share of the plane's."""


SETTINGS = SurfaceSettings()


def smoothed_depth(depth: Plane) -> Plane:
    """A render's depth jumps from sample to sample, which would shred a photo that is warped by it."""
    logs = cv2.medianBlur(np.log(depth + 1e-6), 5)
    for _ in range(2):
        logs = cv2.bilateralFilter(logs, d=9, sigmaColor=SETTINGS.depth_edge, sigmaSpace=4)
    return np.exp(logs)[..., None]


def find_ground(depth: Plane, likely: Mask) -> Ground:
    """The plane that holds most of the `likely` pixels. `depth` is along the camera's axis, and 0 in the sky."""
    rows, columns = (likely & (depth > 0))[..., 0].nonzero()
    if len(rows) < SETTINGS.trials:
        return Ground(np.zeros_like(likely), UPRIGHT)
    random = np.random.default_rng(0)
    some = random.choice(len(rows), SETTINGS.samples)
    points = np.column_stack([columns, rows, np.ones(len(rows))])[some] * depth[rows[some], columns[some]]
    lines = np.linalg.pinv(random.choice(points, (SETTINGS.trials, 3))).sum(-1)
    inliers = max(abs(lines @ points.T - 1) < SETTINGS.off_plane, key=np.sum)
    line = np.linalg.pinv(points[inliers]).sum(-1)
    rows, columns, _ = np.ogrid[: depth.shape[0], : depth.shape[1], :1]
    nearness = (line[0] * columns + line[1] * rows + line[2]) * depth
    return Ground(dilate(dilate(abs(nearness - 1) < SETTINGS.off_plane, 3), -3), line)
