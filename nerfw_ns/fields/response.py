"""What each photo's camera made of the light that reached it."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from nerfw_ns.fields.linear import times
from nerfw_ns.fields.parts import Response
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.scene import Scene

GAIN_SCALE, OFFSET_SCALE, VIGNETTE_SCALE = 0.3, 0.1, 0.5
"""From a look's own numbers to the exposure. They set how fast each is learnt."""


class CameraResponse(Response):
    """Two stages: a grade that follows the photo's light, and an exposure that is free of it.

    The grade is a colour matrix, an offset and vignetting, all linear in the look. The exposure is a gain and an offset
    for each channel, and more vignetting. A camera sets those as it likes, so the look has numbers just for them.
    """

    LOOK_SIZE = 7

    def __init__(self, config: Any, scene: Scene) -> None:
        super().__init__()
        self.from_look = nn.Linear(config.appearance_size, 18, bias=False)
        nn.init.normal_(self.from_look.weight, std=0.01)
        self.rim = nn.Parameter(torch.zeros(4, 2))
        """Undistortion blends black into a photo's two outermost rows. This is a gain for each, by side."""

    def forward(self, rgb: Tensor, opacity: Tensor, look: Tensor, pixels: Tensor | None) -> Float[Tensor, "ray 3"]:
        light, exposure = look.split([look.shape[1] - self.LOOK_SIZE, self.LOOK_SIZE], -1)
        return _respond(rgb, opacity.detach(), self.from_look(light), exposure, pixels, rim=self.rim)


@fused
def _respond(
    rgb: Float[Tensor, "ray 3"],
    opacity: Float[Tensor, "ray 1"],
    grade: Float[Tensor, "#ray 18"],
    exposure: Float[Tensor, "#ray 7"],
    pixels: Float[Tensor, "ray 4"] | None,
    *,
    rim: Float[Tensor, "4 2"],
) -> Float[Tensor, "ray 3"]:
    """A view that is no photo's has no `pixels`, and so neither vignetting nor rim."""
    matrix, lift, falloff = grade.float().split([9, 3, 6], -1)
    gain, offset, vignette = exposure.split([3, 3, 1], -1)
    rgb = rgb + times(matrix, rgb) + lift
    if pixels is not None:
        place, size = pixels.split(2, -1)
        inset = torch.cat([place * size, (1 - place) * size], -1)
        on_rim = ((inset < 1) * rim[:, 0] + (inset < 2) * rim[:, 1]).sum(-1, keepdim=True)
        squares = (2 * place - 1).square()
        radius_squared = squares.sum(-1, keepdim=True)
        basis = torch.cat([squares - 1 / 3, radius_squared.square() - 28 / 45], -1)  # Each averages 0 over a photo.
        # Sky and surfaces each have their own, because a tone curve flattens vignetting on what is bright.
        on_sky, on_surface = times(falloff, basis).split(1, -1)
        rgb = rgb * (1 + torch.lerp(on_sky, on_surface, opacity) + on_rim)
        gain = gain + VIGNETTE_SCALE * vignette * (radius_squared - 2 / 3)
    return torch.addcmul(OFFSET_SCALE * offset, rgb, (GAIN_SCALE * gain).exp())
