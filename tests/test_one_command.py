"""Training straight from a video or loose photos."""

import shutil
import sys
from types import SimpleNamespace

import av
import pytest
from PIL import Image
from training import TINY, ns_train

import nerfw_ns
from nerfw_ns.cli.main import main
from nerfw_ns.engine.config import read_config
from nerfw_ns.errors import InputError
from nerfw_ns.preparation import on_demand

QUICK = {"max_num_iterations": 2, "train_num_rays_per_batch": 64, "max_side": 48, **TINY}


def test_a_video_is_posed_once_and_the_run_outlives_it(real_data, tmp_path, capsys, monkeypatch):
    pytest.importorskip("pycolmap", "4.2")
    video, outputs = tmp_path / "phone" / "door.mp4", tmp_path / "outputs"
    video.parent.mkdir()
    with av.open(str(video), "w") as file:
        stream = file.add_stream("libx264", 30, options={"crf": "15"})
        stream.width, stream.height = 216, 322
        for path in sorted((real_data / "lund-door" / "images").iterdir())[:7]:
            file.mux(stream.encode(av.VideoFrame.from_image(Image.open(path).resize((216, 322)))))
        file.mux(stream.encode())

    run = nerfw_ns.train(video, output_dir=outputs, timestamp="first", **QUICK)
    assert "Placed 7 of 7 photos." in capsys.readouterr().out
    assert run.folder == outputs / "door" / "nerfw" / "first"
    assert list(video.parent.iterdir()) == [video]

    monkeypatch.setattr(on_demand, "_prepare_in_another_process", lambda *_: pytest.fail("posed twice"))
    (scene,) = (outputs / "posed").glob("door-*")
    assert on_demand.prepared(video, outputs) == scene
    assert "Placed 7 of 7 photos." in capsys.readouterr().out

    video.unlink()
    moved = shutil.move(outputs, tmp_path / "moved") / "door" / "nerfw" / "first"
    assert nerfw_ns.open_run(moved).plate("door/door_000003.jpg")["cleaned"].any()
    flags = ["--output-dir", outputs, "--timestamp", "second", "--max-num-iterations", 3, "--vis", "tensorboard"]
    ns_train("nerfw", "--data", video, "--load-dir", moved, *flags)
    (resumed,) = outputs.glob("door/nerfw/second/config.yml")
    assert read_config(resumed).pipeline.datamanager.data == tmp_path / "moved" / "posed" / scene.name


@pytest.fixture
def loose(tmp_path):
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (64, 64)).save(tmp_path / "photos" / "a.jpg")
    return tmp_path / "photos"


def test_what_cannot_be_posed_is_refused_before_a_run_is_made(loose, tmp_path):
    with pytest.raises(InputError, match=f"{loose} (holds 1 usable photo|has no poses, and finding them needs)"):
        nerfw_ns.train(loose, output_dir=tmp_path / "outputs")
    assert not list(tmp_path.rglob("config.yml"))
    with pytest.raises(InputError, match="--output-dir outside it"):
        nerfw_ns.train(loose, output_dir=loose / "outputs")
    assert [path.name for path in loose.iterdir()] == ["a.jpg"]


def test_any_sign_of_poses_leaves_a_folder_to_the_scene_reader(loose, tmp_path):
    assert on_demand.needs_preparing(loose)
    for sign in ("transforms.json", "model/0/cameras.bin", "poses_bounds.npy", "sparse/notes.txt"):
        scene = shutil.copytree(loose, tmp_path / "scenes" / sign)
        (scene / sign).parent.mkdir(parents=True, exist_ok=True)
        (scene / sign).touch()
        assert not on_demand.needs_preparing(scene)


@pytest.mark.parametrize("pycolmap", [None, SimpleNamespace(__version__="0.6.1")])
def test_an_old_or_absent_pycolmap_is_named_with_the_cure(loose, tmp_path, monkeypatch, pycolmap):
    monkeypatch.setitem(sys.modules, "pycolmap", pycolmap)
    with pytest.raises(SystemExit, match=r"(0\.6\.1|none) is installed. Run `pip install --upgrade pycolmap`"):
        main(["prepare", str(loose), str(loose / "a.jpg"), str(tmp_path / "scene")])
