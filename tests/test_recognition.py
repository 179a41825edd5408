"""The recogniser, what a run keeps of its answers, and what the transient layers show."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from training import TINY, config_for

from nerfw_ns.engine.runs import open_run, train
from nerfw_ns.fields.estimate import UNRECOGNISED, PhotoRecognition
from nerfw_ns.pretrained.dino import MODEL
from nerfw_ns.pretrained.recogniser import Recogniser, load_recogniser

FALLBACK = "found only by how the photos differ"


def people(scene, name, size):
    return np.array(Image.open(scene / "masks_true" / name).resize(size, Image.Resampling.BOX)) > 127


def test_real_sky_and_people_are_recognised_and_a_ceiling_is_no_sky(dino_weights, real_data):
    recognise = load_recogniser(torch.device("cpu"))

    def seen(path):
        return recognise(np.array(Image.open(path).convert("RGB")), 400) > 0

    movable, sky, ground = seen(real_data / "brandenburg/dense/images/41591413_9121624411.jpg")
    rows = len(sky)
    assert sky[: rows // 8].float().mean() > 0.99 and sky[2 * rows // 3 :].float().mean() < 0.005
    assert ground[-rows // 4 :].float().mean() > 0.4 and ground[: rows // 2].float().mean() < 0.005
    assert movable[rows // 2 :].float().mean(1).max() > 0.4 and movable[: rows // 2].float().mean() < 0.005
    for room in ("captures/office", "captures/can", "full-size/fern"):
        assert seen(min((real_data / room).glob("**/images/*")))[1].float().mean() < 0.01


def short_run(scene, folder, steps=12, **model):
    return open_run(train(config_for(scene, folder, steps, rays=64, thin_search_pixels=0, **TINY, **model)))


def test_a_run_stores_what_it_recognised_in_the_right_place(demo_scene, tmp_path, dino_weights, capsys):
    run = short_run(demo_scene, tmp_path, recognition_patches_per_step=1000)
    assert FALLBACK not in capsys.readouterr().out and run.model.recognition.done.all()
    picture = run.pixels(0)[..., :3].numpy()
    sky = load_recogniser(torch.device("cpu"))(picture, 300)[1] > 0
    places = torch.cartesian_prod(*((torch.arange(n) + 0.5) / n for n in sky.shape)).flip(-1)
    prior = run.model.recognition(torch.zeros(len(places), dtype=torch.int64), places.repeat(1, 2))
    assert 0.1 < sky.float().mean() < 0.9 and ((prior.sky > 0).view_as(sky) == sky).float().mean() > 0.96


@pytest.mark.parametrize(("steps", "photos", "patches"), [(5000, 40, 640), (200, 40, 320), (20, 9, 130)])
def test_recognition_keeps_to_its_share_of_the_run(demo_scene, monkeypatch, steps, photos, patches):
    config, asked = config_for(demo_scene, None, 1).pipeline, []
    part = PhotoRecognition(config.model, config.datamanager.setup().scene)
    monkeypatch.setattr(Recogniser, "__call__", lambda self, picture, count: asked.append(count) or torch.ones(3, 4, 4))
    monkeypatch.setattr("nerfw_ns.fields.estimate.load_recogniser", lambda device: Recogniser(None, None))
    run = SimpleNamespace(photos=list(range(40)), steps=steps, stopping=False, observations=None)
    run.track, run.pixels = lambda photos, title: photos, lambda photo: torch.zeros(8, 8, 4)
    for _ in range(2 * part.FIRST_STEP):
        part.after_step(run)
    assert asked == [patches] * photos and part.done.sum() == photos
    assert sum(asked) <= config.model.recognition_patches_per_step * steps


def test_offline_training_says_so_in_one_line_and_goes_on(demo_scene, tmp_path, capsys):
    part = short_run(demo_scene, tmp_path).model.recognition
    (line,) = [line for line in "".join(capsys.readouterr()).splitlines() if MODEL in line]
    prior = part(torch.zeros(1, dtype=torch.int64), torch.full((1, 4), 0.5))
    assert FALLBACK in line and not prior.known.any() and prior.movable.item() == UNRECOGNISED


def test_the_layers_alone_ask_for_no_pretrained_model(demo_scene):
    config = config_for(demo_scene, None, 1, **TINY).pipeline
    config.model.parts.occluders = "nerfw_ns.fields.occluders:PhotoLayers"
    assert config.setup(device="cpu").model.recognition is None


def test_the_full_layer_is_the_photo_and_the_transient_layer_its_people(demo_run, demo_scene):
    run = open_run(demo_run)
    outputs, photo = run.render_photo(1), run.pixels(1)[..., :3] / 255
    true = torch.from_numpy(people(demo_scene, run.scene.names[1], photo.shape[1::-1]))
    static, full, transient = ((outputs[of] - photo)[true].abs().mean() for of in ("rgb", "rgb_full", "rgb_transient"))
    assert full < 0.4 * static and transient < 0.5 * static
    assert outputs["transient_alpha"][~true].mean() < 0.1
