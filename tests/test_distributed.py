"""Two processes train over gloo. The host's launcher insists on CUDA, so they start the trainer themselves."""

import os
import signal
import sys
import threading
import time
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.distributed as dist
from training import TINY, config_for
from workers import worker

from nerfw_ns.engine import checkpoints

LATE = 1000
"""Runs start at this step, when the proposal grid is no longer trained at every one."""


def run_rank(rank, scene, folder, steps, settings, mischief, backend):
    """Each rank is given its own output folder, which shows who writes."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    meeting = (folder / "meeting").as_uri()
    dist.init_process_group("gloo", meeting, timedelta(seconds=120), world_size=2, rank=rank)
    try:
        config = config_for(scene, folder / f"rank{rank}", LATE + steps, rays=64, backend=backend, levels=2, **TINY)
        config.pipeline.model.proposal_interval = 2
        vars(config).update(settings)
        torch.manual_seed(rank)
        trainer = config.setup(local_rank=rank, world_size=2)
        trainer.setup()
        trainer._start_step = max(trainer._start_step, LATE)
        return watch(trainer, rank, mischief)
    finally:
        dist.destroy_process_group()


def watch(trainer, rank, mischief):
    model, data = trainer.pipeline.model, trainer.pipeline.datamanager
    seen = SimpleNamespace(pixels={}, progress=[], status=0, start=weights_of(model))
    draw = data.next_train

    def next_train(step):
        rays, batch = draw(step)
        seen.pixels[step - LATE] = batch["indices"].numpy()
        seen.progress.append(float(model.progress))
        if mischief is not None:
            mischief(trainer, rank, step - LATE, batch)
        return rays, batch

    with patch.object(data, "next_train", next_train), patch.object(trainer, "_log_pictures") as pictures:
        try:
            trainer.train()
        except SystemExit as stop:
            seen.status = stop.code
    seen.weights, seen.seconds, seen.evaluated = weights_of(model), trainer.budget.seconds, pictures.called
    seen.checkpoints = trainer.checkpoint_dir
    seen.without_gradient = [k for k, value in model.named_parameters() if value.requires_grad and value.grad is None]
    return seen


def weights_of(model):
    return {
        name: value.detach().numpy().copy()
        for name, value in model.named_parameters()
        if value.requires_grad and value.numel()
    }


def train_pair(scene, folder, steps, mischief=None, backend="torch", **settings):
    folder.mkdir(exist_ok=True)
    arguments = (scene, folder, steps, settings, mischief, backend)
    jobs = [worker(name).submit(run_rank, rank, *arguments) for rank, name in enumerate(("first", "second"))]
    first, second = (job.result(timeout=600) for job in jobs)
    assert list(first.pixels) == list(second.pixels)
    assert first.progress == second.progress
    for name, value in first.weights.items():
        assert np.isfinite(value).all(), name
        np.testing.assert_array_equal(value, second.weights[name], name)
    return first, second


@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_ranks_draw_their_own_rays_share_gradients_and_one_writes(demo_scene, tmp_path, backend):
    pytest.importorskip(backend)
    first, second = train_pair(demo_scene, tmp_path, 3, backend=backend)
    for step, pixels in first.pixels.items():
        assert (pixels == second.pixels[step]).all(1).mean() < 0.1
    assert not [name for name, value in first.weights.items() if (value == first.start[name]).all()]
    assert not first.without_gradient, "DDP waits for the GPU to learn whether another rank used these"
    assert list(checkpoints.list_checkpoints(first.checkpoints)) == [LATE + 2]
    assert not [path for path in (tmp_path / "rank1").rglob("*") if path.is_file()]
    assert (first.evaluated, second.evaluated) == (True, False)


def interrupt_second(trainer, rank, step, batch):
    if (rank, step) == (1, 2):
        signal.raise_signal(signal.SIGTERM)


def test_a_signal_to_one_rank_stops_both_and_resuming_repeats_an_unbroken_run(demo_scene, tmp_path):
    unbroken, _ = train_pair(demo_scene, tmp_path / "unbroken", 6)
    stopped = train_pair(demo_scene, tmp_path / "stopped", 6, interrupt_second)
    assert [rank.status for rank in stopped] == [128 + signal.SIGTERM] * 2
    resumed, _ = train_pair(demo_scene, tmp_path / "resumed", 6, load_dir=stopped[0].checkpoints)
    assert list(resumed.pixels) == [3, 4, 5]
    for name, value in unbroken.weights.items():
        np.testing.assert_allclose(resumed.weights[name], value, atol=1e-6, err_msg=name)


def slow_second(trainer, rank, step, batch):
    time.sleep(0.05 * rank)


def test_ranks_agree_on_max_minutes(demo_scene, tmp_path):
    first, second = train_pair(demo_scene, tmp_path, 2, slow_second, max_minutes=0.02)
    assert first.seconds == second.seconds >= 1.2
    assert 2 < len(first.progress) <= 1.2 / 0.05 + 1
    assert first.progress[-1] < 1


def pause_first(trainer, rank, step, batch):
    if (rank, step) == (0, 1):
        trainer.training_state = "paused"
        threading.Timer(1.5, setattr, (trainer, "training_state", "training")).start()


def test_a_pause_in_the_viewer_is_off_every_ranks_clock(demo_scene, tmp_path):
    _, second = train_pair(demo_scene, tmp_path, 4, pause_first)
    assert 0 < second.seconds < 1.2


def spoil_second(trainer, rank, step, batch):
    if (rank, step) == (1, 1):
        batch["image"][0] = torch.nan


def test_a_bad_batch_on_one_rank_is_skipped_by_both(demo_scene, tmp_path):
    first, _ = train_pair(demo_scene, tmp_path, 3, spoil_second)
    assert list(checkpoints.list_checkpoints(first.checkpoints)) == [LATE + 2]
