"""`nerfw plates`"""

import shutil

import numpy as np
import pytest
from PIL import Image
from run_copies import DAY, copy_run, nerfw, picture
from tiny_runs import contents
from training import TINY, config_for
from true_surface import LANDMARK_SIZE, surface_distance

from nerfw_ns.capture.colmap import read_model
from nerfw_ns.capture.stems import output_stems
from nerfw_ns.engine.runs import train


@pytest.fixture(scope="module")
def plates(demo_run, tmp_path_factory):
    return nerfw("plates", demo_run, tmp_path_factory.mktemp("plates"))


@pytest.fixture(scope="module")
def plain_run(demo_scene, tmp_path_factory):
    """Plain NeRF at half size, barely trained, on a copy of the scene."""
    folder = tmp_path_factory.mktemp("plain")
    scene = shutil.copytree(demo_scene, folder / "scene")
    config = config_for(scene, folder, steps=3, rays=64, use_transient=False, use_appearance=False, **TINY)
    config.pipeline.datamanager.dataparser.downscale_factor = 2
    return train(config)


def stack(folder):
    """Every training photo's pixels, in one list."""
    return np.concatenate([picture(path).reshape(-1, 3) for path in sorted(folder.glob("train_*.png"))])


def test_plates_are_closer_to_the_clean_views_than_the_photos_are(plates, demo_scene):
    photos, clean, people = (stack(demo_scene / name) for name in ("dense/images", "clean", "masks_true"))
    static, matte, cleaned = (stack(plates / name) for name in ("static", "matte", "cleaned"))
    before, rendered, after = (np.square(pixels - clean).mean() for pixels in (photos, static, cleaned))
    assert rendered < 0.6 * before and after < 0.4 * before
    assert matte[people == 1].mean() > 0.7 and matte[people == 0].mean() < 0.15
    assert np.array_equal(cleaned[matte == 0], photos[matte == 0]) and (matte == 0).mean() > 0.6


def test_a_held_out_photo_with_nobody_in_it_is_left_nearly_alone(plates):
    assert picture(plates / "matte" / "test_001.png").mean() < 0.03


@pytest.mark.parametrize("name", [DAY, "test_001.png"])
def test_depth_is_along_the_axis_in_the_inputs_units(plates, demo_scene, name):
    (view,) = (view for view in read_model(demo_scene / "dense" / "sparse").views if view.name == name)
    depth, lens = np.load(plates / "depth" / name.replace(".png", ".npy")), view.lens
    assert depth.dtype == np.float32 and depth.shape == (lens.height, lens.width)
    assert (depth[:3] == 0).mean() > 0.5  # Sky.
    y, x = depth.nonzero()
    local = np.stack([(x + 0.5 - lens.cx) / lens.fx, (lens.cy - y - 0.5) / lens.fy, -np.ones(len(x))], -1)
    points = (local * depth[y, x, None]) @ view.pose[:, :3].T + view.pose[:, 3]
    assert np.median(surface_distance(points)) < 0.02 * LANDMARK_SIZE


def test_plates_at_full_size_without_a_transient_field(plain_run, demo_scene, tmp_path):
    nerfw("plates", plain_run, tmp_path, "--photos", "train_000", "--full-size", "--depth-format", "tiff")
    written = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*"))
    pictures = [f"{kind}/train_000.png" for kind in ("matte", "static", "unseen")]
    assert written == ["cleaned/train_000.png", "depth/train_000.tiff", *pictures]
    depth = Image.open(tmp_path / written[1])
    assert depth.mode == "F" and depth.size == Image.open(demo_scene / "clean" / DAY).size


def test_failed_plates_leave_the_folder_as_it_was(plain_run, tmp_path):
    nerfw("plates", plain_run, tmp_path, "--photos", DAY, "--full-size")
    earlier = contents(tmp_path)
    (plain_run.parents[3] / "scene/dense/images/train_001.png").write_text("damaged")
    with pytest.raises(SystemExit, match=r"train_001\.png"):
        nerfw("plates", plain_run, tmp_path)
    assert earlier and contents(tmp_path) == earlier


def test_plates_say_that_they_need_photos(demo_run, tmp_path):
    with pytest.raises(SystemExit, match="needs the run's photos"):
        nerfw("plates", copy_run(demo_run, tmp_path / "run", photos=False), tmp_path / "plates")


@pytest.mark.parametrize(
    ("names", "stems"),
    [
        (["a.jpg", "day 2/a.jpg", "v1.2.png"], ["a", "day 2/a", "v1.2"]),
        (["a.jpg", "A.png", "b.jpg"], ["a.jpg", "A.png", "b.jpg"]),
        (["a.jpg", "a.JPG"], ["a.jpg.0", "a.JPG.1"]),
        (["../a.jpg", "/b.jpg"], ["__/a", "b"]),
    ],
)
def test_outputs_never_share_a_name_or_leave_their_folder(names, stems):
    assert output_stems(names) == stems
