"""Colouring splats in further looks. Each takes the change of light that the field shows around it."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64
from torch import Tensor

from nerfw_ns.export.splat_seeds import on_the_sky
from nerfw_ns.export.splats import SH_FLOOR, Splats, in_view, lens_of, project
from nerfw_ns.kernels.fusion import fusing
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.kernels.splatting import BLOCK, Footprints, to_blocks
from nerfw_ns.rendering.colour_maps import BLACK, MOST_GAIN, colour_slopes
from nerfw_ns.rendering.depth_views import DepthView
from nerfw_ns.rendering.progress import with_progress

_LEAST_SHARE = 0.2
"""A view is passed over if it shows less of a splat than this share of what those before it have shown."""
_ASTRAY = 1e-3
"""The weight of a view in which the sky's splat falls on a surface, which has another light."""
_ZOOM = 2
"""Splats are drawn at so many times a view's size, to see how much of each it shows."""


def in_looks(splats: Splats, views: Sequence[DepthView], kernels: TorchBackend, device: torch.device) -> Splats:
    """The splats are in the views' first look, and the result is in the others. Those that none shows are dropped."""
    table = splats.table().to(device)
    sums, weights = torch.zeros(len(table), views[0].colours.shape[-1] - 3), torch.zeros(len(table))
    sky = on_the_sky(splats.centres)
    for view in with_progress(views, "Colouring splats"):
        lens = lens_of(view.pinhole.zoomed(_ZOOM)).to(device)
        with fusing(kernels.compiler):
            if not len(seen := in_view(table, lens)):
                continue
            footprints = project(table.index_select(0, seen), lens)
        (shown, pixels), seen, colours = _shown(footprints, view, kernels), seen.cpu(), footprints[:, 6:9].cpu()
        shown = torch.where(sky[seen] & view.distance.flatten()[pixels].isfinite(), _ASTRAY * shown, shown)
        counts = (shown > _LEAST_SHARE * weights[seen]).nonzero()[:, 0]
        seen, shown, pixels, colours = (part[counts] for part in (seen, shown, pixels, colours))
        maps = _maps(view).flatten(2).movedim(-1, 0).contiguous()[pixels]
        mapped = (maps * F.pad(colours, (0, 1), value=1)[:, None]).sum(-1).unflatten(1, (-1, 3))
        without_harmonics = ((splats.colours[seen] + SH_FLOOR) / (colours + SH_FLOOR))[:, None]
        sums[seen] += shown[:, None] * ((mapped + SH_FLOOR) * without_harmonics - SH_FLOOR).flatten(1)
        weights[seen] += shown
    coloured = splats._replace(colours=(sums / weights[:, None]).clamp(0, 1))
    return Splats(*(part[weights > 0] for part in coloured))


def _shown(footprints: Footprints, view: DepthView, kernels: TorchBackend) -> tuple[Tensor, Int64[Tensor, " splat"]]:
    """The sum of each splat's weights, and the view's pixel at their centroid. Its own centre may be hidden."""
    (height, width), footprints = view.alpha.shape, footprints.detach().requires_grad_()
    rows, columns = (-(-_ZOOM * side // BLOCK) for side in (height, width))
    y, x = torch.meshgrid(*((torch.arange(BLOCK * count) + 0.5) / _ZOOM for count in (rows, columns)), indexing="ij")
    pull = to_blocks(torch.stack([torch.ones_like(x), x, y, 0 * x])).to(footprints.device)
    (gradient,) = torch.autograd.grad(kernels.blend(footprints, rows, columns), footprints, pull)
    shown, across, down = gradient[:, 6:9].cpu().unbind(-1)
    column, row = (
        (total / (shown + 1e-20)).long().clamp(0, side - 1) for total, side in ((across, width), (down, height))
    )
    return shown, row * width + column


def _maps(view: DepthView) -> Float[Tensor, "look*3 4 height width"]:
    """At each pixel, the affine map from a colour in the first look to those in the others."""
    colours = view.colours.movedim(-1, 0).contiguous() / 255
    first, others = colours[:3], colours[3:]
    gains = ((others.unflatten(0, (-1, 3)) + BLACK) / (first + BLACK)).clamp(max=MOST_GAIN).flatten(0, 1)
    slopes = colour_slopes(first, others, gains)
    return torch.cat([slopes, (others - (slopes * first).sum(1))[:, None]], 1)
