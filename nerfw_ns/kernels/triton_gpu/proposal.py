"""Reading the proposal grid along rays, and training it. Tiles are [ray, bin].

Rows past the last ray repeat it, so that only stores need a mask. `bins` is not specialised: Triton would
lay the tile out for wide stores, and pass every scattered read through shared memory to match.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from nerfw_ns.kernels.reference import NEGLIGIBLE_LIGHT, PROPOSAL_FLOOR, Proposal
from nerfw_ns.kernels.spacing import LEAST_FOOTPRINT
from nerfw_ns.kernels.triton_gpu.launch import dense, launch, padded, programs, rows_per_program
from nerfw_ns.kernels.triton_gpu.optics import MAX_LOG_DENSITY, density, opacity, transmittance
from nerfw_ns.kernels.triton_gpu.spacing import place_bins

FLOOR, ENDED = tl.constexpr(PROPOSAL_FLOOR), tl.constexpr(NEGLIGIBLE_LIGHT)
FINEST = tl.constexpr(LEAST_FOOTPRINT)


@triton.jit
def _tile(rays: int, bins: int, RAYS: tl.constexpr, BINS: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Rays [ray, 1], bins [1, bin], and which pairs exist."""
    ray = tl.program_id(0).to(tl.int64) * RAYS + tl.arange(0, RAYS)[:, None]
    step = tl.arange(0, BINS)[None, :]
    return tl.minimum(ray, rays - 1), step, (ray < rays) & (step < bins)


@triton.jit
def _straddle(coordinate: tl.tensor, side: int) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The grid planes below and above a coordinate in [0, 1], and its place between them. NaN reads plane 0."""
    scaled = coordinate * (side - 1)
    below = tl.floor(tl.where(scaled > 0, scaled, 0.0))
    plane = tl.minimum(below.to(tl.int32), side - 1)
    return plane, tl.minimum(plane + 1, side - 1), scaled - below


@triton.jit
def _log_density(grid: tl.tensor, side: int, x: tl.tensor, y: tl.tensor, z: tl.tensor, live: tl.tensor) -> tl.tensor:
    x0, x1, fx = _straddle(x, side)
    y0, y1, fy = _straddle(y, side)
    z0, z1, fz = _straddle(z, side)
    total = tl.full(x.shape, 0.0, tl.float32)
    for k in tl.static_range(2):
        for j in tl.static_range(2):
            row = grid + ((z1 if k else z0) * side + (y1 if j else y0)).to(tl.int64) * side
            along = tl.load(row + x0, live, 0.0) * (1 - fx) + tl.load(row + x1, live, 0.0) * fx
            total += along * (fy if j else 1 - fy) * (fz if k else 1 - fz)
    return total


@triton.jit(do_not_specialize=["rays", "bins"])
def proposal_shares(
    spacing: tl.tensor,
    grid: tl.tensor,
    totals: tl.tensor,
    demands: tl.tensor,
    rays: int,
    bins: int,
    side: int,
    extent: float,
    RAYS: tl.constexpr,
    BINS: tl.constexpr,
) -> None:
    ray, step, live = _tile(rays, bins, RAYS, BINS)
    x, y, z, length, footprint = place_bins(spacing, ray, step, bins, extent)
    depth = tl.where(live, density(_log_density(grid, side, x, y, z, live)) * length, 0.0)
    weight = transmittance(depth) * opacity(depth)
    tl.store(totals + ray * bins + step, tl.cumsum(tl.sqrt(weight) + FLOOR / bins, 1), live)
    demand = tl.sum(tl.where(live, tl.sqrt(weight * length) / tl.maximum(footprint, FINEST), 0.0), 1)
    row = tl.program_id(0).to(tl.int64) * RAYS + tl.arange(0, RAYS)
    tl.store(demands + row, demand, row < rays)


@triton.jit(do_not_specialize=["rays", "bins"])
def proposal_loss_forward(
    spacing: tl.tensor,
    grid: tl.tensor,
    edges: tl.tensor,
    weights: tl.tensor,
    losses: tl.tensor,
    slopes: tl.tensor,
    rays: int,
    bins: int,
    side: int,
    extent: float,
    SAMPLES: tl.constexpr,
    RAYS: tl.constexpr,
    BINS: tl.constexpr,
) -> None:
    """Each ray's loss, and its slope in each bin's log density."""
    ray, step, live = _tile(rays, bins, RAYS, BINS)
    ending = tl.full((RAYS, BINS), 0.0, tl.float32)
    for sample in range(SAMPLES):
        edge = edges + ray * (SAMPLES + 1) + sample
        middle = tl.floor((tl.load(edge) + tl.load(edge + 1)) * (bins * 0.5))
        holder = tl.minimum(tl.where(middle > 0, middle, 0.0), bins - 1.0)
        ending += tl.where(holder == step.to(tl.float32), tl.load(weights + ray * SAMPLES + sample), 0.0)
    passing = 1 - tl.cumsum(ending, 1)
    passing = tl.where(passing <= ENDED, 0.0, passing)

    x, y, z, length, _ = place_bins(spacing, ray, step, bins, extent)
    log_density = _log_density(grid, side, x, y, z, live)
    depth = density(log_density) * length
    stopped = 1e-9 + opacity(depth)
    loss = tl.sum(tl.where(live, passing * depth - ending * tl.log(stopped), 0.0), 1)
    row = tl.program_id(0).to(tl.int64) * RAYS + tl.arange(0, RAYS)
    tl.store(losses + row, loss, row < rays)
    slope = (passing - ending * tl.exp(-depth) / stopped) * depth
    tl.store(slopes + ray * bins + step, tl.where(log_density > MAX_LOG_DENSITY, 0.0, slope), live)


@triton.jit(do_not_specialize=["rays", "bins"])
def proposal_loss_backward(
    spacing: tl.tensor,
    d_grid: tl.tensor,
    slopes: tl.tensor,
    d_losses: tl.tensor,
    rays: int,
    bins: int,
    side: int,
    extent: float,
    RAYS: tl.constexpr,
    BINS: tl.constexpr,
) -> None:
    ray, step, live = _tile(rays, bins, RAYS, BINS)
    gradient = tl.load(slopes + ray * bins + step, live, 0.0) * tl.load(d_losses + ray)
    useful = live & (gradient != 0)
    x, y, z, _, _ = place_bins(spacing, ray, step, bins, extent)
    x0, x1, fx = _straddle(x, side)
    y0, y1, fy = _straddle(y, side)
    z0, z1, fz = _straddle(z, side)
    for k in tl.static_range(2):
        for j in tl.static_range(2):
            row = d_grid + ((z1 if k else z0) * side + (y1 if j else y0)).to(tl.int64) * side
            share = gradient * (fy if j else 1 - fy) * (fz if k else 1 - fz)
            tl.atomic_add(row + x0, share * (1 - fx), useful, sem="relaxed")
            tl.atomic_add(row + x1, share * fx, useful, sem="relaxed")


def shares_by_bin(
    spacing: Float[Tensor, "ray column"], proposal: Proposal
) -> tuple[Float[Tensor, "ray bin"], Float[Tensor, " ray"]]:
    """Along a packed spacing, the running total of the shares √weight + floor by which bins get samples.

    With it comes `Samples.demand`.
    """
    totals, demands = spacing.new_empty((len(spacing), proposal.bins)), spacing.new_empty(len(spacing))
    _launch(proposal_shares, proposal, spacing, dense(proposal.log_density), totals, demands)
    return totals, demands


class ProposalLoss(torch.autograd.Function):
    """Each ray's loss. `grid` is the proposal's log density, dense, and alone gets a gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        grid: Float[Tensor, "z y x"],
        spacing: Float[Tensor, "ray column"],
        proposal: Proposal,
        edges: Float[Tensor, "ray sample+1"],
        weights: Float[Tensor, "ray sample"],
    ) -> Float[Tensor, " ray"]:
        losses, slopes = grid.new_empty(len(spacing)), grid.new_empty((len(spacing), proposal.bins))
        _launch(
            proposal_loss_forward, proposal, spacing, grid, edges, weights, losses, slopes, SAMPLES=weights.shape[1]
        )
        ctx.save_for_backward(spacing, slopes)
        ctx.proposal = proposal
        return losses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_losses: Tensor) -> tuple[Tensor | None, ...]:
        spacing, slopes = ctx.saved_tensors
        d_grid = slopes.new_zeros(ctx.proposal.log_density.shape)
        _launch(proposal_loss_backward, ctx.proposal, spacing, d_grid, slopes, dense(d_losses))
        return d_grid, None, None, None, None


def _launch(kernel: Any, proposal: Proposal, spacing: Tensor, *arguments: Tensor, **constants: int) -> None:
    rays, side = len(spacing), len(proposal.log_density)
    if proposal.log_density.shape != (side, side, side):
        raise ValueError(f"a proposal grid is a cube, not {proposal.log_density.shape}")
    block = rows_per_program(proposal.bins, 256)
    sizes = (rays, proposal.bins, side, float(proposal.extent))
    launch(
        kernel,
        (programs(rays, block),),
        spacing,
        *arguments,
        *sizes,
        RAYS=block,
        BINS=padded(proposal.bins),
        **constants,
    )
