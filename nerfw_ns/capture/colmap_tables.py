"""The rows of a COLMAP model, as its binary and text readers both return them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int64, UInt8

from nerfw_ns.errors import InputError


@dataclass(frozen=True)
class ImageRow:
    name: str
    camera_id: int
    pose: tuple[float, ...]
    """World to camera: the quaternion (w, x, y, z), then the translation."""
    point_ids: Int64[np.ndarray, " seen"]
    keypoints: Float[np.ndarray, "seen 2"]


@dataclass(frozen=True)
class PointTable:
    ids: Int64[np.ndarray, " point"]
    positions: Float[np.ndarray, "point 3"]
    colors: UInt8[np.ndarray, "point 3"]


def damaged(path: Path, problem: str) -> InputError:
    return InputError(f"{path} is damaged: {problem}. Copy or download it again, or export the model again.")


def check_limit(path: Path, count: int, limit: int, things: str) -> None:
    if count > limit:
        raise InputError(f"{path} has {count:,} {things}, over the limit of {limit:,}. Use a part of the scene.")
