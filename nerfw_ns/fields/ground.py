"""The plane on which the photographers stand. Paving that is seen at a grazing angle would turn into fog without it.

`data/ground.py` finds the plane, and stores it with the scene.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from nerfw_ns.fields.losses import ramp
from nerfw_ns.fields.parts import Batch, Ground, Rays, Step, Terms
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.spacing import dot, to_grid
from nerfw_ns.scene import Scene
from nerfw_ns.settings import SIZE, Positive, Range, Share, Weight

NO_HIT = 1e6
PLAN_CELLS = 96
"""Across the plan of what stands on the ground, which covers all of contracted space."""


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
    ground_standing_height: Share = 0.01
    """A sparse point this far above the plane, in scene space, belongs to something that stands on it."""
    ground_standing_points: Annotated[int, Range(1)] = 3
    """Ground is built on if so many such points lie within two cells of the plan. Fewer are strays."""
    ground_clearing_from: Share = 0.25
    """The open-ground term starts to rise after this share of the run, because a pole is fog at first."""
    ground_clearing_ramp: Positive = 0.25
    """It then rises to its full weight over this share."""
    ground_clearing_floor: Share = 0.1
    """Before that, it has this share of its weight."""
    ground_crowd_cost: Share = 0.55
    """In a crowded place, the cost of a solid thing on open ground, against that of as much fog. Elsewhere it is free:
    steady pressure wears a real pole away, as a colour that changes with the view can fake it on the wall behind."""


@dataclass
class GroundWeights:
    open_ground: Weight = 0.002
    """Penalty on density before the landmark where no sparse point says that anything stands."""


class GroundPlane(Ground):
    """The plane, with a plan of where nothing stands on it. A building leaves sparse points; a passer-by does not."""

    plane: Tensor
    vacant: Bool[Tensor, " cell"]

    def __init__(self, config: Any, scene: Scene) -> None:
        super().__init__()
        assert scene.ground is not None
        self.config = config
        self.camera_height = float(_heights(scene.ground, _camera_places(scene)).median())
        self.register_buffer("plane", scene.ground, persistent=False)
        standing = scene.points[_heights(scene.ground, scene.points) > config.ground_standing_height]
        counts = torch.bincount(_plan_cell(standing), minlength=PLAN_CELLS**2).view(1, PLAN_CELLS, PLAN_CELLS)
        nearby = F.avg_pool2d(counts.float(), 5, stride=1, padding=2, divisor_override=1)
        self.register_buffer("vacant", nearby.flatten() < config.ground_standing_points, persistent=False)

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

    def terms(self, step: Step, batch: Batch) -> Terms:
        return {"open_ground": _open_ground(self.config, self.config.loss, step, vacant=self.vacant)}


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


@fused
def _open_ground(settings: GroundSettings, loss: GroundWeights, step: Step, *, vacant: Tensor) -> Float[Tensor, ""]:
    """The opacity o that rays gather over vacant ground before they pass the subject costs o (1 − o), as fog."""
    rays, distances = step.rays, step.hits.samples.distances
    points = torch.addcmul(rays.origins[:, None], rays.directions[:, None], distances[..., None])
    in_the_open = vacant[_plan_cell(points)] & (distances < -dot(rays.origins, rays.directions)[:, None])
    opacity = (step.hits.weights * in_the_open).sum(-1)
    solid_cost = 0.0 if step.crowding is None else settings.ground_crowd_cost * step.crowding
    strength = ramp(step.progress, settings.ground_clearing_from, settings.ground_clearing_ramp)
    strength = strength.clamp(min=settings.ground_clearing_floor)
    return loss.open_ground * strength * (opacity * (1 - (1 - solid_cost) * opacity)).mean()


def _camera_places(scene: Scene) -> Float[Tensor, "photo 3"]:
    return scene.cameras.camera_to_worlds[: len(scene.train_names), :, 3]


def _heights(plane: Float[Tensor, " 4"], points: Float[Tensor, "point 3"]) -> Float[Tensor, " point"]:
    return points @ plane[:3] + plane[3]


def _plan_cell(points: Float[Tensor, "*batch 3"]) -> Int64[Tensor, "*batch"]:
    positions = to_grid(points, 2)
    x, y = ((positions[..., axis] * PLAN_CELLS).long().clamp(0, PLAN_CELLS - 1) for axis in (0, 1))
    return y * PLAN_CELLS + x
