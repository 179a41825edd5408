import shutil

import numpy as np
import pytest
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.phototourism_dataparser import PhototourismDataParserConfig
from PIL import Image
from training import TINY, config_for
from true_surface import LANDMARK_SIZE, surface_distance

from nerfw_ns.engine.runs import open_run, train
from nerfw_ns.fields.ground import find_ground
from nerfw_ns.rays import RayCaster


def manager_for(scene, tmp_path, rays=1001):
    return config_for(scene, tmp_path, steps=1, rays=rays).pipeline.datamanager.setup()


def to_input_space(scene, points):
    return (points / scene.scale - scene.transform[:, 3]) @ scene.transform[:, :3]


@pytest.mark.parametrize("kind", [CameraType.PERSPECTIVE, CameraType.FISHEYE, CameraType.EQUIRECTANGULAR])
def test_rays_equal_the_hosts(kind):
    torch.manual_seed(0)
    poses = torch.cat([torch.linalg.qr(torch.randn(3, 3, 3)).Q, torch.randn(3, 3, 1)], -1)
    distortion = torch.tensor([[0.1, -0.02, 0, 0, 0.004, -0.003]] * 3)
    cameras = Cameras(poses, 90.0, 95.0, 41.0, 29.0, 80, 60, distortion_params=distortion, camera_type=kind)
    photos, pixels = torch.randint(3, (50,)), torch.rand(50, 2) * torch.tensor([80, 60])
    expected = cameras.generate_rays(photos[:, None], pixels.flip(-1))
    origins, directions, areas = RayCaster(cameras)(photos, pixels)
    torch.testing.assert_close(origins, expected.origins)
    torch.testing.assert_close(directions, expected.directions)
    assert (areas / expected.pixel_area).median() == pytest.approx(1, abs=0.3)


def test_a_batch_is_exact_reaches_every_photo_and_carries_their_colours(demo_scene, tmp_path):
    before = sorted(demo_scene.rglob("*"))
    manager = manager_for(demo_scene, tmp_path)
    rays, batch = manager.next_train(0)
    assert len(rays) == len(batch["image"]) == 1001
    assert set(rays.camera_indices[:, 0].tolist()) == set(range(40))
    for (photo, row, column), colour in zip(batch["indices"][::50].tolist(), batch["image"][::50], strict=True):
        pixels = np.array(Image.open(manager.scene.paths[photo]))
        assert (colour * 255).round().tolist() == pixels[row, column].tolist()
    assert manager.train_pixel_sampler.pixels.dtype == torch.uint8
    assert sorted(demo_scene.rglob("*")) == before


def test_sparse_rays_and_the_ground_plane_end_on_true_surfaces(demo_scene, tmp_path):
    manager = manager_for(demo_scene, tmp_path)
    rays, batch = manager.next_train(0)
    count = len(batch["distance"])
    assert count == 62
    ends = rays.origins[:count] + rays.directions[:count] * batch["distance"][:, None]
    assert np.median(surface_distance(to_input_space(manager.scene, ends).numpy())) < 0.01 * LANDMARK_SIZE
    cameras, ground = manager.scene.cameras.camera_to_worlds[:, :, 3], manager.scene.ground
    feet = cameras - (cameras @ ground[:3] + ground[3])[:, None] * ground[:3]
    assert np.median(surface_distance(to_input_space(manager.scene, feet).numpy())) < 0.01 * LANDMARK_SIZE


def test_no_ground_is_assumed_unless_the_cameras_stand_on_one():
    torch.manual_seed(0)
    points = torch.rand(2000, 3) - torch.tensor([0.5, 0.5, 0.0])
    standing = torch.randn(50, 3) * torch.tensor([2, 2, 0.005]) + torch.tensor([0, 0, 0.1])
    assert find_ground(points, standing).tolist() == pytest.approx([0, 0, 1, 0], abs=0.02)
    assert find_ground(points, torch.randn(50, 3)) is None  # All round it.
    assert find_ground(points, standing - torch.tensor([0, 0, 0.5])) is None  # At the foot of its hill.


def test_masked_pixels_and_unreadable_photos_do_not_reach_the_model(demo_scene, tmp_path, capsys):
    states = []
    for colour in (0, 255):
        scene = shutil.copytree(demo_scene, tmp_path / f"scene{colour}")
        (scene / "dense/masks").mkdir()
        pixels = np.array(Image.open(scene / "dense/images/train_001.png"))
        mask = np.full(pixels.shape[:2], 255, np.uint8)
        pixels[:30], mask[:30] = colour, 0
        Image.fromarray(pixels).save(scene / "dense/images/train_001.png")
        Image.fromarray(mask).save(scene / "dense/masks/train_001.png")
        cut = scene / "dense/images/train_002.png"
        cut.write_bytes(cut.read_bytes()[:2000])
        pipeline = open_run(train(config_for(scene, tmp_path / "runs", steps=5, **TINY)))
        states.append(dict(pipeline.model.named_parameters()))
        codes = pipeline.model.looks.codes
        assert codes[pipeline.scene.names.index("train_001.png")].any()
        assert not codes[pipeline.scene.names.index("train_002.png")].any()
    assert all(torch.equal(states[0][name], states[1][name]) for name in states[0])
    assert "train_002.png" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("folder", "parser"),
    [
        ("lego", BlenderDataParserConfig()),
        ("video-frames", ColmapDataParserConfig(colmap_path="sparse/0", downscale_factor=1)),
        ("brandenburg", PhototourismDataParserConfig()),
    ],
)
def test_the_hosts_dataparsers_train(real_data, tmp_path, folder, parser):
    config = config_for(real_data / folder, tmp_path, steps=81, rays=256, **TINY)
    config.pipeline.datamanager.dataparser = parser
    trainer = config.setup()
    trainer.setup()
    trainer._log_pictures = lambda step: None
    trainer.train()
    assert trainer.history[-1]["static_colour"] < 0.8 * trainer.history[0]["static_colour"]
