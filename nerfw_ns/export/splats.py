"""Gaussian splats in several looks, and how they fall on a screen. `page.js` does the same in a browser."""

from __future__ import annotations

from typing import NamedTuple

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from nerfw_ns.kernels.spacing import dot
from nerfw_ns.kernels.splatting import Footprints
from nerfw_ns.rendering.depth_views import Pinhole

HARMONICS = 8
"""The spherical harmonics of degrees 1 and 2."""
SH_FLOOR = 0.15
"""Added to the colour that the harmonics scale, so that a black splat can have a highlight too."""
DILATION = 0.3
"""What splat viewers add to the variance of each footprint, in pixels squared."""
MARGIN = 0.1
"""Viewers drop a splat whose centre lies further off the screen than this share of it."""
NEAREST = 0.01
"""The near plane, in scene space."""


class Splats(NamedTuple):
    """In scene space."""

    centres: Float[Tensor, "splat 3"]
    log_sizes: Float[Tensor, "splat 3"]
    """Of the standard deviations along its axes."""
    rotations: Float[Tensor, "splat 4"]
    """Quaternions (w, x, y, z) of any length."""
    logits: Float[Tensor, "splat 1"]
    """Of the opacity."""
    sh: Float[Tensor, "splat harmonic*3"]
    """Coefficients of the spherical harmonics, as shares of colour + `SH_FLOOR`. So all looks can share them."""
    colours: Float[Tensor, "splat look*3"]


def harmonics(directions: Float[Tensor, "splat 3"]) -> Float[Tensor, "splat harmonic"]:
    """In the order and with the signs that splat files use."""
    x, y, z = directions.unbind(-1)
    first = [-0.48860251 * y, 0.48860251 * z, -0.48860251 * x]
    second = [1.09254843 * x * y, -1.09254843 * y * z, 0.31539157 * (3 * z * z - 1), -1.09254843 * x * z]
    return torch.stack([*first, *second, 0.54627422 * (x * x - y * y)], -1)


def in_view(centres: Float[Tensor, "splat 3"], pinhole: Pinhole) -> Int64[Tensor, " seen"]:
    """Nearest first."""
    x, y, depth = pinhole.project(centres)
    inside = torch.maximum((x / pinhole.width - 0.5).abs(), (y / pinhole.height - 0.5).abs()) < 0.5 + MARGIN
    seen = (inside & (depth > NEAREST)).nonzero()[:, 0]
    return seen[depth[seen].view(torch.int32).argsort(stable=True)]  # Positive floats sort as their bits, and faster.


def lens_of(pinhole: Pinhole, dilation: float = DILATION) -> Float[Tensor, "1 16"]:
    """The camera as `project` takes it."""
    return torch.cat(
        [pinhole.pose.T.flatten(), torch.tensor([pinhole.focal, pinhole.width / 2, pinhole.height / 2, dilation])]
    )[None]


def project(splats: Splats, lens: Float[Tensor, "1 16"]) -> tuple[Footprints, Float[Tensor, "splat look*3"]]:
    """Footprints and colours. Each splat is treated by itself, so this can be fused."""
    right, up, back, origin, rest = lens.split([3, 3, 3, 3, 4], -1)
    (focal, middle_x, middle_y, dilation), offset = rest.split(1, -1), splats.centres - origin
    nearness = -1 / dot(offset, back)[:, None]
    x, y = dot(offset, right)[:, None] * nearness, -dot(offset, up)[:, None] * nearness
    to_x, to_y = focal * nearness * (right + x * back), focal * nearness * (y * back - up)
    axes, sizes = _axes(splats.rotations), splats.log_sizes.exp()
    across, down = (torch.stack([dot(to, axis) for axis in axes], -1) * sizes for to in (to_x, to_y))
    xx, xy, yy = dot(across, across)[:, None], dot(across, down)[:, None], dot(down, down)[:, None]
    inverse = 1 / ((xx * yy - xy * xy).clamp(min=0) + dilation * (xx + yy + dilation))
    conic = [(yy + dilation) * inverse, -xy * inverse, (xx + dilation) * inverse]
    footprints = torch.cat([middle_x + focal * x, middle_y + focal * y, *conic, splats.logits.sigmoid()], -1)

    basis = harmonics(offset * dot(offset, offset).rsqrt()[:, None])
    change = (splats.sh.unflatten(1, (HARMONICS, 3)) * basis[:, :, None]).sum(1)
    colours = [(colour + (colour + SH_FLOOR) * change).relu() for colour in splats.colours.split(3, -1)]
    return footprints, torch.cat(colours, -1)


def _axes(rotations: Float[Tensor, "splat 4"]) -> list[Float[Tensor, "splat 3"]]:
    w, x, y, z = rotations.unbind(-1)
    two = 2 / (w * w + x * x + y * y + z * z)
    return [
        torch.stack([1 - two * (y * y + z * z), two * (x * y + w * z), two * (x * z - w * y)], -1),
        torch.stack([two * (x * y - w * z), 1 - two * (x * x + z * z), two * (y * z + w * x)], -1),
        torch.stack([two * (x * z + w * y), two * (y * z - w * x), 1 - two * (x * x + y * y)], -1),
    ]
