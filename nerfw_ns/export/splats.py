"""Gaussian splats, and how they fall on a screen. `page.js` does the same in a browser."""

from __future__ import annotations

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from nerfw_ns.kernels.fusion import fused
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
WIDTHS = (3, 3, 4, 1, HARMONICS, 3)
"""Of the fields of `Splats` in one look."""
Table = Float[Tensor, "splat 24"]
"""Those fields side by side, padded to a multiple of 8."""
Lens = Float[Tensor, "1 16"]


class Splats(NamedTuple):
    """In scene space."""

    centres: Float[Tensor, "splat 3"]
    log_sizes: Float[Tensor, "splat 3"]
    """Of the standard deviations along its axes."""
    rotations: Float[Tensor, "splat 4"]
    """Quaternions (w, x, y, z) of any length."""
    logits: Float[Tensor, "splat 1"]
    """Of the opacity."""
    sh: Float[Tensor, "splat harmonic"]
    """Coefficients of the spherical harmonics, as shares of colour + `SH_FLOOR`. So channels and looks share them."""
    colours: Float[Tensor, "splat look*3"]

    @classmethod
    def of(cls, table: Table) -> Splats:
        """Views of its columns."""
        return cls(*table[:, : sum(WIDTHS)].split(WIDTHS, -1))

    def table(self) -> Table:
        return torch.cat([*self, self.centres.new_zeros(len(self.centres), -sum(WIDTHS) % 8)], -1)


def harmonics(directions: Float[Tensor, "splat 3"]) -> Float[Tensor, "splat harmonic"]:
    """In the order and with the signs that splat files use."""
    x, y, z = directions.unbind(-1)
    first = [-0.48860251 * y, 0.48860251 * z, -0.48860251 * x]
    second = [1.09254843 * x * y, -1.09254843 * y * z, 0.31539157 * (3 * z * z - 1), -1.09254843 * x * z]
    return torch.stack([*first, *second, 0.54627422 * (x * x - y * y)], -1)


def lens_of(pinhole: Pinhole, dilation: float = DILATION) -> Lens:
    """The camera as `project` takes it."""
    return torch.cat(
        [pinhole.pose.T.flatten(), torch.tensor([pinhole.focal, pinhole.width / 2, pinhole.height / 2, dilation])]
    )[None]


def in_view(table: Table, lens: Lens) -> Int64[Tensor, " seen"]:
    return _is_in_view(table, lens).nonzero()[:, 0]


@fused
def _is_in_view(table: Table, lens: Lens) -> Bool[Tensor, " splat"]:
    right, up, back, origin, rest = lens.split([3, 3, 3, 3, 4], -1)
    offset, (focal, middle_x, middle_y, _) = table[:, :3] - origin, rest.unbind(-1)
    depth = -dot(offset, back)
    reach = (1 + 2 * MARGIN) * depth / focal
    return (
        (depth > NEAREST) & (dot(offset, right).abs() < reach * middle_x) & (dot(offset, up).abs() < reach * middle_y)
    )


@fused
def project(table: Table, lens: Lens) -> Footprints:
    splats, (right, up, back, origin, rest) = Splats.of(table), lens.split([3, 3, 3, 3, 4], -1)
    (focal, middle_x, middle_y, dilation), offset = rest.split(1, -1), splats.centres - origin
    depth = -dot(offset, back)[:, None]
    nearness = 1 / depth
    x, y = dot(offset, right)[:, None] * nearness, -dot(offset, up)[:, None] * nearness
    # The shape's gradient hardly moves a centre, and would take a third of the work.
    zoom, slope_x, slope_y = (value.detach() for value in (focal * nearness, x, y))
    to_x, to_y = zoom * (right + slope_x * back), zoom * (slope_y * back - up)
    axes, sizes = axes_of(splats.rotations), splats.log_sizes.exp()
    across, down = (torch.stack([dot(to, axis) for axis in axes], -1) * sizes for to in (to_x, to_y))
    xx, xy, yy = dot(across, across)[:, None], dot(across, down)[:, None], dot(down, down)[:, None]
    inverse = 1 / ((xx * yy - xy * xy).clamp(min=0) + dilation * (xx + yy + dilation))
    conic = [(yy + dilation) * inverse, -xy * inverse, (xx + dilation) * inverse]

    basis = harmonics((offset * dot(offset, offset).rsqrt()[:, None]).detach())
    change = (splats.sh * basis).sum(-1, keepdim=True)
    colours = (splats.colours + (splats.colours + SH_FLOOR) * change).clamp(0, 1)
    place = [middle_x + focal * x, middle_y + focal * y]
    return torch.cat([*place, *conic, splats.logits.sigmoid(), colours, depth.detach()], -1)


def axes_of(rotations: Float[Tensor, "splat 4"]) -> list[Float[Tensor, "splat 3"]]:
    w, x, y, z = rotations.unbind(-1)
    two = 2 / (w * w + x * x + y * y + z * z)
    return [
        torch.stack([1 - two * (y * y + z * z), two * (x * y + w * z), two * (x * z - w * y)], -1),
        torch.stack([two * (x * y - w * z), 1 - two * (x * x + z * z), two * (y * z + w * x)], -1),
        torch.stack([two * (x * z + w * y), two * (y * z - w * x), 1 - two * (x * x + y * y)], -1),
    ]
