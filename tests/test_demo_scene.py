import csv

import numpy as np
import pycolmap
import pytest
from PIL import Image
from true_surface import LANDMARK_SIZE, surface_distance

from nerfw_ns.demo.generate import generate_scene
from nerfw_ns.demo.landmark import MODEL_SCALE, to_model
from nerfw_ns.errors import InputError


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "scene"
    generate_scene(folder, num_train=20, num_test=3, width=96)
    return folder


@pytest.fixture(scope="module")
def model(scene):
    return pycolmap.Reconstruction(scene / "dense" / "sparse")


def pixels(scene, kind, name):
    return np.asarray(Image.open(scene / kind / name)).astype(int)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_split_model_and_photos_agree(scene, model):
    with (scene / "demo.tsv").open() as file:
        splits = {row["filename"]: row["split"] for row in csv.DictReader(file, delimiter="\t")}
    assert sorted(splits.values()) == ["test"] * 3 + ["train"] * 20
    assert {image.name for image in model.images.values()} == set(splits)
    sizes = {image.name: (image.camera.height, image.camera.width, 3) for image in model.images.values()}
    assert all(pixels(scene, "dense/images", name).shape == size for name, size in sizes.items())
    assert len(set(sizes.values())) > 10
    assert max(map(max, sizes.values())) <= 96


def test_tracks_reproject_exactly_and_miss_the_passers_by(scene, model):
    pytest.importorskip("pycolmap", "4.2")
    assert model.is_valid()
    assert min(point.track.length() for point in model.points3D.values()) >= 2
    for image in model.images.values():
        observed = np.array([feature.xy for feature in image.points2D])
        projected = [image.project_point(model.point3D(feature.point3D_id).xyz) for feature in image.points2D]
        assert len(observed) > 50
        np.testing.assert_allclose(projected, observed, atol=1e-3)
        column, row = observed.astype(int).T
        assert not pixels(scene, "masks_true", image.name)[row, column].any()


def test_points_lie_on_the_surfaces_and_nothing_hides_them(model):
    assert surface_distance([point.xyz for point in model.points3D.values()]).max() < 1e-4 * LANDMARK_SIZE
    for image in list(model.images.values())[::6]:
        # Stepping by the distance to the nearest surface stops at the first thing in the way.
        offsets = np.array([model.point3D(f.point3D_id).xyz for f in image.points2D]) - image.projection_center()
        lengths, travelled = np.linalg.norm(offsets, axis=1), np.zeros(len(offsets))
        for _ in range(150):
            step = surface_distance(image.projection_center() + offsets * (travelled / lengths)[:, None])
            travelled += step * (step > 1e-5)
        assert np.mean(np.abs(travelled - lengths) < 0.01 * LANDMARK_SIZE) > 0.97


def test_photos_show_what_the_poses_say(scene, model):
    """The dome is the only blue-green thing that high up, so its points must land on such pixels."""
    on_dome = []
    for image in model.images.values():
        if int(image.name[-7:-4]) % 3 != 2:  # Dusk turns everything red.
            clean = pixels(scene, "clean", image.name)
            for feature in image.points2D:
                point = model.point3D(feature.point3D_id).xyz
                if np.linalg.norm(point - to_model(np.array([0, 0, 12.0]))) < 3.1 * MODEL_SCALE:
                    red, green, blue = clean[int(feature.xy[1]), int(feature.xy[0])]
                    on_dome.append(green > red + 10 and green > blue - 10)
    assert len(on_dome) > 20
    assert np.mean(on_dome) > 0.8


def test_surface_distance_at_known_places():
    places = {(20, 0, 1.5): 1.5, (20, 0, -2): 2, (0, 0, 14.85): 2, (0, -6.1, 0.3): 0.1, (0, 43, 4): 5}
    measured = surface_distance(to_model(np.array(list(places), float)))
    np.testing.assert_allclose(measured / MODEL_SCALE, list(places.values()), atol=1e-5)


def test_the_model_is_neither_centred_nor_upright(model):
    centre = np.median([point.xyz for point in model.points3D.values()], axis=0)
    down = np.mean([image.cam_from_world().rotation.matrix()[1] for image in model.images.values()], axis=0)
    assert np.linalg.norm(centre) > LANDMARK_SIZE
    assert abs(down[2]) < 0.5


def test_photos_differ_from_clean_views_only_under_their_masks(scene):
    coverage = {}
    for path in (scene / "dense" / "images").iterdir():
        mask = pixels(scene, "masks_true", path.name) == 255
        changed = (pixels(scene, "dense/images", path.name) != pixels(scene, "clean", path.name)).any(-1)
        assert not (changed & ~mask).any()
        assert changed.sum() >= 0.95 * mask.sum()
        coverage[path.name] = mask.mean()
    assert not any(share for name, share in coverage.items() if name.startswith("test"))
    assert sum(0.05 <= share <= 0.2 for share in coverage.values()) >= 15


def test_the_light_changes(scene):
    means = np.array([pixels(scene, "clean", path.name).mean((0, 1)) for path in (scene / "clean").iterdir()])
    warmth = means[:, 0] - means[:, 2]
    assert warmth.min() < -15 and warmth.max() > 15
    assert np.ptp(means.mean(1)) > 40


def test_the_seed_decides_everything(tmp_path):
    for name, seed in (("first", 1), ("again", 1), ("other", 2)):
        generate_scene(tmp_path / name, num_train=3, num_test=1, width=32, seed=seed)
    assert contents(tmp_path / "first") == contents(tmp_path / "again") != contents(tmp_path / "other")


def test_an_impossible_scene_is_refused(tmp_path):
    with pytest.raises(InputError, match="at least 2 training photos"):
        generate_scene(tmp_path / "scene", num_train=1)
    assert not any(tmp_path.iterdir())
