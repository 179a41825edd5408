"""What the trained models make of the demo scene, whose truth is known."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from training import TINY, config_for, train_on

from nerfw_ns.engine.runs import open_run, train
from nerfw_ns.models.compositing import composite_jointly
from nerfw_ns.presets import paper_config

NARROW = {"trunk_layers": 3, "trunk_width": 64, "colour_layers": 1, "transient_layers": 1, "head_width": 32}
NARROW |= {"position_frequencies": 7, "num_coarse_samples": 12, "num_fine_samples": 12, "appearance_size": 16}


@pytest.fixture(scope="module")
def pipeline(demo_run):
    return open_run(demo_run)


def truth(scene, folder, name):
    return torch.from_numpy(np.array(Image.open(scene / folder / name))) / 255


def psnr(render, photo):
    return -10 * (render - photo).square().mean().log10().item()


def test_outputs_have_their_names_shapes_and_ranges(pipeline):
    static = {"rgb": 3, "depth": 1, "accumulation": 1, "normals": 3}
    transient = {"rgb_full": 3, "rgb_transient": 3, "transient_alpha": 1, "beta": 1}
    manager = pipeline.datamanager
    for dataset, channels in ((manager.train_dataset, static | transient), (manager.eval_dataset, static)):
        camera = dataset.cameras[1:2]
        outputs = pipeline.model.get_outputs_for_camera(camera)
        size = (int(camera.height), int(camera.width))
        assert {name: value.shape for name, value in outputs.items()} == {k: (*size, n) for k, n in channels.items()}
        for name in channels.keys() - {"depth", "beta"}:
            assert outputs[name].min() >= 0 and outputs[name].max() <= 1


def test_geometry_does_not_depend_on_the_look(pipeline):
    rays = pipeline.scene.camera(0).generate_rays(0, keep_shape=True)
    first, second = (pipeline.model.render(rays, pipeline.model.looks.of(photo), normals=True) for photo in (1, 2))
    assert (first["rgb"] - second["rgb"]).abs().mean() > 0.02
    for name in ("depth", "accumulation", "normals"):
        assert torch.equal(first[name], second[name])


def test_the_transient_layer_is_joint_compositing_with_the_layer_in_front(pipeline):
    outputs = {name: value.flatten(0, 1) for name, value in pipeline.render_photo(1).items()}
    kept = (outputs["transient_alpha"][:, 0] > 0.05) & (outputs["transient_alpha"][:, 0] < 0.99)
    kept &= ((outputs["rgb"] > 0) & (outputs["rgb"] < 1)).all(-1)
    alpha, rgb, layer, beta = (outputs[name][kept] for name in ("transient_alpha", "rgb", "rgb_transient", "beta"))
    assert len(alpha) > 20
    nothing = torch.zeros_like(alpha)
    expected = composite_jointly(
        pipeline.model.kernels(),
        torch.cat([nothing, nothing + 50], 1),
        torch.stack([rgb, rgb], 1),
        torch.cat([-torch.log1p(-alpha), nothing], 1),
        torch.stack([layer / alpha] * 2, 1),
        ((beta - 0.03) / alpha).expand(-1, 2),
        beta_min=0.03,
        background=0.0,
    )
    torch.testing.assert_close(outputs["rgb_full"][kept], expected["rgb_full"])


def test_passers_by_go_to_the_transient_field(pipeline, demo_scene):
    masks, betas, mattes, gains = [], [], [], []
    for photo in range(1, 10):
        name, outputs = pipeline.scene.names[photo], pipeline.render_photo(photo)
        masks.append((truth(demo_scene, "masks_true", name) > 0.5).flatten())
        betas.append(outputs["beta"].flatten())
        mattes.append(outputs["transient_alpha"].flatten() > 0.5)
        clean = truth(demo_scene, "clean", name)
        gains.append(psnr(outputs["rgb"], clean) - psnr(truth(demo_scene, "dense/images", name), clean))
    mask, beta, matte = torch.cat(masks), torch.cat(betas), torch.cat(mattes)
    assert beta.min() >= 0.03
    assert beta[mask].mean() > 2 * beta[~mask].mean()
    assert (mask & matte).sum() / (mask | matte).sum() > 0.7
    assert np.median(gains) > 3


def test_the_sky_is_empty_and_the_ground_solid(pipeline):
    for photo in pipeline.scene.splits["test"]:
        accumulation = pipeline.render_photo(photo)["accumulation"]
        assert accumulation[:3, :8].mean() < 0.1
        assert accumulation[-5:].mean() > 0.995 and accumulation[-5:].min() > 0.5


def test_nerfw_beats_plain_nerf(pipeline, demo_scene, tmp_path):
    plain = open_run(train_on(demo_scene, tmp_path, steps=1000, use_appearance=False, use_transient=False))
    assert not plain.model.looks.codes.any()
    assert "beta" not in plain.render_photo(0)
    assert pipeline.get_average_eval_image_metrics(0)["psnr"] > plain.get_average_eval_image_metrics(0)["psnr"] + 3


@pytest.mark.parametrize("downscale", [1, 2])
def test_only_a_test_photos_left_half_reaches_its_render(demo_scene, tmp_path, downscale):
    renders = {}
    for changed in ("nothing", "right", "left"):
        scene = shutil.copytree(demo_scene, tmp_path / changed)
        pixels = np.array(Image.open(scene / "dense/images/test_000.png"))
        half = pixels.shape[1] // 2
        columns = {"nothing": slice(0), "right": slice(half, None), "left": slice(half)}[changed]
        pixels[:, columns] = 255 - pixels[:, columns]
        Image.fromarray(pixels).save(scene / "dense/images/test_000.png")
        config = config_for(scene, tmp_path / f"runs-{changed}", steps=20, rays=256, **TINY)
        config.pipeline.datamanager.dataparser.downscale_factor, config.steps_per_eval_image = downscale, 10
        run = open_run(train(config))
        renders[changed] = [run.render_photo(run.scene.names.index(f"{s}_000.png"))["rgb"] for s in ("test", "train")]
    assert torch.equal(renders["nothing"][0], renders["right"][0])
    assert not torch.equal(renders["nothing"][0], renders["left"][0])
    assert torch.equal(renders["nothing"][1], renders["left"][1])


def test_scores_are_recorded_with_their_protocol(demo_run, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    run = shutil.copytree(demo_run.parent, tmp_path / "run")
    results = open_run(run / "config.yml").get_average_eval_image_metrics(get_std=True)
    assert set(results) == {"psnr", "psnr_std", "ssim", "ssim_std"}
    lines = capsys.readouterr().out.splitlines()
    assert sum("LPIPS" in line for line in lines) == sum("MS-SSIM" in line for line in lines) == 1
    record = json.loads((run / "scores.json").read_text())
    assert np.mean([photo["psnr"] for photo in record["photos"]]) == pytest.approx(results["psnr"])
    assert record["downscale_factor"] == 1 and "W // 2" in record["protocol"]
    assert len((run / "scores.csv").read_text().splitlines()) == 4


def test_a_narrow_paper_model_learns_the_demo_scene(demo_scene, tmp_path):
    def preset(cuda):
        config = paper_config(cuda)
        config.optimizers["networks"]["optimizer"].lr = 5e-3
        return config

    run = open_run(train_on(demo_scene, tmp_path, steps=600, rays=256, preset=preset, **NARROW))
    margins = []
    for photo in run.scene.splits["test"]:
        pixels = truth(demo_scene, "dense/images", run.scene.names[photo])
        margins.append(psnr(run.render_photo(photo)["rgb"], pixels) - psnr(pixels.mean((0, 1)), pixels))
    assert np.mean(margins) > 2  # Over each photo's own mean colour.
    assert {"rgb_full", "rgb_transient", "transient_alpha", "beta", "normals"} < set(run.render_photo(0, normals=True))


def test_the_papers_loss_by_hand(demo_scene, tmp_path):
    model = open_run(train_on(demo_scene, tmp_path, steps=1, rays=8, preset=paper_config, **NARROW)).model
    outputs = {
        "rgb": torch.tensor([[0.5, 0.5, 0.5]]),
        "rgb_coarse": torch.tensor([[0.2, 0.3, 0.9]]),
        "beta": torch.tensor([[0.5]]),
        "transient_density": torch.tensor([[1.0, 3.0]]),
    }
    losses = model.get_loss_dict(outputs, {"image": torch.tensor([[0.2, 0.5, 0.9]]), "counts": torch.ones(1, 1)})
    expected = {"coarse_colour": 0.02, "colour": 0.5, "log_beta": -0.693147, "transient_density": 0.02}
    assert {name: value.item() for name, value in losses.items()} == pytest.approx(expected)
