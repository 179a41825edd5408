"""`ns-render` and `ns-export`, called as their command lines call them."""

import json

import numpy as np
import pytest
import torch
from nerfstudio.scripts.render import DatasetRender, RenderCameraPath, RenderInterpolated, SpiralRender
from PIL import Image
from run_copies import DAY, DUSK, camera_path, copy_run, frames_of, gap, nerfw, picture, warmth
from true_surface import LANDMARK_SIZE, surface_distance

from nerfw_ns.capture.colmap import read_model
from nerfw_ns.demo.landmark import MODEL_ROTATION, MODEL_SCALE, MODEL_SHIFT

SMALL_TEXTURE = {"num_pixels_per_side": 128, "target_num_faces": 1500}


@pytest.fixture(scope="module")
def travelled(demo_run, tmp_path_factory):
    return copy_run(demo_run, tmp_path_factory.mktemp("travelled") / "run", photos=False)


@pytest.fixture(scope="module")
def exporter():
    from nerfstudio.scripts import exporter

    return exporter


def is_upright(frame):
    """By day the sky is blue and the paving is not."""
    return warmth(frame[:4]) < warmth(frame[-4:]) - 0.1


def test_dataset_renders_every_photo_at_its_size(demo_run, demo_scene, tmp_path):
    DatasetRender(demo_run, tmp_path / "test", image_format="png").main()
    names = ["rgb", "transient_alpha"]
    DatasetRender(demo_run, tmp_path / "train", image_format="png", split="train", rendered_output_names=names).main()
    for split in ("train", "test"):
        clean = sorted((demo_scene / "clean").glob(f"{split}_*"))
        assert np.mean([gap(picture(tmp_path / split / split / "rgb" / p.name), picture(p)) for p in clean]) < 0.05
    assert np.array_equal(
        picture(tmp_path / "test/test/gt-rgb/test_000.png"), picture(demo_scene / "clean/test_000.png")
    )


def test_dataset_takes_its_look_from_camera_idx(demo_run, tmp_path):
    for index in (0, 2):
        DatasetRender(demo_run, tmp_path / str(index), camera_idx=index, rendered_output_names=["rgb"]).main()
    day, dusk = (picture(tmp_path / index / "test/rgb/test_000.jpg") for index in "02")
    assert warmth(dusk) > warmth(day) + 0.08


@pytest.mark.parametrize("kind", ["camera-path", "interpolate", "spiral"])
def test_paths_need_no_photos_and_take_their_look_from_camera_idx(travelled, tmp_path, kind):
    (tmp_path / "path.json").write_text(json.dumps(camera_path(travelled)))
    command, flags, count = {
        "camera-path": (RenderCameraPath, {"camera_path_filename": tmp_path / "path.json"}, 3),
        "interpolate": (RenderInterpolated, {"interpolation_steps": 2}, 4),
        "spiral": (SpiralRender, {"seconds": 1, "frame_rate": 3, "radius": 0.02}, 3),
    }[kind]
    command(travelled, tmp_path / "day.mp4", camera_idx=0, **flags).main()
    command(travelled, tmp_path / "dusk", camera_idx=2, output_format="images", **flags).main()
    day, dusk = frames_of(tmp_path / "day.mp4"), frames_of(tmp_path / "dusk")
    assert len(day) == len(dusk) == count
    assert warmth(dusk) > warmth(day) + 0.08
    assert all(is_upright(frame) for frame in day)


def test_spiral_is_level_from_any_heading(travelled):
    from nerfstudio.cameras.camera_paths import get_spiral_path

    from nerfw_ns.engine.runs import open_run

    data = open_run(travelled).datamanager
    for photo in range(3):
        start = get_spiral_path(data.eval_dataloader.get_camera(photo)[0], steps=1, radius=0.0).camera_to_worlds[0]
        assert start.allclose(data.eval_dataset.cameras.camera_to_worlds[photo], atol=1e-4)


def test_commands_that_need_photos_say_so(travelled, exporter, tmp_path):
    for command in (DatasetRender(travelled, tmp_path), exporter.ExportPointCloud(travelled, tmp_path)):
        with pytest.raises(SystemExit, match="needs the run's photos"):
            command.main()


def test_a_crop_that_holds_nothing_ends_the_export(demo_run, exporter, tmp_path):
    crop = {"obb_center": (0.0, 0.0, 50.0), "obb_rotation": (0.0,) * 3, "obb_scale": (1.0,) * 3}
    with pytest.raises(SystemExit, match=r"Only 0 of .* rays hit a surface inside the crop"):
        exporter.ExportPointCloud(demo_run, tmp_path, **crop).main()


def test_unknown_camera_idx(travelled, tmp_path):
    with pytest.raises(SystemExit, match="from 0 to 39"):
        SpiralRender(travelled, tmp_path / "out.mp4", camera_idx=40).main()


def misses(points):
    """As shares of the temple's width."""
    return surface_distance(points) / LANDMARK_SIZE


def on_site(points):
    """In metres, with z up."""
    return (np.asarray(points) - MODEL_SHIFT) @ MODEL_ROTATION / MODEL_SCALE


def test_point_cloud_lies_on_true_surfaces(demo_run, exporter, tmp_path):
    import open3d as o3d

    flags = {"num_points": 6000, "num_rays_per_batch": 4096}
    exporter.ExportPointCloud(demo_run, tmp_path / "world", save_world_frame=True, **flags).main()
    exporter.ExportPointCloud(demo_run, tmp_path / "scene", **flags).main()
    nerfw("reframe", demo_run, tmp_path / "moved", "--exports", tmp_path / "scene")
    for folder in ("world", "moved"):
        cloud = o3d.io.read_point_cloud(str(tmp_path / folder / "point_cloud.ply"))
        assert np.median(misses(cloud.points)) < 0.02 and np.quantile(misses(cloud.points), 0.9) < 0.08
        assert (on_site(cloud.points)[:, 2] > 14).mean() < 0.002  # Above the dome there is only sky.
        assert np.asarray(cloud.colors).std() > 0.05

    # A step along a true normal leads as far from the surface; along a random direction, half as far.
    points, normals = np.asarray(cloud.points), np.asarray(cloud.normals)
    step = 0.3 * MODEL_SCALE
    rises = (surface_distance(points + 3 * step * normals) - surface_distance(points + 2 * step * normals)) / step
    assert np.median(rises) > 0.65


@pytest.mark.parametrize("kind", ["poisson", "tsdf"])
def test_meshes_lie_on_true_surfaces(demo_run, exporter, tmp_path, kind):
    import open3d as o3d

    if kind == "poisson":
        command = exporter.ExportPoissonMesh(demo_run, tmp_path, 4000, num_rays_per_batch=4096, **SMALL_TEXTURE)
    else:
        command = exporter.ExportTSDFMesh(demo_run, tmp_path, downscale_factor=6, resolution=48, **SMALL_TEXTURE)
    command.main()
    assert command.unwrap_method == ("xatlas" if torch.cuda.is_available() else "custom")
    moved = nerfw("reframe", demo_run, tmp_path / "moved", "--exports", tmp_path)
    for name in (f"{kind}_mesh.ply", "mesh.obj"):
        mesh = o3d.io.read_triangle_mesh(str(moved / name))
        site = on_site(mesh.vertices)
        assert len(mesh.triangles) > 1000 and np.median(misses(mesh.vertices)) < 0.05
        assert (site[:, 2] > 9).mean() > 0.005  # The dome is there,
        assert ((site[:, 2] > 5) & (misses(mesh.vertices) > 0.3)).mean() < 0.02  # and nothing hangs in the sky.
    assert np.asarray(Image.open(moved / "material_0.png")).std() > 10


def test_cameras_return_to_the_input(travelled, demo_scene, exporter, tmp_path):
    exporter.ExportCameraPoses(travelled, tmp_path).main()
    moved = nerfw("reframe", travelled, tmp_path / "moved", "--exports", tmp_path)
    poses = {view.name: view.pose for view in read_model(demo_scene / "dense" / "sparse").views}
    cameras = [c for split in ("train", "eval") for c in json.loads((moved / f"transforms_{split}.json").read_text())]
    exported = {camera["file_path"].rpartition("/dense/images/")[2]: camera["transform"] for camera in cameras}
    assert exported.keys() == poses.keys() >= {DAY, DUSK}
    assert all(np.allclose(exported[name], pose, atol=1e-3) for name, pose in poses.items())


def test_reframe_refuses_what_it_cannot_move(travelled, tmp_path):
    with pytest.raises(SystemExit, match="holds no point cloud"):
        nerfw("reframe", travelled, tmp_path / "moved", "--exports", tmp_path)
    (tmp_path / "transforms_train.json").write_text("[{")
    with pytest.raises(SystemExit, match=r"transforms_train\.json is damaged"):
        nerfw("reframe", travelled, tmp_path / "moved", "--exports", tmp_path)
    with pytest.raises(SystemExit, match="holds the exports themselves"):
        nerfw("reframe", travelled, tmp_path, "--exports", tmp_path)
    assert not (tmp_path / "moved").exists()
