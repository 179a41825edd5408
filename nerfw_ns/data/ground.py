"""Where the ground is. Paving gives few sparse points, but the photographers all stand on it."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

MIN_CAMERAS = 8
MAX_SLOPE = 0.08
"""A steeper plane is a hillside, whose steps and terraces it would hide."""


class Ground(NamedTuple):
    plane: Float[Tensor, " 4"]
    """(n, d), with n · x + d the height above it."""
    blur: float
    """A plane that no points confirm is too inexact to hold fine texture, and would hold flattened people instead."""


def find_ground(points: Float[Tensor, "point 3"], cameras: Float[Tensor, "camera 3"]) -> Ground | None:
    """The cameras' plane, lowered to the foot of the landmark.

    None unless the cameras do lie in a nearly level plane, closely compared with their height above the ground.
    """
    landmark = points[points.norm(dim=-1) < 1.5]
    if len(cameras) < MIN_CAMERAS or len(landmark) < 100:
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
    eye_height = -(landmark @ normal + offset).kthvalue(max(1, len(landmark) // 250)).values
    if eye_height < 3 * misses.median() + 1e-3:
        return None
    return _snap_to_paving(torch.cat([normal, (offset + eye_height)[None]]), points, eye_height)


def _snap_to_paving(guess: Float[Tensor, " 4"], points: Float[Tensor, "point 3"], eye_height: Tensor) -> Ground:
    """If most points near the guess lie in one plane, that is the ground. The feet of walls do not: they rise."""
    near = points[((points @ guess[:3] + guess[3]).abs() < eye_height / 3) & (points.norm(dim=-1) < 4)]
    unconfirmed = Ground(guess, 0.7 * float(eye_height))
    if len(near) < 50:
        return unconfirmed
    near = near[:: 1 + len(near) // 4000]
    a, b, c = near[torch.randint(len(near), (3, 256), generator=torch.Generator().manual_seed(0))]
    normals = torch.nn.functional.normalize(torch.linalg.cross(b - a, c - a), dim=-1)
    normals = normals * (normals @ guess[:3]).sign()[:, None]
    offsets = -(normals * a).sum(-1)
    support = ((near @ normals.T + offsets).abs() < eye_height / 40).float().mean(0) * (normals @ guess[:3] > 0.995)
    best = support.argmax()
    return Ground(torch.cat([normals[best], offsets[best, None]]), 0.0) if support[best] > 0.4 else unconfirmed
