"""Each photo held against its render at a small size, and the likely cause where they differ."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from nerfw_ns.evaluation.scoring import score_photo, to_uint8
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.sampled_views import Pinhole, View
from nerfw_ns.rendering.views import rays_of, shrunk_into
from nerfw_ns.scene import Scene

SIDE = 80
CAUSES = {
    "unrelated": "It has little in common with its render. It may show another place, or its pose may be wrong.",
    "pose": "Its render fits once it is shifted, so its pose or its lens is probably a little off.",
    "crowd": "Much of it is people or things that only this photo shows. That does no harm where others see past them.",
    "light": "The shapes agree but the colours do not. It may be filtered, or in a light that no other photo has.",
    "lonely": "It shows parts of the place that few other photos see.",
    "blur": "The photo is more blurred than its render, by motion or by focus.",
    "detail": "It has fine detail, reflections or shadows that the model blurs. More training helps with the detail.",
}
Picture = Float[Tensor, "height width 3"]


class Glance(NamedTuple):
    photo: int
    view: View
    target: Picture
    crowd: float
    """The share of the photo that its occluders cover."""

    @property
    def render(self) -> Picture:
        return self.view.colours / 255

    @property
    def psnr(self) -> float:
        return float(-10 * _error(self.render, self.target).log10())

    def cause(self, thin_share: float) -> str:
        """A key of `CAUSES`. `thin_share` of its surface is seen by few photos."""
        render, target = self.render, self.target
        error = _error(render, target)
        if _shifted_error(render, target) < 0.6 * error:
            return "pose"
        recoloured = _error(matched(render, render, target), target)
        if recoloured > 0.7 * target.var((0, 1)).mean():
            return "unrelated"
        if recoloured < 0.5 * error:
            return "light"
        if self.crowd > 0.12:
            return "crowd"
        if thin_share > 0.3:
            return "lonely"
        return "blur" if _sharpness(target) < 0.75 * _sharpness(render) else "detail"


def glance_at(model: WildModel, photo: int, pixels: UInt8[Tensor, "height width 3"]) -> Glance:
    camera = shrunk_into(model.scene.camera(photo), SIDE, SIDE)
    width, height = int(camera.width), int(camera.height)
    outputs = model.render(rays_of(model, camera), model.look_of(photo), photo)
    depth, opacity = (outputs[name][..., 0].cpu() for name in ("depth", "accumulation"))
    eye = Pinhole(camera.camera_to_worlds[0], float(camera.fx), width, height)
    view = View(eye, to_uint8(outputs["rgb"]), torch.where(opacity > 0.5, depth, torch.inf), to_uint8(opacity))
    crowd = float(outputs["transient_alpha"].mean()) if "transient_alpha" in outputs else 0.0
    return Glance(photo, view, _resized(pixels, height, width), crowd)


def nearest_training_photo(scene: Scene, photo: int) -> int:
    """By where it stands, which way it looks, and how wide it sees."""
    cameras = scene.cameras
    places, backs = cameras.camera_to_worlds[:, :, 3], cameras.camera_to_worlds[:, :, 2]
    widths = torch.cat([cameras.width / cameras.fx, cameras.height / cameras.fy], -1)
    traits = torch.cat([places / places[photo].norm().clamp(min=0.5), backs / widths[photo].min(), widths.log()], -1)
    return int((traits[: len(scene.train_names)] - traits[photo]).norm(dim=-1).argmin())


def stand_in_psnr(
    stand_in: UInt8[Tensor, "rows columns 3"], pixels: UInt8[Tensor, "height width 4"], protocol: str
) -> float:
    """What another photo scores in the place of a render, once its colours are matched on the left half."""
    picture, half = _resized(stand_in, *pixels.shape[:2]), max(1, pixels.shape[1] // 2)
    picture = matched(picture, picture[:, :half], pixels[:, :half, :3] / 255)
    return score_photo(picture.clamp(0, 1), pixels, protocol)["psnr"]


def matched(picture: Picture, seen: Picture, wanted: Picture) -> Picture:
    """The picture with the gain and the offset for each channel that best turn `seen` into `wanted`."""
    (spread, mean), goal = torch.var_mean(seen, (0, 1), correction=0), wanted.mean((0, 1))
    gain = ((seen - mean) * (wanted - goal)).mean((0, 1)) / (spread + 1e-6)
    return goal + gain.clamp(min=0) * (picture - mean)


def _resized(pixels: UInt8[Tensor, "rows columns 3"], height: int, width: int) -> Picture:
    batch = pixels.permute(2, 0, 1)[None] / 255
    return F.interpolate(batch, (height, width), mode="bilinear", antialias=True)[0].permute(1, 2, 0)


def _error(first: Picture, second: Picture) -> Tensor:
    return (first - second).square().mean() + 1e-10


def _shifted_error(render: Picture, target: Picture) -> Tensor:
    """The least over shifts of up to a tenth of the photo."""
    reach, (height, width) = SIDE // 10, render.shape[:2]
    padded = F.pad(render.permute(2, 0, 1), (reach,) * 4, mode="replicate").permute(1, 2, 0)
    shifts = product(range(2 * reach + 1), repeat=2)
    return torch.stack([_error(padded[y : y + height, x : x + width], target) for y, x in shifts]).min()


def _sharpness(picture: Picture) -> Tensor:
    return picture.diff(dim=0).abs().sum() + picture.diff(dim=1).abs().sum()
