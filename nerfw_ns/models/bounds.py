"""Near and far planes, from the data. One rule serves training photos and new views alike."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from nerfw_ns.fields.ground import NO_HIT, distance_to_plane
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.spacing import dot
from nerfw_ns.scene import Scene

POINTS, POINTS_PER_STRAY = 1024, 100
"""So many sparse points are looked at, and one in so many is taken for a stray."""
BEFORE_GROUND = 0.9
"""A ray starts at most this share of the way to the ground."""


class RayBounds(nn.Module):
    """Rays start part of the way from the camera to the nearest sparse points, or just before the ground.

    Nothing of the place can be nearer than that, but passers-by often are, and they would become floaters.
    """

    points: Tensor
    ground: Tensor | None
    photo_clearance: Tensor

    def __init__(self, scene: Scene, near_share: float, beyond: float) -> None:
        super().__init__()
        self.bounded, self.near_share, self.beyond = scene.bounded, near_share, beyond
        self.register_buffer("points", scene.points[:POINTS], persistent=False)
        self.register_buffer("ground", scene.ground, persistent=False)
        cameras = scene.cameras.camera_to_worlds[: len(scene.train_names), :, 3]
        self.register_buffer("photo_clearance", self.clearance(cameras), persistent=False)

    def clearance(self, origins: Float[Tensor, "origin 3"]) -> Float[Tensor, " origin"]:
        """The distance within which lie only stray sparse points."""
        if not len(self.points):
            return (origins.norm(dim=-1) - 1).clamp(min=0.1)
        return torch.cdist(origins, self.points).kthvalue(1 + len(self.points) // POINTS_PER_STRAY, dim=-1).values

    def forward(
        self, origins: Float[Tensor, "ray 3"], directions: Float[Tensor, "ray 3"], clearance: Float[Tensor, " #ray"]
    ) -> tuple[Float[Tensor, " ray"], Float[Tensor, " ray"]]:
        if self.bounded:
            return _through_the_cube(origins, directions)
        return _in_the_open(origins, directions, clearance, float(self.near_share), self.beyond, ground=self.ground)

    def far(self, origins: Float[Tensor, "ray 3"]) -> Float[Tensor, " ray"]:
        return _far(origins, self.beyond)


@fused
def _through_the_cube(origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
    inverse = 1 / torch.where(directions.abs() < 1e-9, 1e-9, directions)
    low, high = (-1 - origins) * inverse, (1 - origins) * inverse
    near = torch.minimum(low, high).amax(-1).clamp(0, 1e3)
    return near, torch.maximum(torch.maximum(low, high).amin(-1), near)


@fused
def _in_the_open(
    origins: Tensor, directions: Tensor, clearance: Tensor, near_share: float, beyond: float, *, ground: Tensor | None
) -> tuple[Tensor, Tensor]:
    floor = torch.full_like(origins[:, 0], NO_HIT) if ground is None else distance_to_plane(ground, origins, directions)
    return torch.minimum(near_share * clearance, BEFORE_GROUND * floor), _far(origins, beyond)


@fused
def _far(origins: Tensor, beyond: float) -> Tensor:
    return dot(origins, origins).sqrt() + beyond
