"""Camera paths as the viewer's Render tab writes them, in scene space."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from nerfstudio.cameras.camera_paths import get_path_from_json
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components.renderers import background_color_override_context
from scipy.spatial.transform import Rotation, Slerp

from nerfw_ns.capture.limits import MAX_TRANSFORMS_BYTES
from nerfw_ns.capture.text import read_text
from nerfw_ns.errors import InputError
from nerfw_ns.rendering.looks import LookMix

_CAMERA_TYPES = ("perspective", "fisheye", "equirectangular")
_Parsed = TypeVar("_Parsed")
LOOK_KEY = "nerfw_look"
"""What our viewer adds to nerfstudio's format: the fields of a `LookMix`."""
_CURE = "Export it again from the viewer's Render tab."


@dataclass(frozen=True)
class CameraPath:
    poses: Float[np.ndarray, "frame 4 4"]
    fovs: Float[np.ndarray, " frame"]
    """Vertical, in degrees."""
    camera_type: str
    width: int
    height: int
    seconds: float | None
    crop: OrientedBox | None
    background: tuple[float, ...] | None
    """The colour behind the crop, from 0 to 1."""
    look: LookMix | None
    """The look that was on the screen."""

    def crop_background(self) -> AbstractContextManager[None]:
        """Within it, models render over that colour."""
        return (
            nullcontext()
            if self.background is None
            else background_color_override_context(torch.tensor(self.background))
        )

    def cameras(self, count: int, width: int, height: int) -> Cameras:
        """The same flight in any number of frames, at any size."""
        known, wanted = np.arange(len(self.poses)), np.linspace(0, len(self.poses) - 1, count)
        poses = np.repeat(self.poses[:1], count, 0)
        if len(known) > 1:
            poses[:, :3, :3] = Slerp(known, Rotation.from_matrix(self.poses[:, :3, :3]))(wanted).as_matrix()
            poses[:, :3, 3] = np.stack([np.interp(wanted, known, axis) for axis in self.poses[:, :3, 3].T], -1)
        fovs = np.interp(wanted, known, self.fovs).tolist()
        frames = [{"camera_to_world": pose, "fov": fov} for pose, fov in zip(poses.tolist(), fovs, strict=True)]
        size = {"render_width": width, "render_height": height}
        cameras = get_path_from_json({"camera_type": self.camera_type, "camera_path": frames, **size})
        cameras.fx, cameras.fy = cameras.fx.to(torch.float32), cameras.fy.to(torch.float32)
        return cameras


def read_camera_path(path: Path) -> CameraPath:
    return read_path_file(path, parse_camera_path)


def read_look(path: Path) -> LookMix | None:
    """Only the look that a path records, for `ns-render`, which takes more kinds of camera."""
    return read_path_file(path, _look)


def read_path_file(path: Path, parse: Callable[[Any], _Parsed]) -> _Parsed:
    """What `parse` makes of the file's JSON. Whatever it finds wrong becomes an error that names the file."""
    try:
        document = json.loads(read_text(path, MAX_TRANSFORMS_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is cut short or is not valid JSON ({error}). {_CURE}") from error
    try:
        return parse(document)
    except KeyError as error:
        raise InputError(f"{path} is not a camera path: it has no {error}. {_CURE}") from error
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is not a usable camera path: {error}. {_CURE}") from error


def parse_camera_path(document: Any) -> CameraPath:
    if not isinstance(document, dict):
        raise ValueError("it is not one JSON object")
    frames = document["camera_path"]
    if not frames or not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
        raise ValueError("it lists no cameras")
    camera_type = str(document.get("camera_type") or "perspective").strip().lower()
    if camera_type not in _CAMERA_TYPES:
        raise ValueError(
            f"camera_type {camera_type!r} is none of {_CAMERA_TYPES} (for stereo, use ns-render camera-path)"
        )
    poses = np.stack([_pose(frame["camera_to_world"], number) for number, frame in enumerate(frames, 1)])
    fovs = np.array([90 if camera_type == "equirectangular" else float(frame["fov"]) for frame in frames])
    if not ((fovs > 0) & (fovs < 180)).all():
        raise ValueError("every fov must be between 0 and 180 degrees")
    width, height = (int(float(document[name])) for name in ("render_width", "render_height"))
    seconds = None if document.get("seconds") is None else float(document["seconds"])
    if min(width, height) < 1 or not (seconds is None or 0 < seconds < np.inf):
        raise ValueError("render_width, render_height and seconds must be above zero")
    crop = document.get("crop")
    return CameraPath(poses, fovs, camera_type, width, height, seconds, _crop(crop), _background(crop), _look(document))


def _pose(values: Any, number: int) -> Float[np.ndarray, "4 4"]:
    pose = np.array(values, dtype=np.float64)
    if pose.size != 16 or not np.isfinite(pose).all():
        raise ValueError(f"camera {number} needs 16 numbers in camera_to_world")
    pose = pose.reshape(4, 4)
    with np.errstate(all="ignore"):
        pose[:3, :3] /= np.linalg.norm(pose[:3, :3], axis=0)  # The Blender add-on leaves the object's scale in.
    if not (np.allclose(pose[3], (0, 0, 0, 1), atol=1e-3) and np.isfinite(pose).all() and np.linalg.det(pose) > 1e-6):
        raise ValueError(f"camera {number} has a camera_to_world that is not a pose, row by row")
    return pose


def _look(document: Any) -> LookMix | None:
    if LOOK_KEY not in document:
        return None
    first, second, blend, shifts = LookMix(**document[LOOK_KEY])
    mix = LookMix(str(first), str(second), float(blend), tuple(map(float, shifts)))
    if not np.isfinite([mix.blend, *mix.shifts]).all():
        raise ValueError(f"the numbers of {LOOK_KEY} must be finite")
    return mix


def _background(crop: Any) -> tuple[float, ...] | None:
    if crop is None or crop.get("crop_bg_color") is None:
        return None
    colour = tuple(float(crop["crop_bg_color"][channel]) / 255 for channel in "rgb")
    if not all(0 <= value <= 1 for value in colour):
        raise ValueError("r, g and b of crop_bg_color must be from 0 to 255")
    return colour


def _crop(crop: Any) -> OrientedBox | None:
    if crop is None:
        return None

    def triple(values: Any) -> tuple[float, float, float]:
        x, y, z = map(float, values)
        return x, y, z

    centre, scale = triple(crop["crop_center"]), triple(crop["crop_scale"])
    return OrientedBox.from_params(centre, triple(crop.get("crop_rot", (0, 0, 0))), scale)
