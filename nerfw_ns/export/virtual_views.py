"""The views of the field that exports are made from. No photo is needed.

They stand between the training photos and around the default flight, so an export covers what the photos cover.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components.renderers import background_color_override_context
from scipy.spatial.transform import Rotation
from torch import Tensor

from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.depth_views import DepthView, Pinhole, surface_distance
from nerfw_ns.rendering.looks import Look
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.rendering.progress import with_progress
from nerfw_ns.rendering.views import ViewRenderer
from nerfw_ns.scene import Scene


@dataclass(frozen=True)
class ViewSettings:
    widening: float = 1.15
    """A view takes in a little more than its photo, so that a camera beside that one finds no edge."""
    widest: float = 1.5
    """The slope of the furthest ray. A fisheye's whole view has no pinhole."""
    neighbours: int = 4
    """A view stands between a photo and one of this many that are nearest to it."""
    furthest_share: float = 0.45
    """Of the way to that neighbour."""
    position_jitter: float = 0.15
    """As a share of the distance to that neighbour."""
    aim_jitter: float = 0.1
    """As a share of half the field of view."""
    flight_one_in: int = 4
    """One view in this many lies around the default flight."""
    roaming: float = math.radians(14)
    """How far beside and above that flight the views go, and so the camera of a page."""
    nearest: float = 0.8
    """Their least distance from the subject, as a multiple of the flight's."""
    distance_range: float = 0.6
    """How much further off they may be, in the same unit."""
    tallest: float = 1.8
    """How much more than that flight a tall or a wide screen may show."""


VIEWS = ViewSettings()


def within(crop: OrientedBox | None, points: Float[Tensor, "point 3"]) -> Bool[Tensor, " point"]:
    if crop is None:
        return torch.ones(len(points), dtype=torch.bool)
    return (((points - crop.T.float()) @ crop.R.float()).abs() <= crop.S.float() / 2).all(-1)


def render_views(
    model: WildModel, looks: Sequence[Look], crop: OrientedBox | None, count: int, side: int
) -> list[DepthView]:
    """`count` views of at most `side` pixels a side. A crop, like a synthetic scene, has no sky."""
    bare, renderer, views = crop is not None or model.scene.bounded, ViewRenderer(model, max_views=1), []
    with background_color_override_context(torch.zeros(3)) if bare else nullcontext():
        for pinhole in with_progress(_pinholes(model.scene, count, side), "Rendering views"):
            camera = pinhole.as_cameras()
            renders = [renderer.render(camera, look, crop=crop) for look in looks]
            opacity = renders[0]["accumulation"][..., 0]
            colours = to_uint8(torch.cat([render["rgb"] for render in renders], -1))
            alpha = to_uint8(opacity if bare else torch.ones_like(opacity))
            views.append(DepthView(pinhole, colours, surface_distance(renders[0]), alpha))
    if not any(view.distance.isfinite().any() for view in views):
        raise InputError(
            "This run has no surface to export yet. Train it for longer."
            if crop is None
            else "The crop holds no surface. Move --obb-center or raise --obb-scale; both are in scene space, where "
            "the place lies around the origin."
        )
    return views


def _pinholes(scene: Scene, count: int, side: int) -> list[Pinhole]:
    """Some lie around the default flight. The rest stand between a training photo and one of its neighbours."""
    random, cameras = torch.Generator().manual_seed(0), scene.cameras[: len(scene.train_names)]
    poses, sizes = cameras.camera_to_worlds, torch.cat([cameras.width, cameras.height], -1).float()
    slopes = (VIEWS.widening * sizes / 2 / torch.cat([cameras.fx, cameras.fy], -1)).clamp(max=VIEWS.widest)
    traits = torch.cat([poses[:, :, 3], poses[:, :, 2]], -1)
    pinholes, roaming = [], count // VIEWS.flight_one_in
    for photo in torch.linspace(0, len(poses) - 1, count - roaming).round().long().tolist():
        nearest = (traits - traits[photo]).norm(dim=-1).argsort()[: VIEWS.neighbours + 1]
        other = poses[nearest[torch.randint(len(nearest), (), generator=random)]]
        pose = torch.lerp(poses[photo], other, VIEWS.furthest_share * torch.rand((), generator=random))
        gap = (other - poses[photo])[:, 3].norm()
        pose[:, 3] += VIEWS.position_jitter * gap * torch.randn(3, generator=random).clamp(-1, 1)
        back = F.normalize(
            pose[:, 2] + VIEWS.aim_jitter * slopes[photo].min() * torch.randn(3, generator=random), dim=0
        )
        right = F.normalize(torch.linalg.cross(pose[:, 1], back), dim=0)
        pose[:, :3] = torch.stack([right, torch.linalg.cross(back, right), back], -1)
        focal = min(side, VIEWS.widening * float(sizes[photo].max())) / 2 / float(slopes[photo].max())
        width, height = (2 * focal * slopes[photo]).round().clamp(min=1).long().tolist()
        pinholes.append(Pinhole(pose, focal, width, height))
    usual_side = round(VIEWS.widening * float(sizes.amax(-1).median()))
    return pinholes + _around_flight(scene, roaming, min(side, usual_side), random)


def _around_flight(scene: Scene, count: int, side: int, random: torch.Generator) -> list[Pinhole]:
    """Every other is wide. They keep to a flight along a way, which may have walls beside it."""
    orbit, pinholes = Orbit(scene), []
    flight = orbit.cameras(count, side, side)
    for at, pose in enumerate(flight.camera_to_worlds):
        pivot, (across, up, back) = orbit.pivot(flight[at : at + 1]), torch.rand(3, generator=random).tolist()
        sideways = Rotation.from_rotvec([0, 0, VIEWS.roaming * (2 * across - 1)])
        turn = sideways * Rotation.from_rotvec(-VIEWS.roaming * up * pose[:, 0].numpy())
        if orbit.swing() != 0:
            offset = (VIEWS.nearest + VIEWS.distance_range * back) * (pose[:, 3:] - pivot[:, None])
            pose = torch.tensor(turn.as_matrix()).float() @ torch.cat([pose[:, :3], offset], -1)
            pose[:, 3] += pivot
        slope = min(VIEWS.widest, side / 2 / float(flight.fx[0]) * VIEWS.widening * (VIEWS.tallest if at % 2 else 1))
        pinholes.append(Pinhole(pose, side / 2 / slope, side, side))
    return pinholes
