"""One checkpoint for every backend, and training through the Triton kernels."""

from functools import partial
from statistics import fmean
from unittest.mock import patch

import pytest
import torch
from training import TINY, config_for
from workers import interpreted

from nerfw_ns.engine.runs import open_run, train
from nerfw_ns.presets import nerfw_config

pytest.importorskip("triton", "3")
STEPS = 10


def train_in_half(scene, output, backend):
    """As on a GPU: float16 autocast and a gradient scaler. Returns config.yml and each step's PSNR and loss."""
    config = config_for(scene, output, STEPS, rays=384, backend=backend, levels=3, finest_resolution=128, **TINY)
    config.optimizers["networks"] = nerfw_config(cuda=True).optimizers["networks"]
    for group in config.optimizers.values():
        group["scheduler"].warmup_steps, group["scheduler"].final = 0, 1.0
    config.save_config()
    torch.manual_seed(0)
    trainer = config.setup()
    trainer.setup()
    trainer.mixed_precision, trainer.grad_scaler = True, torch.amp.GradScaler("cpu")
    assert trainer.pipeline.model.kernels().name == backend
    with patch("torch.autocast", partial(torch.autocast, dtype=torch.float16)):
        steps = [trainer.train_iteration(step) for step in range(config.max_num_iterations)]
    trainer.save_checkpoint(len(steps) - 1)
    curves = torch.tensor([(metrics["psnr"], loss) for loss, _, metrics in steps])
    return config.get_base_dir() / "config.yml", *curves.T.tolist()


@pytest.fixture(scope="module")
def triton_run(demo_scene, tmp_path_factory):
    return interpreted(train_in_half, demo_scene, tmp_path_factory.mktemp("triton"), "triton")


def test_training_through_triton_lowers_the_loss_as_the_reference_does(triton_run, demo_scene, tmp_path):
    _, psnr, loss = triton_run
    assert fmean(loss[-3:]) < fmean(loss[:3])
    assert fmean(psnr[-3:]) > fmean(psnr[:3]) + 0.3
    _, reference_psnr, reference_loss = train_in_half(demo_scene, tmp_path, "torch")
    assert psnr == pytest.approx(reference_psnr, abs=0.1)
    assert loss == pytest.approx(reference_loss, abs=0.02 * (loss[0] - loss[-1]))


def render(run, backend):
    """Every third ray of a training photo, and the backend that opened the run."""
    pipeline = open_run(run)
    model = pipeline.model
    opened_with = model.kernels().name
    model.config.backend = backend
    rays = pipeline.scene.camera(1).generate_rays(camera_indices=0, keep_shape=True)[::3, ::3]
    outputs = model.render(rays, model.look_of(1), 1, normals=True)
    return opened_with, {name: value.cpu().numpy() for name, value in outputs.items()}


def test_a_checkpoint_renders_the_same_picture_with_every_backend(triton_run):
    run = triton_run[0]
    opened_with, expected = render(run, "torch")
    on_gpu = torch.cuda.is_available()
    assert opened_with == ("triton" if on_gpu else "numba"), "a run opens without the backend that trained it"
    assert expected["rgb"].std((0, 1)).min() > 0.01
    assert expected["normals"].std((0, 1)).min() > 0.01
    for _, outputs in (render(run, "auto"), interpreted(render, run, "triton")):
        assert set(outputs) == set(expected)
        for name, value in outputs.items():
            misses = abs(value - expected[name]) > 0.5 / 255
            # A median depth jumps from one sample to the next, and the normal goes with it.
            assert misses.mean() <= (0.02 if name in ("depth", "normals") else 0), name


def test_another_backend_resumes_a_run_at_the_runs_sizes(triton_run, demo_scene, tmp_path):
    config = config_for(demo_scene, tmp_path, STEPS + 2, rays=64, backend="torch")
    config.load_dir = triton_run[0].parent
    model = open_run(train(config)).model
    assert (model.step, model.config.levels, model.config.num_samples) == (STEPS + 1, 3, TINY["num_samples"])
