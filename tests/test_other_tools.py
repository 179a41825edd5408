"""Scenes as other tools, machines and systems write them."""

import json
import os
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from textured_scenes import FOCAL, HEIGHT, WIDTH, room

from nerfw_ns.capture.collection import read_collection
from nerfw_ns.capture.splits import write_split
from nerfw_ns.errors import InputError
from nerfw_ns.preparation.contents import find_photos
from nerfw_ns.preparation.pipeline import prepare_scene

ROOM = room()


def assert_whole(collection, folder):
    assert not collection.warnings() and not collection.errors()
    assert [shot.photo.path for _, shot in sorted(collection.shots.items())] == sorted(folder.iterdir())


@pytest.mark.parametrize(
    "written, present",
    [
        ("/mnt/scans/room/images/", "images"),
        ("C:\\Users\\me\\room\\Images\\", "images"),
        ("\\\\server\\share\\frames\\", "images"),
        ("file:///scans/my%20room/images/", "images"),
        ("../../gone/room/images/", "images_2"),
        ("data/room/rgb/", "rgb"),
    ],
)
def test_paths_from_another_machine_are_found_in_the_scenes_folder(tmp_path, written, present):
    ROOM.write_json(tmp_path, folder=written, ply_file_path="D:\\scans\\points.ply", w=None, h=None)
    collection = read_collection((tmp_path / "images").rename(tmp_path / present).parent)
    assert_whole(collection, tmp_path / present)
    assert sorted(collection.shots) == ROOM.names and len(collection.point_indices) == len(ROOM.points)


def test_masks_and_lists_from_another_machine_are_found_too(tmp_path):
    document = ROOM.document(folder="/old/images/", test_filenames=["/old/images/p2.jpg"])
    document["frames"][0]["mask_path"] = "/old/cut-outs/first.png"
    (ROOM.write_json(tmp_path, None) / "transforms.json").write_text(json.dumps(document))
    (tmp_path / "cut-outs").mkdir()
    Image.new("L", (WIDTH, HEIGHT), 255).save(tmp_path / "cut-outs/first.png")
    collection = read_collection(tmp_path)
    assert collection.split.test == ["p2.jpg"]
    assert collection.shots["p0.jpg"].photo.mask_path == tmp_path / "cut-outs/first.png"


def test_a_folder_that_is_gone_does_not_get_the_photos_of_another(tmp_path):
    ROOM.write_photos(tmp_path / "images")
    for part, folder in (("train", "images/"), ("test", "held/")):
        (tmp_path / f"transforms_{part}.json").write_text(json.dumps(ROOM.document(folder=folder)))
    assert "lacks 7 photos" in read_collection(tmp_path).errors()[0]


@pytest.mark.parametrize(
    "word, code_page",
    [("현관 사진", "cp949"), ("表の写真", "cp932"), ("正门", "gbk"), ("Дверь", "cp1251"), ("Dveře", "cp1250")],
)
def test_names_in_a_code_page_are_refused_until_they_are_saved_as_utf8(tmp_path, word, code_page):
    named = replace(ROOM, names=[f"{word} {name}" for name in ROOM.names])
    write_split(named.write_colmap(tmp_path, encoding=code_page) / "split.tsv", named.names[2:], named.names[:2])
    with pytest.raises(InputError, match=r"images\.txt is not UTF-8.*Save the file again as UTF-8"):
        read_collection(tmp_path)
    model = tmp_path / "sparse/0/images.txt"
    model.write_text(model.read_text(code_page), "utf-8-sig")
    collection = read_collection(tmp_path)
    assert_whole(collection, tmp_path / "images")
    assert (collection.split.train, collection.split.test) == (named.names[2:], named.names[:2])


@pytest.mark.parametrize("unzipped", [os.fsdecode, lambda data: data.decode("cp437")])
def test_files_whose_names_a_zip_garbled_are_missed_with_that_cause(tmp_path, unzipped):
    named = replace(ROOM, names=[f"현관 {name}" for name in ROOM.names])
    for path in list((named.write_colmap(tmp_path) / "images").iterdir()):
        path.rename(path.with_name(unzipped(path.name.encode("cp949"))))
    error = read_collection(tmp_path).errors()[0]
    assert "lacks 7 photos" in error and "garbled the names" in error


def test_training_starts_without_a_ply_reader(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "trimesh.exchange.ply", None)
    collection = read_collection(ROOM.write_json(tmp_path))
    assert not collection.errors() and "Going on without the points in" in collection.warnings()[0]


@pytest.mark.parametrize(
    "lens", [{"latlong": True}, {"equirectangular": True}, {"camera_model": "spherical"}, {"camera_type": "PANO"}]
)
def test_panoramas_are_refused_by_name(tmp_path, lens):
    with pytest.raises(InputError, match=r"360° panoramas.*nerfw prepare"):
        read_collection(ROOM.write_json(tmp_path, **lens))


def test_what_a_transforms_file_gives_and_is_unused_is_named(tmp_path):
    (warning,) = read_collection(ROOM.write_json(tmp_path, rolling_shutter=[0, 0, 0.01])).warnings()
    assert "rolling_shutter" in warning


def write_blender_files(root, scene):
    scene.write_photos(root / "images")
    document = scene.document()
    for part, frames in (("train", document["frames"][:5]), ("test", document["frames"][5:])):
        (root / f"transforms_{part}.json").write_text(json.dumps(document | {"frames": frames}))
    return root


def test_photos_in_blenders_files_are_framed_like_any_photos(tmp_path):
    collection = read_collection(write_blender_files(tmp_path, ROOM))
    assert not collection.layout.synthetic and collection.split.test == ["images/p5.jpg", "images/p6.jpg"]
    assert np.median(np.linalg.norm(collection.frame.points(ROOM.points), axis=1)) < 1
    assert "only [-1.5, 1.5]³ is learned" in read_collection(tmp_path, synthetic=True).warnings()[0]


@pytest.mark.parametrize("background", [(0, 0, 0, 0), (255, 255, 255, 255)])
@pytest.mark.parametrize("shift, synthetic", [((-3, -5, -1), True), ((20, -20, 0), False)])
def test_renders_are_of_an_object_at_the_origin_on_a_bare_background(tmp_path, background, shift, synthetic):
    picture = Image.new("RGBA", (WIDTH, HEIGHT), background)
    picture.paste((200, 40, 40, 255), (80, 60, 160, 120))
    scene = replace(ROOM.moved(np.eye(3), shift), names=[f"p{n}.png" for n in range(7)], pictures=[picture] * 7)
    assert read_collection(write_blender_files(tmp_path, scene)).layout.synthetic == synthetic


@pytest.fixture
def llff(tmp_path):
    root = tmp_path / "llff"
    ROOM.write_photos(root / "images")
    names = [name.replace(".jpg", ".png") for name in ROOM.names]
    replace(ROOM, names=names, pictures=[picture.reduce(2) for picture in ROOM.pictures]).write_photos(
        root / "images_2"
    )
    rows = [
        [*np.column_stack([rotation[:, [1, 0, 2]] * [1, 1, -1], centre, [HEIGHT, WIDTH, FOCAL]]).ravel(), 2.5, 6]
        for rotation, centre in zip(ROOM.rotations, ROOM.centres, strict=True)
    ]
    np.save(root / "poses_bounds.npy", np.array(rows))
    return root


def test_llff_poses_are_read_and_kept_by_prepare(llff, tmp_path):
    collection = prepare_scene([str(llff)], tmp_path / "out", 1600)
    assert_whole(collection, tmp_path / "out/images")
    assert np.allclose([view.pose for view in collection.layout.reconstruction.views], ROOM.matrices()[:, :3])
    assert 0.3 < np.median(np.linalg.norm(collection.frame.points(ROOM.points), axis=1)) < 1


def test_llff_cameras_that_all_face_one_way_are_framed_by_their_bounds(llff):
    table = np.load(llff / "poses_bounds.npy")
    matrices = np.tile(table[0, :15].reshape(3, 5), (7, 1, 1))
    matrices[:, :, 3] += 0.01 * np.arange(7)[:, None] * matrices[0, :, 1]
    np.save(llff / "poses_bounds.npy", np.column_stack([matrices.reshape(7, 15), table[:, 15:]]))
    assert 2.5 < np.linalg.norm(read_collection(llff).frame.centre - ROOM.centres[0]) < 6


def test_llff_with_only_reduced_copies(llff):
    for path in list((llff / "images").iterdir()):
        path.unlink()
    assert_whole(read_collection(llff), llff / "images_2")


def test_llff_faults_are_named(llff):
    (llff / "images/p0.jpg").unlink()
    with pytest.raises(InputError, match=r"has 7 poses, but .* has 6 photos"):
        read_collection(llff)
    for length in (200, 20, 0):
        os.truncate(llff / "poses_bounds.npy", length)
        with pytest.raises(InputError, match=r"poses_bounds\.npy is damaged"):
            read_collection(llff)


def test_prepare_keeps_masks_and_leaves_reduced_copies_out(llff):
    (llff / "masks").mkdir()
    Image.new("L", (WIDTH, HEIGHT)).save(llff / "masks/p1_mask.png")
    originals = find_photos(llff, "llff")[0]
    assert {original.name: original.mask_path for original in originals} == {
        **dict.fromkeys(ROOM.names),
        "p1.jpg": llff / "masks/p1_mask.png",
    }
