"""What a run knows about its place, photos apart. It is stored with the run, so that the run opens without them."""

from __future__ import annotations

import hashlib
import io
import os
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from nerfstudio.cameras.cameras import Cameras, CameraType
from PIL import Image
from torch import Tensor

from nerfw_ns.capture.lenses import Lens
from nerfw_ns.capture.reconstruction import View
from nerfw_ns.storage import FORMAT_VERSION, save_file

SCENE_FILE = "scene.pt"
Split = Literal["train", "val", "test"]
_CAMERA_FIELDS = ("camera_to_worlds", "fx", "fy", "cx", "cy", "width", "height", "distortion_params", "camera_type")


@dataclass
class Scene:
    """Photos are numbered across splits, training photos first, so a training photo's number is also its code's."""

    names: list[str]
    paths: list[str]
    """Of the photos' files. See `portable` for what a run stores."""
    cameras: Cameras
    """`metadata["photo"]` holds each one's number."""
    splits: dict[str, list[int]]
    transform: Float[Tensor, "3 4"]
    scale: float
    """Scene space = scale · transform(the input's coordinates)."""
    points: Float[Tensor, "point 3"]
    """Sparse points in random order: all, a sample of very many, or none."""
    ground: Float[Tensor, " 4"] | None
    """(n, d) of the plane n · x + d = 0 on which the photographers stand, with n upward; None if there is none."""
    bounded: bool
    protocol: str
    downscale_factor: float
    source: str
    """`DATA at 1/K`, to tell when a command asks for other data or another size."""
    thumbnails: list[UInt8[Tensor, " jpeg"]]
    """Of the training photos."""
    distance_maps: Float[Tensor, "photo row column"]
    support_maps: Float[Tensor, "photo row column"]
    open_sky: Bool[Tensor, " photo"]
    footprints: Float[Tensor, "point 4"]
    """These four are the `Evidence` of `evidence.py`."""
    transform64: Float[Tensor, "3 4"] | None = None
    """`transform` before it was rounded to float32, which is decimetres off in map coordinates."""
    seconds: dict[str, float] = field(default_factory=dict)
    """When its video shows each photo that is known to be a frame, by name."""

    @property
    def exact_transform(self) -> Float[Tensor, "3 4"]:
        """In float64."""
        return self.transform.double() if self.transform64 is None else self.transform64

    @property
    def train_names(self) -> list[str]:
        return self.names[: len(self.splits["train"])]

    def camera(self, photo: int) -> Cameras:
        return self.cameras[photo : photo + 1]

    def thumbnail(self, photo: int) -> UInt8[np.ndarray, "height width 3"]:
        return decode_thumbnail(self.thumbnails[photo])

    def portable(self, data: Path) -> Scene:
        """Without the names of the folders above `data`. A photo that lies neither in it nor beside it gets no path."""
        near = [os.path.relpath(path, data) if Path(path).is_relative_to(data.parent) else "" for path in self.paths]
        return replace(self, paths=[path.replace(os.sep, "/") for path in near], source=portable_source(self.source))

    def answers(self, data: Path, size: str) -> bool:
        """Whether a command that asks for this data at this size can use the stored scene as it is."""
        place, _, own = self.source.rpartition(" at 1/")
        return own == size and (place == _digest(str(data)) or not data.exists())

    def save(self, run: Path) -> None:
        """`migrations.scene.load_scene` reads it."""
        state: dict[str, Any] = {each.name: getattr(self, each.name) for each in fields(self)}
        state["cameras"] = {name: getattr(self.cameras, name) for name in _CAMERA_FIELDS}
        save_file({"format_version": FORMAT_VERSION, **state}, run / SCENE_FILE)


def view_of(camera: Cameras, width: int, height: int) -> View:
    """A camera as something that projects points into a picture of this size."""
    distortion = (0.0,) * 6 if camera.distortion_params is None else tuple(camera.distortion_params.flatten().tolist())
    fx, cx = (float(value) * width / int(camera.width) for value in (camera.fx, camera.cx))
    fy, cy = (float(value) * height / int(camera.height) for value in (camera.fy, camera.cy))
    lens = Lens(width, height, fx, fy, cx, cy, distortion, int(camera.camera_type) == CameraType.FISHEYE.value)
    return View("", lens, camera.camera_to_worlds.reshape(3, 4).cpu().numpy())


def decode_thumbnail(jpeg: UInt8[Tensor, " jpeg"]) -> UInt8[np.ndarray, "height width 3"]:
    return np.array(Image.open(io.BytesIO(jpeg.numpy().tobytes())))


def portable_source(source: str) -> str:
    """A `Scene.source` with a digest in place of the data's path."""
    place, at, size = source.rpartition(" at 1/")
    return _digest(place) + at + size


def _digest(place: str) -> str:
    return hashlib.sha256(os.fsencode(place)).hexdigest()[:16]


def numbered_cameras(groups: list[dict[str, Any]]) -> Cameras:
    """Join batches of cameras, each given by its attributes, and number them."""
    joined = {}
    for name in _CAMERA_FIELDS:
        parts = [group[name] for group in groups]
        if name == "distortion_params":
            if all(part is None for part in parts):
                continue
            parts = [torch.zeros(len(g["fx"]), 6) if p is None else p for g, p in zip(groups, parts, strict=True)]
        values = torch.cat(parts)
        joined[name] = values.float() if values.is_floating_point() else values
    return Cameras(**joined, metadata={"photo": torch.arange(len(joined["fx"]))[:, None]})
