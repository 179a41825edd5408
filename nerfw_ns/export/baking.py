"""Fitting Gaussian splats to views of the field, on the CPU.

Coarse splats are laid on every surface first. While they are fitted, fine ones are added at the field's own depth
wherever a view is still missed, so the budget goes to the detail.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64
from nerfstudio.data.scene_box import OrientedBox
from rich.console import Console
from rich.progress import track
from torch import Tensor

from nerfw_ns.export.splats import DILATION, HARMONICS, Splats, in_view, lens_of, project
from nerfw_ns.kernels.fusion import fused, fusing
from nerfw_ns.kernels.select import select_backend
from nerfw_ns.kernels.splatting import Footprints
from nerfw_ns.rendering.sampled_views import Pinhole, View, within

STRIDE = 4
"""Pixels between the coarse splats."""
SKY_STRIDE = 8
SKY_DISTANCE = 20.0
"""In distances of the furthest camera from the centre."""
GROWTH = 0.6
"""The share of the steps over which splats are added."""
ROUNDS = 12
FAINT = -4.0
"""A splat whose opacity has a lower logit is dropped."""
RATES = {"centres": 0.05, "log_sizes": 0.03, "rotations": 0.02, "logits": 0.08, "sheen": 0.002, "colours": 0.01}
"""A centre moves in units of its splat's first size, so that near and far ones settle alike."""
LAST_RATE = 0.08

Seeds = Float[Tensor, "splat 4+look*3"]
"""Where a splat starts: its centre, its size and its colours."""


def bake(views: Sequence[View], steps: int, most: int, crop: OrientedBox | None = None) -> Splats:
    """At most `most` splats that show the views."""
    random = torch.Generator().manual_seed(0)
    sky = SKY_DISTANCE * max(1.0, *(float(view.eye.pose[:, 3].norm()) for view in views))
    with fusing(select_backend("numba", torch.device("cpu")).compiler):
        cloud, found = _Cloud(_coarse_seeds(views, sky, most)), list[Seeds]()
        order = torch.cat([torch.randperm(len(views), generator=random) for _ in range(steps // len(views) + 1)])
        interval = max(1, round(GROWTH * steps / ROUNDS))
        for step in track(range(steps), "Fitting splats", console=Console(stderr=True)):
            view, left = views[int(order[step])], ROUNDS * interval - step
            rate = min(1.0, LAST_RATE + (1 - step / steps) / (1 - GROWTH))
            miss = cloud.fit(view, rate, random)
            if left > 0:
                room = most - len(cloud.seeds) - sum(map(len, found))
                found.append(_fine_seeds(view, miss, room // left, sky, random))
                if (step + 1) % interval == 0:
                    cloud.renew(torch.cat(found), crop)
                    found = []
        cloud.renew(cloud.seeds[:0], crop)
    return _decoded(cloud.table.detach(), cloud.seeds)


class _Cloud:
    """One table holds all that the splats have learned since they were seeds, divided by its learning rate."""

    def __init__(self, seeds: Seeds) -> None:
        self.seeds = seeds
        self._start(torch.zeros(len(seeds), 7 + 3 * HARMONICS + seeds.shape[1]))

    def _start(self, table: Tensor) -> None:
        self.table = table.requires_grad_()
        self.table.grad = torch.zeros_like(table)
        fast = torch.__version__ >= "2.4"
        self.optimizer = torch.optim.Adam([self.table], betas=(0.9, 0.99), eps=1e-12, fused=fast)

    def fit(self, view: View, rate: float, random: torch.Generator) -> Float[Tensor, "height width"]:
        """One step. Returns the squared error of each pixel.

        The colour behind the splats is random, which makes them opaque. So is their dilation, because a large screen
        has next to none, and gaps would open there.
        """
        from nerfw_ns.kernels.numba_cpu.splatting import blend

        (dilation,), behind = torch.rand(1, generator=random).tolist(), torch.rand(3, generator=random)
        seen = in_view(_centres(self.table.detach(), self.seeds), view.eye)
        rows, lens = self.table.detach().index_select(0, seen), lens_of(view.eye, DILATION * (0.1 + 0.9 * dilation))
        if not len(seen):
            return (view.cover / 255).square()
        projected = _projected(rows.requires_grad_(), self.seeds.index_select(0, seen), lens)
        colours, passing = blend(*projected, *view.cover.shape).split([view.colours.shape[-1], 1], -1)
        gap = passing - 1 + view.cover[..., None] / 255
        miss = (colours - view.colours / 255 + gap * behind.repeat(colours.shape[-1] // 3)).square()
        miss.sum().backward()
        assert self.table.grad is not None and rows.grad is not None
        self.table.grad.zero_().index_copy_(0, seen, rows.grad.nan_to_num_(0, 0, 0))
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        return miss.detach().mean(-1)

    def renew(self, seeds: Seeds, crop: OrientedBox | None) -> None:
        """Drop the splats that have faded or left the crop, and add new ones."""
        splats, state = _decoded(self.table.detach(), self.seeds), self.optimizer.state[self.table]
        kept = (splats.logits[:, 0] > FAINT) & within(crop, splats.centres)

        def renewed(rows: Tensor) -> Tensor:
            return F.pad(rows.detach()[kept], (0, 0, 0, len(seeds)))

        self.seeds = torch.cat([self.seeds[kept], seeds])
        self._start(renewed(self.table))
        self.optimizer.state[self.table] = {
            key: renewed(value) if value.ndim else value for key, value in state.items()
        }


def _centres(table: Tensor, seeds: Seeds) -> Float[Tensor, "splat 3"]:
    return torch.addcmul(seeds[:, :3], table[:, :3], RATES["centres"] * seeds[:, 3:4])


def _decoded(table: Tensor, seeds: Seeds) -> Splats:
    parts = table.split([3, 3, 4, 1, 3 * HARMONICS, seeds.shape[1] - 4], -1)
    _, sizes, turns, logits, sheen, colours = (rate * part for rate, part in zip(RATES.values(), parts, strict=True))
    log_sizes, rotations = seeds[:, 3:4].log() + sizes.clamp(-2.0, 2.0), torch.cat([1 + turns[:, :1], turns[:, 1:]], -1)
    return Splats(_centres(table, seeds), log_sizes, rotations, logits + 0.5, sheen, seeds[:, 4:] + colours)


@fused
def _projected(table: Tensor, seeds: Seeds, lens: Tensor) -> tuple[Footprints, Tensor]:
    return project(_decoded(table, seeds), lens)


def _seeds_at(view: View, pixels: Int64[Tensor, " seed"], size: Tensor | float, sky: float) -> Seeds:
    """`size` is in pixels. The sky lies on a sphere around the centre."""
    distance = view.distance.flatten()[pixels, None]
    directions = view.eye.directions().flatten(0, 1)[pixels]
    centres = torch.where(distance < sky, view.eye.pose[:, 3] + directions * distance, sky * directions)
    sizes = size * distance.clamp(max=sky) * (directions @ -view.eye.pose[:, 2:3]) / view.eye.focal
    return torch.cat([centres, sizes.clamp(min=1e-7), view.colours.flatten(0, 1)[pixels] / 255], -1)


def _coarse_seeds(views: Sequence[View], sky: float, most: int) -> Seeds:
    """The closest views go first. Each further one adds seeds only where it sees past those that there are."""
    seeds = torch.zeros(0, 4 + views[0].colours.shape[-1])
    for view in sorted(
        views, key=lambda view: float(view.distance.clamp(max=sky).log().mean()) - math.log(view.eye.focal)
    ):
        stride = torch.where(view.distance < sky, STRIDE, SKY_STRIDE)
        rows, columns = torch.arange(view.eye.height)[:, None], torch.arange(view.eye.width)
        on_grid = (rows % stride == stride // 2) & (columns % stride == stride // 2)
        nearness, passing = _nearness(seeds, view.eye).unbind(-1)
        missing = (passing > 0.4) | (nearness * view.distance.clamp(max=sky) < 0.5 * (1 - passing))
        pixels = (on_grid & missing & (view.cover > 127)).flatten().nonzero()[:, 0]
        seeds = torch.cat([seeds, _seeds_at(view, pixels, 0.7 * stride.flatten()[pixels, None], sky)])
    if len(seeds) > most // 2:
        thinning = len(seeds) / (most // 2)
        seeds = seeds[(thinning * torch.arange(most // 2)).long()]
        seeds[:, 3] *= thinning**0.5
    return seeds


def _nearness(seeds: Seeds, eye: Pinhole) -> Float[Tensor, "height width 2"]:
    """One over the distance of the seeds in each pixel, and the light that passes them."""
    from nerfw_ns.kernels.numba_cpu.splatting import blend

    seeds = seeds[in_view(seeds[:, :3], eye)]
    x, y, depth = eye.locate(seeds[:, :3])
    sharpness = 1 / ((seeds[:, 3] * eye.focal / depth).square() + DILATION)
    footprints = torch.stack([x, y, sharpness, 0 * x, sharpness, torch.full_like(x, 0.6)], -1)
    return blend(footprints, 1 / (seeds[:, :3] - eye.pose[:, 3]).norm(dim=-1, keepdim=True), eye.height, eye.width)


def _fine_seeds(view: View, miss: Tensor, count: int, sky: float, random: torch.Generator) -> Seeds:
    """At pixels that are drawn by how far they are missed. One that is right to within rounding gets none."""
    chances = ((miss.sqrt() - 1.5 / 255).clamp(min=0) * (view.cover > 127)).flatten()
    count = min(count, int((chances > 0).sum()) // 8)
    pixels = torch.multinomial(chances, count, generator=random) if count > 0 else torch.zeros(0, dtype=torch.long)
    return _seeds_at(view, pixels, 0.7, sky)
