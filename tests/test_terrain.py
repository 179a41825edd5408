"""The ground's height, from points on it and cameras above it."""

import pytest
import torch
import torch.nn.functional as F

from nerfw_ns.fields.ground import NO_HIT
from nerfw_ns.fields.terrain import fit_terrain

EYE = 0.05
SHAPES = {
    "level": lambda x, y: 0 * x,
    "slope": lambda x, y: 0.2 * y,
    "terraces": lambda x, y: 2 * EYE * (8 * y).sigmoid(),
}


def walked(height):
    """Cameras over a square, and points on its ground, of which a few lie on a table."""
    torch.manual_seed(0)
    places = 2 * torch.rand(200, 2) - 1
    below = torch.cat([places, height(*places.T)[:, None]], -1)
    points, cameras = below[:80].clone(), below[80:] + torch.tensor([0, 0, EYE]) * (1 + 0.1 * torch.randn(120, 1))
    points[:6, 2] += 0.6 * EYE
    return points, cameras[torch.cdist(points, cameras).argmin(-1)], cameras


@pytest.mark.parametrize("shape", SHAPES)
def test_rays_come_down_on_the_ground(shape):
    height = SHAPES[shape]
    terrain, origin = fit_terrain(*walked(height)), torch.tensor([0.0, -0.6, height(*torch.tensor([0, -0.6])) + EYE])
    places = 0.5 * torch.rand(300, 2) + torch.tensor([-0.25, -0.55])
    offsets = torch.cat([places, height(*places.T)[:, None]], -1) - origin
    misses = terrain.distances(origin, F.normalize(offsets, dim=-1)) / offsets.norm(dim=-1) - 1
    assert misses.abs().median() < 0.05 and misses.abs().quantile(0.9) < 0.12


def test_there_is_no_ground_above_the_horizon_far_from_all_evidence_or_without_points():
    points, seen_from, cameras = walked(SHAPES["level"])
    directions = F.normalize(torch.tensor([[1, 0, -0.2], [1, 0, 0.2], [1, 0, -EYE / 4]]), dim=-1)
    distances = fit_terrain(points, seen_from, cameras).distances(torch.tensor([0, 0, EYE]), directions)
    assert (distances == NO_HIT).tolist() == [False, True, True]
    assert fit_terrain(points[:5], seen_from[:5], cameras) is None and fit_terrain(seen_from, points, cameras) is None
