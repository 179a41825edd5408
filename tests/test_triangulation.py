"""Poses that come without sparse points get them from the training photos."""

from dataclasses import replace

import numpy as np
from PIL import Image
from textured_scenes import room

from nerfw_ns.capture.collection import read_collection
from nerfw_ns.dataparsers.outputs import records_of
from nerfw_ns.dataparsers.wild import NerfwDataParserConfig

ROOM = room()
CORNER = np.array([3.0, 5, 1])


def test_the_points_lie_on_the_walls_and_where_their_photos_see_them(tmp_path):
    collection = read_collection(ROOM.write_json(tmp_path, ply=None), triangulate=True)
    points = collection.layout.reconstruction.points
    assert len(points) > 300 and np.quantile(np.abs(points - CORNER).min(axis=1), 0.95) < 0.1
    for shot in collection.part("train"):
        assert np.abs(shot.view.project(points[shot.view.point_indices]) - shot.view.keypoints).max() < 0.01


def test_no_test_photo_is_looked_at(tmp_path):
    before = read_collection(ROOM.write_json(tmp_path, ply=None), triangulate=True)
    for shot in before.part("test"):
        Image.new("RGB", ROOM.pictures[0].size).save(shot.photo.path)
    after = read_collection(tmp_path, triangulate=True)
    assert np.array_equal(before.layout.reconstruction.points, after.layout.reconstruction.points)


def test_a_photo_that_is_not_looked_at_is_not_called_badly_posed(real_data):
    collection = read_collection(real_data / "full-size/fern", triangulate=True)
    assert len(collection.point_indices) and not collection.problems


def test_points_that_came_with_the_poses_are_kept(tmp_path):
    assert np.allclose(
        read_collection(ROOM.write_json(tmp_path), triangulate=True).layout.reconstruction.points, ROOM.points
    )


def test_photos_that_share_nothing_give_no_points(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (len(ROOM.names), 45, 60, 3), dtype=np.uint8)
    unrelated = replace(ROOM, pictures=[Image.fromarray(one).resize(ROOM.pictures[0].size) for one in noise])
    assert not len(read_collection(unrelated.write_json(tmp_path, ply=None), triangulate=True).point_indices)


def test_fern_gets_points_in_every_training_photo_and_is_scored_whole(real_data):
    records = records_of(NerfwDataParserConfig(data=real_data / "full-size/fern").setup().get_dataparser_outputs())
    assert records.observations.photo.bincount().min() > 100 and records.protocol == "whole-image"
