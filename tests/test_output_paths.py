"""Videos, reports, pictures, moved exports and the demo scene replace only what nerfw itself wrote."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from tiny_runs import tiny_run
from tiny_scenes import tiny_scene

import nerfw_ns
from nerfw_ns.cli.check import Check
from nerfw_ns.demo.generate import generate_scene
from nerfw_ns.errors import InputError
from nerfw_ns.export.reframe import reframe_exports
from nerfw_ns.rendering.video import check_video_path, write_video


def greys(count):
    return (np.full((16, 16, 3), 50 * number, np.uint8) for number in range(count))


def never_rendered():
    yield pytest.fail("the path was not refused before the work")


def video(path, inputs):
    write_video(path, greys(2), (16, 16), 25, 2)


def picture(path, inputs):
    Check(tiny_scene().write(inputs), picture=path).main()


def moved(path, inputs):
    inputs.mkdir(exist_ok=True)
    (inputs / "transforms_train.json").write_text(json.dumps([{"transform": np.eye(4).tolist()}]))
    reframe_exports(SimpleNamespace(exact_transform=np.eye(4)[:3], scale=2.0), inputs, path)


def demo(path, inputs):
    generate_scene(path, num_train=2, num_test=0, width=16)


WRITERS = [
    (video, "out.mp4", ""),
    (video, "out.gif", ""),
    (video, "frames", "frame_00001.png"),
    (picture, "cameras.png", ""),
    (moved, "moved", "transforms_train.json"),
    (demo, "scene", "dense/images/train_001.png"),
]


@pytest.mark.parametrize(("write", "name", "inner"), WRITERS)
def test_an_earlier_output_is_replaced_until_the_user_changes_it(tmp_path, write, name, inner):
    write(tmp_path / name, tmp_path / "inputs")
    write(tmp_path / name, tmp_path / "inputs")
    file = tmp_path / name / inner
    assert file.stat().st_size > 20
    file.write_text("mine")
    with pytest.raises(InputError, match=f"{file.name} is in the way"):
        write(tmp_path / name, tmp_path / "inputs")
    assert file.read_text() == "mine"


@pytest.mark.parametrize(("write", "name", "inner"), WRITERS)
def test_a_name_too_long_for_the_disk_gets_a_sentence(tmp_path, write, name, inner):
    with pytest.raises(InputError, match="255 bytes"):
        write(tmp_path / name.rjust(256, "x"), tmp_path / "inputs")


def test_photos_called_like_frames_are_neither_overwritten_nor_deleted(tmp_path):
    folder = tmp_path / "images"
    folder.mkdir()
    (folder / "frame_00005.png").write_text("a photo")
    with pytest.raises(InputError, match=r"frame_00005\.png is in the way"):
        check_video_path(folder, 6)
    with pytest.raises(InputError, match="is in the way"):
        write_video(folder, never_rendered(), (16, 16), 25, 6)

    def arriving_meanwhile():
        (tmp_path / "later" / "frame_00001.png").write_text("a photo")
        yield from greys(2)

    (tmp_path / "later").mkdir()
    with pytest.raises(InputError, match="is in the way"):
        write_video(tmp_path / "later", arriving_meanwhile(), (16, 16), 25, 2)
    assert [path.read_text() for path in (tmp_path / "later").iterdir()] == ["a photo"]
    assert len(list(folder.iterdir())) == 1

    write_video(folder, greys(4), (16, 16), 25, 4)
    write_video(folder, greys(2), (16, 16), 25, 2)
    assert sorted(path.stem[-1] for path in folder.iterdir()) == ["0", "1", "5"]
    assert (folder / "frame_00005.png").read_text() == "a photo"


def test_a_file_in_the_way_is_refused_before_any_work(tmp_path, tmp_path_factory, monkeypatch):
    run = nerfw_ns.open_run(tiny_run(tmp_path_factory.mktemp("stored")))
    monkeypatch.setattr(run.pipeline.model, "march", lambda *_: pytest.fail("the path was not refused before the work"))
    for name in ("config.yml", "photo.png", "holiday.mp4"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=r"config\.yml is in the way"):
        run.write_report(tmp_path / "config.yml")
    with pytest.raises(InputError, match=r"photo\.png is in the way"):
        Check(tmp_path / "no scene", picture=tmp_path / "photo.png").main()
    with pytest.raises(InputError, match=r"holiday\.mp4 is in the way"):
        write_video(tmp_path / "holiday.mp4", never_rendered(), (16, 16), 25, 2)
    with pytest.raises(InputError, match=r"holiday\.mp4 is in the way"):
        check_video_path(tmp_path / "holiday.mp4", 2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"] * 3
