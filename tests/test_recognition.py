"""Recognising occluders by pretrained features, and what the transient layers show."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from nerfw_ns.engine.budget import Budget
from nerfw_ns.engine.runs import open_run
from nerfw_ns.engine.training_run import TrainingRun
from nerfw_ns.fields.occluders import LabelRule, seen_by_others
from nerfw_ns.fields.patches import Patches
from nerfw_ns.pretrained.dino import MODEL


def after_a_step(config, steps):
    """The finished run, once its occluders have been told of a step at the end of a budget of so many."""
    run = open_run(config)
    run.model.occluders.after_step(TrainingRun(run, Budget(steps, None, 1)))
    return run


def people(scene, name, size):
    return np.array(Image.open(scene / "masks_true" / name).resize(size, Image.Resampling.BOX)) > 127


def test_the_recogniser_learns_the_crowd(demo_run, demo_scene, dino_weights, capsys):
    run = after_a_step(demo_run, steps=340)
    assert MODEL in capsys.readouterr().out and run.model.recogniser() is not None
    suspicion = run.model.occluders.recognised[0].numpy()
    true = np.stack([people(demo_scene, name, suspicion.shape[1:]) for name in run.scene.train_names])
    assert suspicion[true].mean() > 0.5 and suspicion[~true].mean() < 0.1


@pytest.mark.parametrize(("steps", "said"), [(1000, True), (100, False)])
def test_offline_or_in_a_short_run_training_does_without(demo_run, capsys, steps, said):
    run = after_a_step(demo_run, steps)
    assert ("found only by how the photos differ" in capsys.readouterr().out) == said
    assert run.model.recogniser() is None and not run.model.occluders.recognised.any()


def test_a_thing_at_any_depth_is_seen_by_others_and_a_passer_by_is_not():
    torch.manual_seed(0)
    rows, columns = torch.meshgrid(torch.arange(12.0), torch.arange(24.0), indexing="ij")
    directions = F.normalize(torch.stack([(columns - 12) / 40, (rows - 6) / 40, torch.ones(12, 24)], -1), dim=-1)
    far, chair, walker = torch.randn(12, 24, 64), torch.randn(4, 4, 64), torch.randn(4, 4, 64)

    def photo(step):
        features = far.clone()
        features[8:, 10 - 3 * step : 14 - 3 * step] = chair
        features[2 * step : 2 * step + 4, 18:22] = walker  # It moves as nothing that stands still would.
        return Patches(features, torch.tensor([0.04 * step, 0, 0]), directions)

    real = seen_by_others(photo(0), [photo(2), photo(3)], 1.0, LabelRule())
    assert real[9:11, 11:13].min() == 1 and real[1:3, 19:21].max() == 0


def test_the_full_layer_is_the_photo_and_the_transient_layer_its_people(demo_run, demo_scene):
    run = open_run(demo_run)
    outputs, photo = run.render_photo(1), run.pixels(1)[..., :3] / 255
    true = torch.from_numpy(people(demo_scene, run.scene.names[1], photo.shape[1::-1]))
    static, full, transient = ((outputs[of] - photo)[true].abs().mean() for of in ("rgb", "rgb_full", "rgb_transient"))
    assert full < 0.4 * static and transient < 0.5 * static
    assert outputs["transient_alpha"][~true].mean() < 0.1
