"""The vertices of a .ply point cloud."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8

from nerfw_ns.capture.colmap_tables import check_limit
from nerfw_ns.capture.limits import MAX_COORDINATE, MAX_MODEL_BYTES, MAX_POINTS
from nerfw_ns.capture.reconstruction import Reconstruction
from nerfw_ns.capture.text import read_bytes
from nerfw_ns.errors import InputError

_GREY = 128


def with_points_from(path: Path, reconstruction: Reconstruction, on_trial: bool = False) -> Reconstruction:
    """A cloud is only a help, so a file that cannot be read gives a warning. So does a machine without trimesh."""
    try:
        points, colors = read_ply(path)
    except (InputError, ImportError) as error:
        return reconstruction.warned(f"Going on without the points in {path.name}: {error}")
    return replace(reconstruction, points=points, colors=colors, points_file=path, on_trial=on_trial)


def read_ply(path: Path) -> tuple[Float[np.ndarray, "point 3"], UInt8[np.ndarray, "point 3"]]:
    """The finite points and their colours, which are grey if the file has none."""
    from trimesh.exchange.ply import load_ply

    file = io.BytesIO(read_bytes(path, MAX_MODEL_BYTES))
    try:
        cloud = load_ply(file, fix_texture=False, skip_materials=True)
        points = np.asarray(cloud.get("vertices", np.zeros((0, 3))), np.float64)
        colors = cloud.get("vertex_colors")
        colors = np.full(points.shape, _GREY) if colors is None else np.asarray(colors, np.float64)[:, :3]
        announced = cloud["metadata"]["_ply_raw"]["vertex"]["length"]
        if len(points) != announced:  # trimesh takes a text file that is cut short for a whole one.
            raise ValueError(f"it announces {announced:,} points but holds {len(points):,}")
    except Exception as error:  # trimesh has no error of its own for a bad file.
        reason = "it holds text that is not UTF-8" if isinstance(error, UnicodeError) else error
        raise InputError(
            f"{path} is damaged, or is no plain .ply point cloud ({reason}). Copy it again, or save its points again "
            "with MeshLab or CloudCompare."
        ) from error
    check_limit(path, len(points), MAX_POINTS, "points")
    colors = colors * 255.0 if colors.max(initial=0) <= 1 else colors
    finite = (np.abs(points) < MAX_COORDINATE).all(axis=1)
    return points[finite], np.nan_to_num(colors[finite]).clip(0, 255).astype(np.uint8)
