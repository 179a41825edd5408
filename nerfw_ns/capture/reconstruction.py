"""Posed photos and sparse points in the input's own coordinates, whichever kind of file held them."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int64, UInt8

from nerfw_ns.capture.lenses import Lens
from nerfw_ns.capture.limits import MAX_COORDINATE


@dataclass(frozen=True)
class View:
    """One posed photo."""

    name: str
    lens: Lens
    pose: Float[np.ndarray, "3 4"]
    """Camera to world, with the camera's x right, y up and z back."""
    point_indices: Int64[np.ndarray, " seen"] = field(default_factory=lambda: np.zeros(0, np.int64))
    keypoints: Float[np.ndarray, "seen 2"] = field(default_factory=lambda: np.zeros((0, 2), np.float32))
    """Where it saw those points, at the size of its lens."""
    mask_path: Path | None = None

    @property
    def is_sound(self) -> bool:
        """Whether rays can be made from it at all."""
        return self.lens.is_sound and bool((np.abs(self.pose) < MAX_COORDINATE).all())

    def project(self, points: Float[np.ndarray, "point 3"]) -> Float[np.ndarray, "point 2"]:
        with np.errstate(all="ignore"):
            return self.lens.project((points - self.pose[:, 3]) @ self.pose[:, :3])


@dataclass(frozen=True)
class Reconstruction:
    source: Path
    """The file that holds the poses."""
    views: list[View]
    points: Float[np.ndarray, "point 3"] = field(default_factory=lambda: np.zeros((0, 3)))
    """All finite."""
    colors: UInt8[np.ndarray, "point 3"] = field(default_factory=lambda: np.zeros((0, 3), np.uint8))
    applied_transform: Float[np.ndarray, "4 4"] = field(default_factory=lambda: np.eye(4))
    """What an earlier tool did to the original coordinates. Exports undo it too."""
    applied_scale: float = 1.0
    warnings: tuple[str, ...] = ()
    points_file: Path | None = None
    """Where the points are from, if not from the poses' own model."""
    on_trial: bool = False
    """The points were merely found nearby, and count only if the photos confirm them."""
    z_is_up: bool = False
    """The file says so."""
    depth_range: tuple[float, float] | None = None
    """How near and how far the place is from a camera, if the file says."""

    def warned(self, warning: str) -> "Reconstruction":
        return replace(self, warnings=(*self.warnings, warning))


def rigid_pose(matrix: Float[np.ndarray, "3 4"]) -> Float[np.ndarray, "3 4"]:
    """Some exporters leave a scale in the rotation; anything else that is no rotation gives NaN."""
    with np.errstate(all="ignore"):
        rotation = matrix[:, :3] / np.linalg.norm(matrix[:, :3], axis=0)
        if not np.abs(rotation.T @ rotation - np.eye(3)).max() < 0.05:
            return np.full((3, 4), np.nan)
    return np.column_stack([rotation, matrix[:, 3]])
