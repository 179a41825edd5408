"""Rays through single pixels of many cameras."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int64
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.utils.math import intersect_obb
from torch import Tensor

from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.spacing import dot

_MOST_ROUNDS = 10
_PERSPECTIVE, _FISHEYE, _PANORAMA = (CameraType[name].value for name in ("PERSPECTIVE", "FISHEYE", "EQUIRECTANGULAR"))


class _Lenses(NamedTuple):
    intrinsics: Float[Tensor, "camera 4"]
    poses: Float[Tensor, "camera 3 4"]
    distortion: Float[Tensor, "camera 6"]
    kinds: Int64[Tensor, "camera 1"]
    rounds: int
    """Of Newton's method, to undo the distortion in the corners of every photo."""
    curved: bool
    """Whether any camera is a fisheye or a panorama."""


class RayCaster:
    """Gives what `Cameras.generate_rays` gives, without its time and its waits for the GPU."""

    def __init__(self, cameras: Cameras, device: torch.device | None = None) -> None:
        """The rays are made on `device`, or else on the cameras' own."""
        self.cameras, kinds = cameras, cameras.camera_type
        present = set(kinds.flatten().tolist())
        self.other_types = not present <= {_PERSPECTIVE, _FISHEYE, _PANORAMA}
        intrinsics, distortion = (
            torch.cat([cameras.fx, cameras.fy, cameras.cx, cameras.cy], -1),
            cameras.distortion_params,
        )
        distortion = intrinsics.new_zeros(len(kinds), 6) if distortion is None else distortion * (kinds != _PANORAMA)
        rounds = 0
        if not self.other_types and distortion.any():
            rounds = _rounds_needed(intrinsics, torch.cat([cameras.width, cameras.height], -1), distortion)
        tables = (part.float().contiguous().to(device) for part in (intrinsics, cameras.camera_to_worlds, distortion))
        self.lenses = _Lenses(
            next(tables), next(tables), next(tables), kinds.to(device), rounds, present != {_PERSPECTIVE}
        )

    def __call__(
        self, photos: Int64[Tensor, " ray"], pixels: Float[Tensor, "ray 2"]
    ) -> tuple[Float[Tensor, "ray 3"], Float[Tensor, "ray 3"], Float[Tensor, "ray 1"]]:
        """Origins, unit directions and pixel areas through (x, y) positions, where a pixel's centre is at +0.5."""
        if self.other_types:
            rays = self.cameras.generate_rays(photos[:, None], pixels.flip(-1)).to(pixels.device)
            return rays.origins, rays.directions, rays.pixel_area
        return _cast(photos, pixels, lenses=self.lenses)


def view_rays(camera: Cameras, device: torch.device, crop: OrientedBox | None = None) -> RayBundle:
    """The [height, width] rays of one camera, made on `device`. With a `crop`, they have `nears` and `fars`."""
    height, width = int(camera.height), int(camera.width)
    xs, ys = (torch.arange(count, device=device) + 0.5 for count in (width, height))
    pixels = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).view(-1, 2)
    photos = torch.zeros(1, dtype=torch.int64, device=device).expand(len(pixels))
    rays = RayBundle(*RayCaster(camera.flatten()[:1], device)(photos, pixels))
    if crop is not None:
        rays.nears, rays.fars = (bound[:, None] for bound in intersect_obb(rays.origins, rays.directions, crop))
    return rays.reshape((height, width))


@fused
def _cast(photos: Tensor, pixels: Tensor, *, lenses: _Lenses) -> tuple[Tensor, Tensor, Tensor]:
    """The areas leave out the lens's distortion, and a curved lens has that of its middle all over."""
    focal, centre = lenses.intrinsics[photos].split(2, -1)
    plane = seen = (pixels - centre) / focal
    for _ in range(lenses.rounds):
        plane = _undistort(plane, seen, lenses.distortion[photos])
    across, down = plane.split(1, -1)
    forward = torch.ones_like(across)
    area = ((1 + across * across) * (1 + down * down)).sqrt() / (1 + across * across + down * down).square()
    if lenses.curved:
        angle, kind = plane.norm(dim=-1, keepdim=True).clamp(1e-9, torch.pi), lenses.kinds[photos]
        turn, tilt, shrink = torch.pi * across, torch.pi * down, angle.sin() / angle
        fisheye = (across * shrink, down * shrink, angle.cos())
        panorama = (turn.sin() * tilt.cos(), tilt.sin(), turn.cos() * tilt.cos())
        across, down, forward = (
            torch.where(kind == _FISHEYE, bent, torch.where(kind == _PANORAMA, wrapped, straight))
            for bent, wrapped, straight in zip(fisheye, panorama, (across, down, forward), strict=True)
        )
        area = torch.where(kind == _FISHEYE, 1.0, torch.where(kind == _PANORAMA, torch.pi**2, area))
    right, up, back, origins = lenses.poses[photos].unbind(-1)
    directions = right * across - up * down - back * forward
    directions = directions * dot(directions, directions).clamp(min=1e-24).rsqrt()[:, None]
    return origins, directions, area / (focal[:, :1] * focal[:, 1:])


def _undistort(
    guess: Float[Tensor, "ray 2"], seen: Float[Tensor, "ray 2"], distortion: Float[Tensor, "ray 6"]
) -> Float[Tensor, "ray 2"]:
    """One round of Newton's method, towards the point that OpenCV's model of the lens moves to `seen`."""
    (x, y), (k1, k2, k3, k4, p1, p2) = guess.unbind(-1), distortion.unbind(-1)
    squared = x * x + y * y
    gain = 1 + squared * (k1 + squared * (k2 + squared * (k3 + squared * k4))) + 2 * (p2 * x + p1 * y)
    growth = 2 * (k1 + squared * (2 * k2 + squared * (3 * k3 + squared * 4 * k4)))
    miss_x, miss_y = gain * x + p2 * squared - seen[:, 0], gain * y + p1 * squared - seen[:, 1]
    xx, yy = gain + growth * x * x + 4 * p2 * x, gain + growth * y * y + 4 * p1 * y
    xy = growth * x * y + 2 * (p1 * x + p2 * y)
    determinant = xx * yy - xy * xy
    inverse = torch.where(determinant.abs() > 1e-3, 1 / determinant, 0)
    return torch.stack([x - (yy * miss_x - xy * miss_y) * inverse, y - (xx * miss_y - xy * miss_x) * inverse], -1)


def _rounds_needed(intrinsics: Tensor, sizes: Int64[Tensor, "camera 2"], distortion: Tensor) -> int:
    focal, centre = intrinsics[:, None].split(2, -1)
    corners = ((sizes[:, None] * sizes.new_tensor([[0, 0], [1, 0], [0, 1], [1, 1]]) - centre) / focal).flatten(0, 1)
    guess, distortion = corners, distortion.repeat_interleave(4, 0)
    for rounds in range(1, _MOST_ROUNDS):
        before, guess = guess, _undistort(guess, corners, distortion)
        if guess.allclose(before, 0, 1e-5):
            return rounds
    return _MOST_ROUNDS
