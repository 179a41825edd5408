"""Where a photo shows something other than the place.

The transient field knows roughly where. Comparing the photo with its static render adds the outlines, and the people
who are too small for that field or stand in a photo that it never saw.
"""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from scipy import ndimage
from torch import Tensor

WORKING_SIDE = 320
"""Larger pictures are compared at this size, where the render has all the detail that the photo has."""
FAINT, SOLID = 0.25, 0.5
"""Transient opacity below the first is noise, and above the second a whole occluder."""
SUSPECT, CERTAIN = 1.0, 2.0
"""In tolerances: a patch that differs by the first all over and by the second somewhere is an occluder."""
TOLERANCE = 0.035
"""Of a difference in colour, on plain surfaces."""
TEXTURE_TOLERANCE, SKY_TOLERANCE = 0.25, 0.1
"""Added for each unit of the render's local contrast, which a shadow may change, and for clouds."""
GROWTH = 0.006
"""The matte grows by this share of the photo's longer side, to take in an occluder's fringe."""


def occluder_matte(
    outputs: dict[str, Tensor], pixels: UInt8[Tensor, "height width 4"]
) -> Float[Tensor, "height width"]:
    """1 on occluders and on pixels that the photo's mask excludes, exactly 0 away from them, and soft between."""
    size = pixels.shape[:2]
    alpha = outputs.get("transient_alpha", torch.zeros(*size, 1))
    layers = torch.cat([pixels[..., :3] / 255, outputs["rgb"], outputs["accumulation"], alpha], -1).permute(2, 0, 1)
    height, width = (max(1, round(side * min(1, WORKING_SIDE / max(size)))) for side in size)
    found = _differences(*F.adaptive_avg_pool2d(layers, (height, width)).split([3, 3, 1, 1]))
    found = F.interpolate(found[None, None], size, mode="bilinear")[0, 0]
    solid = torch.maximum(found, ((alpha[..., 0] - FAINT) / (SOLID - FAINT)).clamp(0, 1))
    return _grown(solid.masked_fill(pixels[..., 3] == 0, 1), max(1, round(GROWTH * max(size))))


def _differences(
    photo: Float[Tensor, "3 height width"],
    render: Float[Tensor, "3 height width"],
    opacity: Float[Tensor, "1 height width"],
    alpha: Float[Tensor, "1 height width"],
) -> Float[Tensor, "height width"]:
    """1 on patches whose colour the render has nowhere near them, even after allowing for the light."""
    agreeing = torch.exp(-(photo - render).square().mean(0, keepdim=True) / 0.1**2) * (1 - alpha) + 1e-3
    light = _blurred(agreeing * (photo + 0.05), 6) / _blurred(agreeing * (render + 0.05), 6)
    render = (render + 0.05) * light - 0.05
    (miss, contrast), (hidden, _) = _beyond_range(photo, render), _beyond_range(render, photo)
    tolerance = TOLERANCE + TEXTURE_TOLERANCE * _blurred(contrast, 1.5) + SKY_TOLERANCE * (1 - opacity)
    evidence, hiding = ((_blurred(part, 0.8) / tolerance * (1 + alpha))[0].numpy() for part in (miss, hidden))
    # Detail that the render lacks leaves the render's colour near by in the photo. An occluder hides it.
    certain = (evidence > CERTAIN) & (hiding > SUSPECT)
    certain[[0, -1]] = certain[:, [0, -1]] = False  # Undistortion leaves a dark rim.
    patches = ndimage.binary_propagation(certain, np.ones((3, 3)), evidence > SUSPECT)
    return torch.from_numpy(patches).float()


def _beyond_range(
    image: Float[Tensor, "3 height width"], other: Float[Tensor, "3 height width"]
) -> tuple[Float[Tensor, "1 height width"], Float[Tensor, "1 height width"]]:
    """How far each pixel lies outside the colours that the other picture has around it, and how far those range."""
    darkest, brightest = (sign * F.max_pool2d(sign * other, 3, 1, 1) for sign in (-1, 1))
    miss = (image - image.clamp(darkest, brightest)).square().mean(0, keepdim=True).sqrt()
    return miss, (brightest - darkest).mean(0, keepdim=True)


def _blurred(image: Float[Tensor, "channel height width"], sigma: float) -> Float[Tensor, "channel height width"]:
    return torch.from_numpy(ndimage.gaussian_filter(image.numpy(), (0, sigma, sigma)))


def _grown(matte: Float[Tensor, "height width"], reach: int) -> Float[Tensor, "height width"]:
    grown = matte[None]
    for pool in (F.max_pool2d, F.avg_pool2d):
        for window, padding in (((2 * reach + 1, 1), (0, 0, reach, reach)), ((1, 2 * reach + 1), (reach, reach, 0, 0))):
            grown = pool(F.pad(grown, padding, mode="replicate"), window, stride=1)
    return grown[0]
