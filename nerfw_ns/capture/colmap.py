"""A COLMAP model folder, binary or text.

pycolmap is not used, because training must start without it, and because its reader trusts the counts in a file: a
damaged one must give a message here, in bounded time and memory.

Rig files need no reading: beside them, the images file still holds every photo's whole pose.
"""

from collections import Counter
from pathlib import Path
from types import ModuleType

import numpy as np
from jaxtyping import Float

from nerfw_ns.capture import colmap_binary, colmap_text
from nerfw_ns.capture.colmap_tables import ImageRow, PointTable, damaged
from nerfw_ns.capture.limits import MAX_COORDINATE
from nerfw_ns.capture.names import children
from nerfw_ns.capture.ply import with_points_from
from nerfw_ns.capture.reconstruction import Reconstruction, View
from nerfw_ns.capture.text import checked_name
from nerfw_ns.errors import InputError
from nerfw_ns.messages import counted, some

_TABLES = ("cameras", "images", "points3D")
_READERS: dict[str, ModuleType] = {".bin": colmap_binary, ".txt": colmap_text}


def holds_model(folder: Path) -> bool:
    """Whether any part of a model is there."""
    entries = children(folder)
    return any(table.lower() + suffix in entries for table in _TABLES for suffix in _READERS)


def count_photos(folder: Path) -> int:
    images = _model_files(folder)[1]
    return _READERS[images.suffix.lower()].read_image_count(images)


def read_model(folder: Path) -> Reconstruction:
    """Read and cross-check the three tables. Views come sorted by name."""
    cameras_path, images_path, points_path = _model_files(folder)
    reader = _READERS[images_path.suffix.lower()]
    lenses = reader.read_cameras(cameras_path)
    rows: list[ImageRow] = sorted(reader.read_images(images_path), key=lambda row: row.name)
    if not rows:
        raise damaged(images_path, "it holds no photo")
    for row in rows:
        if row.camera_id not in lenses:
            raise damaged(cameras_path, f"it lacks camera {row.camera_id}, which {images_path.name} gives {row.name}")
    names = [checked_name(row.name, images_path).replace("\\", "/") for row in rows]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{images_path} has more than one pose for {some(repeated)}. Keep one for each photo.")

    sees_points = any(len(row.point_ids) for row in rows)
    table = PointTable(np.zeros(0, np.int64), np.zeros((0, 3)), np.zeros((0, 3), np.uint8))
    ply = children(folder).get("points3d.ply")
    if points_path.exists() or (sees_points and ply is None):
        table = reader.read_points(points_path)
    poses = _camera_to_world(np.array([row.pose for row in rows]))
    if ply is not None and not len(table.ids):  # It has no ids, by which keypoints could refer to its points.
        bare = [View(name, lenses[row.camera_id], pose) for name, row, pose in zip(names, rows, poses, strict=True)]
        return with_points_from(ply, Reconstruction(images_path, bare))
    if sees_points and not len(table.ids) and reader is colmap_text:
        raise damaged(points_path, f"it holds no point, but {images_path.name} refers to some")

    sound = np.flatnonzero((np.abs(table.positions) < MAX_COORDINATE).all(axis=1))
    order = sound[np.argsort(table.ids[sound])]
    ids = np.append(table.ids[order], np.iinfo(np.int64).max)  # The sentinel gives every search a place to land.
    views = []
    unknown = 0
    for name, row, pose in zip(names, rows, poses, strict=True):
        indices = np.searchsorted(ids, row.point_ids)
        known = (ids[indices] == row.point_ids) & (indices < len(order))
        unknown += int((~known).sum())
        views.append(View(name, lenses[row.camera_id], pose, indices[known], row.keypoints[known]))
    warning = f"Ignoring {counted(unknown, 'observation')} of points that are absent from {points_path} or not finite."
    return Reconstruction(
        images_path, views, table.positions[order], table.colors[order], warnings=(warning,) if unknown else ()
    )


def _model_files(folder: Path) -> list[Path]:
    """The paths of the format that has more of its files there; binary if they tie."""
    entries = children(folder)
    suffix = max(_READERS, key=lambda suffix: sum(table.lower() + suffix in entries for table in _TABLES))
    return [entries.get(table.lower() + suffix, folder / (table + suffix)) for table in _TABLES]


def _camera_to_world(poses: Float[np.ndarray, "photo 7"]) -> Float[np.ndarray, "photo 3 4"]:
    """Invert COLMAP's poses, and turn its camera axes (y down, z forward) into the host's. Nonsense gives NaN."""
    with np.errstate(all="ignore"):
        w, x, y, z = (poses[:, :4] / np.linalg.norm(poses[:, :4], axis=1, keepdims=True)).T
        world_to_camera = np.array(
            [
                [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
                [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
                [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
            ]
        )
        rotation = world_to_camera.transpose(2, 1, 0)
        return np.concatenate([rotation * [1, -1, -1], -rotation @ poses[:, 4:, None]], axis=2)
