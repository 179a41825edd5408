"""Masks in any tool's naming, polarity and size."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from textured_scenes import FOCAL, HEIGHT, WIDTH, room

from nerfw_ns.capture.collection import read_collection
from nerfw_ns.capture.photos import load_photo
from nerfw_ns.capture.pictures import sort_pictures
from nerfw_ns.cli.check import Check

ROOM = room()
KEPT = np.broadcast_to(np.arange(WIDTH) >= WIDTH // 3, (HEIGHT, WIDTH))


def write_masks(root, pattern, mask=KEPT):
    for name in ROOM.names:
        path = root / pattern.format(name.removesuffix(".jpg"))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mask.astype(np.uint8) * 255).save(path, "PNG")
    return root


def read(root, **options):
    """Which pixels of a training photo count, and the warnings."""
    collection = read_collection(root, **options)
    return load_photo(collection.part("train")[0].photo)[..., 3] > 0, "\n".join(collection.warnings())


@pytest.mark.parametrize(
    "pattern",
    [
        *("masks/{}.png", "Masks/{}.jpg.png", "masks/mask_{}.png", "masks_4/{}.png", "image_masks/{}-mask.png"),
        *("images/masks/{}.png", "images/{}_mask.png", "images/{}.jpg.mask.png", "images/{}.alpha.png"),
        *("images/dynamic_mask_{}.png", "dynamic_masks/{}.png", "masks_transient/{}.jpg.png"),
    ],
)
def test_names(tmp_path, pattern, capsys):
    white_ignored = "dynamic" in pattern or "transient" in pattern
    counts, said = read(write_masks(ROOM.write_json(tmp_path), pattern, white_ignored != KEPT))
    assert (counts == KEPT).all() and not said
    Check(tmp_path, json=True).main()
    report = json.loads(capsys.readouterr().out)
    assert (report["masks"], report["not_posed"]) == (7, [])


@pytest.mark.parametrize("pattern", ["sky_masks/{}.png", "masks/{}.npy", "masks/other_{}.png", "mask.png"])
def test_what_looks_like_a_mask_and_is_unused_is_named(tmp_path, pattern):
    counts, said = read(write_masks(ROOM.write_json(tmp_path), pattern))
    assert counts.all() and "named like a mask" in said and pattern.format("p0") in said


def test_the_sparse_points_show_that_masks_are_inverted_and_a_flag_overrules_them(tmp_path):
    collection = read_collection(ROOM.write_colmap(tmp_path))
    hidden = np.zeros(len(ROOM.points), bool)
    for shot in collection.shots.values():
        hidden[shot.view.point_indices[shot.view.keypoints[:, 0] < WIDTH // 3]] = True
    replace(ROOM, points=ROOM.points[~hidden], colors=ROOM.colors[~hidden]).write_colmap(tmp_path)
    counts, said = read(write_masks(tmp_path, "masks/{}.png", ~KEPT))
    assert (counts == KEPT).all() and "read with white on what to ignore" in said
    assert (read(tmp_path, masks="ignore-black")[0] != KEPT).all()
    counts, said = read(tmp_path, masks="none")
    assert counts.all() and not said


def test_masks_that_keep_little_are_questioned_unless_they_cut_out_a_subject(tmp_path):
    counts, said = read(write_masks(ROOM.write_json(tmp_path), "masks/{}.png", ~KEPT))
    assert (counts != KEPT).all() and "keep only 33%" in said and "--masks ignore-white" in said
    counts, said = read(tmp_path, masks="ignore-white")
    assert (counts == KEPT).all() and not said
    subject = np.pad(np.ones((HEIGHT // 3, WIDTH // 3), bool), ((HEIGHT // 3,), (WIDTH // 3,)))
    counts, said = read(write_masks(tmp_path, "masks/{}.png", subject))
    assert (counts == subject).all() and not said


@pytest.mark.parametrize("size, warning", [((120, 90), ""), ((96, 96), "stretched"), ((252, 189), "some pixels off")])
def test_sizes(tmp_path, size, warning):
    counts, said = read(
        write_masks(ROOM.write_json(tmp_path), "masks/{}.png", np.array(Image.fromarray(KEPT).resize(size)))
    )
    assert (counts == KEPT).all() and warning in said and bool(said) == bool(warning)


@pytest.mark.parametrize("undistorted, distorted", [("dense", "sparse/0"), (".", "distorted/sparse/0")])
def test_masks_of_the_distorted_photos_are_undistorted(tmp_path, undistorted, distorted):
    ROOM.write_photos(tmp_path / undistorted / "images")
    ROOM.write_model(tmp_path / undistorted / "sparse")
    ROOM.write_model(tmp_path / distorted, camera=f"SIMPLE_RADIAL 260 196 {FOCAL} 130 98 0.4")
    counts, said = read(write_masks(tmp_path, "masks/{}.png", np.broadcast_to(np.arange(260) >= 30, (196, 260))))
    rows, columns = np.indices((HEIGHT, WIDTH))
    x, y = (columns + 0.5 - WIDTH / 2) / FOCAL, (rows + 0.5 - HEIGHT / 2) / FOCAL
    assert (counts == (FOCAL * x * (1 + 0.4 * (x * x + y * y)) + 130 >= 30)).all() and "undistorted with" in said


def test_loose_pictures_are_sorted_into_photos_masks_and_copies(tmp_path):
    sizes = {
        **dict.fromkeys(["images/a.jpg", "images/b.jpg", "images/c.jpg", "images/mask_of_gold.jpg"], (64, 48)),
        **dict.fromkeys(["masks/a_mask.png", "images/dynamic_mask_b.png", "sky_masks/c.png"], (64, 48)),
        **dict.fromkeys(["day_1/d.jpg", "day_2/d.jpg", "venice masks/e.jpg"], (64, 48)),
        **dict.fromkeys(["images_2/a.png", "images_2/b.png", "masks_2/a_mask.png"], (32, 24)),
    }
    for name, size in sizes.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", size).save(tmp_path / name)
    photos, masks, warnings = sort_pictures(tmp_path, sorted(sizes))
    assert photos == sorted([*list(sizes)[:4], *list(sizes)[7:10]])
    assert masks == {"images/a.jpg": "masks/a_mask.png", "images/b.jpg": "images/dynamic_mask_b.png"}
    assert "sky_masks/c.png" in warnings[0] and "images_2, masks_2: 3 files" in warnings[1]
