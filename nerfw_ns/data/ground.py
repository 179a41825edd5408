"""Where the ground is. Paving gives few sparse points, but the photographers all stand on it."""

import torch
from jaxtyping import Float
from torch import Tensor

MIN_CAMERAS = 8
MAX_SLOPE = 0.25


def find_ground(points: Float[Tensor, "point 3"], cameras: Float[Tensor, "camera 3"]) -> Float[Tensor, " 4"] | None:
    """The cameras' plane, lowered to the foot of the landmark, as (n, d) with n · x + d the height above it.

    None unless the cameras do lie in a gently sloping plane, closely compared with their height above the ground.
    """
    points = points[points.norm(dim=-1) < 1.5]
    if len(cameras) < MIN_CAMERAS or len(points) < 100:
        return None
    middle = cameras.median(0).values
    across, heights = cameras[:, :2] - middle[:2], cameras[:, 2] - middle[2]
    design = torch.cat([across, torch.ones(len(cameras), 1)], -1)
    # Least absolute deviations, leaning to level where the cameras stand in a line.
    level = torch.diag(torch.tensor([0.003, 0.003, 0.0]))
    weights = torch.ones(len(cameras))
    for _ in range(30):
        weighted = design.T * (weights / weights.sum())
        slope_x, slope_y, lift = fit = torch.linalg.solve(weighted @ design + level, weighted @ heights)
        misses = (design @ fit - heights).abs()
        weights = 1 / misses.clamp(min=1e-3)
    if torch.hypot(slope_x, slope_y) > MAX_SLOPE:
        return None
    normal = torch.nn.functional.normalize(torch.stack([-slope_x, -slope_y, torch.tensor(1.0)]), dim=0)
    offset = -(normal @ middle + normal[2] * lift)
    eye_height = -(points @ normal + offset).kthvalue(max(1, len(points) // 250)).values
    if eye_height < 3 * misses.median() + 1e-3:
        return None
    return torch.cat([normal, (offset + eye_height)[None]])
