"""Moving what `ns-export` wrote from scene space into the coordinates of the run's input."""

import json
import shutil
from pathlib import Path

import numpy as np

from nerfw_ns.errors import InputError
from nerfw_ns.export.coordinates import Frame, input_frame
from nerfw_ns.files import output_folder
from nerfw_ns.scene import Scene

_TEXTURES = ("material_0.mtl", "material_0.png")


def reframe_exports(scene: Scene, exports: Path, folder: Path) -> list[str]:
    """Returns the names of the files written to `folder`."""
    if folder.resolve() == exports.resolve():
        raise InputError(f"{folder} holds the exports themselves. Give another --output-path.")
    movers = {"*.ply": _move_ply, "*.obj": _move_obj, "transforms_*.json": _move_cameras}
    jobs = [(path, move) for pattern, move in movers.items() for path in sorted(exports.glob(pattern))]
    if not jobs:
        raise InputError(f"{exports} holds no point cloud, mesh or cameras. Give the --output-dir of `ns-export`.")
    frame = input_frame(scene)
    textures = [name for name in _TEXTURES if (exports / name).is_file()]
    names = sorted([*(path.name for path, _ in jobs), *textures])
    with output_folder(folder, names) as draft:
        for path, move in jobs:
            try:
                move(frame, path, draft / path.name)
            except (ValueError, KeyError, TypeError, IndexError) as error:
                raise InputError(f"{path} is damaged or is not from `ns-export`. Export it again.") from error
        for name in textures:
            shutil.copyfile(exports / name, draft / name)
    return names


def _move_ply(frame: Frame, source: Path, target: Path) -> None:
    """With Open3D, which writes coordinates as doubles. trimesh would round them to floats."""
    import open3d as o3d

    with o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error):
        shape = o3d.io.read_triangle_mesh(source)
    if not shape.has_vertices():
        raise ValueError("no vertices")
    shape.vertices = o3d.utility.Vector3dVector(frame.points(np.asarray(shape.vertices)))
    shape.vertex_normals = o3d.utility.Vector3dVector(frame.directions(np.asarray(shape.vertex_normals)))
    if shape.has_triangles():
        written = o3d.io.write_triangle_mesh(target, shape)
    else:
        cloud = o3d.geometry.PointCloud(shape.vertices)
        cloud.normals, cloud.colors = shape.vertex_normals, shape.vertex_colors
        written = o3d.io.write_point_cloud(target, cloud)
    if not written:
        raise OSError("Open3D could not write it")


def _move_obj(frame: Frame, source: Path, target: Path) -> None:
    """Line by line, because mesh libraries reorder vertices and rename the texture."""
    moves = {"v": frame.points, "vn": frame.directions}
    with source.open(encoding="utf8") as lines, target.open("w", encoding="utf8") as file:
        for line in lines:
            kind, *values = line.split() or [""]
            if kind in moves:
                moved = moves[kind](np.array(values[:3], dtype=np.float64))
                line = " ".join([kind, *(f"{value:.15g}" for value in moved), *values[3:]]) + "\n"
            file.write(line)


def _move_cameras(frame: Frame, source: Path, target: Path) -> None:
    cameras = json.loads(source.read_text("utf8"))
    for camera in cameras:
        pose = np.array(camera["transform"], dtype=np.float64)[:3]
        camera["transform"] = np.column_stack([frame.directions(pose[:, :3].T).T, frame.points(pose[:, 3])]).tolist()
    target.write_text(json.dumps(cameras, indent=4), "utf8")
