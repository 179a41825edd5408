"""Views of the field from where the photos were taken, which exports are made from. No photo is needed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64, UInt8
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components.renderers import background_color_override_context
from rich.console import Console
from rich.progress import track
from scipy.spatial.transform import Rotation
from torch import Tensor

from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.looks import Look
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.rendering.views import ViewRenderer
from nerfw_ns.scene import Scene

WIDENING = 1.15
"""A view takes in a little more than its photo, so that a camera beside that one finds no edge."""
WIDEST = 1.5
"""The slope of the furthest ray. A fisheye's whole view has no pinhole."""
NEIGHBOURS = 4
ROAMING = math.radians(14)
"""How far beside and above the default flight the views go, and so the camera of a page."""
TALLEST = 1.8
"""How much more than that flight a tall or a wide screen may show."""


class Pinhole(NamedTuple):
    """A camera with square pixels and its axis through the middle."""

    pose: Float[Tensor, "3 4"]
    focal: float
    width: int
    height: int

    def camera(self) -> Cameras:
        pose, focal, width, height = self
        return Cameras(pose[None], focal, focal, width / 2, height / 2, width, height)

    def directions(self) -> Float[Tensor, "height width 3"]:
        x, y = ((torch.arange(side) + 0.5 - side / 2) / self.focal for side in (self.width, self.height))
        right, up, back, _ = self.pose.unbind(-1)
        return F.normalize(x[:, None] * right - y[:, None, None] * up - back, dim=-1)

    def locate(self, points: Float[Tensor, "point 3"]) -> tuple[Tensor, Tensor, Tensor]:
        """The points' x and y in pixels, and their depth along the axis."""
        right, up, back = torch.addmm(-self.pose[:, :3].T @ self.pose[:, 3:], self.pose[:, :3].T, points.T)
        zoom = self.focal / (-back).clamp(min=1e-9)
        return self.width / 2 + right * zoom, self.height / 2 - up * zoom, -back


class View(NamedTuple):
    eye: Pinhole
    colours: UInt8[Tensor, "height width look*3"]
    """Over black, in a view without the sky."""
    distance: Float[Tensor, "height width"]
    """Along the ray. It is infinite where there is no surface."""
    cover: UInt8[Tensor, "height width"]
    """How opaque the pixel is. The sky counts as opaque."""

    def points(self, stride: int = 1) -> Float[Tensor, "point 3"]:
        """Of the surface, at every `stride`th row and column."""
        distance, directions = self.distance[::stride, ::stride], self.eye.directions()[::stride, ::stride]
        return (self.eye.pose[:, 3] + directions * distance[..., None])[distance.isfinite()]

    def look_up(self, points: Float[Tensor, "point 3"]) -> tuple[Int64[Tensor, " inside"], Tensor, Tensor, Tensor]:
        """The points that are in the frame, how far each lies before the surface, and its pixel's size and number."""
        (_, focal, width, height), (x, y, depth) = self.eye, self.eye.locate(points)
        inside = ((depth > 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height)).nonzero()[:, 0]
        x, y, depth = x[inside], y[inside], depth[inside]
        slope = torch.hypot(x - width / 2, y - height / 2) / focal
        at = y.long() * width + x.long()
        return inside, self.distance.flatten()[at] - depth * (1 + slope * slope).sqrt(), depth / focal, at


def within(crop: OrientedBox | None, points: Float[Tensor, "point 3"]) -> Bool[Tensor, " point"]:
    if crop is None:
        return torch.ones(len(points), dtype=torch.bool)
    return (((points - crop.T.float()) @ crop.R.float()).abs() <= crop.S.float() / 2).all(-1)


def survey(model: WildModel, looks: Sequence[Look], crop: OrientedBox | None, count: int, side: int) -> list[View]:
    """`count` views of at most `side` pixels a side. A crop, like a synthetic scene, has no sky."""
    bare, renderer, views = crop is not None or model.scene.bounded, ViewRenderer(model, max_views=1), []
    with background_color_override_context(torch.zeros(3)) if bare else nullcontext():
        for eye in track(_eyes(model.scene, count, side), "Surveying the scene", console=Console(stderr=True)):
            camera = eye.camera()
            renders = [renderer.render(camera, look, crop=crop) for look in looks]
            depth, opacity = (renders[0][name][..., 0].cpu() for name in ("depth", "accumulation"))
            colours = to_uint8(torch.cat([render["rgb"] for render in renders], -1))
            cover = to_uint8(opacity if bare else torch.ones_like(opacity))
            views.append(View(eye, colours, torch.where(opacity > 0.5, depth, torch.inf), cover))
    if not any(view.distance.isfinite().any() for view in views):
        raise InputError(
            "This run has no surface to export yet. Train it for longer."
            if crop is None
            else "The crop holds no surface. Move --obb-center or raise --obb-scale; both are in scene space, where "
            "the place lies around the origin."
        )
    return views


def _eyes(scene: Scene, count: int, side: int) -> list[Pinhole]:
    """A quarter lie around the default flight. The rest stand between a training photo and one of its neighbours."""
    random, cameras = torch.Generator().manual_seed(0), scene.cameras[: len(scene.train_names)]
    poses, sizes = cameras.camera_to_worlds, torch.cat([cameras.width, cameras.height], -1).float()
    slopes = (WIDENING * sizes / 2 / torch.cat([cameras.fx, cameras.fy], -1)).clamp(max=WIDEST)
    places = torch.cat([poses[:, :, 3], poses[:, :, 2]], -1)
    eyes = []
    for photo in torch.linspace(0, len(poses) - 1, count - count // 4).round().long().tolist():
        nearest = (places - places[photo]).norm(dim=-1).argsort()[: NEIGHBOURS + 1]
        other = poses[nearest[torch.randint(len(nearest), (), generator=random)]]
        pose = torch.lerp(poses[photo], other, 0.45 * torch.rand((), generator=random))
        pose[:, 3] += 0.15 * (other - poses[photo])[:, 3].norm() * torch.randn(3, generator=random).clamp(-1, 1)
        back = F.normalize(pose[:, 2] + 0.1 * slopes[photo].min() * torch.randn(3, generator=random), dim=0)
        right = F.normalize(torch.linalg.cross(pose[:, 1], back), dim=0)
        pose[:, :3] = torch.stack([right, torch.linalg.cross(back, right), back], -1)
        focal = min(side, WIDENING * float(sizes[photo].max())) / 2 / float(slopes[photo].max())
        width, height = (2 * focal * slopes[photo]).round().clamp(min=1).long().tolist()
        eyes.append(Pinhole(pose, focal, width, height))
    return eyes + _roaming(scene, count // 4, min(side, round(WIDENING * float(sizes.amax(-1).median()))), random)


def _roaming(scene: Scene, count: int, side: int, random: torch.Generator) -> list[Pinhole]:
    """Every other is wide. They keep to a flight along a way, which may have walls beside it."""
    orbit, eyes = Orbit(scene), []
    flight = orbit.cameras(count, side, side)
    for at, pose in enumerate(flight.camera_to_worlds):
        pivot, (across, up, back) = orbit.pivot(flight[at : at + 1]), torch.rand(3, generator=random).tolist()
        turn = Rotation.from_rotvec([0, 0, ROAMING * (2 * across - 1)]) * Rotation.from_rotvec(
            -ROAMING * up * pose[:, 0].numpy()
        )
        if orbit.swing() != 0:
            offset = (0.8 + 0.6 * back) * (pose[:, 3:] - pivot[:, None])
            pose = torch.tensor(turn.as_matrix()).float() @ torch.cat([pose[:, :3], offset], -1)
            pose[:, 3] += pivot
        slope = min(WIDEST, side / 2 / float(flight.fx[0]) * WIDENING * (TALLEST if at % 2 else 1))
        eyes.append(Pinhole(pose, side / 2 / slope, side, side))
    return eyes
