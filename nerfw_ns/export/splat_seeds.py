"""The splats with which a fit starts: about one for each block of pixels, at the field's own depth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64
from scipy.spatial.transform import Rotation
from torch import Tensor

from nerfw_ns.export.splats import DILATION, HARMONICS, NEAREST, WIDTHS, Splats
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.kernels.splatting import BLOCK, to_picture
from nerfw_ns.rendering.depth_views import DepthView, Pinhole


@dataclass(frozen=True)
class SeedSettings:
    sky_spacing: float = 0.02
    """Between the splats of the sky, in radians."""
    sky_distance: float = 20.0
    """The radius of the shell of splats that is the sky, in distances of the furthest camera from the centre."""
    size: float = 0.6
    """A seed's standard deviation, as a share of the distance to the next."""
    thickness: float = 0.3
    """Of a seed, which lies flat on its surface, as a share of its width."""
    longest: float = 3.0
    """On a surface that is seen at a low angle it is longer, by up to this factor."""
    opacity: float = 0.6
    gap: float = 0.4
    """A block needs a seed if more light than this passes those that there are."""
    in_front: float = 0.9
    """It also needs one if its surface lies nearer than this share of their distance."""


SEEDS = SeedSettings()
Seeds = Float[Tensor, "splat 13"]
"""A centre, a size, a colour, the surface's normal, and the direction from which it was seen."""


def on_the_sky(centres: Float[Tensor, "splat 3"]) -> Bool[Tensor, " splat"]:
    return centres.norm(dim=-1) > 0.9 * SEEDS.sky_distance


def seed_splats(views: Sequence[DepthView], most: int, kernels: TorchBackend, device: torch.device) -> Splats:
    """The closest views go first. Each further one adds seeds only where it sees past those that there are."""
    sky = SEEDS.sky_distance * max(1.0, *(float(view.pinhole.pose[:, 3].norm()) for view in views))
    seeds = torch.zeros(0, 13)

    def pixel_size(view: DepthView) -> float:
        return float(view.distance.clamp(max=sky).median()) / view.pinhole.focal

    for view in sorted(views, key=pixel_size):
        stride = torch.where(view.distance < sky, 1, max(1, round(SEEDS.sky_spacing * view.pinhole.focal)))
        rows, columns = torch.arange(view.pinhole.height)[:, None], torch.arange(view.pinhole.width)
        on_grid = (rows % stride == 0) & (columns % stride == 0)
        nearness, passing = _nearness(seeds, view.pinhole, kernels, device)
        in_front = nearness * view.distance.clamp(max=sky) < SEEDS.in_front * (1 - passing) * (view.distance < sky)
        pixels = (on_grid & ((passing > SEEDS.gap) | in_front) & (view.alpha > 127)).flatten().nonzero()[:, 0]
        seeds = torch.cat([seeds, _seeds_at(view, pixels, SEEDS.size * stride.flatten()[pixels, None], sky)])
    if not len(seeds):
        return Splats.of(torch.zeros(0, sum(WIDTHS)))
    if len(seeds) > most:
        thinning = len(seeds) / most
        seeds = seeds[(thinning * torch.arange(most, dtype=torch.float64)).long()]
        seeds[:, 3] *= thinning**0.5
    centres, sizes, colours, normals, directions = seeds.split([3, 1, 3, 3, 3], -1)
    askew = 1e-3 * torch.randn(len(seeds), 3, generator=torch.Generator().manual_seed(0))  # Some face the camera.
    across = F.normalize(torch.linalg.cross(normals, directions + askew), dim=-1)
    axes = torch.stack([across, torch.linalg.cross(normals, across), normals], -1)
    rotations = torch.from_numpy(Rotation.from_matrix(axes.numpy()).as_quat()).float().roll(1, -1)
    length = 1 / (normals * directions).sum(-1, keepdim=True).abs().clamp(min=1 / SEEDS.longest)
    log_sizes = torch.cat([sizes, length * sizes, SEEDS.thickness * sizes], -1).log()
    logits = torch.full_like(sizes, SEEDS.opacity).logit()
    return Splats(centres, log_sizes, rotations, logits, torch.zeros(len(seeds), HARMONICS), colours)


def _seeds_at(view: DepthView, pixels: Int64[Tensor, " seed"], size: Float[Tensor, "seed 1"], sky: float) -> Seeds:
    """`size` is in pixels. The sky lies on a sphere around the centre."""
    distance = view.distance.flatten()[pixels, None]
    directions = view.pinhole.directions().flatten(0, 1)[pixels]
    centres = torch.where(distance < sky, view.pinhole.pose[:, 3] + directions * distance, sky * directions)
    sizes = size * distance.clamp(max=sky) * (directions @ -view.pinhole.pose[:, 2:3]) / view.pinhole.focal
    colours = view.colours.flatten(0, 1)[pixels, :3] / view.alpha.flatten()[pixels, None]
    normals = view.normals().flatten(0, 1)[pixels]
    return torch.cat([centres, sizes.clamp(min=1e-7), colours.clamp(max=1), normals, directions], -1)


def _nearness(seeds: Seeds, pinhole: Pinhole, kernels: TorchBackend, device: torch.device) -> tuple[Tensor, Tensor]:
    """In each pixel: one over the distance of the seeds, and the light that passes them."""
    x, y, depth = pinhole.project(seeds[:, :3])
    sharpness, zero = 1 / ((seeds[:, 3] * pinhole.focal / depth).square() + DILATION / BLOCK), torch.zeros_like(x)
    nearness = 1 / (seeds[:, :3] - pinhole.pose[:, 3]).norm(dim=-1)
    columns = [x, y, sharpness, zero, sharpness, SEEDS.opacity * (depth > NEAREST), nearness, zero, zero, depth.abs()]
    blocks = kernels.blend(torch.stack(columns, -1).to(device), -(-pinhole.height // BLOCK), -(-pinhole.width // BLOCK))
    picture = to_picture(blocks).cpu()[:, : pinhole.height, : pinhole.width]
    return picture[0], picture[3]
