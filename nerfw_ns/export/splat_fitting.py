"""Fitting Gaussian splats to views of the field, on the CPU.

Coarse splats are laid on every surface first. While they are fitted, fine ones are added at the field's own depth
wherever a view is still missed, so the budget goes to the detail.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

from nerfw_ns.export.splats import DILATION, HARMONICS, Splats, in_view, lens_of, project
from nerfw_ns.export.virtual_views import within
from nerfw_ns.kernels.fusion import fused, fusing
from nerfw_ns.kernels.select import select_backend
from nerfw_ns.kernels.splatting import Footprints
from nerfw_ns.rendering.depth_views import DepthView, Pinhole
from nerfw_ns.rendering.progress import with_progress


@dataclass(frozen=True)
class FittingSettings:
    stride: int = 4
    """Pixels between the coarse splats."""
    sky_stride: int = 8
    """The same in the sky."""
    sky_distance: float = 20.0
    """The radius of the shell of splats that is the sky, in distances of the furthest camera from the centre."""
    seed_size: float = 0.7
    """A new splat's standard deviation, as a share of the distance to the next."""
    seed_logit: float = 0.5
    """Of a new splat's opacity."""
    seed_opacity: float = 0.6
    """About the same, as an opacity, with which seeds are drawn to find the gaps between them."""
    gap: float = 0.4
    """A pixel needs a coarse splat if more light than this passes those that there are."""
    in_front: float = 0.5
    """It also needs one if its surface lies nearer than this share of their distance."""
    densify_until: float = 0.6
    """The share of the steps over which splats are added. The learning rate falls over the rest."""
    rounds: int = 12
    """How many times splats are added and pruned."""
    rounding: float = 1.5 / 255
    """A pixel with a smaller error gets no new splat."""
    seeds_one_in: int = 8
    """At most one of this many pixels with a larger error gets one in a step."""
    faint: float = -4.0
    """A splat whose opacity has a lower logit is pruned."""
    most_resizing: float = 2.0
    """How far the logarithm of a splat's size may move from its seed's."""
    last_rate: float = 0.08
    """The learning rates end at this share of `RATES`."""


FITTING = FittingSettings()
RATES = {"centres": 0.05, "log_sizes": 0.03, "rotations": 0.02, "logits": 0.08, "sh": 0.002, "colours": 0.01}
"""A centre moves in units of its splat's first size, so that near and far ones settle alike."""
_OPAQUE = 127
"""Only a pixel with a larger alpha gets splats."""

Seeds = Float[Tensor, "splat 4+look*3"]
"""Where a splat starts: its centre, its size and its colours."""


def fit_splats(views: Sequence[DepthView], steps: int, most: int, crop: OrientedBox | None = None) -> Splats:
    """At most `most` splats that show the views."""
    random = torch.Generator().manual_seed(0)
    sky = FITTING.sky_distance * max(1.0, *(float(view.pinhole.pose[:, 3].norm()) for view in views))
    with fusing(select_backend("numba", torch.device("cpu")).compiler):
        optimizer, found = _SplatOptimizer(_coarse_seeds(views, sky, most)), list[Seeds]()
        order = torch.cat([torch.randperm(len(views), generator=random) for _ in range(steps // len(views) + 1)])
        interval = max(1, round(FITTING.densify_until * steps / FITTING.rounds))
        for step in with_progress(range(steps), "Fitting splats"):
            view, left = views[int(order[step])], FITTING.rounds * interval - step
            rate = min(1.0, FITTING.last_rate + (1 - step / steps) / (1 - FITTING.densify_until))
            error = optimizer.step(view, rate, random)
            if left > 0:
                room = most - len(optimizer.seeds) - sum(map(len, found))
                found.append(_fine_seeds(view, error, room // left, sky, random))
                if (step + 1) % interval == 0:
                    optimizer.prune_and_add(torch.cat(found), crop)
                    found = []
        optimizer.prune_and_add(optimizer.seeds[:0], crop)
    return _decoded(optimizer.table.detach(), optimizer.seeds)


class _SplatOptimizer:
    """One table holds all that the splats have learned since they were seeds, divided by its learning rate."""

    def __init__(self, seeds: Seeds) -> None:
        self.seeds = seeds
        self._start(torch.zeros(len(seeds), sum(_widths(seeds))))

    def _start(self, table: Tensor) -> None:
        self.table = table.requires_grad_()
        self.table.grad = torch.zeros_like(table)
        fast = torch.__version__ >= "2.4"
        self.adam = torch.optim.Adam([self.table], betas=(0.9, 0.99), eps=1e-12, fused=fast)

    def step(self, view: DepthView, rate: float, random: torch.Generator) -> Float[Tensor, "height width"]:
        """One step. Returns the squared error of each pixel.

        The colour behind the splats is random, which makes them opaque. So is their dilation, because a large screen
        has next to none, and gaps would open there.
        """
        from nerfw_ns.kernels.numba_cpu.splatting import blend

        (dilation,), behind = torch.rand(1, generator=random).tolist(), torch.rand(3, generator=random)
        seen = in_view(_centres(self.table.detach(), self.seeds), view.pinhole)
        rows, lens = self.table.detach().index_select(0, seen), lens_of(view.pinhole, DILATION * (0.1 + 0.9 * dilation))
        if not len(seen):
            return (view.alpha / 255).square()
        projected = _projected(rows.requires_grad_(), self.seeds.index_select(0, seen), lens)
        colours, transmittance = blend(*projected, *view.alpha.shape).split([view.colours.shape[-1], 1], -1)
        gap = transmittance - 1 + view.alpha[..., None] / 255
        error = (colours - view.colours / 255 + gap * behind.repeat(colours.shape[-1] // 3)).square()
        error.sum().backward()
        assert self.table.grad is not None and rows.grad is not None
        self.table.grad.zero_().index_copy_(0, seen, rows.grad.nan_to_num_(0, 0, 0))
        self.adam.param_groups[0]["lr"] = rate
        self.adam.step()
        return error.detach().mean(-1)

    def prune_and_add(self, seeds: Seeds, crop: OrientedBox | None) -> None:
        """Drop the splats that have faded or left the crop, and add new ones."""
        splats, state = _decoded(self.table.detach(), self.seeds), self.adam.state[self.table]
        kept = (splats.logits[:, 0] > FITTING.faint) & within(crop, splats.centres)

        def renewed(rows: Tensor) -> Tensor:
            return F.pad(rows.detach()[kept], (0, 0, 0, len(seeds)))

        self.seeds = torch.cat([self.seeds[kept], seeds])
        self._start(renewed(self.table))
        self.adam.state[self.table] = {key: renewed(value) if value.ndim else value for key, value in state.items()}


def _centres(table: Tensor, seeds: Seeds) -> Float[Tensor, "splat 3"]:
    return torch.addcmul(seeds[:, :3], table[:, :3], RATES["centres"] * seeds[:, 3:4])


def _widths(seeds: Seeds) -> list[int]:
    """The columns that each field of `Splats` has in the table."""
    return [3, 3, 4, 1, 3 * HARMONICS, seeds.shape[1] - 4]


def _decoded(table: Tensor, seeds: Seeds) -> Splats:
    parts = table.split(_widths(seeds), -1)
    _, sizes, turns, logits, sh, colours = (rate * part for rate, part in zip(RATES.values(), parts, strict=True))
    log_sizes = seeds[:, 3:4].log() + sizes.clamp(-FITTING.most_resizing, FITTING.most_resizing)
    rotations = torch.cat([1 + turns[:, :1], turns[:, 1:]], -1)
    return Splats(_centres(table, seeds), log_sizes, rotations, logits + FITTING.seed_logit, sh, seeds[:, 4:] + colours)


@fused
def _projected(table: Tensor, seeds: Seeds, lens: Tensor) -> tuple[Footprints, Tensor]:
    return project(_decoded(table, seeds), lens)


def _seeds_at(view: DepthView, pixels: Int64[Tensor, " seed"], size: Tensor | float, sky: float) -> Seeds:
    """`size` is in pixels. The sky lies on a sphere around the centre."""
    distance = view.distance.flatten()[pixels, None]
    directions = view.pinhole.directions().flatten(0, 1)[pixels]
    centres = torch.where(distance < sky, view.pinhole.pose[:, 3] + directions * distance, sky * directions)
    sizes = size * distance.clamp(max=sky) * (directions @ -view.pinhole.pose[:, 2:3]) / view.pinhole.focal
    return torch.cat([centres, sizes.clamp(min=1e-7), view.colours.flatten(0, 1)[pixels] / 255], -1)


def _coarse_seeds(views: Sequence[DepthView], sky: float, most: int) -> Seeds:
    """The closest views go first. Each further one adds seeds only where it sees past those that there are."""
    seeds = torch.zeros(0, 4 + views[0].colours.shape[-1])
    for view in sorted(
        views, key=lambda view: float(view.distance.clamp(max=sky).log().mean()) - math.log(view.pinhole.focal)
    ):
        stride = torch.where(view.distance < sky, FITTING.stride, FITTING.sky_stride)
        rows, columns = torch.arange(view.pinhole.height)[:, None], torch.arange(view.pinhole.width)
        on_grid = (rows % stride == stride // 2) & (columns % stride == stride // 2)
        disparity, transmittance = _render_disparity(seeds, view.pinhole).unbind(-1)
        in_front = disparity * view.distance.clamp(max=sky) < FITTING.in_front * (1 - transmittance)
        missing = (transmittance > FITTING.gap) | in_front
        pixels = (on_grid & missing & (view.alpha > _OPAQUE)).flatten().nonzero()[:, 0]
        seeds = torch.cat([seeds, _seeds_at(view, pixels, FITTING.seed_size * stride.flatten()[pixels, None], sky)])
    if len(seeds) > most // 2:
        thinning = len(seeds) / (most // 2)
        seeds = seeds[(thinning * torch.arange(most // 2)).long()]
        seeds[:, 3] *= thinning**0.5
    return seeds


def _render_disparity(seeds: Seeds, pinhole: Pinhole) -> Float[Tensor, "height width 2"]:
    """One over the distance of the seeds in each pixel, and the light that passes them."""
    from nerfw_ns.kernels.numba_cpu.splatting import blend

    seeds = seeds[in_view(seeds[:, :3], pinhole)]
    x, y, depth = pinhole.project(seeds[:, :3])
    sharpness = 1 / ((seeds[:, 3] * pinhole.focal / depth).square() + DILATION)
    footprints = torch.stack([x, y, sharpness, 0 * x, sharpness, torch.full_like(x, FITTING.seed_opacity)], -1)
    return blend(
        footprints, 1 / (seeds[:, :3] - pinhole.pose[:, 3]).norm(dim=-1, keepdim=True), pinhole.height, pinhole.width
    )


def _fine_seeds(view: DepthView, error: Tensor, count: int, sky: float, random: torch.Generator) -> Seeds:
    """At pixels that are drawn in proportion to their error."""
    chances = ((error.sqrt() - FITTING.rounding).clamp(min=0) * (view.alpha > _OPAQUE)).flatten()
    count = min(count, int((chances > 0).sum()) // FITTING.seeds_one_in)
    pixels = torch.multinomial(chances, count, generator=random) if count > 0 else torch.zeros(0, dtype=torch.long)
    return _seeds_at(view, pixels, FITTING.seed_size, sky)
