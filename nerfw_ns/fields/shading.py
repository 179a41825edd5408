"""Colour in a given look: of surfaces, of the sky, and as the camera recorded it. Each runs once per ray.

A look is one appearance code. It comes as [ray, code], or as [1, code] for all rays.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn


class SurfaceShader(nn.Module):
    """(composited features, direction, look) to colour. The look scales and shifts the first layer."""

    def __init__(self, features: int, code: int, width: int) -> None:
        super().__init__()
        self.from_surface = nn.Linear(features + 3, width)
        self.gain = nn.Linear(code, width)
        self.shift = nn.Linear(code, width, bias=False)
        self.head = nn.Sequential(nn.ReLU(True), nn.Linear(width, 64), nn.ReLU(True), nn.Linear(64, 3))
        nn.init.ones_(self.gain.bias)

    def forward(
        self, features: Float[Tensor, "ray feature"], directions: Float[Tensor, "ray 3"], look: Tensor
    ) -> Float[Tensor, "ray 3"]:
        surface = self.from_surface(torch.cat([features, directions], -1))
        return self.head(torch.addcmul(self.shift(look), surface, self.gain(look))).float().sigmoid()


class SkyShader(nn.Module):
    """(direction, look) to colour. It is smooth on purpose: what one half of a photo says must hold in the other."""

    def __init__(self, code: int, width: int = 32) -> None:
        super().__init__()
        self.from_direction = nn.Linear(3, width)
        self.from_look = nn.Linear(code, width, bias=False)
        self.head = nn.Sequential(nn.ReLU(True), nn.Linear(width, width), nn.ReLU(True), nn.Linear(width, 3))

    def forward(self, directions: Float[Tensor, "ray 3"], look: Tensor) -> Float[Tensor, "ray 3"]:
        return self.head(self.from_direction(directions * 3) + self.from_look(look)).float().sigmoid()


class CameraResponse(nn.Module):
    """A colour matrix, an offset and radial vignetting, all linear in the look, and a rim common to all photos.

    Undistorting a photo blends black into its outermost pixels. The rim is a gain for each of them, by side and depth.
    """

    def __init__(self, code: int) -> None:
        super().__init__()
        self.from_look = nn.Linear(code, 13, bias=False)
        nn.init.normal_(self.from_look.weight, std=0.01)
        self.rim = nn.Parameter(torch.zeros(4, 2))

    def forward(
        self, rgb: Float[Tensor, "ray 3"], look: Tensor, pixels: Float[Tensor, "ray 4"] | None
    ) -> Float[Tensor, "ray 3"]:
        """`pixels` are (x, y) in [0, 1]², width and height. A view that is no photo's has no vignetting and no rim."""
        matrix, offset, falloff = self.from_look(look).float().split([9, 3, 1], -1)
        rgb = rgb + (matrix.view(-1, 3, 3) * rgb[:, None]).sum(-1) + offset
        if pixels is None:
            return rgb
        place, size = pixels.split(2, -1)
        inset = torch.cat([place * size, (1 - place) * size], -1)
        rim = (inset < 1) * self.rim[:, 0] + (inset < 2) * self.rim[:, 1]
        vignette = falloff * (4 * (place - 0.5).square().sum(-1, keepdim=True) - 2 / 3)
        return rgb * (1 + vignette + rim.sum(-1, keepdim=True))
