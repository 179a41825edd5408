"""Rays through single pixels of many cameras."""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64
from nerfstudio.cameras.camera_utils import radial_and_tangential_undistort
from nerfstudio.cameras.cameras import Cameras, CameraType
from torch import Tensor


class RayCaster:
    """Gives what `Cameras.generate_rays` gives, without its pixel areas, its time and its waits for the GPU."""

    def __init__(self, cameras: Cameras) -> None:
        self.cameras = cameras
        self.intrinsics = torch.cat([cameras.fx, cameras.fy, cameras.cx, cameras.cy], -1)
        self.poses = cameras.camera_to_worlds.contiguous()
        distortion = cameras.distortion_params
        self.distortion = distortion if distortion is not None and distortion.any() else None
        fisheye = cameras.camera_type == CameraType.FISHEYE.value
        self.fisheye = fisheye if fisheye.any() else None
        self.other_types = not (fisheye | (cameras.camera_type == CameraType.PERSPECTIVE.value)).all()

    def __call__(
        self, photos: Int64[Tensor, " ray"], pixels: Float[Tensor, "ray 2"]
    ) -> tuple[Float[Tensor, "ray 3"], Float[Tensor, "ray 3"]]:
        """Origins and unit directions through (x, y) positions, where a pixel's centre is at +0.5."""
        if self.other_types:
            rays = self.cameras.generate_rays(photos[:, None], pixels.flip(-1))
            return rays.origins, rays.directions
        focal, centre = self.intrinsics.index_select(0, photos).split(2, -1)
        plane = (pixels - centre) / focal
        if self.distortion is not None:
            plane = radial_and_tangential_undistort(plane, self.distortion[photos])
        forward = torch.ones_like(plane[:, :1])
        if self.fisheye is not None:
            angle, fisheye = plane.norm(dim=-1, keepdim=True).clamp(1e-9, torch.pi), self.fisheye[photos]
            plane = torch.where(fisheye, plane * angle.sin() / angle, plane)
            forward = torch.where(fisheye, angle.cos(), forward)
        right, up, back, origins = self.poses.index_select(0, photos).unbind(-1)
        return origins, F.normalize(right * plane[:, :1] - up * plane[:, 1:] - back * forward, dim=-1)
