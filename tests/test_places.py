"""Real things stay: a generated place for each kind of surface that a prior could erase."""

from types import SimpleNamespace

import numpy as np
from box_scenes import STONE, Box, mottled, photograph, tiles
from training import train_on

import nerfw_ns

TURNS = np.linspace(0, 2 * np.pi, 30, endpoint=False)


def first_box(tmp_path, *place, steps=400, **options):
    """What a run makes of the pixels of the first box: in the held-out photos, and for the matte in training ones."""
    truth = photograph(tmp_path / "scene", *place, **options)
    opened = nerfw_ns.open_run(train_on(tmp_path / "scene", tmp_path, steps, log2_entries=15, proposal_resolution=64))
    run, rows, mattes = opened.pipeline, [], []
    for photo in run.scene.splits["test"]:
        (owner, distance), outputs = truth[run.scene.names[photo]], run.render_photo(photo)
        depth = outputs["depth"][..., 0].numpy() / run.scene.scale
        layers = [
            outputs["accumulation"][..., 0],
            depth / distance,
            outputs["rgb"][..., 1],
            run.pixels(photo)[..., 1] / 255,
        ]
        rows.append(np.stack(layers)[:, owner == 0])
    for name in opened.photos("train")[::5]:
        mattes.append(opened.plate(name)["matte"][truth[name][0] == 0] > 127)
    opacity, depth_ratio, render, photo = np.concatenate(rows, 1)
    assert len(photo) > 50
    return SimpleNamespace(
        solid=(opacity > 0.5).mean(),
        depth_miss=np.median(np.abs(depth_ratio - 1)),
        texture=np.corrcoef(render, photo + 1e-6 * depth_ratio)[0, 1],
        matte=np.concatenate(mattes).mean(),
    )


def test_a_tiled_floor_without_sparse_points_keeps_its_tiles(tmp_path):
    boxes = [Box((-30, -30, -1), (30, 30, 0), tiles), Box((-0.4, -0.4, 0.15), (0.4, 0.4, 1.2), STONE, points=40)]
    origins = [(3 * np.cos(turn), 3 * np.sin(turn), 2.2) for turn in TURNS]
    floor = first_box(tmp_path, boxes, origins, [(0, 0, 0.2)] * 30)
    assert floor.solid > 0.99 and floor.depth_miss < 0.05 and floor.texture > 0.8 and floor.matte < 0.05


def test_a_plain_wall_is_a_surface_at_its_depth(tmp_path):
    posters = [Box((x, 2.98, z), (x + 0.6, 3, z + 0.6), STONE, points=8) for x in (-4, -2, 0, 2, 4) for z in (0.5, 2.4)]
    boxes = [Box((-20, 3, 0), (20, 4, 20), (0.75, 0.75, 0.72)), Box((-20, -9, -1), (20, 3, 0), STONE, 20), *posters]
    origins = [(x, -0.5 + np.sin(5 * x), 1.5 + 0.2 * np.cos(7 * x)) for x in np.linspace(-2, 2, 30)]
    wall = first_box(tmp_path, boxes, origins, [(x / 2, 3, 1.4) for x, _, _ in origins])
    assert wall.solid > 0.99 and wall.depth_miss < 0.08 and wall.matte < 0.02


def test_a_thin_pole_near_the_cameras_is_part_of_the_place(tmp_path):
    pole = Box((-0.09, -5.5, 0), (0.09, -5.4, 3), (0.08, 0.08, 0.1))
    boxes = [pole, Box((-7, 0, 0), (7, 3, 5), STONE, points=80), Box((-40, -40, -1), (40, 40, 0), (0.4, 0.5, 0.35))]
    origins = [(x, -9 + 0.5 * np.sin(9 * x), 1.6) for x in np.linspace(-2, 2, 30)]
    pole = first_box(tmp_path, boxes, origins, [(0, 0, 2.2)] * 30, steps=1200)  # Time for a prior to wear it away.
    assert pole.depth_miss < 0.1 and pole.matte < 0.1


def test_bare_earth_seen_straight_down_is_solid(tmp_path):
    boxes = [Box((-40, -40, -1), (40, 40, 0), mottled(np.array([0.4, 0.35, 0.3]), 0.06, 0.6), points=12)]
    origins = [(x, y, 10 + 0.1 * np.sin(x + y)) for x in range(-5, 6, 2) for y in range(-4, 5, 2)]
    earth = first_box(tmp_path, boxes, origins, [(x, y, 0) for x, y, _ in origins], up=(0, 1, 0))
    assert earth.solid > 0.99 and earth.depth_miss < 0.03 and earth.texture > 0.9 and earth.matte < 0.01
