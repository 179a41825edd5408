"""Each photo held against its render at a small size, and the likely cause where they differ."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.depth_views import DepthView, Pinhole, surface_distance
from nerfw_ns.rendering.views import render_photo, resize_picture, shrunk_into

SIDE = 80
"""The longer side at which a photo is compared with its render."""
CAUSES = {
    "unrelated": "It has little in common with its render. It may show another place, or its pose may be wrong.",
    "pose": "Its render fits once it is shifted, so its pose or its lens is probably a little off.",
    "crowd": "Much of it is people or things that only this photo shows. That does no harm where others see past them.",
    "light": "The shapes agree but the colours do not. It may be filtered, or in a light that no other photo has.",
    "coverage": "It shows parts of the place that few other photos see.",
    "blur": "The photo is more blurred than its render, by motion or by focus.",
    "missing": "It has something that its render lacks or misplaces, such as a post, a branch or a passer-by. What few "
    "photos show in one place is removed.",
    "detail": "It has fine detail, reflections or shadows that the model blurs.",
}
Picture = Float[Tensor, "height width 3"]


@dataclass(frozen=True)
class CauseLimits:
    """The cause is the first of these that fits. Errors are mean squared ones."""

    shifted_error: float = 0.6
    """`pose`: shifting the render leaves less than this share of its error."""
    unexplained: float = 0.7
    """`unrelated`: with its colours matched, the render leaves more than this share of the photo's variance."""
    recoloured_error: float = 0.5
    """`light`: matching the colours leaves less than this share of the error."""
    occluded: float = 0.12
    """`crowd`: occluders cover more than this share of the photo."""
    few_pixels: tuple[float, float] = (0.04, 0.5)
    """`missing`: the first share of the pixels holds more than the second share of the error."""
    thin: float = 0.3
    """`coverage`: few photos see more than this share of its surface."""
    sharpness: float = 0.75
    """`blur`: the photo has less than this share of the render's gradients. Otherwise the cause is `detail`."""


LIMITS = CauseLimits()


class PhotoCheck(NamedTuple):
    photo: int
    view: DepthView
    target: Picture
    occluded: float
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
        if _shifted_error(render, target) < LIMITS.shifted_error * error:
            return "pose"
        recoloured = _error(match_colours(render, render, target), target)
        if recoloured > LIMITS.unexplained * target.var((0, 1)).mean():
            return "unrelated"
        if recoloured < LIMITS.recoloured_error * error:
            return "light"
        if self.occluded > LIMITS.occluded:
            return "crowd"
        errors, (few, most) = (render - target).square().sum(-1).flatten(), LIMITS.few_pixels
        if errors.topk(round(few * len(errors))).values.sum() > most * errors.sum():
            return "missing"
        if thin_share > LIMITS.thin:
            return "coverage"
        return "blur" if _sharpness(target) < LIMITS.sharpness * _sharpness(render) else "detail"


def check_photo(model: WildModel, photo: int, pixels: UInt8[Tensor, "height width 3"]) -> PhotoCheck:
    camera, outputs = shrunk_into(model.scene.camera(photo), SIDE, SIDE), render_photo(model, photo, SIDE)
    width, height = int(camera.width), int(camera.height)
    pinhole = Pinhole(camera.camera_to_worlds[0], float(camera.fx), width, height)
    alpha = to_uint8(outputs["accumulation"][..., 0])
    view = DepthView(pinhole, to_uint8(outputs["rgb"]), surface_distance(outputs), alpha)
    occluded = float(outputs["transient_alpha"].mean()) if "transient_alpha" in outputs else 0.0
    return PhotoCheck(photo, view, resize_picture(pixels, height, width), occluded)


def match_colours(picture: Picture, seen: Picture, wanted: Picture) -> Picture:
    """The picture with the gain and the offset for each channel that best turn `seen` into `wanted`."""
    (spread, mean), goal = torch.var_mean(seen, (0, 1), correction=0), wanted.mean((0, 1))
    gain = ((seen - mean) * (wanted - goal)).mean((0, 1)) / (spread + 1e-6)
    return goal + gain.clamp(min=0) * (picture - mean)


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
