"""Thin things that the render misses are found by triangulation, and planted in the field."""

import numpy as np
import torch
from box_scenes import FOCAL, HEIGHT, STONE, WIDTH, Box, grid, trace
from tiny_runs import SCENE
from training import config_for

from nerfw_ns.capture.lenses import Lens
from nerfw_ns.capture.reconstruction import View
from nerfw_ns.fields.thin import Comparison, Seeds, find_thin_things

WALL, DARK = Box((-40, 8, -40), (40, 9, 40), STONE), (0.05, 0.08, 0.05)
FACING = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


def comparisons(post_at, usable=True):
    """Eight photos of a wall, before which stands a post that the render lacks."""
    found = []
    for number, x in enumerate(np.linspace(-1.2, 1.2, 8)):
        origin, (across, deep) = np.array([x, 0, 0]), post_at(number)
        post = Box((across - 0.05, deep, -0.5), (across + 0.05, deep + 0.1, 0.5), DARK)
        _, depth, hits = trace([WALL], origin, FACING, grid(1))
        photo = np.where(trace([post, WALL], origin, FACING, grid(1))[0][:, None] == 0, DARK, STONE(hits))
        pose = np.column_stack([FACING.T * (1, -1, -1), origin])
        view = View("", Lens(WIDTH, HEIGHT, FOCAL, FOCAL, WIDTH / 2, HEIGHT / 2), pose)
        layers = ((hits - origin) / depth[:, None], photo, STONE(hits), depth)
        layers = [torch.tensor(layer).float().view(HEIGHT, WIDTH, -1) for layer in layers]
        found.append(Comparison(view, *layers, torch.full((HEIGHT, WIDTH, 1), usable)))
    return found


def test_a_post_is_found_where_it_stands():
    seeds = find_thin_things(comparisons(lambda photo: (0.2, 3)))
    assert len(seeds.points) > 100 and (seeds.points[:, :2] - torch.tensor([0.2, 3.05])).abs().max() < 0.25
    assert seeds.points[:, 2].std() > 0.15 and (seeds.colours - torch.tensor(DARK)).abs().max() < 0.01


def test_what_moves_or_is_recognised_as_a_passer_by_is_not():
    assert not len(find_thin_things(comparisons(lambda photo: (np.sin(photo**2), 3))).points)
    assert not len(find_thin_things(comparisons(lambda photo: (0.2, 3), usable=False)).points)


def test_a_planted_post_stops_the_rays_that_meet_it_and_no_others():
    torch.manual_seed(0)
    model = (
        config_for(SCENE, None, 1, log2_entries=16, finest_resolution=1024).pipeline.setup(device="cpu").model.eval()
    )
    field, towards = model.field, torch.tensor([[0.0, 1, 0]]).expand(200, -1)
    field.geometry.density_bias.data.fill_(-8)
    field.proposal.data.fill_(model.config.proposal_floor)
    points = field.centre + field.radius * torch.linspace(-0.2, 0.2, 200)[:, None] * torch.tensor([0, 0, 1])

    def opacity(aside):
        origins, ones = points + field.radius * torch.tensor([aside, -0.5, 0]), torch.ones(200)
        with torch.no_grad():
            return field.trace(
                model._aim(origins, towards, 0 * ones, field.radius * ones, None, False), model.kernels(), None
            )

    assert opacity(0).opacity.max() < 0.01
    field.plant(Seeds(points, towards, torch.full((200, 3), 0.5), field.radius.expand(200) * 0.004), model.kernels())
    assert opacity(0).opacity.mean() > 0.7 and opacity(0.1).opacity.mean() < 0.02
