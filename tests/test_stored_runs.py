"""What earlier releases stored, and how they rendered it. Never regenerate one: add a folder for each new release."""

import shutil

import numpy as np
import pytest
from PIL import Image
from tiny_runs import SCENE, contents
from training import TINY, ns_train

import nerfw_ns
from nerfw_ns.cli.main import main
from nerfw_ns.export.options import QUALITIES
from nerfw_ns.storage import FORMAT_VERSION, load_file

STORED = SCENE.parent
RUNS = sorted(path.parent.relative_to(STORED).as_posix() for path in STORED.glob("*/*/config.yml"))
WITH_PHOTOS = [name for name in RUNS if not name.startswith("format-")]


def copy_of(name, folder):
    """It was trained in /data, and finds its photos in `folder`."""
    shutil.copytree(SCENE, folder / "scene")
    shutil.copytree(STORED / "8f6fe82" / "ball", folder / "ball")
    run = shutil.copytree(STORED / name, folder / "run")
    text, parts = (run / "config.yml").read_text(), "".join(f"{{0}}- '{part}'\n" for part in folder.parts)
    for indent in ("    ", ""):
        text = text.replace(f"\n{indent}- /\n{indent}- data\n", "\n" + parts.format(indent))
    (run / "config.yml").write_text(text)
    return run


def misses(run, picture):
    """In levels of 255, between a run's second photo and a stored picture of it: without its occluders, and with."""
    layers = run.render(run.photos("train")[1])
    stored = np.split(np.array(Image.open(picture)), 2, 1)
    return [np.abs(255 * layers[name] - half) for name, half in zip(("rgb", "rgb_full"), stored, strict=True)]


def checkpoint_of(folder):
    (path,) = folder.glob("*/*.ckpt")
    return load_file(path)


def test_every_earlier_format_has_a_run_that_is_resumed():
    versions = {int(checkpoint_of(STORED / name)["pipeline"]["format_version"]) for name in WITH_PHOTOS}
    assert versions >= set(range(1, FORMAT_VERSION))


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_opens_and_renders_as_it_did(name, tmp_path):
    folder = shutil.copytree(STORED / name, tmp_path / "run")
    run = nerfw_ns.open_run(folder)
    static, full = misses(run, folder / "expected.png")
    assert static.max() < 1 and full.mean() < 0.4 and full.max() < 3  # The first occluders are resampled.
    assert np.array_equal(run.look("dusk"), run.look(run.photos("train")[2]))
    assert contents(folder).keys() == {folder / path.relative_to(STORED / name) for path in contents(STORED / name)}


@pytest.mark.parametrize("name", [name for name in RUNS if (STORED / name / "held-out.png").exists()])
def test_a_held_out_photo_is_fitted_as_it_was(name, tmp_path):
    run = nerfw_ns.open_run(copy_of(name, tmp_path))
    render = 255 * run.render(run.photos("test")[0])["rgb"]
    assert np.abs(render - np.array(Image.open(STORED / name / "held-out.png"))).mean() < 1


@pytest.mark.parametrize("name", ["nerfw-paper", "other-parts", "blender"])
def test_a_stored_run_of_any_kind_gives_splats(name, tmp_path, monkeypatch):
    monkeypatch.setitem(QUALITIES, "draft", QUALITIES["draft"]._replace(steps=16, plain_views=2, plain_side=16))
    nerfw_ns.open_run(copy_of(f"8f6fe82/{name}", tmp_path)).export(tmp_path / "scene.ply", quality="draft")
    assert (tmp_path / "scene.ply").stat().st_size > 10_000


@pytest.mark.parametrize("name", WITH_PHOTOS)
def test_a_stored_run_resumes_and_is_stored_in_todays_format(name, tmp_path):
    folder = copy_of(name, tmp_path)
    before, stored = nerfw_ns.open_run(folder), checkpoint_of(folder)
    method = name.partition("/")[2] if name.endswith(("-big", "-paper")) else "nerfw"
    place = ("--output-dir", tmp_path / "outputs", "--machine.device-type", "cpu")
    ns_train(method, "--load-dir", folder, "--max-num-iterations", stored["step"] + 31, *place)
    (config,) = (tmp_path / "outputs").rglob("config.yml")
    after, saved = nerfw_ns.open_run(config), checkpoint_of(config.parent)

    def error(run):
        photos = run.photos("train")
        renders = (255 * run.render(photo)["rgb"] for photo in photos)
        return np.mean(
            [np.abs(rgb - run.pipeline.pixels(at)[..., :3].numpy()).mean() for at, rgb in enumerate(renders)]
        )

    if (picture := folder / "resumed.png").exists():  # The paper's objective has not changed.
        assert misses(after, picture)[1].mean() < 0.4 < misses(before, picture)[1].mean()
    else:
        assert error(after) < error(before)
    assert saved["pipeline"]["format_version"] == FORMAT_VERSION
    assert saved["optimizers"]["networks"]["state"][1]["step"] == stored["step"] + 31, "Adam's averages are kept."
    assert np.array_equal(after.look("dusk"), before.look("dusk"))


@pytest.mark.parametrize("name", ["f98863f/nerfw", "8f6fe82/nerfw"])
def test_a_stored_checkpoint_resumes_without_its_run(name, tmp_path):
    (checkpoint,) = (STORED / name).glob("*/*.ckpt")
    lone = shutil.copy(checkpoint, tmp_path / "lone.ckpt")
    run = nerfw_ns.train(SCENE, load_checkpoint=lone, output_dir=tmp_path, max_num_iterations=101, backend="torch")
    assert misses(run, STORED / name / "expected.png")[0].mean() < 3


def test_a_run_of_the_first_parts_resumes_under_todays_weights_but_for_those_that_were_chosen(tmp_path):
    loss = nerfw_ns.open_run(copy_of("f98863f/nerfw", tmp_path)).pipeline.model.config.loss
    assert (loss.open_ground, loss.depth) == (type(loss)().open_ground, 0.03)


def test_a_stored_prepared_scene_is_checked_and_trained_with_its_own_split(tmp_path, capsys):
    scene = shutil.copytree(STORED / "8f6fe82" / "prepared", tmp_path / "prepared")
    main(["check", str(scene)])
    assert "Warning" not in "".join(capsys.readouterr())
    run = nerfw_ns.train(scene, output_dir=tmp_path, max_num_iterations=2, train_num_rays_per_batch=64, **TINY)
    assert run.photos("test") == ["02.jpg", "05.jpg"] and len(run.photos("train")) == 4
    assert len(run.pipeline.scene.points) > 50 and not (tmp_path / "posed").exists()
