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
    """(direction, look) to colour: a quadratic in the direction and a glow along the horizon, linear in the look.

    It is this stiff on purpose: what one half of a photo says must hold in the other.
    """

    TERMS = 11
    BRIGHTEST = 1.2
    """Above white, so that a burnt-out sky does not saturate the sigmoid."""

    def __init__(self, code: int) -> None:
        super().__init__()
        self.from_look = nn.Linear(code, 3 * self.TERMS)
        nn.init.normal_(self.from_look.weight, std=0.02)
        nn.init.zeros_(self.from_look.bias)

    def forward(self, directions: Float[Tensor, "ray 3"], look: Tensor) -> Float[Tensor, "ray 3"]:
        x, y, z = directions.unbind(-1)
        glow = torch.exp(-8 * z.abs())
        terms = torch.stack([torch.ones_like(x), x, y, 2 * z, x * x, y * y, 2 * z * z, x * y, x * z, y * z, glow], -1)
        return self.BRIGHTEST * torch.sigmoid(2 * _times(self.from_look(look).float(), terms))


class CameraResponse(nn.Module):
    """A colour matrix, an offset and vignetting, all linear in the look, and a rim common to all photos.

    Sky and surfaces each have their own vignetting, because a tone curve flattens it on what is bright.
    Undistorting a photo blends black into its outermost pixels. The rim is a gain for each of them, by side and depth.
    """

    def __init__(self, code: int) -> None:
        super().__init__()
        self.from_look = nn.Linear(code, 18, bias=False)
        nn.init.normal_(self.from_look.weight, std=0.01)
        self.rim = nn.Parameter(torch.zeros(4, 2))

    def forward(
        self,
        rgb: Float[Tensor, "ray 3"],
        opacity: Float[Tensor, "ray 1"],
        look: Tensor,
        pixels: Float[Tensor, "ray 4"] | None,
    ) -> Float[Tensor, "ray 3"]:
        """`pixels` are (x, y) in [0, 1]², width and height. A view that is no photo's has no vignetting and no rim."""
        matrix, offset, falloff = self.from_look(look).float().split([9, 3, 6], -1)
        rgb = rgb + _times(matrix, rgb) + offset
        if pixels is None:
            return rgb
        place, size = pixels.split(2, -1)
        inset = torch.cat([place * size, (1 - place) * size], -1)
        rim = (inset < 1) * self.rim[:, 0] + (inset < 2) * self.rim[:, 1]
        squares = (2 * place - 1).square()
        terms = torch.cat([squares - 1 / 3, squares.sum(-1, keepdim=True).square() - 28 / 45], -1)  # Each averages 0.
        on_sky, on_surface = _times(falloff, terms).split(1, -1)
        return rgb * (1 + torch.lerp(on_sky, on_surface, opacity.detach()) + rim.sum(-1, keepdim=True))


def _times(matrices: Float[Tensor, "#ray entry"], vectors: Float[Tensor, "ray column"]) -> Float[Tensor, "ray row"]:
    """Flat row-major matrices, one for each ray or one for all, times the rays' vectors."""
    matrices = matrices.unflatten(1, (-1, vectors.shape[1]))
    if len(matrices) == 1 and vectors.device.type == "cpu":  # Much faster there, and no autocast can round it.
        return vectors @ matrices[0].T
    return (matrices * vectors[:, None]).sum(-1)
