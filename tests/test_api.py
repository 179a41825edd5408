"""The Python API, and the manual's page about it."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import REPOSITORY
from tiny_runs import SCENE, tiny_run

import nerfw_ns
from nerfw_ns.cli.main import main


def test_the_manuals_code_runs(tmp_path, monkeypatch):
    notebook, part, training = re.findall(
        r"```python\n(.*?)```", (REPOSITORY / "docs/python.md").read_text("utf8"), re.S
    )
    shutil.copytree(SCENE, tmp_path / "scene")
    (tmp_path / "my_occluders.py").write_text(part)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {}
    exec(notebook, names)
    assert names["picture"].shape == (48, 64, 3) and names["cleaned"].dtype == np.uint8
    assert names["run"].looks()[:2] == ["default", "halfway"]
    exec(training, names)
    pipeline = names["run"].pipeline
    assert part.count("\n") < 50 and names["mask"].std() > 0.005
    assert type(pipeline.model.occluders).__name__ == "CoarseMasks"
    assert {"mask", "mask_colour"} < set(pipeline.training_record().history[-1])


def test_a_run_renders_any_camera_in_any_look(tmp_path):
    run = nerfw_ns.open_run(str(tiny_run(tmp_path)))
    day, dusk = "train_000.png", "train_002.png"
    assert np.array_equal(run.render(day)["rgb"], run.pipeline.render_photo(0)["rgb"].numpy())
    camera = run.orbit(5, 16, 12)[3]
    assert np.array_equal(run.render(camera, "dusk")["rgb"], run.render(camera, run.blend(day, dusk, 1))["rgb"])
    assert not np.array_equal(run.render(camera, "dusk")["rgb"], run.render(camera, day)["rgb"])
    assert run.render(run.camera(day, width=10), normals=True)["normals"].shape[1:] == (10, 3)


def test_bad_input_raises_and_does_not_exit(tmp_path):
    run = nerfw_ns.open_run(tiny_run(tmp_path))
    for attempt, message in (
        (lambda: nerfw_ns.train(SCENE, levels=0), "levels is 0"),
        (lambda: nerfw_ns.train(SCENE, lr=0.1), "grids.optimizer.lr and"),
        (lambda: nerfw_ns.train(SCENE, colour="red"), "no flag"),
        (lambda: nerfw_ns.train(tmp_path / "nowhere"), "does not exist"),
        (lambda: nerfw_ns.train(SCENE, load_dir=run.folder, levels=12), "cannot change on resuming"),
        (lambda: run.render("home", np.zeros(3)), "11 numbers"),
        (lambda: run.render(run.orbit(2)), "one at a time"),
    ):
        with pytest.raises(nerfw_ns.InputError, match=message):
            attempt()


def test_a_keyword_wins_on_resuming_even_if_it_is_the_default(tmp_path):
    flags = {"load_dir": str(tiny_run(tmp_path)), "output_dir": tmp_path, "max_num_iterations": 101}
    config = nerfw_ns.train(tmp_path / "scene", sparse_share=0.125, backend="auto", **flags).pipeline.config
    assert (config.model.backend, config.datamanager.train_num_rays_per_batch) == ("auto", 256)


def test_the_version(capsys):
    main(["--version"])
    assert capsys.readouterr().out == f"nerfw-ns {nerfw_ns.__version__}\n"


def test_the_package_and_capture_import_without_nerfstudio():
    script = "import sys, nerfw_ns.capture.collection; assert not {'nerfstudio', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_frame_in_the_way_is_refused_before_any_is_rendered(tmp_path, monkeypatch):
    run = nerfw_ns.open_run(tiny_run(tmp_path))
    (tmp_path / "frames").mkdir()
    (tmp_path / "frames/frame_00001.png").write_text("a photo")
    monkeypatch.setattr("nerfw_ns.rendering.views.ViewRenderer.render", lambda *_, **__: pytest.fail("rendered"))
    with pytest.raises(nerfw_ns.InputError, match="is in the way"):
        run.write_video(tmp_path / "frames", run.orbit(2, 16, 12))


def test_outputs_can_go_below_the_home_folder(tmp_path, monkeypatch):
    config, home = tiny_run(tmp_path), tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    run = nerfw_ns.open_run(config)
    run.write_video("~/flight.gif", run.orbit(2, 16, 12))
    run.write_plates("~/plates", ["train_000.png"])
    run.write_looks("~/looks.png", 1)
    main(["export", "--load-config", str(config), "--output-path=~/scene.ply", "--quality", "draft"])
    assert {"flight.gif", "plates", "looks.png", "scene.ply"} <= {path.name for path in home.iterdir()}
    assert not (tmp_path / "~").exists()
