"""COLMAP's .bin files. Every count is checked against the bytes that are left before anything is allocated."""

import mmap
import struct
from pathlib import Path

import numpy as np

from nerfw_ns.capture.colmap_tables import ImageRow, PointTable, check_limit, damaged
from nerfw_ns.capture.lenses import COLMAP_MODELS, Lens, colmap_lens, parameter_names
from nerfw_ns.capture.limits import MAX_MODEL_BYTES, MAX_PHOTOS, MAX_POINTS
from nerfw_ns.capture.text import checked_size, unopenable

_COUNT = struct.Struct("<Q")
_CAMERA = struct.Struct("<IiQQ")
_IMAGE = struct.Struct("<I7dI")
_KEYPOINT = np.dtype([("pixel", "<f8", 2), ("point_id", "<i8")])
_POINT = np.dtype([("id", "<i8"), ("position", "<f8", 3), ("color", "u1", 3), ("error", "<f8")])
_TRACK_ENTRY_BYTES = 8
_MAX_NAME_BYTES = 4096


class _Cursor:
    """A position in a file, which refuses to pass its end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.position = 0
        try:
            if checked_size(path, MAX_MODEL_BYTES) == 0:
                raise damaged(path, "it is empty")
            with path.open("rb") as file:
                self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise unopenable(path, error) from error

    def advance(self, size: int) -> int:
        """Step over `size` bytes and return where they start."""
        start = self.position
        if size > len(self.data) - start:
            raise damaged(self.path, f"it is cut short at byte {len(self.data):,}")
        self.position += size
        return start

    def unpack(self, layout: struct.Struct) -> tuple:
        return layout.unpack_from(self.data, self.advance(layout.size))

    def count(self, things: str, least_bytes_each: int, limit: int) -> int:
        (count,) = self.unpack(_COUNT)
        if count * least_bytes_each > len(self.data) - self.position:
            raise damaged(self.path, f"it announces {count:,} {things}, but has only {len(self.data):,} bytes")
        check_limit(self.path, count, limit, things)
        return count

    def name(self) -> str:
        end = self.data.find(b"\0", self.position, self.position + _MAX_NAME_BYTES)
        if end <= self.position:
            raise damaged(self.path, f"the photo name at byte {self.position:,} is empty or has no end")
        return self.data[self.advance(end + 1 - self.position) : end].decode("utf-8", "surrogateescape")

    def finish(self) -> None:
        if self.position < len(self.data):
            raise damaged(self.path, f"{len(self.data) - self.position:,} bytes follow the last entry it announces")


def read_image_count(path: Path) -> int:
    return _Cursor(path).count("photos", _IMAGE.size + _COUNT.size, MAX_PHOTOS)


def read_cameras(path: Path) -> dict[int, Lens]:
    cursor = _Cursor(path)
    models = dict(enumerate(COLMAP_MODELS))
    lenses = {}
    for _ in range(cursor.count("cameras", _CAMERA.size, MAX_PHOTOS)):
        camera_id, model_id, width, height = cursor.unpack(_CAMERA)
        model = models.get(model_id, f"number {model_id}")
        parameters = cursor.unpack(struct.Struct(f"<{len(parameter_names(model, path))}d"))
        lenses[camera_id] = colmap_lens(model, width, height, parameters, path)
    cursor.finish()
    return lenses


def read_images(path: Path) -> list[ImageRow]:
    cursor = _Cursor(path)
    rows = []
    for _ in range(cursor.count("photos", _IMAGE.size + _COUNT.size, MAX_PHOTOS)):
        _, *pose, camera_id = cursor.unpack(_IMAGE)
        name = cursor.name()
        count = cursor.count(f"keypoints for {name}", _KEYPOINT.itemsize, MAX_POINTS)
        keypoints: np.ndarray = np.frombuffer(cursor.data, _KEYPOINT, count, cursor.advance(count * _KEYPOINT.itemsize))
        seen = keypoints["point_id"] >= 0
        with np.errstate(all="ignore"):
            pixels = keypoints["pixel"][seen].astype(np.float32)
        rows.append(ImageRow(name, camera_id, tuple(pose), keypoints["point_id"][seen], pixels))
    cursor.finish()
    return rows


def read_points(path: Path) -> PointTable:
    cursor = _Cursor(path)
    heads = bytearray()
    for _ in range(cursor.count("points", _POINT.itemsize + _COUNT.size, MAX_POINTS)):
        start = cursor.advance(_POINT.itemsize + _COUNT.size)
        end = start + _POINT.itemsize
        heads += cursor.data[start:end]
        cursor.advance(_COUNT.unpack_from(cursor.data, end)[0] * _TRACK_ENTRY_BYTES)
    cursor.finish()
    table = np.frombuffer(heads, _POINT)
    return PointTable(table["id"].copy(), table["position"].copy(), table["color"].copy())
