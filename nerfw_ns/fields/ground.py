"""The plane on which the photographers stand. Paving that is seen at a grazing angle would turn into fog without it.

Paving gives few sparse points, so `find_ground` starts from the cameras. The plane is stored with the scene.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.fields.parts import Ground, Rays
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.spacing import dot
from nerfw_ns.scene import Scene
from nerfw_ns.settings import SIZE, Positive, Range

NO_HIT = 1e6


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


@dataclass
class GroundSettings:
    ground_max_grazing: Annotated[float, Range(0.0, 1e6), SIZE] = 0.2
    """The plane is used if the cameras' height over their distance from the subject is below this. From higher up the
    field places a floor better than a plane does."""
    ground_blur: Annotated[float, Range(0.0, 100.0)] = 1.0
    """How far its texture is smeared at first, in heights of the cameras. Until the occluders are found, ground that a
    single photo sees would otherwise learn that photo's people."""
    ground_blur_until: Positive = 0.6
    """The blur goes over this share of the run."""


def find_ground(points: Float[Tensor, "point 3"], cameras: Float[Tensor, "camera 3"]) -> Float[Tensor, " 4"] | None:
    """The cameras' plane, lowered to the foot of the landmark, as (n, d) with n · x + d the height above it.

    None unless the cameras do lie in a nearly level plane, closely compared with their height above the ground.
    """
    rule = GroundRule()
    landmark = points[points.norm(dim=-1) < rule.landmark_radius]
    if len(cameras) < rule.min_cameras or len(landmark) < rule.min_points:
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
    if torch.hypot(slope_x, slope_y) > rule.max_slope:
        return None
    normal = F.normalize(torch.stack([-slope_x, -slope_y, torch.tensor(1.0)]), dim=0)
    offset = -(normal @ middle + normal[2] * lift)
    eye_height = -(landmark @ normal + offset).kthvalue(max(1, len(landmark) // rule.points_per_stray)).values
    if eye_height < rule.min_height_in_scatters * misses.median() + 1e-3:
        return None
    return _snap_to_paving(torch.cat([normal, (offset + eye_height)[None]]), points, eye_height)


def _snap_to_paving(guess: Float[Tensor, " 4"], points: Float[Tensor, "point 3"], eye_height: Tensor) -> Tensor:
    """If most points near the guess lie in one plane, that is the ground. The feet of walls do not: they rise."""
    rule = GroundRule()
    in_band = _heights(guess, points).abs() < rule.paving_band * eye_height
    near = points[in_band & (points.norm(dim=-1) < rule.paving_radius)]
    if len(near) < rule.min_paving_points:
        return guess
    near = near[:: 1 + len(near) // 4000]
    a, b, c = near[torch.randint(len(near), (3, 256), generator=torch.Generator().manual_seed(0))]
    normals = F.normalize(torch.linalg.cross(b - a, c - a), dim=-1)
    normals = normals * (normals @ guess[:3]).sign()[:, None]
    offsets = -(normals * a).sum(-1)
    support = ((near @ normals.T + offsets).abs() < rule.paving_tolerance * eye_height).float().mean(0)
    share, best = (support * (normals @ guess[:3] > rule.min_paving_cosine)).max(0)
    return torch.cat([normals[best], offsets[best, None]]) if share > rule.min_paving_share else guess


class GroundPlane(Ground):
    plane: Tensor

    def __init__(self, config: Any, scene: Scene) -> None:
        super().__init__()
        assert scene.ground is not None
        self.config = config
        self.camera_height = float(_heights(scene.ground, _camera_places(scene)).median())
        self.register_buffer("plane", scene.ground, persistent=False)

    @classmethod
    def build(cls, config: Any, scene: Scene) -> Ground | None:
        if scene.ground is None:
            return None
        cameras = _camera_places(scene)
        grazing = (_heights(scene.ground, cameras) / cameras[:, :2].norm(dim=-1)).median()
        return cls(config, scene) if grazing < config.ground_max_grazing else None

    def land(self, rays: Rays, progress: Tensor | None) -> Rays:
        noise = None if progress is None else torch.randn_like(rays.origins[:, :2])
        far, grounded, landings = _land(self.config, rays, noise, self.camera_height, progress, plane=self.plane)
        return rays._replace(far=far, grounded=grounded, landings=landings)

    def normals(self, points: Tensor, normals: Tensor) -> Tensor:
        return torch.where((_heights(self.plane, points).abs() < 1e-4)[:, None], self.plane[:3], normals)


def distance_to_plane(
    plane: Float[Tensor, " 4"], origins: Float[Tensor, "ray 3"], directions: Float[Tensor, "ray 3"]
) -> Float[Tensor, " ray"]:
    """The distance at which a ray comes down on the plane n · x + d = 0, or `NO_HIT`."""
    height, descent = dot(origins, plane[:3]) + plane[3], -dot(directions, plane[:3])
    return torch.where((height > 0) & (descent > 1e-4), height / descent.clamp(min=1e-4), NO_HIT)


@fused
def _land(
    settings: GroundSettings, rays: Rays, noise: Tensor | None, camera_height: float, progress: Any, *, plane: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    floor = distance_to_plane(plane, rays.origins, rays.directions)
    grounded = (rays.near < floor) & (floor < rays.far)
    far = torch.where(grounded, floor, rays.far)
    landings = rays.origins + rays.directions * far[:, None]
    if noise is not None:
        blur = settings.ground_blur * camera_height * (1 - progress / settings.ground_blur_until).clamp(min=0)
        landings = torch.cat([landings[:, :2] + blur * noise, landings[:, 2:]], -1)
    return far, grounded, landings


def _camera_places(scene: Scene) -> Float[Tensor, "photo 3"]:
    return scene.cameras.camera_to_worlds[: len(scene.train_names), :, 3]


def _heights(plane: Float[Tensor, " 4"], points: Float[Tensor, "point 3"]) -> Float[Tensor, " point"]:
    return points @ plane[:3] + plane[3]
