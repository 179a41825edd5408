"""Poses in JSON: nerfstudio's `transforms.json`, and Blender's one file to a split."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from jaxtyping import Float

from nerfw_ns.capture.colmap_tables import check_limit
from nerfw_ns.capture.foreign_paths import relocated
from nerfw_ns.capture.lenses import COLMAP_MODELS, DISTORTION_NAMES, Lens, unsupported_model
from nerfw_ns.capture.limits import MAX_PHOTOS, MAX_TRANSFORMS_BYTES
from nerfw_ns.capture.names import children, locate, or_reduced, without_suffix
from nerfw_ns.capture.photos import UnreadablePhotoError, read_header
from nerfw_ns.capture.reconstruction import Reconstruction, View, rigid_pose
from nerfw_ns.capture.side_points import with_side_points
from nerfw_ns.capture.splits import Split
from nerfw_ns.capture.text import checked_name, read_text
from nerfw_ns.errors import InputError
from nerfw_ns.messages import some

Json = dict[str, Any]
_BAD_VALUE = (ValueError, TypeError, OverflowError, ZeroDivisionError)
_OTHER_LENSES = ("latlong", "equirectangular", "orthographic", "ftheta_p1")
"""Instant NGP names a lens by a key of its own."""
_UNUSED_KEYS = {"depth_file_path": "depth maps", "depth_path": "depth maps", "rolling_shutter": "shutter times"}


def read_transforms(path: Path) -> tuple[Reconstruction, Path, Split | None]:
    """The reconstruction, the folder that its names are relative to, and the split if the file has one."""
    document = _load(path)
    (views,) = _views({path: document})
    lists = {part: document.get(f"{part}_filenames") for part in ("train", "val", "test")}
    if any(names is not None and not _is_names(names) for names in lists.values()):
        raise InputError(f"{path}: train_filenames, val_filenames and test_filenames must be lists of paths.")
    split = None
    if any(names is not None for names in lists.values()):
        train, val, test = ([checked_name(name, path) for name in names or []] for names in lists.values())
        rest = "train" if lists["train"] is None else None if test or val else "test"
        # The host's own tools repeat the test photos as val.
        split = Split(train, test, [name for name in val if name not in test], source=path, rest=rest)

    paths = [Path(os.path.normpath(path.parent / view.name)) for view in views]
    images = Path(os.path.commonpath([photo.parent for photo in paths]))
    views = [replace(view, name=photo.relative_to(images).as_posix()) for view, photo in zip(views, paths, strict=True)]
    return with_extras(Reconstruction(path, sorted(views, key=lambda view: view.name)), document), images, split


def read_blender(folder: Path) -> tuple[Reconstruction, Split]:
    entries = children(folder)
    files = {part: path for part in ("train", "val", "test") if (path := entries.get(f"transforms_{part}.json"))}
    parts = dict(zip(files, _views({path: _load(path) for path in files.values()}), strict=True))
    train, val, test = ([view.name for view in parts.get(part, [])] for part in ("train", "val", "test"))
    views = {view.name: view for part in parts.values() for view in part}
    source = files.get("train", folder / "transforms_train.json")
    split = Split(train, test, [name for name in val if name not in test], source=source)
    return Reconstruction(source, list(views.values())), split


def with_extras(reconstruction: Reconstruction, document: Json | None = None) -> Reconstruction:
    """All that the poses' file says beside its frames, and the points that go with it."""
    path = reconstruction.source
    document = document or _load(path)
    try:
        applied = np.eye(4)
        applied[:3] = np.array(document.get("applied_transform", applied), dtype=np.float64)[:3]
        scale = float(document.get("applied_scale", 1))
    except (*_BAD_VALUE, IndexError) as error:
        raise InputError(f"{path}: applied_transform must be a 3x4 matrix, and applied_scale a number.") from error
    z_is_up = document.get("orientation_override") == "none"
    reconstruction = replace(reconstruction, applied_transform=applied, applied_scale=scale, z_is_up=z_is_up)
    for key, things in _UNUSED_KEYS.items():
        if any(source.get(key) for source in (document, *document["frames"])):
            reconstruction = reconstruction.warned(f"Not using the {things} that {path} gives as {key}.")
    ply = None
    with suppress(ValueError):
        ply = path.parent / relocated([_relative_path(document.get("ply_file_path"))], path.parent, ".")[0]
    return with_side_points(reconstruction, ply)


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


def _views(documents: dict[Path, Json]) -> list[list[View]]:
    """Of each file. The files lie in one folder, and the folders of their photos are looked for together."""
    frames = [(path, number, frame) for path, doc in documents.items() for number, frame in enumerate(doc["frames"], 1)]
    names, masks = [], {}
    for at, (path, number, frame) in enumerate(frames):
        with _reading_frame(path, number):
            names.append(checked_name(_relative_path(frame["file_path"]), path))
            if frame.get("mask_path"):
                masks[at] = checked_name(_relative_path(frame["mask_path"]), path)
    folder = next(iter(documents), Path()).parent
    masks = dict(zip(masks, relocated(list(masks.values()), folder, "masks"), strict=True))

    views: dict[Path, list[View]] = {path: [] for path in documents}
    for at, ((path, number, frame), name) in enumerate(zip(frames, relocated(names, folder, "images"), strict=True)):
        values = {key: value for part in (documents[path], frame) for key, value in part.items() if value is not None}
        if without_suffix(name) == name and not os.path.isfile(folder / name):
            name += ".png"
        with _reading_frame(path, number):
            mask = folder / masks[at] if at in masks else None
            views[path].append(View(name, _lens(values, name, path), _pose(frame["transform_matrix"]), mask_path=mask))
    for path, own in views.items():
        if repeated := [name for name, count in Counter(view.name for view in own).items() if count > 1]:
            raise InputError(f"{path} has more than one frame for {some(repeated)}. Keep one for each photo.")
    return list(views.values())


@contextmanager
def _reading_frame(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path}: frame {number} has no {error}. Add it, or export the file again.") from error
    except _BAD_VALUE as error:
        raise InputError(f"{path}: frame {number} has a wrong value ({error}). Correct it.") from error


def _relative_path(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or b"\0" in os.fsencode(value) or "%00" in value:
        raise ValueError(f"{value!r} is no path")
    value = unquote(value.removeprefix("file://")) if value.startswith("file://") else value
    return Path(value.strip().replace("\\", "/")).as_posix()


def _pose(matrix: object) -> Float[np.ndarray, "3 4"]:
    pose = np.array(matrix, dtype=np.float64)
    if pose.shape not in ((3, 4), (4, 4)):
        raise ValueError("transform_matrix is not 4x4")
    if len(pose) == 4 and pose[3, :3].any() and not pose[:3, 3].any():  # Written column by column, as by three.js.
        pose = pose.T
    return rigid_pose(pose[:3])


def _lens(values: Json, name: str, path: Path) -> Lens:
    model = str(values.get("camera_model", "OPENCV_FISHEYE" if values.get("is_fisheye") else "OPENCV")).strip().upper()
    kind = str(values.get("camera_type", "")).upper()
    model = kind if any(word in kind for word in ("EQUIRECT", "SPHER", "PANO", "ORTHO")) else model
    model = next((f'"{key}"' for key in _OTHER_LENSES if values.get(key)), model)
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
        return read_header(locate([path.name], or_reduced(path.parent))[0] or path).size()
    except UnreadablePhotoError:
        return 1, 1
