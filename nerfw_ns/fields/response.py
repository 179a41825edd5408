"""What each photo's camera made of the light that reached it."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from nerfw_ns.fields.linear import times
from nerfw_ns.fields.parts import Response
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.scene import Scene


class CameraResponse(Response):
    """A colour matrix, an offset and vignetting, all linear in the look, and a rim common to all photos.

    Sky and surfaces each have their own vignetting, because a tone curve flattens it on what is bright.
    Undistorting a photo blends black into its outermost pixels. The rim is a gain for each of them, by side and depth.
    """

    def __init__(self, code: int) -> None:
        super().__init__()
        self.from_look = nn.Linear(code, 18, bias=False)
        nn.init.normal_(self.from_look.weight, std=0.01)
        self.rim = nn.Parameter(torch.zeros(4, 2))

    @classmethod
    def build(cls, config: Any, scene: Scene) -> Response:
        return cls(config.appearance_size)

    def forward(
        self,
        rgb: Float[Tensor, "ray 3"],
        opacity: Float[Tensor, "ray 1"],
        look: Tensor,
        pixels: Float[Tensor, "ray 4"] | None,
    ) -> Float[Tensor, "ray 3"]:
        """`pixels` are (x, y) in [0, 1]², width and height. A view that is no photo's has no vignetting and no rim."""
        return _respond(rgb, opacity.detach(), self.from_look(look), pixels, rim=self.rim)


class Exposure(CameraResponse):
    """As `CameraResponse`, and then a gain and an offset for each channel and a vignetting that are free of the light.

    A camera sets these as it likes, so they get numbers of their own in the look.
    """

    LOOK_SIZE = 7

    def forward(self, rgb: Tensor, opacity: Tensor, look: Tensor, pixels: Tensor | None) -> Float[Tensor, "ray 3"]:
        light, own = look.split([look.shape[1] - self.LOOK_SIZE, self.LOOK_SIZE], -1)
        return _expose(rgb, opacity.detach(), self.from_look(light), own, pixels, rim=self.rim)


@fused
def _respond(rgb: Tensor, opacity: Tensor, from_look: Tensor, pixels: Tensor | None, *, rim: Tensor) -> Tensor:
    matrix, offset, falloff = from_look.float().split([9, 3, 6], -1)
    rgb = rgb + times(matrix, rgb) + offset
    if pixels is None:
        return rgb
    place, size = pixels.split(2, -1)
    inset = torch.cat([place * size, (1 - place) * size], -1)
    on_rim = (inset < 1) * rim[:, 0] + (inset < 2) * rim[:, 1]
    squares = (2 * place - 1).square()
    terms = torch.cat([squares - 1 / 3, squares.sum(-1, keepdim=True).square() - 28 / 45], -1)  # Each averages 0.
    on_sky, on_surface = times(falloff, terms).split(1, -1)
    return rgb * (1 + torch.lerp(on_sky, on_surface, opacity) + on_rim.sum(-1, keepdim=True))


@fused
def _expose(
    rgb: Tensor, opacity: Tensor, from_look: Tensor, own: Tensor, pixels: Tensor | None, *, rim: Tensor
) -> Tensor:
    gain, offset, falloff = own.split([3, 3, 1], -1)
    if pixels is not None:
        gain = gain + 0.5 * falloff * ((2 * pixels[:, :2] - 1).square().sum(-1, keepdim=True) - 2 / 3)
    return torch.addcmul(0.1 * offset, _respond(rgb, opacity, from_look, pixels, rim=rim), (0.3 * gain).exp())
