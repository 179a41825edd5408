"""The installed commands, run as a user would."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from training import command

REPOSITORY = Path(__file__).resolve().parents[1]
QUICK = ["--vis", "tensorboard", "--timestamp", "run", "--pipeline.datamanager.train-num-rays-per-batch", 1024]


def test_train_resume_evaluate_and_render_brandenburg(real_data, tmp_path):
    data = ["--data", os.path.relpath(real_data / "brandenburg", tmp_path)]
    first = command(
        *("ns-train", "nerfw", *data, *QUICK, "--max-num-iterations", 100, "--output-dir", "first"),
        *("nerfw-data", "--downscale-factor", 4),
        cwd=tmp_path,
    )
    assert first.stdout.count("nerfw backend: ") == 1
    models = "first/brandenburg/nerfw/run/nerfstudio_models"
    command("ns-train", "nerfw", *data, *QUICK, "--max-num-iterations", 200, "--load-dir", models, cwd=tmp_path)
    run = tmp_path / "outputs/brandenburg/nerfw/run"
    assert [path.name for path in (run / "nerfstudio_models").iterdir()] == ["step-000000199.ckpt"]

    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    config = ["--load-config", run / "config.yml"]
    command("ns-eval", *config, "--render-output-path", "scored", cwd=elsewhere)
    assert json.loads((elsewhere / "output.json").read_text())["results"]["psnr"] > 17
    record = json.loads((run / "scores.json").read_text())
    assert len(record["photos"]) == 6 and record["downscale_factor"] == 4

    command("ns-render", "dataset", *config, "--split", "test", "--image-format", "png", cwd=elsewhere)
    for number, photo in enumerate(record["photos"]):
        rendered = np.array(Image.open(elsewhere / "renders/test/rgb" / Path(photo["name"]).with_suffix(".png")))
        scored = np.array(Image.open(elsewhere / f"scored/eval_img_{number:04d}.png"))[:, photo["width"] :]
        assert np.abs(rendered.astype(int) - scored).max() <= 1


def test_perturbed_lego_is_scored_whole_in_the_first_images_look(real_data, tmp_path):
    command(
        *("ns-train", "nerfw", "--data", real_data / "lego", *QUICK, "--max-num-iterations", 200),
        *("nerfw-blender", "--perturb", "color", "occluders", "--downscale-factor", 8),
        cwd=tmp_path,
    )
    from nerfw_ns.engine.runs import open_run

    pipeline = open_run(tmp_path / "outputs/lego/nerfw/run")
    assert pipeline.get_average_eval_image_metrics()["psnr"] > 18
    assert pipeline.model.look_of(pipeline.scene.splits["test"][3]).equal(pipeline.model.looks.codes[0])
    assert "whole image" in (tmp_path / "outputs/lego/nerfw/run/scores.json").read_text()


def test_a_missing_folder_gives_one_line_and_a_failing_status(tmp_path):
    result = command("ns-train", "nerfw", "--data", "nowhere", check=False, cwd=tmp_path)
    assert result.returncode == 1
    assert "Traceback" not in result.stdout + result.stderr
    assert f"{tmp_path / 'nowhere'} does not exist" in result.stderr.splitlines()[-1]


def test_the_demo_trains_scores_and_draws(tmp_path):
    result = command("nerfw", "demo", "--minutes", 0.05, cwd=tmp_path)
    assert "PSNR" in result.stdout
    assert (tmp_path / result.stdout.split("ns-viewer --load-config ")[1].strip()).is_file()
    assert np.array(Image.open(tmp_path / "outputs/demo/demo.png")).std() > 20


@pytest.mark.parametrize("first", ["nerfw_ns.methods", "nerfw_ns.dataparsers.wild", "nerfw_ns.data.datamanager"])
def test_any_import_order_works_and_heavy_modules_wait(first):
    script = f"""
import sys, {first}
from nerfstudio.configs.method_configs import all_methods
from nerfstudio.configs.dataparser_configs import all_dataparsers
assert {{"nerfw", "nerfw-big", "nerfw-paper", "nerfacto"}} <= set(all_methods)
assert {{"nerfw-data", "nerfw-blender", "colmap"}} <= set(all_dataparsers)
assert not {{"numba", "pycolmap", "open3d", "nerfw_ns.kernels.triton_gpu.backend"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_plugin_trains_when_installed_outside_the_checkout(demo_scene, tmp_path, source):
    def run(*line, **options):
        result = subprocess.run(list(map(str, line)), capture_output=True, text=True, cwd=tmp_path, **options)
        assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
        return result.stdout

    copy = tmp_path / "copy"
    shutil.copytree(REPOSITORY / "nerfw_ns", copy / "nerfw_ns", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY / name, copy)
    pip = [sys.executable, "-m", "pip"]
    alone = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        run(*pip, "wheel", *alone, "--wheel-dir", tmp_path, copy)
        (target,) = tmp_path.glob("*.whl")
    else:
        for words in (["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-m."]):
            run("git", "-C", copy, *words)
        target = f"git+{copy.as_uri()}"
    run(*pip, "install", *alone, "--target", tmp_path / "site", target)
    shutil.rmtree(copy)
    assert not list((tmp_path / "site").rglob("*.pth")), "It would run in every Python process."

    # Without `site`, the checkout's editable install is out of reach, and only its dependencies are borrowed.
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])}
    script = "import nerfw_ns, nerfstudio.scripts.train as t; print(nerfw_ns.__file__); t.entrypoint()"
    backend = ["--pipeline.model.backend", "torch"] if source == "git" else []  # One compile from cold is enough.
    arguments = ["nerfw", "--data", demo_scene, *QUICK, "--max-num-iterations", 3, *backend]
    assert str(tmp_path / "site") in run(sys.executable, "-S", "-c", script, *arguments, env=env)
    assert (tmp_path / "outputs/scene/nerfw/run/nerfstudio_models/step-000000002.ckpt").is_file()
