"""A new photo's pixels and its camera, in the forms that the run takes."""

from pathlib import Path

import numpy as np
import torch
from jaxtyping import UInt8
from nerfstudio.cameras.cameras import Cameras, CameraType

from nerfw_ns.capture.photos import UnreadablePhotoError, load_photo, read_header
from nerfw_ns.capture.reconstruction import View
from nerfw_ns.capture.records import Photo
from nerfw_ns.errors import InputError
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.views import trained_side, with_longer_side

Pixels = UInt8[np.ndarray, "height width 4"]
"""The fourth channel is 0 where the photo is masked or transparent."""
_LARGEST_SIDE = 384


def working_side(model: WildModel) -> int:
    """The longer side at which photos are compared with renders."""
    return min(_LARGEST_SIDE, trained_side(model.scene))


def read_upright(model: WildModel, path: Path, side: int | None = None) -> tuple[Pixels, tuple[int, int]]:
    """A new photo after its EXIF rotation, at most `side` pixels long, and its own width and height."""
    try:
        header = read_header(path)
        size = header.size(header.orientation)
        width, height = size if side is None or side >= max(size) else with_longer_side(size, side)
        background = (255, 255, 255) if model.scene.bounded else None
        return load_photo(Photo(path.name, path, width, height, None, header.orientation, background)), size
    except UnreadablePhotoError as error:
        raise InputError(f"Cannot read {path}: {error.reason}. Give a photo's file, such as a JPEG.") from error


def camera_of(view: View) -> Cameras:
    lens = view.lens
    return Cameras(
        torch.tensor(view.pose[None], dtype=torch.float32),
        float(lens.fx),
        float(lens.fy),
        float(lens.cx),
        float(lens.cy),
        lens.width,
        lens.height,
        distortion_params=torch.tensor(lens.distortion, dtype=torch.float32),
        camera_type=CameraType.FISHEYE if lens.fisheye else CameraType.PERSPECTIVE,
    )
