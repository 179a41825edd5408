"""The height of the ground, on slopes and steps too, from the few sparse points on it and from the cameras above it.

It is a Gaussian process over the plan. A camera says that the ground lies one unknown eye height below it. Lengths in
`TerrainRule` are in eye heights.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.fields.ground import NO_HIT
from nerfw_ns.kernels.spacing import to_grid

_CELLS, _MOST_SAMPLES, _ROUNDS, _STEPS = 128, 400, 6, 48


@dataclass(frozen=True)
class TerrainRule:
    fewest_points: int = 12
    swells: tuple[tuple[float, float], ...] = ((4, 0.1), (15, 0.4), (100, 10))
    """The width and the height of each scale of the ground's rise and fall."""
    point_noise: float = 0.06
    camera_noise: float = 0.15
    eye_noise: float = 0.3
    """Of the first guess at the eye height."""
    most_doubt: float = 0.2
    """The ground is unknown where its height has a larger standard deviation."""


RULE = TerrainRule()


class Terrain(NamedTuple):
    plan: Float[Tensor, "2 y x"]
    """Over the plan of contracted space: the ground's z, and its standard deviation in eye heights."""
    eye_height: float

    def distances(self, origin: Float[Tensor, " 3"], directions: Float[Tensor, "ray 3"]) -> Float[Tensor, " ray"]:
        """At which rays first come down on it, or `NO_HIT` if they never do or do so where it is unknown."""
        along = self.eye_height * torch.logspace(-0.5, 2.2, _STEPS)
        points = origin + directions[:, None] * along[:, None]
        places = 2 * to_grid(points[..., :2], 2) - 1
        height, doubt = F.grid_sample(self.plan[None], places[None], padding_mode="border", align_corners=True)[0]
        above, rays = points[..., 2] - height, torch.arange(len(directions))
        after = (above < 0).byte().argmax(-1)
        share = above[rays, after - 1] / (above[rays, after - 1] - above[rays, after])
        known = (after > 0) & (doubt[rays, after - 1] < RULE.most_doubt)
        return torch.where(known, torch.lerp(along[after - 1], along[after], share), NO_HIT)


def fit_terrain(
    points: Float[Tensor, "point 3"], seen_from: Float[Tensor, "point 3"], cameras: Float[Tensor, "camera 3"]
) -> Terrain | None:
    """`points` were recognised as ground from the places `seen_from`. Some of them, or of the cameras, may be off."""
    if len(points) < RULE.fewest_points or (eye := float((seen_from - points)[:, 2].median())) <= 0:
        return None
    points, cameras = (some[:: -(-len(some) // _MOST_SAMPLES)].double() for some in (points, cameras))
    samples = torch.cat([points, cameras]) / eye
    is_camera = (torch.arange(len(samples)) >= len(points)).double()
    level = (samples[:, 2] - is_camera).median()
    heights = samples[:, 2] - is_camera - level
    noise = RULE.point_noise + (RULE.camera_noise - RULE.point_noise) * is_camera
    prior = _covariance(samples[:, :2], samples[:, :2]) + RULE.eye_noise**2 * is_camera.outer(is_camera)
    variances = noise**2
    for _ in range(_ROUNDS):  # Student's t, by what each sample misses when it is left out.
        inverse = torch.linalg.inv(prior + variances.diag())
        variances = (2 * noise**2 + (inverse @ heights / inverse.diagonal()) ** 2) / 3
    cells = torch.cartesian_prod(*[torch.linspace(-1.99, 1.99, _CELLS, dtype=torch.float64)] * 2).flip(-1)
    norm = cells.abs().amax(-1, keepdim=True).clamp(min=1)
    towards = _covariance(cells / norm / (2 - norm) / eye, samples[:, :2])
    doubt = sum(height**2 for _, height in RULE.swells) - (towards @ inverse * towards).sum(-1)
    plan = torch.stack([eye * (towards @ (inverse @ heights) + level), doubt.clamp(min=0).sqrt()])
    return Terrain(plan.float().view(2, _CELLS, _CELLS), eye)


def _covariance(these: Float[Tensor, "a 2"], those: Float[Tensor, "b 2"]) -> Float[Tensor, "a b"]:
    squared = torch.cdist(these, those).square()
    return torch.stack([height**2 * (squared / (-2 * width**2)).exp() for width, height in RULE.swells]).sum(0)
