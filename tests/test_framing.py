"""Scene space: up, centre and scale."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from nerfw_ns.capture.framing import choose_frame

WORLD = Rotation.from_rotvec([0.7, -1.9, 0.4]).as_matrix()


def cameras(yaws, pitch, roll=0.0, positions=None):
    """Poses in a world whose true up is `WORLD[:, 2]`, by default 5 from the origin and facing it."""
    yaws, pitch, roll = np.broadcast_arrays(yaws, pitch, roll)
    rotations = Rotation.from_euler("ZXZ", np.column_stack([yaws, 90 + pitch, roll]), degrees=True).as_matrix()
    positions = 5 * rotations[:, :, 2] if positions is None else positions
    return WORLD @ np.concatenate([rotations, positions[:, :, None]], axis=2)


def degrees_off(frame, up=WORLD[:, 2]):
    return np.degrees(np.arccos(np.clip(frame.rotation[2] @ up, -1, 1)))


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_up_is_true_though_all_look_upward_and_some_are_sideways(random):
    roll = random.normal(0, 1, 200)
    roll[:20] = 90
    frame = choose_frame(cameras(random.uniform(-30, 30, 200), random.uniform(5, 35, 200), roll), np.zeros((0, 3)))
    assert degrees_off(frame) < 1
    assert np.linalg.det(frame.rotation) == pytest.approx(1)


def test_cameras_that_face_one_way_keep_their_mean_up(random):
    poses = cameras(random.normal(0, 0.3, 30), 20, random.normal(0, 1, 30), random.normal(size=(30, 3)))
    assert degrees_off(choose_frame(poses, np.zeros((0, 3))), poses[0, :, 1]) < 3


def test_cameras_that_look_straight_down():
    assert degrees_off(choose_frame(cameras(np.arange(0, 360, 30), -90), np.zeros((0, 3)))) < 0.1


@pytest.mark.parametrize("slope, bias", [(0, 0.05), (0.3, 0)])
def test_flat_ground_corrects_a_habit_of_rolling_but_a_hill_does_not_count(random, slope, bias):
    yaws, ground = random.uniform(-25, 25, 300), random.uniform(-3, 3, (300, 2))
    positions = np.column_stack([ground, slope * ground[:, 1] + random.normal(0, 0.01, 300)])
    poses = cameras(yaws, 12, bias * yaws + random.normal(0, 1, 300), positions)
    assert degrees_off(choose_frame(poses, np.zeros((0, 3)))) < 0.7


def test_points_set_centre_and_scale(random):
    points = random.normal(3, 2, (2000, 3))
    placed = choose_frame(cameras([-20, 0, 20], 10), points).points(points)
    assert np.percentile(np.linalg.norm(placed, axis=1), 95) == pytest.approx(1, abs=0.01)
    assert np.abs(np.median(placed, axis=0)).max() < 0.03


@pytest.mark.parametrize("count", [0, 500])
def test_one_wild_pose_and_point_change_nothing(random, count):
    poses, points = cameras(np.linspace(-60, 60, 25), 10), random.normal(size=(count, 3))
    before = choose_frame(poses, points)
    poses[3] = np.column_stack([Rotation.random(random_state=1).as_matrix(), [1e9, -1e9, 1e8]])
    points[:1] = 1e9
    after = choose_frame(poses, points)
    assert after.scale == pytest.approx(before.scale, rel=0.02)
    assert np.linalg.norm(after.centre - before.centre) < 0.05
    assert degrees_off(after) < 0.1


def test_without_points_the_centre_is_where_cameras_look():
    frame = choose_frame(cameras(np.linspace(-40, 40, 9), 15), np.zeros((0, 3)))
    assert np.linalg.norm(frame.centre) < 0.01
    assert frame.scale == pytest.approx(1 / 2.5, rel=0.01)


@pytest.mark.parametrize("count", [1, 2, 10])
def test_parallel_cameras_get_a_centre_in_front(count):
    poses = cameras(np.zeros(count), 0, positions=np.outer(np.arange(count), [1.0, 0, 0]))
    placed = choose_frame(poses, np.zeros((0, 3))).poses(poses)
    assert (np.sum(placed[:, :, 3] * placed[:, :, 2], axis=1) > 0.5).all()
    assert np.abs(placed[:, :, 3]).max() < 5
