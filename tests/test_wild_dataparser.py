"""`nerfw-data`, from a folder to the host's cameras."""

import copy
import json
import os
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import REPOSITORY
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image
from tiny_scenes import HEIGHT, WIDTH, gradient, names_in, parse, ray_misses, tiny_scene

from nerfw_ns.capture.colmap import read_model
from nerfw_ns.capture.photos import load_photo
from nerfw_ns.capture.splits import write_split
from nerfw_ns.dataparsers.outputs import records_of
from nerfw_ns.dataparsers.wild import NerfwDataParserConfig
from nerfw_ns.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")

NAMES = tiny_scene().names
TRAIN, TEST = NAMES[:6], NAMES[6:]


@pytest.fixture
def root(tmp_path):
    """A COLMAP scene with a split file."""
    write_split(tmp_path / "scene.tsv", TRAIN, TEST)
    return tiny_scene().write(tmp_path)


def warnings_of(root, **flags):
    return "\n".join(parse(root, **flags)[1].warnings)


@pytest.mark.parametrize(
    "model, parameters",
    [
        ("SIMPLE_PINHOLE", (60, 31, 25)),
        ("PINHOLE", (60, 66, 31, 25)),
        ("SIMPLE_RADIAL", (60, 31, 25, -0.2)),
        ("RADIAL", (60, 31, 25, 0.2, -0.1)),
        ("OPENCV", (60, 66, 31, 25, 0.2, -0.1, 0.02, -0.03)),
        ("FULL_OPENCV", (60, 66, 31, 25, 0.2, -0.1, 0.02, -0.03, 3, 0, 0, 0)),
        ("OPENCV_FISHEYE", (60, 66, 31, 25, 0.2, -0.1, 3, 20)),
        ("SIMPLE_RADIAL_FISHEYE", (60, 31, 25, 0.2)),
        ("RADIAL_FISHEYE", (60, 31, 25, 0.2, 0.5)),
        ("SIMPLE_FISHEYE", (60, 31, 25)),
        ("FISHEYE", (60, 66, 31, 25)),
    ],
)
def test_rays_through_observed_points_hit_them(tmp_path, model, parameters):
    outputs, records = parse(tiny_scene(model=model, parameters=parameters).write(tmp_path), downscale_factor=3)
    assert (records.photos[0].width, records.photos[0].height) == (WIDTH // 3, HEIGHT // 3)
    assert len(records.observations.photo) == 6 * 40
    assert ray_misses(outputs, records).max() < 1e-3
    assert (outputs.cameras.distortion_params is None) == (
        model.endswith("PINHOLE") or model in ("FISHEYE", "SIMPLE_FISHEYE")
    )


def test_a_fisheye_has_a_ray_at_its_principal_point(tmp_path):
    outputs, _ = parse(tiny_scene(model="OPENCV_FISHEYE", parameters=(60, 60, 31.5, 23.5, 0, 0, 0, 0)).write(tmp_path))
    rays = outputs.cameras.generate_rays(0)
    assert rays.directions.isfinite().all()
    assert rays.pixel_area.isfinite().all()


@pytest.mark.parametrize("scene, counts", [("brandenburg", (367, 6)), ("lund-door", (10, 2)), ("video-frames", (5, 2))])
def test_real_scenes(real_data, scene, counts):
    parser = NerfwDataParserConfig(data=real_data / scene, downscale_factor=2).setup()
    outputs, test = parser.get_dataparser_outputs("train"), parser.get_dataparser_outputs("test")
    records = records_of(outputs)
    assert (len(outputs.cameras), len(test.cameras)) == counts
    assert ray_misses(outputs, records).median() < 0.5
    assert records.points.norm(dim=1).quantile(0.95) == pytest.approx(1, abs=0.02)
    with Image.open(records.photos[0].path) as image:
        assert load_photo(records.photos[0]).shape == (image.height // 2, image.width // 2, 4)
    assert copy.deepcopy(outputs.metadata)["nerfw"] is records


def test_the_whole_official_split_fits_a_part_of_the_photos(real_data):
    _, records = parse(real_data / "brandenburg", split_file=real_data / "official-splits/brandenburg.tsv")
    assert len(records.photos) == 367
    assert "Skipping 4 test rows" in "".join(records.warnings)


def test_a_model_with_rig_files(real_data, tmp_path):
    (tmp_path / "sparse").symlink_to(real_data / "rig-model")
    (tmp_path / "images").mkdir()
    for view in read_model(real_data / "rig-model").views:
        Image.new("L", (view.lens.width // 8, view.lens.height // 8)).save(tmp_path / "images" / view.name)
    assert ray_misses(*parse(tmp_path)).median() < 0.3


@pytest.mark.parametrize(
    "model, images, data",
    [
        ("dense/sparse", "dense/images", "."),
        ("dense/sparse", "dense/images", "dense"),
        ("dense/0/sparse", "dense/0/images", "."),
        ("sparse", "images", "."),
        ("Sparse/3", "Images", "."),
        ("sparse/0", "images_4", "."),
        ("sparse/0", "input", "."),
        ("sparse/0", "images", "sparse/0"),
        ("colmap/sparse/0", "images", "."),
        (".", "images", "."),
        (".", ".", "."),
    ],
)
def test_layouts(tmp_path, model, images, data):
    tiny_scene().write(tmp_path, model, images, text=model == ".")
    write_split(tmp_path / "scene.tsv", TRAIN[::-1], TEST)
    before = sorted(tmp_path.rglob("*"))
    assert names_in(tmp_path / data) == TRAIN[::-1]
    assert sorted(tmp_path.rglob("*")) == before


def test_the_largest_model_is_taken_and_named(root):
    (root / "sparse/0").rename(root / "sparse/10")
    tiny_scene(photos=3).write_model(root / "sparse/0", text=True)
    assert names_in(root) == TRAIN
    assert "sparse/10 has 8 photos" in warnings_of(root)


@pytest.mark.parametrize(
    "kept",
    [
        ("nerfw_split.csv", "train_list.txt", "test_list.txt"),
        ("nerfw_split.csv",),
        ("train_list.txt",),
        ("test_list.txt",),
    ],
)
def test_nerfbaselines_split_files(root, kept):
    (root / "scene.tsv").rename(root / "nerfw_split.csv")
    (root / "train_list.txt").write_text("\n".join(TRAIN))
    (root / "test_list.txt").write_text("\n".join(TEST))
    (root / "licences.csv").write_text("filename,author\np00.png,someone\n")
    for name in {"nerfw_split.csv", "train_list.txt", "test_list.txt"} - set(kept):
        (root / name).unlink()
    assert (names_in(root), names_in(root, "test")) == (TRAIN, TEST)


def test_two_different_splits_need_a_choice(root):
    write_split(root / "other.tsv", TEST, TRAIN)
    with pytest.raises(InputError, match=r"other\.tsv and .*scene\.tsv give different splits.*--split-file"):
        parse(root)
    assert names_in(root, split_file=root / "other.tsv") == TEST


@pytest.mark.parametrize(
    "train, test, message",
    [([], TEST, "gives no training photo"), (["x.png"], TEST, "gives no training photo"), (NAMES, TEST, "in both")],
)
def test_useless_splits(root, train, test, message):
    write_split(root / "scene.tsv", train, test)
    with pytest.raises(InputError, match=rf"scene\.tsv.*{message}"):
        parse(root)


def test_a_split_without_test_photos_gets_some(root):
    write_split(root / "scene.tsv", NAMES, [])
    assert len(names_in(root, "test")) == 2
    assert "has no test photo" in warnings_of(root)


def test_thinning_and_validation(root):
    assert names_in(root, "val") == TEST
    assert (names_in(root, train_every=3), names_in(root, "val", train_every=3)) == (TRAIN[::3], TRAIN[1:3] + TRAIN[4:])
    flags = {"train_every": 2, "validation_every": 3}
    assert (names_in(root, **flags), names_in(root, "val", **flags)) == (TRAIN[::3], TRAIN[2::3])


@pytest.mark.parametrize(
    "flags",
    [{"train_every": 0}, {"validation_every": 1}, {"validation_every": 7}, {"downscale_factor": 0}, {"max_side": 0}],
)
def test_impossible_flags_are_named(root, flags):
    with pytest.raises(InputError, match="--" + next(iter(flags)).replace("_", "-")):
        parse(root, **flags)


@pytest.mark.parametrize("max_side, factor", [(64, 1), (63, 2), (32, 2), (21, 3)])
def test_automatic_downscale(root, max_side, factor):
    assert NerfwDataParserConfig(data=root, max_side=max_side).setup().resolved_downscale_factor == factor


def test_scene_space_is_level_and_maps_back_to_the_input(root):
    outputs, _ = parse(root)
    scene = tiny_scene()
    assert outputs.dataparser_transform[2, :3].tolist() == pytest.approx([0, 0, 1], abs=1e-3)
    original = outputs.transform_poses_to_original_space(outputs.cameras.camera_to_worlds)
    np.testing.assert_allclose(original[:, :, 3], scene.centres[:6], atol=1e-4)
    np.testing.assert_allclose(original[:, :, :3], scene.rotations[:6].transpose(0, 2, 1), atol=1e-5)


def test_test_cameras_do_not_shape_the_scene(root):
    before = parse(root)[0]
    scene = tiny_scene()
    scene.centres[6:] += 3
    scene.write_model(root / "sparse/0")
    assert torch.equal(parse(root)[0].cameras.camera_to_worlds, before.cameras.camera_to_worlds)


def test_a_wild_pose_is_named_and_an_impossible_one_left_out(root):
    scale = parse(root)[0].dataparser_scale
    scene = tiny_scene()
    scene.centres[1], scene.centres[2] = 1e6, np.nan
    scene.write_model(root / "sparse/0")
    outputs, records = parse(root)
    assert outputs.dataparser_scale == pytest.approx(scale)
    assert "badly posed photo, kept: p01.png" in warnings_of(root)
    assert "badly posed photo, left out: p02.png" in warnings_of(root)
    assert 1 not in records.observations.photo


def test_keypoints_left_at_an_older_size_are_rescaled(root):
    scene = tiny_scene()
    scene.keypoints *= 4
    scene.write_model(root / "sparse/0")
    assert ray_misses(*parse(root)).max() < 1e-2


def test_names_as_desktops_change_them(tmp_path):
    names = ["day 1/Café.png", "day 2/Café.png", "b.png", "c.png", "d.png"]
    images = tiny_scene(names=names).write(tmp_path) / "images"
    (images / names[0]).rename(images / unicodedata.normalize("NFD", names[0]))
    (images / "b.png").rename(images / "B.PNG")
    (images / "c.png").rename(images / "c.jpg")
    for litter in ("images/._b.png", "images/Thumbs.db", "._scene.tsv", ".DS_Store", "sparse/.DS_Store"):
        (tmp_path / litter).write_bytes(b"\0\5\26\7")
    write_split(tmp_path / "scene.tsv", ["DAY 1\\CAFÉ.png", "images/day 2/Café.png", "./b.png"], ["c", "D.PNG"])
    assert (names_in(tmp_path), names_in(tmp_path, "test")) == (names[:3], names[3:])
    write_split(tmp_path / "scene.tsv", ["Café.png"], ["b.png"])
    with pytest.raises(InputError, match=r"could be day 1/Café\.png, day 2/Café\.png"):
        parse(tmp_path)


@pytest.mark.parametrize(
    "tag, stored",
    [
        (6, Image.Transpose.ROTATE_90),
        (8, Image.Transpose.ROTATE_270),
        (3, Image.Transpose.ROTATE_180),
        (6, None),
        (3, None),
    ],
)
def test_exif_rotation_is_applied_only_if_the_pose_saw_it(root, tag, stored):
    exif = Image.Exif()
    exif[274] = tag
    (gradient() if stored is None else gradient().transpose(stored)).save(root / "images/p00.png", exif=exif)
    np.testing.assert_array_equal(load_photo(parse(root)[1].photos[0])[..., :3], gradient())


def test_photos_posed_sideways_still_give_true_up(root):
    scene = tiny_scene()
    scene.rotations = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]]) @ scene.rotations
    scene.write_model(root / "sparse/0")
    exif = Image.Exif()
    exif[274] = 6
    for name in NAMES:
        gradient().save(root / "images" / name, exif=exif)
    assert parse(root)[0].dataparser_transform[2, :3].tolist() == pytest.approx([0, 0, 1], abs=1e-3)


def test_resized_photos_are_followed_and_cropped_ones_left_out(root):
    gradient(131, 98).save(root / "images/p00.png")
    gradient(40, 48).save(root / "images/p01.png")
    outputs, records = parse(root)
    assert outputs.cameras.width.flatten().tolist() == [131, 64, 64, 64, 64]
    assert ray_misses(outputs, records).max() < 1e-2
    assert "p01.png (40x48, but posed as 64x48)" in warnings_of(root)


def test_masks_are_optional_for_each_photo(root):
    (root / "masks").mkdir()
    for name in ("p00.png.png", "p01.jpg", "p02_mask.png"):
        Image.new("L", (WIDTH, HEIGHT)).save(root / "masks" / name)
    assert [load_photo(photo)[..., 3].max() for photo in parse(root)[1].photos] == [0, 0, 0, 255, 255, 255]


def test_an_unreadable_photo_is_left_out_unless_it_is_a_test_photo(root):
    (root / "images/p01.png").write_text("<html>")
    assert names_in(root) == [TRAIN[0], *TRAIN[2:]]
    assert "unreadable photo, left out: p01.png" in warnings_of(root)
    (root / "images/p07.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"test photo .*p07\.png is unreadable"):
        parse(root)


@pytest.mark.parametrize("name", ["p01.png", "p07.png"])
def test_a_missing_photo_stops_training_unless_skipped(root, name):
    (root / "images" / name).unlink()
    with pytest.raises(InputError, match=f"{name}.*--skip-missing"):
        parse(root)
    kept = names_in(root, skip_missing=True) + names_in(root, "test", skip_missing=True)
    assert kept == [other for other in NAMES if other != name]


@pytest.mark.parametrize(
    "gone, message",
    [
        (".", "does not exist"),
        ("images", "images does not exist"),
        ("sparse", "no camera poses.*nerfw prepare"),
        ("sparse/0/cameras.bin", "cameras.bin does not exist"),
        ("sparse/0/images.bin", "images.bin does not exist"),
        ("sparse/0/points3D.bin", "points3D.bin does not exist"),
    ],
)
def test_what_is_missing_is_named(root, gone, message):
    (shutil.rmtree if (root / gone).is_dir() else os.remove)(root / gone)
    with pytest.raises(InputError, match=message):
        parse(root)


def test_transforms_json_agrees_with_the_hosts_own_parser(tmp_path):
    lists = {
        f"{part}_filenames": [f"images/{name}" for name in names] for part, names in [("train", TRAIN), ("test", TEST)]
    }
    applied = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]
    tiny_scene().write_transforms(tmp_path, k1=0.1, p2=0.02, applied_transform=applied, **lists)
    ours, records = parse(tmp_path)
    theirs = NerfstudioDataParserConfig(data=tmp_path, downscale_factor=1).setup().get_dataparser_outputs("train")
    assert records_of(theirs).photos == records.photos
    assert torch.allclose(ours.cameras.distortion_params, theirs.cameras.distortion_params)
    poses = [outputs.transform_poses_to_original_space(outputs.cameras.camera_to_worlds) for outputs in (ours, theirs)]
    assert torch.allclose(*poses, atol=1e-4)


def test_the_hosts_colmap_parser_gives_records(root):
    config = ColmapDataParserConfig(data=root, colmap_path=Path("sparse/0"), downscale_factor=1, eval_mode="all")
    records = records_of(config.setup().get_dataparser_outputs("train"))
    assert [photo.name for photo in records.photos] == NAMES
    assert records.points.shape == (40, 3)
    np.testing.assert_array_equal(load_photo(records.photos[0])[..., :3], gradient())


def test_transforms_json_takes_observations_from_its_colmap_model(tmp_path):
    scene = tiny_scene()
    scene.write_transforms(tmp_path, applied_transform=[[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]])
    scene.write_model(tmp_path / "colmap/sparse/0")
    assert ray_misses(*parse(tmp_path)).max() < 1e-2


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_transforms_json_takes_points_from_its_ply(tmp_path, form):
    scene = tiny_scene()
    scene.write_transforms(tmp_path, ply_file_path="points.ply")
    head = f"ply\nformat {form} 1.0\nelement vertex 40\n" + "".join(f"property double {axis}\n" for axis in "xyz")
    body = scene.points.astype(">f8" if "big" in form else "<f8").tobytes()
    if form == "ascii":
        body = "".join("{} {} {}\n".format(*point) for point in scene.points).encode()
    (tmp_path / "points.ply").write_bytes(head.encode() + b"end_header\n" + body)
    outputs, records = parse(tmp_path / "transforms.json")
    transform = outputs.dataparser_transform.numpy()
    expected = outputs.dataparser_scale * (scene.points @ transform[:, :3].T + transform[:, 3])
    np.testing.assert_allclose(records.points, expected, atol=1e-4)
    os.truncate(tmp_path / "points.ply", 400)
    _, records = parse(tmp_path)
    assert records.points is None and any("points.ply is damaged" in warning for warning in records.warnings)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"camera_model": "EQUIRECTANGULAR"}, "EQUIRECTANGULAR, which is not supported"),
        ({"fl_x": None}, "frame 1 has no 'fl_x'"),
        ({"fl_x": "wide"}, "frame 1 has a wrong value"),
        ({"frames": []}, 'no list of "frames"'),
        ({"frames": [{"file_path": "a.png", "transform_matrix": [1, 2]}]}, "not 4x4"),
    ],
)
def test_faults_in_transforms_json_are_named(tmp_path, change, message):
    path = tiny_scene().write_transforms(tmp_path) / "transforms.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=rf"transforms\.json.*{message}"):
        parse(tmp_path)


def test_reading_needs_no_heavy_package(root):
    code = (
        "import sys, pathlib; from nerfw_ns.dataparsers import blender, wild;"
        "wild.NerfwDataParserConfig(data=pathlib.Path(sys.argv[1])).setup().get_dataparser_outputs();"
        "print(*{'pycolmap', 'open3d', 'numba', 'pandas', 'nerfstudio.data.datamanagers'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", code, root], cwd=REPOSITORY, capture_output=True, text=True)
    assert (result.returncode, result.stdout.strip()) == (0, ""), result.stderr
