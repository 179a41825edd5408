"""Each part by itself, and the model with each switched off."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from box_scenes import STONE, Box, photograph
from PIL import Image
from run_copies import read_config
from tiny_runs import SCENE
from training import TINY, config_for, ns_train

from nerfw_ns.engine.runs import open_run, train
from nerfw_ns.evidence import photos_outdoors
from nerfw_ns.fields import parts
from nerfw_ns.fields.ground import GroundPlane
from nerfw_ns.fields.occluders import TransientField
from nerfw_ns.fields.parts import Batch, Hits, Rays, Step
from nerfw_ns.fields.sky import BRIGHTEST, Sky
from nerfw_ns.fields.static import GridField
from nerfw_ns.kernels.spacing import Samples
from nerfw_ns.models.bounds import RayBounds
from nerfw_ns.models.nerfw import NerfwModelConfig
from nerfw_ns.models.objective import Objective

FLOOR = torch.tensor([0.0, 0, 1, 0])


@pytest.fixture(scope="module")
def scene():
    return config_for(SCENE, None, 1).pipeline.datamanager.setup().scene


def step_of(origins, directions, distance, weight):
    """Of the first photo's middle, with one sample on each ray, at this distance and of this weight."""
    origins, directions, ones = torch.tensor(origins), torch.tensor(directions), torch.ones(len(origins), 1)
    rays = Rays(origins, directions, 0 * ones[:, 0], 9 * ones[:, 0], ones[:, 0] < 0)
    samples = Samples(ones * torch.tensor([0.0, 0.3]), distance * ones, ones, None)
    hits = Hits(None, weight * ones, None, samples, weight * ones)
    look, rgb, grey = torch.ones(len(ones), 2, requires_grad=True), torch.tensor([0.6, 0.5, 0.5]), torch.full((3,), 0.5)
    step = Step(
        rays, hits, 0 * ones[:, 0].long(), ones * 0.5 * torch.ones(4), look, ones * rgb, ones * grey, None, None
    )
    return step._replace(progress=torch.tensor(0.15)), Batch(
        ones * grey, ones, torch.empty(0), ones * grey, ones * grey
    )


def test_the_sky_is_smooth_bounded_and_the_same_for_one_look_or_many(scene):
    torch.manual_seed(0)
    sky, look = Sky(NerfwModelConfig(appearance_size=6), scene), 20 * torch.randn(1, 6)
    directions = F.normalize(torch.randn(500, 3), dim=-1)
    rgb = sky(directions, look)
    assert rgb.min() >= 0 and 1 < rgb.max() <= BRIGHTEST and rgb.std() > 0.1
    torch.testing.assert_close(sky(directions, look.expand(500, -1)), rgb)
    assert (sky(F.normalize(directions + 1e-3, dim=-1), look) - rgb).abs().max() < 0.03


def test_a_photo_is_out_of_doors_if_its_neighbours_show_sky_above_the_horizon():
    blue, grey = torch.tensor([0.3, 0.5, 0.9]), torch.full((3,), 0.4)
    places = torch.tensor([[0.0, 0, 0]] * 12 + [[9.0, 0, 0]] * 12)
    colours = torch.stack([blue] * 3 + [grey] * 9 + [blue] * 2 + [grey] * 10)[:, :, None, None]
    up, nowhere = torch.ones(24, 1, 1), torch.zeros(24, 1, 1, dtype=torch.bool)
    assert photos_outdoors(colours, up, nowhere, places).tolist() == [True] * 12 + [False] * 12
    assert not photos_outdoors(colours, -up, nowhere, places).any(), "It is a blue floor."
    assert not photos_outdoors(colours, up, ~nowhere, places).any(), "It is a blue wall."


def test_rays_start_before_the_nearest_points_and_before_the_ground(scene):
    wall = torch.rand(1000, 3) * torch.tensor([0.01, 0.01, 0.01]) + torch.tensor([0.0, 0, 1])
    scene = replace(scene, points=wall, ground=FLOOR)
    bounds, origins = RayBounds(scene, 0.5, 16), torch.tensor([[0.0, -4, 1]] * 3)
    directions = torch.tensor([[0.0, 1, 0], [0, 0, -1], [0, 0, 1]])
    near, far = bounds(origins, directions, bounds.clearance(origins))
    assert near.tolist() == pytest.approx([2, 0.9, 2], abs=0.01) and far.min() > 20
    near, far = RayBounds(replace(scene, bounded=True), 0.5, 16)(origins * 0.5, directions, torch.ones(1))
    assert (near[0], far[0]) == (1, 3) and near[1] == far[1]


def test_the_ground_stops_the_rays_that_come_down_on_it(scene):
    ground = GroundPlane(NerfwModelConfig(), replace(scene, ground=FLOOR))
    directions = F.normalize(torch.tensor([[1.0, 0, -1], [1, 0, 1]]), dim=-1)
    rays = Rays(
        torch.tensor([[0.0, 0, 1]] * 2), directions, torch.zeros(2), torch.full((2,), 9.0), torch.zeros(2, dtype=bool)
    )
    landed = ground.land(rays, None)
    assert landed.grounded.tolist() == [True, False] and landed.far.tolist() == pytest.approx([2**0.5, 9])


def test_the_objective_by_hand(scene):
    loss = Objective(static_colour=3, look=0.1, distortion=2)
    step, batch = step_of([[0.0, 0, 0]] * 2, [[0.0, 0, 1], [0, 0, -1]], 2, 0.5)
    terms = loss.terms(
        step, batch, [GridField(NerfwModelConfig(loss=loss, **TINY), scene)], lambda *given: given[2].sum()
    )
    expected = {"static_colour": 3 * 0.1**2 / 3, "look": 0.1 * 2, "distortion": 2 * 0.5**2 * 0.3 / 3, "ending": 2}
    assert {name: value.item() for name, value in terms.items()} == pytest.approx(expected, rel=1e-4)


def losses_with(demo_scene, **weights):
    config = config_for(demo_scene, None, 1, rays=256, backend="torch", **TINY).pipeline
    vars(config.model.loss).update(weights)
    torch.manual_seed(0)
    return {name: value.item() for name, value in config.setup(device="cpu").get_train_loss_dict(0)[1].items()}


def test_every_weight_scales_its_own_term_and_no_other(demo_scene):
    usual, defaults = losses_with(demo_scene), vars(Objective())
    weights = set(defaults) & set(usual)
    assert weights >= {"matte", "static_colour", "proposal", "distortion", "look"}
    for name in weights:
        assert losses_with(demo_scene, **{name: 2 * defaults[name]}) == pytest.approx(usual | {name: 2 * usual[name]})
    for name in ("depth", "guide", "clearing", "stray"):
        dearer = losses_with(demo_scene, **{name: 2 * defaults[name]})
        assert dearer["ending"] > usual["ending"] and dearer | {"ending": usual["ending"]} == pytest.approx(usual)


def test_masked_pixels_ask_for_no_surface(demo_scene):
    config = config_for(demo_scene, None, 1, rays=256, backend="torch", **TINY)
    pipeline = config.pipeline.setup(device="cpu")
    rays, batch = pipeline.datamanager.next_train(0)
    outputs = pipeline.model(rays)
    seen, masked = (pipeline.model.get_loss_dict(outputs, batch | {"counts": k * batch["counts"]}) for k in (1, 0))
    for name in ("ending", "static_colour"):
        assert masked[name] == 0 < seen[name]


@pytest.mark.parametrize("role", ["response", "background", "ground", "occluders", "recognition"])
def test_a_part_that_is_off_takes_its_parameters_and_terms_with_it(demo_scene, tmp_path, role):
    config = config_for(demo_scene, tmp_path, 3, rays=64, backend="torch", **TINY)
    kind = getattr(parts, role.title())
    setattr(config.pipeline.model.parts, role, "off")
    run = open_run(train(config))
    assert not any(isinstance(part, kind) for part in run.model.parts())
    assert read_config(run.run / "config.yml").pipeline.model.use_transient
    assert ("matte" in run.training_record().history[0]) == (role != "occluders")
    assert run.render_photo(0, normals=True)["rgb"].isfinite().all()


def test_every_parameter_is_in_exactly_one_group(demo_scene):
    model = config_for(demo_scene, None, 1, **TINY).pipeline.setup(device="cpu").model
    grouped = [id(value) for group in model.get_param_groups().values() for value in group]
    assert sorted(grouped) == sorted(id(value) for value in model.parameters() if value.numel() and value.requires_grad)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--pipeline.model.parts.field", "off"), "cannot be imported"),
        (("--pipeline.model.parts.ground", "nerfw_ns.fields.sky:Sky"), "must be a subclass of .*Ground"),
        (("--pipeline.model.loss-coefficients.rgb-loss-fine", 0), "has no effect here"),
    ],
)
def test_a_part_or_weight_that_cannot_act_is_refused(tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        ns_train("nerfw", "--data", SCENE, "--output-dir", tmp_path, *flags)


class Watcher(parts.Response):
    def __init__(self, config, scene):
        super().__init__()

    def forward(self, rgb, opacity, look, pixels):
        return rgb

    def before_training(self, run):
        run.say(f"watching {len(run.photos)} photos for {run.steps} steps")

    def after_step(self, run):
        run.say(f"at {run.progress}, {run.render(0, 8)['rgb'].shape[:2] == run.pixels(0, 8).shape[:2]}")
        raise ValueError("a slip")


def test_any_part_is_called_before_training_and_after_each_step(tmp_path, capsys):
    config = config_for(SCENE, tmp_path, 2, rays=16, backend="torch", **TINY)
    config.pipeline.model.parts.response = "test_parts:Watcher"
    train(config)
    said, warned = capsys.readouterr()
    lines = [line for line in said.splitlines() if line.startswith(("watching", "at "))]
    assert lines == ["watching 10 photos for 2 steps", "at 0.0, True", "at 0.5, True"]
    assert warned.count("Watcher.after_step failed, and training goes on: a slip") == 1


def test_refinement_mends_rough_poses_and_the_scores_say_so(tmp_path):
    boxes = [Box((-9, 3, -9), (9, 4, 9), STONE, 60), Box((-0.5, 1, -0.5), (0.5, 2, 0.5), STONE, 20)]
    photograph(tmp_path / "scene", boxes, [(x, -1, np.sin(9 * x)) for x in np.linspace(-2, 2, 20)], [(0, 2, 0)] * 20)
    for name in ("04.png", "06.png", "12.png"):  # The second is held out. Each now looks 0.7 pixels aside.
        photo = Image.open(tmp_path / "scene/images" / name)
        photo.rotate(0, Image.Resampling.BICUBIC, translate=(0.7, 0), fillcolor=(140, 115, 90)).save(photo.filename)
    config = config_for(tmp_path / "scene", tmp_path, 500, log2_entries=15, proposal_resolution=48)
    config.pipeline.model.parts.poses = "nerfw_ns.fields.poses:RigidPoses"
    run = open_run(train(config))

    def sideways(name):
        """How far the correction moves the photo's middle ray where it meets the scene, in pixels."""
        photo = run.scene.names.index(name)
        camera = run.scene.camera(photo)
        ray = camera.generate_rays(0, coords=torch.tensor([[24.0, 32.0]]))
        marched = run.model.march_rays(ray, photo)
        moved = marched["origins"] + (marched["directions"] - ray.directions) * marched["depth"] - ray.origins
        return float(moved @ camera.camera_to_worlds[0, :, 0] / marched["depth"] * camera.fx)

    mended = [sideways(name) for name in ("04.png", "06.png", "12.png")]  # Each varies by 0.1 with seed and processor.
    assert max(mended) < -0.2 and np.mean(mended) < -0.4 and abs(sideways("09.png")) < 0.2
    run.get_average_eval_image_metrics()
    assert "test pose aligned" in (run.run / "scores.json").read_text()


def test_a_photos_clouds_come_with_its_look_and_with_no_other(demo_run):
    model = open_run(demo_run).model
    model.background.grids.data.zero_()
    rays = model.scene.camera(0).generate_rays(0, keep_shape=True)
    looks = (model.looks.of(0), model.looks.of(1), torch.lerp(model.looks.of(0), model.looks.of(1), 0.5))
    clear = [model.render(rays, look) for look in looks]
    model.background.grids.data[:, 0] = -1
    darkening = [before["rgb"] - model.render(rays, look)["rgb"] for before, look in zip(clear, looks, strict=True)]
    assert darkening[0][0].mean() > 0.15 and darkening[0][clear[0]["accumulation"][..., 0] > 0.99].abs().max() < 0.01
    assert not darkening[1].any() and darkening[2].abs().max() < 1e-3


def test_every_photo_keeps_cells_of_its_own_however_many_there_are():
    def cells(photos):
        with torch.device("meta"):
            return TransientField(NerfwModelConfig(), SimpleNamespace(train_names=range(photos))).fine[0].numel()

    assert cells(400) == 4 * cells(100) and cells(8000) == 2 * cells(4000) >= 8000 * 32**2


def test_more_time_brings_a_larger_table_for_photos_of_the_same_size(tmp_path):
    sizes = []
    for minutes in (3, 60):
        config = config_for(SCENE, tmp_path / str(minutes), 1)
        config.max_minutes = minutes
        config.save_config()
        sizes.append((config.pipeline.datamanager.dataparser.max_side, config.pipeline.model.log2_entries))
    assert sizes == [(1600, 18), (1600, 20)]
