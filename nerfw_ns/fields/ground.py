"""The plane on which the photographers stand. Paving that is seen at a grazing angle would turn into fog without it."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from nerfw_ns.fields.occluders import _covered, _crowded
from nerfw_ns.fields.parts import Batch, Ground, Rays, Step, Terms
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.spacing import dot, to_grid
from nerfw_ns.scene import Scene
from nerfw_ns.settings import Weight

NO_HIT = 1e6
CELLS = 96
MARGIN = 2
"""Cells around a sparse point that count as built on."""
MIN_POINTS = 3
"""Fewer than this within the margin are strays."""
_BLUR = 1.0
"""At the start, in heights of the cameras."""
_GRAZING = 0.2
"""The cameras' height over their distance from the subject."""


@dataclass
class _GroundWeights:
    open_ground: Weight = 0.002
    """Penalty on density before the landmark where no sparse point says that anything stands."""


def distance_to_plane(
    plane: Float[Tensor, " 4"], origins: Float[Tensor, "ray 3"], directions: Float[Tensor, "ray 3"]
) -> Float[Tensor, " ray"]:
    """The distance at which a ray comes down on the plane n · x + d = 0, or `NO_HIT`."""
    height, descent = dot(origins, plane[:3]) + plane[3], -dot(directions, plane[:3])
    return torch.where((height > 0) & (descent > 1e-4), height / descent.clamp(min=1e-4), NO_HIT)


class OpenGround(Ground):
    """The plane, with a plan of where nothing stands on it. A building leaves sparse points; a passer-by does not."""

    _BLURRED: ClassVar[float | None] = None
    """The share of the run over which the blur of its texture goes, if it does."""
    plane: Tensor
    vacant: Tensor

    def __init__(self, points: Float[Tensor, "point 3"], ground: Float[Tensor, " 4"], extent: float) -> None:
        super().__init__()
        self.blur, self.loss = 0.0, _GroundWeights()
        self.register_buffer("plane", ground, persistent=False)
        standing = points[points @ ground[:3] + ground[3] > 0.01]
        counts = torch.bincount(_cell(to_grid(standing, extent)), minlength=CELLS**2).view(1, CELLS, CELLS).float()
        nearby = F.avg_pool2d(counts, 2 * MARGIN + 1, stride=1, padding=MARGIN, divisor_override=1)
        self.register_buffer("vacant", nearby.flatten() < MIN_POINTS, persistent=False)

    @classmethod
    def build(cls, config: Any, scene: Scene) -> Ground | None:
        if scene.ground is None:
            return None
        part = cls(scene.points, scene.ground, 2.0)
        part.blur, part.loss = scene.ground_blur, config.loss
        return part

    def land(self, rays: Rays, progress: Tensor | None) -> Rays:
        blurred = progress is not None and self.blur
        noise = torch.randn_like(rays.origins[:, :2]) if blurred else None
        far, grounded, landings = _land(rays, noise, float(self.blur), progress, self._BLURRED, plane=self.plane)
        return rays._replace(far=far, grounded=grounded, landings=landings)

    def normals(self, points: Tensor, normals: Tensor) -> Tensor:
        return torch.where(((points @ self.plane[:3] + self.plane[3]).abs() < 1e-4)[:, None], self.plane[:3], normals)

    def terms(self, step: Step, batch: Batch) -> Terms:
        samples = step.hits.samples
        in_the_open = self(samples.positions) & (samples.distances < step.hits.course.closest[:, None])
        return {"open_ground": self.loss.open_ground * (step.hits.weights * in_the_open).sum(-1).mean()}

    def forward(self, positions: Float[Tensor, "*batch 3"]) -> Bool[Tensor, "*batch"]:
        """Whether grid positions lie over open ground."""
        return self.vacant[_cell(positions)]


class Paving(OpenGround):
    """The plane, only where the photos see the ground at so low an angle that the field could not place it itself.

    Whatever the photos agree on may stand on it. Its texture is blurred only at first, until the occluders are found:
    ground that a single photo sees would otherwise learn that photo's people.
    """

    _BLURRED = 0.6

    @classmethod
    def build(cls, config: Any, scene: Scene) -> Ground | None:
        if scene.ground is None:
            return None
        cameras = scene.cameras.camera_to_worlds[: len(scene.train_names), :, 3]
        heights = cameras @ scene.ground[:3] + scene.ground[3]
        if (heights / cameras[:, :2].norm(dim=-1)).median() >= _GRAZING:
            return None
        return super().build(config, replace(scene, ground_blur=_BLUR * float(heights.median())))

    def terms(self, step: Step, batch: Batch) -> Terms:
        covered = None if step.occlusion is None else _covered(step, batch)
        return {"open_ground": _in_the_open(step, float(self.loss.open_ground), covered, vacant=self.vacant)}


@fused
def _land(
    rays: Rays, noise: Tensor | None, blur: float, progress: Any, blurred: float | None, *, plane: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    floor = distance_to_plane(plane, rays.origins, rays.directions)
    grounded = (rays.near < floor) & (floor < rays.far)
    far = torch.where(grounded, floor, rays.far)
    landings = rays.origins + rays.directions * far[:, None]
    if noise is not None:
        spread = blur if blurred is None else blur * (1 - progress / blurred).clamp(min=0)
        landings = torch.cat([landings[:, :2] + spread * noise, landings[:, 2:]], -1)
    return far, grounded, landings


@fused
def _in_the_open(step: Step, weight: float, covered: Tensor | None, *, vacant: Tensor) -> Float[Tensor, ""]:
    """Fog always costs. What is opaque is pressed only in a crowded place, where it may be the crowd.

    Steady pressure wears a real pole away, as a colour that changes with the view can fake it on the wall behind.
    """
    rays, distances = step.rays, step.hits.samples.distances
    points = torch.addcmul(rays.origins[:, None], rays.directions[:, None], distances[..., None])
    in_the_open = vacant[_cell(to_grid(points, 2))] & (distances < -dot(rays.origins, rays.directions)[:, None])
    stopped = (step.hits.weights * in_the_open).sum(-1)
    relief = 1.0 if covered is None else 1 - 0.55 * _crowded(covered)
    strength = ((step.progress - 0.25) / 0.25).clamp(0.1, 1)  # A pole is fog at first.
    return weight * strength * (stopped * (1 - relief * stopped)).mean()


def _cell(positions: Float[Tensor, "*batch 3"]) -> Tensor:
    x, y = ((positions[..., axis] * CELLS).long().clamp(0, CELLS - 1) for axis in (0, 1))
    return y * CELLS + x
