"""LLFF's `poses_bounds.npy`: a row for each photo, in the order of their names."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from nerfw_ns.capture.colmap_tables import check_limit, damaged
from nerfw_ns.capture.lenses import Lens
from nerfw_ns.capture.limits import MAX_COORDINATE, MAX_PHOTOS
from nerfw_ns.capture.names import photo_files
from nerfw_ns.capture.pictures import sort_pictures
from nerfw_ns.capture.reconstruction import Reconstruction, View, rigid_pose
from nerfw_ns.errors import InputError
from nerfw_ns.messages import counted

LLFF_FILE = "poses_bounds.npy"
_COLUMNS = 17
"""A 3x5 matrix (the camera's down, right and back; its position; height, width and focal length), then near and far."""


def read_llff(path: Path, images: Path) -> Reconstruction:
    table = _table(path)
    names = sort_pictures(images, photo_files(images)).photos
    if len(names) != len(table):
        raise InputError(
            f"{path} has {counted(len(table), 'pose')}, but {images} has {counted(len(names), 'photo')}. The file "
            "names no photo, so the folder must hold exactly those that were posed."
        )
    views = []
    for name, row in zip(names, table, strict=True):
        down, right, back, position, (height, width, focal) = row[:15].reshape(3, 5).T
        size = np.nan_to_num([width, height]).clip(0, 1e9).round().astype(int).tolist()
        lens = Lens(size[0], size[1], float(focal), float(focal), size[0] / 2, size[1] / 2)
        views.append(View(name, lens, rigid_pose(np.column_stack([right, -down, back, position]))))
    near, far = np.median(table[:, 15:], axis=0).tolist()
    return Reconstruction(path, views, depth_range=(near, far) if 0 < near < far < MAX_COORDINATE else None)


def _table(path: Path) -> Float[np.ndarray, "photo 17"]:
    try:
        table = np.lib.format.open_memmap(path, mode="r")  # Mapped, so that a false size in the header costs nothing.
    except Exception as error:  # numpy reads the header as Python source, and passes on whatever that raises.
        raise damaged(path, "it is cut short, or is no NumPy file") from error
    if table.ndim != 2 or table.shape[1] != _COLUMNS or not len(table) or table.dtype.kind != "f":
        raise damaged(path, f"it holds {table.dtype} of shape {table.shape}, not rows of {_COLUMNS} numbers")
    check_limit(path, len(table), MAX_PHOTOS, "photos")
    return np.array(table, dtype=np.float64)
