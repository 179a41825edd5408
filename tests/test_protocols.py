"""What each scoring protocol may read of a test photo."""

import numpy as np
import pytest
from PIL import Image
from tiny_runs import tiny_run

import nerfw_ns


def opened(folder, protocol):
    config = tiny_run(folder) / "config.yml"
    text = config.read_text()
    assert "protocol: null" in text
    config.write_text(text.replace("protocol: null", f"protocol: {protocol}"))
    return nerfw_ns.open_run(config)


@pytest.mark.parametrize(("protocol", "reads"), [("right-half", True), ("whole-image", False), ("first-look", False)])
def test_only_the_right_half_protocol_lets_a_test_photo_change_its_render(protocol, reads, tmp_path, capsys):
    run = opened(tmp_path, protocol)
    name = run.photos("test")[0]
    before, path = run.render(name)["rgb"], run.pipeline.scene.paths[run.photos().index(name)]
    Image.new("RGB", Image.open(path).size, "red").save(path)
    run = nerfw_ns.open_run(run.folder)
    assert np.array_equal(run.render(name)["rgb"], before) != reads
    run.score()
    assert f"Protocol: {protocol} (" in capsys.readouterr().out


def test_the_whole_image_protocol_scores_every_pixel_in_the_nearest_photos_look(tmp_path):
    run = opened(tmp_path, "whole-image")
    places = {name: run.camera(name).camera_to_worlds[0, :, 3] for name in run.photos()}
    scores = []
    for name in run.photos("test"):
        nearest = min(run.photos("train"), key=lambda other: (places[other] - places[name]).norm())
        photo = run.pipeline.pixels(run.photos().index(name))[..., :3].numpy() / 255
        scores.append(-10 * np.log10(np.mean((run.render(name, nearest)["rgb"] - photo) ** 2)))
    assert run.score()["psnr"] == pytest.approx(np.mean(scores), abs=0.1)


@pytest.mark.parametrize(
    ("protocol", "words"), [("right-half", "left half"), ("whole-image", "nearest training photo.")]
)
def test_the_report_says_how_the_photos_were_scored(protocol, words, tmp_path):
    opened(tmp_path / "run", protocol).write_report(tmp_path / "report.html")
    assert words in (tmp_path / "report.html").read_text().partition("<h2>Test photos</h2>")[2].partition("</p>")[0]


def test_the_protocol_leaves_the_default_look_alone(tmp_path):
    usual, first = (opened(tmp_path / protocol, protocol).pipeline for protocol in ("right-half", "first-look"))
    assert first.scene.protocol == usual.scene.protocol and first.model.looks.pleasant.equal(usual.model.looks.pleasant)
