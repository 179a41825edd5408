"""`nerfw check`."""

import json
import os

import numpy as np
import pytest
import tyro
from PIL import Image
from tiny_scenes import gradient, parse, tiny_scene

from nerfw_ns.capture.splits import write_split
from nerfw_ns.cli.check import Check
from nerfw_ns.errors import InputError
from nerfw_ns.presets import nerfw_config


def check(*arguments):
    tyro.cli(Check, args=[str(argument) for argument in arguments]).main()


@pytest.fixture
def root(tmp_path):
    """p01 is no photo, p02 is tiny, p03 is badly posed, p07 has no row and extra.png no pose."""
    scene = tiny_scene()
    scene.centres[3] += 2
    scene.write(tmp_path)
    write_split(tmp_path / "scene.tsv", scene.names[:5], scene.names[5:7])
    (tmp_path / "images/p01.png").write_text("not found")
    gradient(8, 6).save(tmp_path / "images/p02.png")
    gradient().save(tmp_path / "images/extra.png")
    return tmp_path


def test_json_names_every_fault(root, capsys):
    os.truncate(root / "images/p04.png", 80)
    check(root, "--json")
    report = json.loads(capsys.readouterr().out)
    expected = {
        "ok": True,
        "layout": "COLMAP",
        "train": 3,
        "test": 2,
        "unreadable": ["p01.png", "p04.png"],
        "tiny": ["p02.png"],
        "badly_posed": ["p03.png"],
        "not_in_split": ["p07.png"],
        "not_posed": ["extra.png"],
        "cache_bytes": 4 * (4 * 64 * 48 + 8 * 6),
    }
    assert {key: report[key] for key in expected} == expected


def test_training_gives_the_same_warnings(root, capsys):
    check(root)
    printed = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Warning")]
    assert len(printed) == 3
    assert printed == [f"Warning: {warning}" for warning in parse(root)[1].warnings]


def test_it_reports_and_then_fails_if_training_would(root, capsys):
    (root / "images/p00.png").unlink()
    os.truncate(root / "images/p05.png", 80)
    with pytest.raises(InputError, match=r"(?s)p00\.png.*test photo .*p05\.png"):
        check(root, "--json")
    report = json.loads(capsys.readouterr().out)
    assert (report["ok"], report["missing"], report["train"], report["test"]) == (False, ["p00.png"], 3, 1)


def test_an_unreadable_scene_still_gives_json(tmp_path, capsys):
    with pytest.raises(InputError, match="no camera poses"):
        check(tmp_path, "--json")
    assert json.loads(capsys.readouterr().out)["ok"] is False


def test_picture(root, capsys):
    check(root, "--json", "--picture", root / "new/cameras.png")
    assert json.loads(capsys.readouterr().out)["ok"]
    with Image.open(root / "new/cameras.png") as picture:
        pixels = np.asarray(picture.convert("RGB"))
    for train_then_suspect in ((31, 119, 180), (214, 39, 40)):
        assert (pixels == train_then_suspect).all(axis=2).any()


def test_sizes_are_those_that_training_uses_on_each_device(tmp_path, capsys):
    scene = tiny_scene(photos=4)
    scene.write_model(tmp_path / "sparse")
    (tmp_path / "images").mkdir()
    width = 4 * (nerfw_config(False).pipeline.datamanager.dataparser.max_side // 3)
    for name in scene.names:
        Image.new("RGB", (width, 3 * width // 4)).save(tmp_path / "images" / name)
    check(tmp_path, "--json")
    report = json.loads(capsys.readouterr().out)
    for cuda, prefix in ((False, ""), (True, "gpu_")):
        side = nerfw_config(cuda).pipeline.datamanager.dataparser.max_side
        photo = parse(tmp_path, max_side=side)[1].photos[0]
        assert width // report[f"{prefix}downscale_factor"] == photo.width
        assert report[f"{prefix}cache_bytes"] == 4 * 4 * photo.width * photo.height

    check(tmp_path, "--max-side", width)
    assert capsys.readouterr().out.count("downscale factor 1,") == 1
