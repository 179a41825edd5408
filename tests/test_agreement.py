"""A scene is checked against its own evidence: the cameras must see the points, and the photos must agree."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from textured_scenes import HEIGHT, OPENGL, WIDTH, room

from nerfw_ns.capture import cross_check
from nerfw_ns.capture.collection import read_collection
from nerfw_ns.capture.consistency import reconcile
from nerfw_ns.capture.lenses import Lens
from nerfw_ns.capture.reconstruction import Reconstruction, View

ROOM = room()
TURNED = Rotation.from_rotvec([0.4, -0.9, 0.3]).as_matrix()
SWAPPED = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])


def read(root, **options):
    """The collection, its poses, its points and all that it says."""
    collection = read_collection(root, **options)
    scene = collection.layout.reconstruction
    said = "\n".join(collection.warnings() + collection.errors())
    return collection, np.array([view.pose for view in scene.views]), scene.points, said


def observations(collection):
    return sum(len(shot.view.keypoints) for shot in collection.part("train"))


@pytest.mark.parametrize("write", [ROOM.write_json, ROOM.write_colmap, lambda root: ROOM.write_json(root, ply=None)])
def test_a_sound_scene_is_left_alone(tmp_path, write):
    _, poses, _, said = read(write(tmp_path))
    assert not said and np.allclose(poses, ROOM.matrices()[:, :3])


@pytest.mark.parametrize("ply", ["points.ply", None])
@pytest.mark.parametrize(
    "matrices, cause",
    [
        (ROOM.matrices(np.eye(3)), "OpenCV's camera axes (x right, y down, z forward)"),
        (np.linalg.inv(ROOM.matrices()), "poses map the world to the camera, so"),
        (np.linalg.inv(ROOM.matrices(np.eye(3))), "map the world to the camera and have OpenCV's"),
        (ROOM.matrices(np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]])), "ROS's"),
    ],
)
def test_poses_in_another_convention_are_named_and_put_right(tmp_path, matrices, cause, ply):
    _, poses, points, said = read(ROOM.write_json(tmp_path, ply, matrices=matrices))
    assert cause in said and len(said.splitlines()) == 1
    assert np.allclose(poses, ROOM.matrices()[:, :3]) and len(points) == (len(ROOM.points) if ply else 0)


def test_a_left_handed_scene_is_not_mirrored_and_maps_back(tmp_path):
    mirror = np.diag([1.0, 1, -1, 1])
    unity = mirror @ ROOM.matrices(np.diag([1.0, -1, 1]))
    root = replace(ROOM, points=ROOM.points @ mirror[:3, :3]).write_json(tmp_path, matrices=unity)
    collection, poses, _, said = read(root)
    assert "Unity's" in said and (np.linalg.det(poses[:, :, :3]) > 0).all()
    assert np.allclose(poses[:, :, 3] @ collection.layout.reconstruction.applied_transform[:3, :3], unity[:, :3, 3])


def test_a_colmap_model_written_the_wrong_way_round_gets_its_depth_back(tmp_path):
    collection, poses, _, said = read(ROOM.write_colmap(tmp_path, inverted=True))
    assert "map the camera to the world" in said and "badly posed" not in said
    assert np.allclose(poses, ROOM.matrices()[:, :3]) and observations(collection) > 1000


def test_matrices_written_column_by_column(tmp_path):
    _, poses, _, _ = read(ROOM.write_json(tmp_path, matrices=ROOM.matrices().swapaxes(1, 2)))
    assert np.allclose(poses, ROOM.matrices()[:, :3])


def test_with_plain_photos_the_points_alone_give_the_convention_away(tmp_path):
    plain = replace(ROOM, pictures=[Image.new("RGB", (WIDTH, HEIGHT))] * 7, colors=0 * ROOM.colors)
    _, poses, _, said = read(plain.write_json(tmp_path, matrices=ROOM.matrices(np.eye(3))))
    assert "do not see the sparse points" in said and np.allclose(poses, ROOM.matrices()[:, :3])


@pytest.mark.parametrize(
    "matrix, extra, cause",
    [
        (OPENGL, {}, "have other axes"),
        (1000 * np.eye(3), {}, "are 1000 times the scale"),
        (TURNED.T, {"applied_transform": (TURNED @ np.eye(3, 4)).tolist()}, "lack the applied_transform"),
    ],
)
def test_points_in_other_axes_or_units_are_moved(tmp_path, matrix, extra, cause):
    _, poses, points, said = read(replace(ROOM, points=ROOM.points @ matrix.T).write_json(tmp_path, **extra))
    assert cause in said and np.allclose(points, ROOM.points) and np.allclose(poses, ROOM.matrices()[:, :3])


@pytest.mark.parametrize("shift, symptom", [((500, 500, 0), "do not see them"), ((-2, -2, -1), "do not lie on")])
def test_points_that_fit_in_no_way_are_dropped(tmp_path, shift, symptom):
    collection, _, points, said = read(replace(ROOM, points=ROOM.points + shift).write_json(tmp_path))
    assert symptom in said and not len(points) and not collection.errors()


def test_photos_under_each_others_names(tmp_path):
    mixed = replace(ROOM, pictures=ROOM.pictures[::-1])
    assert "The photos do not agree with the poses" in read(mixed.write_colmap(tmp_path))[3]


def test_poses_that_fit_neither_points_nor_photos_stop_a_new_run_but_no_stored_one(tmp_path):
    wrong = ROOM.matrices()
    wrong[:, :3, :3] = wrong[:, :3, :3] @ Rotation.from_rotvec([0.5, 0.5, 0.4]).as_matrix()
    collection = read(replace(ROOM, points=ROOM.points + 900).write_json(tmp_path, matrices=wrong))[0]
    assert "The cameras do not see the points" in collection.errors()[0]
    assert not read(tmp_path, stored_split=collection.split)[0].errors()


def test_shifted_keypoints_give_way_to_the_projected_points(tmp_path):
    right, shifted = (read(ROOM.write_colmap(tmp_path / str(shift), shift=shift)) for shift in (0, -40))
    assert "taken from the projected points" in shifted[3] and "badly posed" not in shifted[3]
    for ours, true in zip(shifted[0].part("train"), right[0].part("train"), strict=True):
        np.testing.assert_allclose(ours.view.keypoints, true.view.keypoints, atol=0.01)


def test_shifted_keypoints_that_no_photo_can_judge_are_said_to_be_unused(tmp_path):
    plain = replace(ROOM, pictures=[Image.new("RGB", (WIDTH, HEIGHT))] * 7, colors=0 * ROOM.colors)
    collection, _, _, said = read(plain.write_colmap(tmp_path, shift=-40))
    assert "sparse depth is unused" in said and not observations(collection)


@pytest.mark.parametrize(
    "place, matrix, shift, axes",
    [
        ("colmap/sparse/0", SWAPPED, 0, OPENGL),
        ("colmap_text", 0.37 * TURNED, (4, -9, 2), OPENGL),
        ("sparse/0", np.eye(3), 0, np.eye(3)),
    ],
)
def test_a_model_beside_a_transforms_file_is_used_in_whatever_frame(tmp_path, place, matrix, shift, axes):
    moved = ROOM.moved(matrix, shift)
    ROOM.write_model(tmp_path / place)
    collection, _, points, said = read(moved.write_json(tmp_path, None, matrices=moved.matrices(axes)))
    assert np.allclose(points, moved.points) and observations(collection) > 1000
    assert ("OpenCV" in said) if axes is not OPENGL else not said


def test_a_model_of_other_poses_gets_a_warning(tmp_path):
    replace(ROOM, centres=ROOM.centres[::-1]).write_model(tmp_path / "colmap/sparse/0")
    _, _, points, said = read(ROOM.write_json(tmp_path, None))
    assert "in no frame" in said and not len(points)


@pytest.mark.parametrize("place, kept", [("sparse/0/points3D.ply", None), ("cloud.ply", 0)])
def test_a_colmap_model_takes_its_points_from_a_ply(tmp_path, place, kept):
    replace(ROOM, points=ROOM.points[:kept], colors=ROOM.colors[:kept]).write_colmap(tmp_path)
    (tmp_path / "sparse/0/points3D.txt").unlink()
    ROOM.write_ply(tmp_path / place)
    _, _, points, said = read(tmp_path)
    assert not said and np.allclose(points, ROOM.points)


def test_a_ply_that_nothing_names_must_be_confirmed_by_the_photos(tmp_path):
    """Gaussian splatting leaves a cloud of random points in a scene that has none."""
    ROOM.write_json(tmp_path, None)
    noise = np.random.default_rng(0).uniform(ROOM.points.min(0), ROOM.points.max(0), ROOM.points.shape)
    replace(ROOM, points=noise).write_ply(tmp_path / "points3d.ply")
    _, _, points, said = read(tmp_path)
    assert "Not using the points in" in said and not len(points)


def test_only_training_photos_are_looked_at_and_none_is_matched_if_the_colours_fit(tmp_path, monkeypatch):
    seen, load = [], cross_check.load_preview
    monkeypatch.setattr(cross_check, "load_preview", lambda path, *rest: seen.append(path.name) or load(path, *rest))
    collection = read(ROOM.write_json(tmp_path / "a", matrices=ROOM.matrices(np.eye(3))))[0]
    assert seen and set(seen) <= set(collection.split.train)
    monkeypatch.delattr(cross_check.PhotoSample, "pairs")
    assert not read(ROOM.write_colmap(tmp_path / "b"))[3]


def test_a_declared_up_axis_holds_for_sideways_photos(tmp_path):
    pictures = [picture.transpose(Image.Transpose.ROTATE_90) for picture in ROOM.pictures]
    matrices = ROOM.matrices(OPENGL @ [[0, 1, 0], [-1, 0, 0], [0, 0, 1]])
    size = {"w": HEIGHT, "h": WIDTH, "cx": HEIGHT / 2, "cy": WIDTH / 2}
    root = replace(ROOM, pictures=pictures).write_json(tmp_path, matrices=matrices, orientation_override="none", **size)
    collection, _, _, said = read(root)
    assert not said and np.allclose(collection.frame.rotation[2], (0, 0, 1))


def test_a_declared_up_axis_that_the_cameras_contradict_does_not(tmp_path):
    turn = Rotation.from_rotvec([0.6, 0.6, 0]).as_matrix()
    collection = read(ROOM.moved(turn).write_json(tmp_path, orientation_override="none"))[0]
    assert collection.frame.rotation[2] @ turn[:, 2] > 0.99


def test_a_size_that_was_shrunk_without_its_focal_length(tmp_path):
    small = replace(ROOM, pictures=[picture.reduce(2) for picture in ROOM.pictures])
    path = small.write_json(tmp_path) / "transforms.json"
    path.write_text(json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key not in "wh"}))
    collection, _, _, said = read(tmp_path)
    assert "2 times as large" in said and len(said.splitlines()) == 1
    assert collection.part("train")[0].view.lens.width == WIDTH


@pytest.mark.parametrize("fisheye", [False, True])
def test_a_lens_gives_the_rays_that_it_projects(fisheye):
    lens = Lens(64, 48, 60, 62, 31, 25, (-0.2, 0.05, 0, 0, 0.01, -0.02), fisheye)
    pixels = np.random.default_rng(0).uniform(0, lens.size, (50, 2))
    np.testing.assert_allclose(lens.project(lens.rays(pixels)), pixels, atol=1e-3)


CAPTURES = [f"captures/{name}" for name in ("bonsai", "can", "courthouse", "drone", "office", "south-building")]


@pytest.mark.parametrize("scene", ["brandenburg", "lego", "lund-door", "video-frames", *CAPTURES])
def test_real_scenes_raise_no_alarm_even_with_only_their_poses(real_data, scene):
    collection = read_collection(real_data / scene)
    assert not collection.errors() and collection.warnings() == list(collection.layout.notes)
    assert collection.layout.synthetic == (scene == "lego")
    files = {shot.photo.name: collection.files[shot.photo.name] for shot in collection.part("train")}
    full = collection.layout.reconstruction
    bare = Reconstruction(full.source, [View(view.name, view.lens, view.pose) for view in full.views])
    checked, errors = reconcile(bare, files)
    assert checked is bare and not errors
