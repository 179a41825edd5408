"""Colouring splats in further looks. Each takes the change of light that the field shows around it."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.export.splats import DILATION, Splats, in_view, lens_of, project
from nerfw_ns.kernels.fusion import fusing
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.kernels.splatting import BLOCK
from nerfw_ns.rendering.colour_maps import BLACK, MOST_GAIN, colour_slopes
from nerfw_ns.rendering.depth_views import DepthView
from nerfw_ns.rendering.progress import with_progress

_LEAST_SHARE = 0.2
"""A view is passed over if it shows less of a splat than this share of what those before it have shown."""
_ZOOM = 2
"""Splats are drawn at so many times a view's size, to see how much of each it shows."""


def in_looks(splats: Splats, views: Sequence[DepthView], kernels: TorchBackend, device: torch.device) -> Splats:
    """The splats are in the views' first look, and the result is in the others. Those that none shows are dropped."""
    table = splats.table().to(device)
    sums, weights = torch.zeros(len(table), views[0].colours.shape[-1] - 3), torch.zeros(len(table))
    for view in with_progress(views, "Colouring splats"):
        seen, places, shown = _shown(table, view, kernels)
        counts = (shown > _LEAST_SHARE * weights[seen]).nonzero()[:, 0]
        seen, places, shown = seen[counts], places[counts].long(), shown[counts]
        x, y = (places[:, axis].clamp(0, side - 1) for axis, side in enumerate(view.alpha.shape[::-1]))
        maps = _maps(view).flatten(2).movedim(-1, 0).contiguous()[y * view.pinhole.width + x]
        sums[seen] += shown[:, None] * (maps * F.pad(splats.colours[seen], (0, 1), value=1)[:, None]).sum(-1)
        weights[seen] += shown
    coloured = splats._replace(colours=(sums / weights[:, None]).clamp(0, 1))
    return Splats(*(part[weights > 0] for part in coloured))


def _shown(table: Tensor, view: DepthView, kernels: TorchBackend) -> tuple[Tensor, Float[Tensor, "seen 2"], Tensor]:
    """The splats in a view, their places in its pixels, and the sums of their weights."""
    pinhole = view.pinhole.zoomed(_ZOOM)
    lens = lens_of(pinhole, DILATION).to(table.device)
    with fusing(kernels.compiler):
        seen = in_view(table, lens)
        footprints = project(table.index_select(0, seen), lens).requires_grad_()
    image = kernels.blend(footprints, -(-pinhole.height // BLOCK), -(-pinhole.width // BLOCK))
    (gradient,) = torch.autograd.grad(image[:, :, 0].sum(), footprints)
    return seen.cpu(), footprints.detach()[:, :2].cpu() / _ZOOM, gradient[:, 6].cpu()


def _maps(view: DepthView) -> Float[Tensor, "look*3 4 height width"]:
    """At each pixel, the affine map from a colour in the first look to those in the others."""
    colours = view.colours.movedim(-1, 0).contiguous() / 255
    first, others = colours[:3], colours[3:]
    gains = ((others.unflatten(0, (-1, 3)) + BLACK) / (first + BLACK)).clamp(max=MOST_GAIN).flatten(0, 1)
    slopes = colour_slopes(first, others, gains)
    return torch.cat([slopes, (others - (slopes * first).sum(1))[:, None]], 1)
