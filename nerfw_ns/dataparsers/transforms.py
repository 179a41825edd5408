"""Poses in JSON: nerfstudio's `transforms.json`, and Blender's one file to a split."""

import json
import math
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from nerfw_ns.dataparsers import colmap
from nerfw_ns.dataparsers.colmap_tables import check_limit
from nerfw_ns.dataparsers.lenses import COLMAP_MODELS, DISTORTION_NAMES, Lens, unsupported_model
from nerfw_ns.dataparsers.limits import MAX_PHOTOS, MAX_TRANSFORMS_BYTES
from nerfw_ns.dataparsers.names import NameIndex, children, locate, without_suffix
from nerfw_ns.dataparsers.photos import UnreadablePhotoError, read_header
from nerfw_ns.dataparsers.ply import read_ply
from nerfw_ns.dataparsers.reconstruction import Reconstruction, View
from nerfw_ns.dataparsers.splits import Split
from nerfw_ns.dataparsers.text import read_text, some
from nerfw_ns.errors import InputError

Json = dict[str, Any]
_BAD_VALUE = (ValueError, TypeError, OverflowError, ZeroDivisionError)


def read_transforms(path: Path) -> tuple[Reconstruction, Path, Split | None]:
    """The reconstruction, the folder that its names are relative to, and the split if the file has one."""
    document = _load(path)
    views = _views(document, path)
    lists = {part: document.get(f"{part}_filenames") for part in ("train", "val", "test")}
    if any(names is not None and not _is_names(names) for names in lists.values()):
        raise InputError(f"{path}: train_filenames, val_filenames and test_filenames must be lists of paths.")
    split = None
    if any(names is not None for names in lists.values()):
        train, val, test = (lists[part] or [] for part in ("train", "val", "test"))
        rest = "train" if lists["train"] is None else None if test or val else "test"
        # The host's own tools repeat the test photos as val.
        split = Split(train, test, [name for name in val if name not in test], source=path, rest=rest)

    paths = [Path(os.path.normpath(path.parent / view.name)) for view in views]
    images = Path(os.path.commonpath([photo.parent for photo in paths]))
    views = [replace(view, name=photo.relative_to(images).as_posix()) for view, photo in zip(views, paths, strict=True)]
    reconstruction = Reconstruction(path, sorted(views, key=lambda view: view.name))
    try:
        applied = np.eye(4)
        applied[:3] = np.array(document.get("applied_transform", applied), dtype=np.float64)[:3]
        scale = float(document.get("applied_scale", 1))
    except (*_BAD_VALUE, IndexError) as error:
        raise InputError(f"{path}: applied_transform must be a 3x4 matrix, and applied_scale a number.") from error
    reconstruction = replace(reconstruction, applied_transform=applied, applied_scale=scale)
    return _with_points(reconstruction, document.get("ply_file_path")), images, split


def read_blender(folder: Path) -> tuple[Reconstruction, Split]:
    entries = children(folder)
    files = {part: entries.get(f"transforms_{part}.json") for part in ("train", "val", "test")}
    parts = {part: _views(_load(path), path) if path else [] for part, path in files.items()}
    names = {part: [view.name for view in views] for part, views in parts.items()}
    views = {view.name: view for part in parts.values() for view in part}
    source = files["train"] or folder / "transforms_train.json"
    val = [name for name in names["val"] if name not in names["test"]]
    return Reconstruction(source, list(views.values())), Split(names["train"], names["test"], val, source=source)


def _load(path: Path) -> Json:
    try:
        document = json.loads(read_text(path, MAX_TRANSFORMS_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is cut short or is not valid JSON ({error}). Correct it or export it again."
        ) from error
    frames = document.get("frames") if isinstance(document, dict) else None
    if not frames or not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
        raise InputError(f'{path} has no list of "frames". Export it again, for example with `ns-process-data`.')
    check_limit(path, len(frames), MAX_PHOTOS, "photos")
    return document


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _views(document: Json, path: Path) -> list[View]:
    views = []
    for number, frame in enumerate(document["frames"], start=1):
        values = {key: value for source in (document, frame) for key, value in source.items() if value is not None}
        try:
            name = _relative_path(frame["file_path"])
            if without_suffix(name) == name and not os.path.isfile(path.parent / name):
                name += ".png"
            mask = path.parent / _relative_path(frame["mask_path"]) if frame.get("mask_path") else None
            views.append(View(name, _lens(values, name, path), _pose(frame["transform_matrix"]), mask_path=mask))
        except KeyError as error:
            raise InputError(f"{path}: frame {number} has no {error}. Add it, or export the file again.") from error
        except _BAD_VALUE as error:
            raise InputError(f"{path}: frame {number} has a wrong value ({error}). Correct it.") from error
    if repeated := [name for name, count in Counter(view.name for view in views).items() if count > 1]:
        raise InputError(f"{path} has more than one frame for {some(repeated)}. Keep one for each photo.")
    return views


def _relative_path(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError(f"{value!r} is no path")
    return Path(value.strip().replace("\\", "/")).as_posix()


def _pose(matrix: object) -> Float[np.ndarray, "3 4"]:
    """Some exporters leave a scale in the rotation; anything else that is no rotation gives NaN."""
    pose = np.array(matrix, dtype=np.float64)
    if pose.shape not in ((3, 4), (4, 4)):
        raise ValueError("transform_matrix is not 4x4")
    with np.errstate(all="ignore"):
        rotation = pose[:3, :3] / np.linalg.norm(pose[:3, :3], axis=0)
        if not np.abs(rotation.T @ rotation - np.eye(3)).max() < 0.05:
            return np.full((3, 4), np.nan)
    return np.column_stack([rotation, pose[:3, 3]])


def _lens(values: Json, name: str, path: Path) -> Lens:
    model = str(values.get("camera_model", "OPENCV_FISHEYE" if values.get("is_fisheye") else "OPENCV")).strip().upper()
    if COLMAP_MODELS.get(model) is None:
        raise unsupported_model(model, path)
    if model == "FULL_OPENCV" and any(float(values.get(key, 0)) for key in ("k4", "k5", "k6")):
        raise unsupported_model(f"{model} with k4, k5 or k6", path)
    if "w" in values and "h" in values:
        width, height = int(float(values["w"])), int(float(values["h"]))
    else:
        width, height = _size_on_disk(name, path.parent)

    def focal(axis: str, side: int) -> float | None:
        if f"fl_{axis}" in values:
            return float(values[f"fl_{axis}"])
        angle = values.get(f"camera_angle_{axis}")
        return None if angle is None else side / 2 / math.tan(float(angle) / 2)

    fx, fy = focal("x", width), focal("y", height)
    if fx is None:
        raise KeyError("fl_x")
    distortion = values.get("distortion_params", [values.get(key, 0) for key in DISTORTION_NAMES])
    if len(distortion) != len(DISTORTION_NAMES):
        raise ValueError(f"distortion_params must be {', '.join(DISTORTION_NAMES)}")
    cx, cy = float(values.get("cx", width / 2)), float(values.get("cy", height / 2))
    return Lens(width, height, fx, fy or fx, cx, cy, tuple(map(float, distortion)), fisheye="FISHEYE" in model)


def _size_on_disk(name: str, folder: Path) -> tuple[int, int]:
    """A photo that cannot be read gets any size: it is reported later, with all the others."""
    path = folder / name
    try:
        return read_header(locate([path.name], path.parent)[0] or path).size()
    except UnreadablePhotoError:
        return 1, 1


def _with_points(reconstruction: Reconstruction, ply_name: object) -> Reconstruction:
    """`ns-process-data` leaves its COLMAP model beside the file. Only that says which photo saw which point."""
    folder = reconstruction.source.parent
    try:
        if colmap.holds_model(model := folder / "colmap" / "sparse" / "0") and (
            merged := _merged(reconstruction, colmap.read_model(model))
        ):
            return merged
    except InputError as error:
        reconstruction = replace(reconstruction, warnings=(f"Going on without sparse depth: {error}",))
    if not isinstance(ply_name, str):
        return reconstruction
    if not os.path.exists(ply := folder / ply_name.replace("\\", "/")):
        warning = f"{ply} does not exist, so the scene's bounds come from the cameras alone."
        return replace(reconstruction, warnings=(*reconstruction.warnings, warning))
    points, colors = read_ply(ply)
    return replace(reconstruction, points=points, colors=colors)


def _merged(reconstruction: Reconstruction, model: Reconstruction) -> Reconstruction | None:
    """Take the model's points and observations, if they fit these poses."""
    points = model.points @ reconstruction.applied_transform[:3, :3].T + reconstruction.applied_transform[:3, 3]
    index = NameIndex([view.name for view in model.views])
    views, fitting = [], 0
    for view in reconstruction.views:
        twins = [model.views[match] for match in index.find(view.name)]
        if len(twins) == 1 and len(twins[0].keypoints) and twins[0].is_sound and view.is_sound:
            twin = twins[0]
            keypoints = twin.keypoints * (view.lens.width / twin.lens.width, view.lens.height / twin.lens.height)
            view = replace(view, point_indices=twin.point_indices, keypoints=keypoints.astype(np.float32))
            errors = np.linalg.norm(view.project(points[view.point_indices]) - keypoints, axis=1)
            fitting += np.mean(errors < 0.01 * view.lens.width) > 0.5
        views.append(view)
    return (
        replace(reconstruction, views=views, points=points, colors=model.colors) if 2 * fitting > len(views) else None
    )
