"""Pressing a mesh's ground flat. Fusion leaves ridges, the noise of a plain floor, and lumps where crowds stood."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.export.mesh import Mesh
from nerfw_ns.models.base import WildModel, pixel_grid
from nerfw_ns.rendering.views import SOLID, evenly_spaced, rays_of, shrunk_into


@dataclass(frozen=True)
class LevelSettings:
    pressed: tuple[float, float] = (1.5, 3.0)
    """What lies within the first number of cells of the plane is pressed onto it, and less so up to the second."""
    photos: int = 40
    side: int = 64
    """A floor is sought in so many photos, at this size."""
    least_share: float = 0.05
    """Of their pixels, which must be recognised as ground."""
    flat: float = 0.03
    """Half of those must lie within this share of the cameras' height of one plane. Other ground keeps its shape."""


LEVEL = LevelSettings()
_REWEIGHTINGS = 20


def with_level_ground(mesh: Mesh, model: WildModel) -> Mesh:
    plane, noise = (model.bounds.ground.cpu(), 0.0) if model.bounds.ground is not None else _floor(model)
    if plane is None:
        return mesh
    heights, (near, far) = mesh.vertices @ plane[:3] + plane[3], LEVEL.pressed
    pressed = ((far - heights.abs() / mesh.cell_sizes.clamp(min=2 * noise)) / (far - near)).clamp(0, 1)
    vertices = mesh.vertices - (pressed * heights)[:, None] * plane[:3]
    upward = torch.linalg.cross(*vertices[mesh.faces].diff(dim=1).unbind(1)) @ plane[:3] > 0
    return mesh._replace(vertices=vertices, faces=mesh.faces[upward | (pressed[mesh.faces] < 1).any(-1)])


@torch.no_grad()
def _floor(model: WildModel) -> tuple[Float[Tensor, " 4"] | None, float]:
    """The plane of what was recognised as ground, if that is one, and the field's median distance from it."""
    if model.recognition is None:
        return None, 0
    found, pixels, scene = [], 0, model.scene
    for photo in evenly_spaced(len(scene.train_names), LEVEL.photos):
        rays = rays_of(model, shrunk_into(scene.camera(photo), LEVEL.side, LEVEL.side))
        grid, hit = pixel_grid(rays.shape[0], rays.shape[1], model.device), model.render(rays, model.looks.default())
        prior = model.recognition(torch.full((len(grid),), photo, device=model.device), grid)
        ground = (prior.known & (prior.ground > 0) & (hit["accumulation"].flatten(0, 1) > SOLID))[:, 0]
        found.append((rays.origins + rays.directions * hit["depth"]).flatten(0, 1)[ground].cpu())
        pixels += len(grid)
    if len(points := torch.cat(found)) < LEVEL.least_share * pixels:
        return None, 0
    design, weights = F.pad(points[:, :2], (0, 1), value=1), torch.ones(len(points))
    for _ in range(_REWEIGHTINGS):  # Least absolute deviations.
        fit = torch.linalg.solve(design.T * weights @ design + 1e-6 * torch.eye(3), design.T * weights @ points[:, 2])
        weights = 1 / (design @ fit - points[:, 2]).abs().clamp(min=1e-4)
    plane = torch.tensor([-fit[0], -fit[1], 1, -fit[2]])
    plane /= plane[:3].norm()
    noise = float((points @ plane[:3] + plane[3]).abs().median())
    height = (scene.cameras.camera_to_worlds[:, :, 3] @ plane[:3] + plane[3]).median()
    return (plane if noise < LEVEL.flat * height else None), noise
