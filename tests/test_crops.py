"""The colour behind a camera path's crop."""

import json

import numpy as np
import pytest
import torch
from nerfstudio.model_components.renderers import background_color_override_context
from run_copies import camera_path, frames_of, nerfw
from tiny_runs import tiny_run

from nerfw_ns.engine.runs import open_run
from nerfw_ns.rendering.camera_path import read_camera_path


@pytest.mark.parametrize("method", ["nerfw", "nerfw-paper"])
def test_it_shows_where_the_crop_holds_nothing_in_our_command_and_in_the_hosts(tmp_path, method):
    config, path, frames = tiny_run(tmp_path, method) / "config.yml", tmp_path / "path.json", []
    for name, colour in (("orange", (255, 128, 0)), ("black", (0, 0, 0))):
        crop = {
            "crop_center": [0, 0, 0],
            "crop_scale": [0.6] * 3,
            "crop_bg_color": dict(zip("rgb", colour, strict=True)),
        }
        path.write_text(json.dumps(camera_path(config, 1, 24, 18) | {"crop": crop}))
        frames.append(frames_of(nerfw("render", config, tmp_path / name, "--camera-path", path))[0])

    flight = read_camera_path(path)
    with background_color_override_context(torch.tensor([1, 128 / 255, 0])):
        outputs = open_run(config).model.get_outputs_for_camera(flight.cameras(1, 24, 18), flight.crop)
    clear = 1 - outputs["accumulation"].numpy()
    assert clear.max() > 0.99 and clear.min() < 0.9
    np.testing.assert_allclose(frames[0] - frames[1], clear * (1, 128 / 255, 0), atol=0.01)
    np.testing.assert_allclose(frames[0], outputs["rgb"], atol=0.01)
