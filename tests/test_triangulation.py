"""Poses that come without sparse points get them from the training photos."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from textured_scenes import room

from nerfw_ns.capture.collection import read_collection
from nerfw_ns.capture.records import Observations
from nerfw_ns.dataparsers.outputs import records_of
from nerfw_ns.dataparsers.wild import NerfwDataParserConfig
from nerfw_ns.engine.resuming import fit_to_checkpoint
from nerfw_ns.evidence import gather_evidence
from nerfw_ns.presets import nerfw_config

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


def test_llff_poses_beside_a_colmap_model_are_scored_whole_too(tmp_path):
    def protocol():
        return records_of(NerfwDataParserConfig(data=tmp_path).setup().get_dataparser_outputs()).protocol

    ROOM.write_colmap(tmp_path)
    assert protocol() == "right-half"
    np.save(tmp_path / "poses_bounds.npy", np.ones((len(ROOM.names), 17)))
    assert protocol() == "whole-image"


def test_masks_are_read_alike_with_these_points_and_without(tmp_path):
    """Each mask keeps a strip that is painted plain, so that no point lies on it."""
    (tmp_path / "masks").mkdir()
    (width, height), pictures = ROOM.pictures[0].size, [picture.copy() for picture in ROOM.pictures]
    for name, picture in zip(ROOM.names, pictures, strict=True):
        mask = Image.new("L", picture.size)
        mask.paste(255, (0, 0, width // 8, height))
        mask.save(tmp_path / "masks" / f"{name}.png")
        picture.paste("grey", (0, 0, width // 6, height))
    replace(ROOM, pictures=pictures).write_json(tmp_path, ply=None)
    trained, opened = (read_collection(tmp_path, triangulate=flag) for flag in (True, False))
    assert len(trained.point_indices) and all(shot.photo.mask_reading for shot in trained.part("train"))
    assert [shot.photo for shot in trained.part("train")] == [shot.photo for shot in opened.part("train")]


def test_a_photo_that_was_not_matched_still_knows_how_far_off_the_walls_are(tmp_path):
    outputs = NerfwDataParserConfig(data=ROOM.write_json(tmp_path, ply=None)).setup().get_dataparser_outputs()
    records = records_of(outputs)
    seen, pictures = records.observations, [np.zeros((32, 32, 3), np.uint8)] * len(records.photos)
    others = Observations(*(values[seen.photo != 2] for values in (seen.photo, seen.pixel, seen.distance)))
    own, borrowed = (
        gather_evidence(outputs.cameras, records.points, some, pictures).distance_maps[2] for some in (seen, others)
    )
    assert (borrowed / own - 1).abs().median() < 0.05


def test_a_lone_checkpoint_of_version_2_is_resumed_in_a_frame_without_these_points():
    (checkpoint,) = (Path(__file__).parent / "stored/8f6fe82/nerfw").glob("*/*.ckpt")
    config = nerfw_config(False)
    fit_to_checkpoint(config, checkpoint, set(), False, set())
    assert not config.pipeline.datamanager.dataparser.triangulate
