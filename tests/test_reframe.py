"""`nerfw reframe` on a scene whose coordinates are in the millions."""

import json
from types import SimpleNamespace

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from nerfw_ns.export.reframe import reframe_exports

UTM = np.array([412_345.67, 5_812_345.89, 41.3])


def test_every_kind_of_export_returns_to_utm_within_a_millimetre(tmp_path):
    import open3d as o3d

    rotation, scale = Rotation.from_euler("zx", [37, 4], degrees=True).as_matrix(), 1 / 30
    transform = torch.tensor(np.column_stack([rotation, -rotation @ UTM]))
    scene = SimpleNamespace(transform=transform.float(), exact_transform=transform, scale=scale)
    true = UTM + np.random.default_rng(0).uniform(-30, 30, (3, 3))
    exported = (scale * (true - UTM) @ rotation.T).astype(np.float32).astype(np.float64)

    vertices = o3d.utility.Vector3dVector(exported)
    o3d.io.write_point_cloud(str(tmp_path / "point_cloud.ply"), o3d.geometry.PointCloud(vertices))
    mesh = o3d.geometry.TriangleMesh(vertices, o3d.utility.Vector3iVector([[0, 1, 2]]))
    o3d.io.write_triangle_mesh(str(tmp_path / "poisson_mesh.ply"), mesh)
    (tmp_path / "mesh.obj").write_text("".join("v {} {} {}\n".format(*point) for point in exported) + "f 1 2 3\n")
    cameras = [{"transform": np.column_stack([rotation, point]).tolist()} for point in exported]
    (tmp_path / "transforms_train.json").write_text(json.dumps(cameras))

    moved = tmp_path / "moved"
    assert len(reframe_exports(scene, tmp_path, moved)) == 4
    poses = np.array([camera["transform"] for camera in json.loads((moved / "transforms_train.json").read_text())])
    for points in (
        o3d.io.read_point_cloud(str(moved / "point_cloud.ply")).points,
        o3d.io.read_triangle_mesh(str(moved / "poisson_mesh.ply")).vertices,
        np.loadtxt(moved / "mesh.obj", usecols=(1, 2, 3), max_rows=3),
        poses[:, :, 3],
    ):
        assert np.abs(np.asarray(points) - true).max() < 1e-4
    assert np.allclose(poses[:, :, :3], np.eye(3))
