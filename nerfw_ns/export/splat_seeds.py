"""The splats with which a fit starts: about one for each block of pixels, at the field's own depth."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from nerfw_ns.export.splats import DILATION, HARMONICS, NEAREST, Splats
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.kernels.splatting import BLOCK, to_picture
from nerfw_ns.rendering.depth_views import DepthView, Pinhole


@dataclass(frozen=True)
class SeedSettings:
    sky_stride: int = 4
    """Blocks between the splats of the sky."""
    sky_distance: float = 20.0
    """The radius of the shell of splats that is the sky, in distances of the furthest camera from the centre."""
    size: float = 0.6
    """A seed's standard deviation, as a share of the distance to the next."""
    opacity: float = 0.6
    gap: float = 0.4
    """A block needs a seed if more light than this passes those that there are."""
    in_front: float = 0.9
    """It also needs one if its surface lies nearer than this share of their distance."""


SEEDS = SeedSettings()
Seeds = Float[Tensor, "splat 7"]
"""A centre, a size and a colour."""


def seed_splats(views: Sequence[DepthView], most: int, kernels: TorchBackend, device: torch.device) -> Splats:
    """The closest views go first. Each further one adds seeds only where it sees past those that there are."""
    sky = SEEDS.sky_distance * max(1.0, *(float(view.pinhole.pose[:, 3].norm()) for view in views))
    seeds = torch.zeros(0, 7)
    for view in sorted(views, key=lambda it: float(it.distance.clamp(max=sky).log().median()) - math.log(it.pinhole.focal)):  # fmt: skip
        stride = torch.where(view.distance < sky, 1, SEEDS.sky_stride)
        rows, columns = torch.arange(view.pinhole.height)[:, None], torch.arange(view.pinhole.width)
        on_grid = (rows % stride == 0) & (columns % stride == 0)
        nearness, passing = _nearness(seeds, view.pinhole, kernels, device)
        in_front = nearness * view.distance.clamp(max=sky) < SEEDS.in_front * (1 - passing) * (view.distance < sky)
        pixels = (on_grid & ((passing > SEEDS.gap) | in_front) & (view.alpha > 127)).flatten().nonzero()[:, 0]
        seeds = torch.cat([seeds, _seeds_at(view, pixels, SEEDS.size * stride.flatten()[pixels, None], sky)])
    if len(seeds) > most:
        thinning = len(seeds) / most
        seeds = seeds[(thinning * torch.arange(most, dtype=torch.float64)).long()]
        seeds[:, 3] *= thinning**0.5
    centres, sizes, colours = seeds.split([3, 1, 3], -1)
    unturned, logits = torch.eye(4)[:1].expand(len(seeds), -1), torch.full_like(sizes, SEEDS.opacity).logit()
    return Splats(centres, sizes.log().expand(-1, 3), unturned, logits, torch.zeros(len(seeds), HARMONICS), colours)


def _seeds_at(view: DepthView, pixels: Int64[Tensor, " seed"], size: Float[Tensor, "seed 1"], sky: float) -> Seeds:
    """`size` is in pixels. The sky lies on a sphere around the centre."""
    distance = view.distance.flatten()[pixels, None]
    directions = view.pinhole.directions().flatten(0, 1)[pixels]
    centres = torch.where(distance < sky, view.pinhole.pose[:, 3] + directions * distance, sky * directions)
    sizes = size * distance.clamp(max=sky) * (directions @ -view.pinhole.pose[:, 2:3]) / view.pinhole.focal
    colours = view.colours.flatten(0, 1)[pixels, :3] / view.alpha.flatten()[pixels, None]
    return torch.cat([centres, sizes.clamp(min=1e-7), colours.clamp(max=1)], -1)


def _nearness(seeds: Seeds, pinhole: Pinhole, kernels: TorchBackend, device: torch.device) -> tuple[Tensor, Tensor]:
    """In each pixel: one over the distance of the seeds, and the light that passes them."""
    x, y, depth = pinhole.project(seeds[:, :3])
    sharpness, zero = 1 / ((seeds[:, 3] * pinhole.focal / depth).square() + DILATION / BLOCK), torch.zeros_like(x)
    nearness = 1 / (seeds[:, :3] - pinhole.pose[:, 3]).norm(dim=-1)
    columns = [x, y, sharpness, zero, sharpness, SEEDS.opacity * (depth > NEAREST), nearness, zero, zero, depth.abs()]
    blocks = kernels.blend(torch.stack(columns, -1).to(device), -(-pinhole.height // BLOCK), -(-pinhole.width // BLOCK))
    picture = to_picture(blocks).cpu()[:, : pinhole.height, : pinhole.width]
    return picture[0], picture[3]
