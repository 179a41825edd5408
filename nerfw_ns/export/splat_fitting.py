"""Fitting Gaussian splats to views, one view a step. The splats that the loss pulls at most are split as it goes."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.export.references import Reference
from nerfw_ns.export.splat_seeds import on_the_sky
from nerfw_ns.export.splats import DILATION, WIDTHS, Splats, axes_of, in_view, lens_of, project
from nerfw_ns.kernels.fusion import fused, fusing
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.kernels.splatting import BETAS
from nerfw_ns.rendering.progress import with_progress


@dataclass(frozen=True)
class FittingSettings:
    seeded: float = 0.5
    """At most this share of the splats are seeds."""
    splitting: tuple[float, float] = (0.06, 0.6)
    """The stretch of the fit over which splats are split and pruned."""
    rounds: int = 10
    apart: float = 0.6
    """A splat's halves lie so many standard deviations from its centre, along its longest axis."""
    shorter: tuple[float, float] = (0.6, 0.85)
    """Their sizes along that axis and across it, as shares of its own."""
    fainter: float = 0.75
    """The same for their opacities."""
    faint: float = -4.0
    """A splat whose opacity has a lower logit is pruned."""
    most_growth: tuple[float, float] = (3.0, 0.6)
    """How far the logarithm of a splat's size may rise above that of its seed; and the same on the sky, where splats
    would otherwise pile up and take half of the time."""
    structure: float = 0.3
    """The weight of SSIM within each block. The absolute error has the rest."""
    means: float = 0.3
    """The weight of the error in the mean of a block that has no detail."""
    plain_one_in: int = 8
    """One step in so many takes a view that has no detail."""
    plain_dilation: float = 0.25
    """Such a view is small, so it gets this share of the viewers' dilation."""
    last_rate: float = 0.05
    """The learning rates fall to this share of `RATES`, from the end of the splitting."""


FITTING = FittingSettings()
RATES = {"centres": 0.04, "log_sizes": 0.04, "rotations": 0.02, "logits": 0.08, "sh": 0.006, "colours": 0.01}
"""A centre moves in units of its seed's size, so that near and far ones settle alike."""
_SLICES = 200
"""The fit goes in so many slices, each with its share of the steps and of the time."""


def fit_splats(
    seeds: Splats,
    detailed: Sequence[Reference],
    plain: Sequence[Reference],
    most: int,
    steps: int,
    seconds: float,
    kernels: TorchBackend,
    device: torch.device,
) -> Splats:
    """At most `most` splats that show the views in their first look, after `steps`, or `seconds` if sooner."""
    random, optimizer = torch.Generator().manual_seed(0), _Optimizer(seeds, kernels, device)
    queues: tuple[list[int], list[int]] = ([], [])
    first, last = (round(_SLICES * share) for share in FITTING.splitting)
    rounds = torch.linspace(first, last, FITTING.rounds).round().long().tolist()
    step, started = 0, time.monotonic()
    with fusing(kernels.compiler):
        for done in with_progress(range(1, _SLICES + 1), "Fitting splats"):
            rate = FITTING.last_rate ** max(0, (done - last) / (_SLICES - last))
            while step < steps * done / _SLICES and time.monotonic() - started < seconds * done / _SLICES:
                step, is_plain = step + 1, (step + 1) % FITTING.plain_one_in == 0
                views, queue = (plain if is_plain else detailed), queues[is_plain]
                queue += [] if queue else torch.randperm(len(views), generator=random).tolist()
                dilation = DILATION * (FITTING.plain_dilation if is_plain else 1)
                optimizer.step(views[queue.pop()], dilation, rate, torch.rand(1, 3, generator=random))
            optimizer.confine()
            if done in rounds:
                optimizer.prune_and_split(most, len(rounds) - rounds.index(done))
    if step < steps:
        print(f"The fit made {step:,} of {steps:,} steps in its time. `--quality high` has no limit.", file=sys.stderr)
    optimizer.prune_and_split(0, 1)
    return Splats.of(optimizer.table.cpu())


class _Optimizer:
    def __init__(self, seeds: Splats, kernels: TorchBackend, device: torch.device) -> None:
        self.kernels, self.table = kernels, seeds.table().to(device)
        self.moments = self.table.new_zeros(len(self.table), 2, self.table.shape[1])
        self.visits, self.earlier_visits = self.table.new_zeros(2, len(self.table))
        self.units = seeds.log_sizes[:, 0].exp().to(device)
        rates = Splats(*(torch.full((1, width), rate) for width, rate in zip(WIDTHS, RATES.values(), strict=True)))
        in_units = torch.arange(self.table.shape[1]) < WIDTHS[0]
        self.rates = (rates.table() * torch.stack([~in_units, in_units])).to(device)

    def step(self, view: Reference, dilation: float, rate: float, behind: Float[Tensor, "1 3"]) -> None:
        device = self.table.device
        lens = lens_of(view.pinhole, dilation).to(device)
        if not len(seen := in_view(self.table, lens)):
            return
        rows = self.table.index_select(0, seen).requires_grad_()
        image = self.kernels.blend(project(rows, lens), *view.detail.shape)
        pixels, detail = (value.flatten(0, 1).to(device) for value in (view.pixels, view.detail))
        losses = _losses(image.flatten(0, 1), pixels.float(), detail, behind.to(device))
        (gradient,) = torch.autograd.grad(losses, rows, torch.ones_like(losses))
        self.kernels.update_rows(self.table, self.moments, self.visits, seen, gradient, rate * self.rates, self.units)

    def confine(self) -> None:
        """The sky is only ever seen from one direction, so it has no harmonics."""
        splats, (usual, in_the_sky) = Splats.of(self.table), FITTING.most_growth
        sky = on_the_sky(splats.centres)
        splats.colours.clamp_(0, 1)
        splats.sh[sky] = 0
        splats.log_sizes.clamp_(max=(self.units.log() + torch.where(sky, in_the_sky, usual))[:, None])

    def prune_and_split(self, most: int, rounds_left: int) -> None:
        """A splat is split by how much a shift of its own length would change the loss, over all its views."""
        splats = Splats.of(self.table)
        kept, (longest, axis) = splats.logits[:, 0] > FITTING.faint, splats.log_sizes.max(-1)
        squares = Splats.of(self.moments[:, 1])
        scale = (self.visits - self.earlier_visits) * (1 - BETAS[1] ** self.visits.clamp(min=1)).rsqrt()
        worth = (kept & ~on_the_sky(splats.centres)) * scale * squares.centres.sum(-1).sqrt() * longest.exp()
        count = min(max(0, most - int(kept.sum())) // rounds_left, int((worth > 0).sum()))
        split = torch.zeros_like(kept).index_fill_(0, worth.topk(count).indices, True)
        parents = torch.repeat_interleave(kept.long() + split.long())  # Halves stay side by side, for the cache.
        self.table, self.moments, self.visits, self.units = (
            rows[parents] for rows in (self.table, self.moments, self.visits, self.units)
        )
        halves = split[parents].nonzero()[:, 0]
        self.table[halves] = _halved(Splats.of(self.table[halves]), axis[parents[halves]]).table()
        self.moments[halves], self.visits[halves] = 0, 0
        self.earlier_visits = self.visits.clone()


def _halved(twins: Splats, axis: Tensor) -> Splats:
    """`twins` holds each splat twice in a row."""
    along = torch.eye(3, device=axis.device)[axis]
    reach = (torch.stack(axes_of(twins.rotations), -1) * (along * twins.log_sizes.exp())[:, None]).sum(-1)
    sides = 1 - 2 * (torch.arange(len(axis), device=axis.device)[:, None] % 2)
    lengthwise, across = FITTING.shorter
    return twins._replace(
        centres=twins.centres + FITTING.apart * sides * reach,
        log_sizes=twins.log_sizes + (across + along * (lengthwise - across)).log(),
        logits=(FITTING.fainter * twins.logits.sigmoid()).logit(),
    )


@fused
def _losses(
    image: Float[Tensor, "block 4 16"], pixels: Float[Tensor, "block 4 16"], detail: Float[Tensor, " block"],
    behind: Float[Tensor, "1 3"],
) -> Float[Tensor, " block"]:  # fmt: skip
    """The colour behind the splats is random, which makes them opaque."""
    wanted = pixels[:, :3] * (1 / 255)
    error = image[:, :3] - wanted + (image[:, 3:] + pixels[:, 3:] * (1 / 255) - 1) * behind[:, :, None]
    mean, level = error.mean(-1), wanted.mean(-1)
    variance = (error * error).mean(-1) - mean * mean
    own, shared = (wanted * wanted).mean(-1) - level * level, (wanted * error).mean(-1) - level * mean
    unlike = variance / (variance + 2 * (own + shared) + 0.03**2)  # One less the part of SSIM that is not the mean's.
    fine = (1 - FITTING.structure) * error.abs().mean(-1) + FITTING.structure * unlike
    return (detail[:, None] * fine + (1 - detail[:, None]) * FITTING.means * mean.abs()).sum(-1)
