"""Rendered views with depth, from pinhole cameras, and looking points up in them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64, UInt8
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor

from nerfw_ns.models.base import Outputs
from nerfw_ns.rendering.views import SOLID

_TOLERANCE = 6.0
"""How far a point may lie behind a view's surface and still count as seen, in its pixels."""
_WIDE_FOCAL = 80
"""In pixels. A longer lens sees depth no better, so its tolerance is that of this one."""


class Pinhole(NamedTuple):
    """A camera with square pixels and its axis through the middle."""

    pose: Float[Tensor, "3 4"]
    focal: float
    width: int
    height: int

    def as_cameras(self) -> Cameras:
        pose, focal, width, height = self
        return Cameras(pose[None], focal, focal, width / 2, height / 2, width, height)

    def zoomed(self, times: int) -> Pinhole:
        """The same view in more pixels."""
        return Pinhole(self.pose, times * self.focal, times * self.width, times * self.height)

    def directions(self) -> Float[Tensor, "height width 3"]:
        x, y = ((torch.arange(side) + 0.5 - side / 2) / self.focal for side in (self.width, self.height))
        right, up, back, _ = self.pose.unbind(-1)
        return F.normalize(x[:, None] * right - y[:, None, None] * up - back, dim=-1)

    def project(self, points: Float[Tensor, "point 3"]) -> tuple[Tensor, Tensor, Tensor]:
        """The points' x and y in pixels, and their depth along the axis."""
        right, up, back = torch.addmm(-self.pose[:, :3].T @ self.pose[:, 3:], self.pose[:, :3].T, points.T)
        zoom = self.focal / (-back).clamp(min=1e-9)
        return self.width / 2 + right * zoom, self.height / 2 - up * zoom, -back


class DepthView(NamedTuple):
    """An RGB-D image, in one look or several."""

    pinhole: Pinhole
    colours: UInt8[Tensor, "height width look*3"]
    """Over black, in a view without the sky."""
    distance: Float[Tensor, "height width"]
    """Along the ray. It is infinite where there is no surface."""
    alpha: UInt8[Tensor, "height width"]
    """How opaque the pixel is. The sky counts as opaque."""

    def points(self, stride: int = 1) -> Float[Tensor, "point 3"]:
        """Of the surface, at every `stride`th row and column."""
        distance, directions = self.distance[::stride, ::stride], self.pinhole.directions()[::stride, ::stride]
        return (self.pinhole.pose[:, 3] + directions * distance[..., None])[distance.isfinite()]

    def normals(self) -> Float[Tensor, "height width 3"]:
        """Where there is no surface, they face the camera.

        Of the steps to a pixel's two neighbours the smaller counts, so that an outline is not taken for a slope.
        """
        logs, directions = F.pad(self.distance.log(), (1, 1, 1, 1), value=torch.inf), self.pinhole.directions()
        steps = (logs[1:-1].diff(dim=1).unfold(1, 2, 1), logs[:, 1:-1].diff(dim=0).unfold(0, 2, 1))
        across, down = (two.gather(-1, two.abs().nan_to_num(torch.inf).argmin(-1, keepdim=True)) for two in steps)
        right, up, _, _ = self.pinhole.pose.unbind(-1)
        slope = self.pinhole.focal * (across.nan_to_num(0, 0, 0) * right - down.nan_to_num(0, 0, 0) * up)
        return F.normalize(slope - directions * (1 + (slope * directions).sum(-1, keepdim=True)), dim=-1)

    def look_up(self, points: Float[Tensor, "point 3"]) -> tuple[Int64[Tensor, " inside"], Tensor, Tensor, Tensor]:
        """The points that are in the frame, how far each lies before the surface, and its pixel's size and number."""
        (_, focal, width, height), (x, y, depth) = self.pinhole, self.pinhole.project(points)
        inside = ((depth > 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height)).nonzero()[:, 0]
        x, y, depth = x[inside], y[inside], depth[inside]
        slope = torch.hypot(x - width / 2, y - height / 2) / focal
        at = y.long() * width + x.long()
        return inside, self.distance.flatten()[at] - depth * (1 + slope * slope).sqrt(), depth / focal, at


def times_seen(
    points: Float[Tensor, "point 3"], views: Sequence[DepthView], coarsest: Float[Tensor, " point"] | None = None
) -> Float[Tensor, " point"]:
    """A view does not count for a point at which its pixels are larger than `coarsest`."""
    counts = torch.zeros(len(points))
    for view in views:
        inside, ahead, pixel, _ = view.look_up(points)
        seen = ahead > -_TOLERANCE * pixel * max(1.0, view.pinhole.focal / _WIDE_FOCAL)
        counts[inside] += seen if coarsest is None else seen & (pixel < coarsest[inside])
    return counts


def surface_distance(outputs: Outputs) -> Float[Tensor, "height width"]:
    """A render's depth, as `DepthView.distance` holds it."""
    return torch.where(outputs["accumulation"] > SOLID, outputs["depth"], torch.inf)[..., 0].cpu()
