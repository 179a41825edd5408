"""`nerfw-blender` and the paper's perturbations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from tiny_scenes import parse, tiny_scene

from nerfw_ns.capture.perturbations import perturb
from nerfw_ns.capture.photos import load_photo
from nerfw_ns.capture.records import Perturbation
from nerfw_ns.dataparsers.blender import NerfwBlenderDataParserConfig
from nerfw_ns.dataparsers.outputs import records_of
from nerfw_ns.errors import InputError


def lego(real_data, split="train", **flags):
    return NerfwBlenderDataParserConfig(data=real_data / "lego", **flags).setup().get_dataparser_outputs(split)


def test_cameras_and_pixels_match_the_hosts_parser(real_data):
    ours, theirs = lego(real_data), BlenderDataParserConfig(data=real_data / "lego").setup().get_dataparser_outputs()
    assert torch.allclose(ours.cameras.fx, theirs.cameras.fx.float())
    original = ours.transform_poses_to_original_space(ours.cameras.camera_to_worlds, "opengl")
    assert torch.allclose(original, theirs.cameras.camera_to_worlds, atol=1e-4)
    assert ours.dataparser_scale == pytest.approx(1 / 1.5)
    assert records_of(ours).bounded
    assert not records_of(theirs).bounded, "the host's box is larger than scene space's"
    for records in (records_of(ours), records_of(theirs), parse(real_data / "lego")[1]):
        assert (len(records.photos), records.protocol) == (100, "whole-image")
        pixels = load_photo(records.photos[7])
        np.testing.assert_array_equal(pixels, load_photo(records_of(ours).photos[7]))
        assert (pixels[0] == 255).all()


def test_only_training_images_after_the_first_are_perturbed(real_data):
    flags = {"perturb": ("color", "occluders"), "validation_every": 10}
    train, val, test = (records_of(lego(real_data, split, **flags)).photos for split in ("train", "val", "test"))
    assert (len(train), len(val), len(test)) == (90, 10, 25)
    assert all(photo.perturbation is None for photo in [train[0], *val, *test])
    assert len({photo.perturbation.seed for photo in train[1:]}) == 89
    assert set(train) < set(records_of(lego(real_data, perturb=flags["perturb"])).photos)
    assert lego(real_data, "val").image_filenames == lego(real_data, "test").image_filenames


def test_an_occluder_is_a_square_that_shrinks_with_the_photo(real_data):
    photos = records_of(lego(real_data, perturb=("occluders",), downscale_factor=2)).photos
    change = np.abs(load_photo(photos[5]).astype(int) - load_photo(replace(photos[5], perturbation=None))).max(axis=2)
    rows, columns = np.nonzero(change > 20)
    assert change.shape == (200, 200) and len(rows) > 0.9 * 50**2
    assert all(49 <= np.ptp(places) <= 53 and 48 <= places.min() < 100 for places in (rows, columns))
    assert photos[0].perturbation is None


@pytest.mark.parametrize("seed", range(1, 6))
def test_perturbations_follow_the_paper(seed):
    image = np.zeros((800, 800, 4), np.uint8)
    image[:400, :, :3], image[400:, :, :3] = 70, 160
    colored = perturb(image[::80, ::80], Perturbation(seed, color=True, occluder=False)).astype(float)
    gain = (colored[-1, 0, :3] - colored[0, 0, :3]) / 90
    assert (np.abs(gain - 1) < 0.21).all()
    assert (np.abs(colored[0, 0, :3] - 70 * gain) / 255 < 0.21).all()
    assert len(set(colored[-1, 0, :3])) > 1

    both = perturb(image, Perturbation(seed, color=True, occluder=True))
    rows, columns = np.nonzero(both[..., 3])
    assert (both[rows, columns, 3] == 255).all() and np.ptp(rows) == np.ptp(columns) == 199
    assert 200 <= min(rows[0], columns[0]) <= max(rows[0], columns[0]) < 400
    stripes = both[rows, columns].reshape(200, 10, 20, 4)
    assert (stripes == stripes[:1, :, :1]).all()
    assert len(np.unique(stripes[0, :, 0], axis=0)) == 10
    np.testing.assert_array_equal(both[rows, columns], perturb(image, Perturbation(seed, False, True))[rows, columns])


def test_another_layout_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"transforms_train\.json does not exist"):
        NerfwBlenderDataParserConfig(data=tiny_scene().write(tmp_path)).setup().get_dataparser_outputs()
