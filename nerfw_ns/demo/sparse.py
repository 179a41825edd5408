"""The sparse model that a perfect structure from motion would find, in COLMAP's binary format."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy.spatial.transform import Rotation

from nerfw_ns.demo.camera import Camera
from nerfw_ns.demo.landmark import MODEL_ROTATION, to_model
from nerfw_ns.demo.tracer import static_distance

_RAYS_PER_PHOTO = 110
_MAX_RADIUS = 22.0
"""In metres. Ground farther out is seen at too flat an angle to be matched."""
_DETECTION_RATE = 0.6
"""How often a photo that shows a point has it among its features."""
_PINHOLE = 1


@dataclass(frozen=True)
class View:
    name: str
    camera: Camera
    picture: UInt8[np.ndarray, "height width 3"]
    transient: Bool[np.ndarray, "height width"]


def write_sparse_model(folder: Path, views: Sequence[View], rng: np.random.Generator) -> None:
    """Write `cameras.bin`, `images.bin` and `points3D.bin`. View i is image and camera i + 1."""
    points = np.vstack([_surface_points(view.camera, rng) for view in views])
    seen = np.stack([_detect(view, points, rng) for view in views])
    tracked = seen.sum(0) >= 2
    points, seen = points[tracked], seen[:, tracked]
    colours = np.zeros(points.shape)

    cameras, images = [struct.pack("<Q", len(views))], [struct.pack("<Q", len(views))]
    for number, (view, visible) in enumerate(zip(views, seen, strict=True), start=1):
        camera = view.camera
        intrinsics = camera.focal, camera.focal, camera.width / 2, camera.height / 2
        cameras.append(struct.pack("<IiQQ4d", number, _PINHOLE, camera.width, camera.height, *intrinsics))
        rotation = Rotation.from_matrix(camera.rotation @ MODEL_ROTATION.T)
        x, y, z, w = rotation.as_quat()
        images.append(struct.pack("<I7dI", number, w, x, y, z, *-rotation.apply(to_model(camera.position)), number))
        features = np.empty(visible.sum(), [("pixel", "<f8", 2), ("point", "<i8")])
        features["pixel"], features["point"] = camera.project(points[visible])[0], np.flatnonzero(visible) + 1
        images.append(view.name.encode() + b"\0" + struct.pack("<Q", len(features)) + features.tobytes())
        column, row = features["pixel"].astype(int).T
        colours[visible] += view.picture[row, column]

    feature_indices, colours = seen.cumsum(1) - 1, (colours / seen.sum(0)[:, None]).astype(int)
    records = [struct.pack("<Q", len(points))]
    for index, position in enumerate(to_model(points)):
        observers = np.flatnonzero(seen[:, index])
        records.append(struct.pack("<Q3d3BdQ", index + 1, *position, *colours[index], 0.0, len(observers)))
        records.append(np.column_stack([observers + 1, feature_indices[observers, index]]).astype("<u4").tobytes())

    folder.mkdir(parents=True)
    for name, chunks in (("cameras", cameras), ("images", images), ("points3D", records)):
        (folder / f"{name}.bin").write_bytes(b"".join(chunks))


def _surface_points(camera: Camera, rng: np.random.Generator) -> Float[np.ndarray, "point 3"]:
    directions = camera.directions(*(rng.uniform(0, side, _RAYS_PER_PHOTO) for side in (camera.width, camera.height)))
    distance = static_distance(camera.position, directions)
    hit = np.isfinite(distance)
    points = camera.position + (distance[hit] * directions[:, hit]).T
    return points[np.linalg.norm(points, axis=1) < _MAX_RADIUS]


def _detect(view: View, points: Float[np.ndarray, "point 3"], rng: np.random.Generator) -> Bool[np.ndarray, " point"]:
    """Which points the photo has a feature for. None is outside it or behind anything."""
    camera = view.camera
    pixels, depths = camera.project(points)
    inside = (depths > 0) & ((pixels > 0) & (pixels < (camera.width, camera.height))).all(1)
    seen = inside & (rng.random(len(points)) < _DETECTION_RATE)
    offsets = (points[seen] - camera.position).T.copy()
    distance = np.linalg.norm(offsets, axis=0)
    column, row = pixels[seen].astype(int).T
    unhidden = np.abs(static_distance(camera.position, offsets / distance) - distance) < 0.01
    seen[seen] = unhidden & ~view.transient[row, column]
    return seen
