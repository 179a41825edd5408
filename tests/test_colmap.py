"""The COLMAP readers against known scenes, pycolmap and damaged files."""

import struct
import time

import numpy as np
import pycolmap
import pytest
from tiny_scenes import tiny_scene

from nerfw_ns.capture.collection import read_collection
from nerfw_ns.capture.colmap import read_model
from nerfw_ns.capture.lenses import COLMAP_MODELS
from nerfw_ns.errors import InputError

TABLES = ("cameras", "images", "points3D")


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_round_trip(tmp_path, seed, text):
    random = np.random.default_rng(seed)
    names = [f"{index} dir/Café {random.integers(99)} 写真.jpg" for index in range(random.integers(1, 9))]
    scene = tiny_scene(points=random.integers(1, 30), seed=seed, names=names)
    model = read_model(scene.write_model(tmp_path, text))
    assert [view.name for view in model.views] == names
    for index, view in enumerate(model.views):
        np.testing.assert_allclose(view.pose[:, 3], scene.centres[index], atol=1e-9)
        np.testing.assert_array_equal(model.points[view.point_indices], scene.points)
        np.testing.assert_array_equal(model.colors[view.point_indices], scene.colors)
        np.testing.assert_allclose(view.keypoints, scene.keypoints[index], atol=1e-4)
        np.testing.assert_allclose(view.project(scene.points), scene.keypoints[index], atol=1e-6)


@pytest.mark.parametrize(
    "folder", ["lund-door/sparse/0", "video-frames/sparse/0", "video-frames/dense/sparse", "rig-model"]
)
def test_real_models_agree_with_pycolmap(real_data, folder):
    pytest.importorskip("pycolmap", "4.2")
    ours, theirs = read_model(real_data / folder), pycolmap.Reconstruction(real_data / folder)
    images = {image.name: image for image in theirs.images.values()}
    assert {view.name for view in ours.views} == set(images)
    assert len(ours.points) == theirs.num_points3D()
    for view in ours.views:
        image = images[view.name]
        assert len(view.keypoints) == image.num_points3D
        points = ours.points[view.point_indices[:20]]
        np.testing.assert_allclose(view.project(points), [image.project_point(point) for point in points], atol=1e-3)
        assert np.median(np.linalg.norm(view.project(ours.points[view.point_indices]) - view.keypoints, axis=1)) < 2


def test_model_ids_are_colmaps():
    pytest.importorskip("pycolmap", "4.2")
    assert [pycolmap.CameraModelId(index).name for index in range(len(COLMAP_MODELS))] == list(COLMAP_MODELS)


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(
    "model, parameters", [("FOV", (60, 60, 32, 24, 0.5)), ("FULL_OPENCV", (60, 60, 32, 24, 0, 0, 0, 0, 0, 0.1, 0, 0))]
)
def test_other_cameras_are_refused_by_name(tmp_path, model, parameters, text):
    with pytest.raises(InputError, match=f"cameras.* {model}.*not supported"):
        read_model(tiny_scene(model=model, parameters=parameters).write_model(tmp_path, text))


@pytest.mark.parametrize("suffix", [".bin", ".txt"])
@pytest.mark.parametrize("table", TABLES)
def test_a_cut_at_any_byte_is_a_quick_error_that_names_the_file(tmp_path, table, suffix):
    """What is left of a text file's last line may be whole. Then no pose or point is lost."""
    path = tiny_scene(photos=2, points=3).write_model(tmp_path, suffix == ".txt") / (table + suffix)
    whole, model = path.read_bytes(), read_model(tmp_path)
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        start = time.process_time()
        try:
            cut = read_model(tmp_path)
        except InputError as error:
            assert path.name in str(error)
        else:
            assert suffix == ".txt" and length > whole.rindex(b"\n", 0, -1)
            assert np.array_equal([view.pose for view in cut.views], [view.pose for view in model.views])
            assert np.array_equal(cut.points, model.points)
        assert time.process_time() - start < 1


@pytest.mark.parametrize("table", TABLES)
def test_a_text_table_needs_no_final_line_break(tmp_path, table):
    path = tiny_scene().write_model(tmp_path, text=True) / f"{table}.txt"
    path.write_text(path.read_text().rstrip("\n"))
    model = read_model(tmp_path)
    assert (len(model.points), len(model.views[-1].keypoints), model.views[-1].lens.cy) == (40, 40, 25)


@pytest.mark.parametrize("count", [1000, 2**40, 2**64 - 1, 1])
@pytest.mark.parametrize("table", ["images", "points3D"])
def test_a_wrong_count_is_refused(tmp_path, table, count):
    path = tiny_scene().write_model(tmp_path) / f"{table}.bin"
    path.write_bytes(struct.pack("<Q", count) + path.read_bytes()[8:])
    with pytest.raises(InputError, match=f"{path.name} is damaged"):
        read_model(tmp_path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".bin", ".txt"])
def test_random_damage_gives_a_scene_or_an_input_error(tmp_path, suffix):
    tiny_scene(photos=4, points=12).write(tmp_path, text=suffix == ".txt")
    random = np.random.default_rng(0)
    refused = 0
    for trial in range(150):
        path = tmp_path / "sparse/0" / (TABLES[trial % 3] + suffix)
        whole = path.read_bytes()
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(len(whole), size=3)] = random.integers(256, size=3)
        path.write_bytes(damaged.tobytes())
        try:
            assert np.isfinite(read_collection(tmp_path).frame.transform).all()
        except InputError:
            refused += 1
        path.write_bytes(whole)
    assert 0 < refused < 150


@pytest.mark.parametrize("second_line", ["\r\n", ""])
def test_known_poses_without_points_typed_by_hand(tmp_path, second_line):
    (tmp_path / "cameras.txt").write_text("1 pinhole 64 48 60 60 32 24", encoding="utf-16")
    rows = (f"{n} 1 0 0 0 0 0 {n} 1 a dir\\photo {n}.jpg\r\n{second_line}" for n in (1, 2))
    (tmp_path / "images.txt").write_bytes("".join(rows).encode("utf-8-sig"))
    (tmp_path / "points3D.txt").touch()
    model = read_model(tmp_path)
    assert [(view.name, view.pose[2, 3]) for view in model.views] == [
        ("a dir/photo 1.jpg", -1),
        ("a dir/photo 2.jpg", -2),
    ]


def test_a_photo_with_two_poses_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"more than one pose for a\.png"):
        read_model(tiny_scene(names=["a.png", "b.png", "a.png"]).write_model(tmp_path))


def test_a_binary_model_with_names_in_a_code_page_is_refused_with_its_cure(tmp_path):
    path = tiny_scene(names=["cafX.png", "b.png"]).write_model(tmp_path) / "images.bin"
    path.write_bytes(path.read_bytes().replace(b"cafX", "café".encode("cp1252")))
    with pytest.raises(InputError, match=r"images\.bin is not UTF-8.*colmap model_converter"):
        read_model(tmp_path)
