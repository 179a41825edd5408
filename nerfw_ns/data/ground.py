"""Where the ground is. Paving gives few sparse points, but the photographers all stand on it."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor


@dataclass(frozen=True)
class GroundRule:
    """When a scene has a ground plane. Lengths are in scene space."""

    min_cameras: int = 8
    min_points: int = 100
    landmark_radius: float = 1.5
    """It takes so many cameras, and so many sparse points within this distance of the centre."""
    max_slope: float = 0.08
    """A steeper plane is a hillside, whose steps and terraces it would hide."""
    points_per_stray: int = 250
    """The landmark's foot is its lowest point, but for one in so many."""
    min_height_in_scatters: float = 3
    """The cameras' height above the foot must be this many times their scatter about their own plane."""
    paving_radius: float = 4
    paving_band: float = 1 / 3
    """Points may be paving if they lie within this radius, and this near the plane, in heights of the cameras."""
    min_paving_points: int = 50
    paving_tolerance: float = 1 / 40
    min_paving_share: float = 0.4
    min_paving_cosine: float = 0.995
    """The plane snaps to them if there are enough, and this share lie within the tolerance of a plane of like slope."""


RULE = GroundRule()


def find_ground(points: Float[Tensor, "point 3"], cameras: Float[Tensor, "camera 3"]) -> Float[Tensor, " 4"] | None:
    """The cameras' plane, lowered to the foot of the landmark, as (n, d) with n · x + d the height above it.

    None unless the cameras do lie in a nearly level plane, closely compared with their height above the ground.
    """
    landmark = points[points.norm(dim=-1) < RULE.landmark_radius]
    if len(cameras) < RULE.min_cameras or len(landmark) < RULE.min_points:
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
    if torch.hypot(slope_x, slope_y) > RULE.max_slope:
        return None
    normal = torch.nn.functional.normalize(torch.stack([-slope_x, -slope_y, torch.tensor(1.0)]), dim=0)
    offset = -(normal @ middle + normal[2] * lift)
    eye_height = -(landmark @ normal + offset).kthvalue(max(1, len(landmark) // RULE.points_per_stray)).values
    if eye_height < RULE.min_height_in_scatters * misses.median() + 1e-3:
        return None
    return _snap_to_paving(torch.cat([normal, (offset + eye_height)[None]]), points, eye_height)


def _snap_to_paving(guess: Float[Tensor, " 4"], points: Float[Tensor, "point 3"], eye_height: Tensor) -> Tensor:
    """If most points near the guess lie in one plane, that is the ground. The feet of walls do not: they rise."""
    in_band = (points @ guess[:3] + guess[3]).abs() < RULE.paving_band * eye_height
    near = points[in_band & (points.norm(dim=-1) < RULE.paving_radius)]
    if len(near) < RULE.min_paving_points:
        return guess
    near = near[:: 1 + len(near) // 4000]
    a, b, c = near[torch.randint(len(near), (3, 256), generator=torch.Generator().manual_seed(0))]
    normals = torch.nn.functional.normalize(torch.linalg.cross(b - a, c - a), dim=-1)
    normals = normals * (normals @ guess[:3]).sign()[:, None]
    offsets = -(normals * a).sum(-1)
    support = ((near @ normals.T + offsets).abs() < RULE.paving_tolerance * eye_height).float().mean(0)
    share, best = (support * (normals @ guess[:3] > RULE.min_paving_cosine)).max(0)
    return torch.cat([normals[best], offsets[best, None]]) if share > RULE.min_paving_share else guess
