"""Cutting rays into intervals that hold equal shares. One thread finds, and places, one interval."""

import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.kernels.reference import Proposal
from nerfw_ns.kernels.spacing import LENGTH_AS_WIDTH, Samples, Spacing
from nerfw_ns.kernels.triton_gpu.launch import launch, programs, rows_per_program
from nerfw_ns.kernels.triton_gpu.proposal import shares_by_bin
from nerfw_ns.kernels.triton_gpu.spacing import jitter_of, pack_spacing, place

ALONG = tl.constexpr(LENGTH_AS_WIDTH)


@triton.jit
def _weight_before(totals: tl.tensor, edge: tl.tensor) -> tl.tensor:
    """The shares of the bins before an edge in [0, bins]."""
    return tl.load(totals + edge - 1, edge > 0, 0.0)


@triton.jit
def _invert(totals: tl.tensor, weight: tl.tensor, bins: int, PROBES: tl.constexpr) -> tl.tensor:
    """The s before which lies `weight`, by binary search. A NaN stays in the first bin."""
    edge = tl.full(weight.shape, 0, tl.int32)
    for probe in tl.static_range(PROBES):
        trial = tl.minimum(edge + (1 << (PROBES - 1 - probe)), bins - 1)
        edge = tl.where(_weight_before(totals, trial) <= weight, trial, edge)
    low = _weight_before(totals, edge)
    within = (weight - low) / (_weight_before(totals, edge + 1) - low)
    return (edge + tl.where(within < 0, 0.0, tl.where(within > 1, 1.0, within))) / bins


@triton.jit(do_not_specialize=["points"])
def cut_intervals(
    spacing: tl.tensor,
    totals: tl.tensor,
    edges: tl.tensor,
    distances: tl.tensor,
    lengths: tl.tensor,
    positions: tl.tensor,
    widths: tl.tensor,
    points: int,
    bins: int,
    extent: float,
    SAMPLES: tl.constexpr,
    PROBES: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    point = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)
    live = point < points
    point = tl.minimum(point, points - 1)
    ray, sample = point // SAMPLES, (point % SAMPLES).to(tl.int32)
    row, jitter = totals + ray * bins, jitter_of(spacing, ray)
    share = _weight_before(row, tl.full((POINTS,), 0, tl.int32) + bins) / (SAMPLES + 1)
    low = _invert(row, (sample + jitter) * share, bins, PROBES)
    high = _invert(row, (sample + 1 + jitter) * share, bins, PROBES)
    x, y, z, distance, length, footprint = place(spacing, ray, low + 0.5 * (high - low), high - low, extent)
    tl.store(edges + point + ray, low, live)
    tl.store(edges + point + ray + 1, high, live & (sample == SAMPLES - 1))
    tl.store(distances + point, distance, live)
    tl.store(lengths + point, length, live)
    tl.store(widths + point, tl.maximum(footprint, length * (ALONG / (2 * extent))), live)
    tl.store(positions + 3 * point, x, live)
    tl.store(positions + 3 * point + 1, y, live)
    tl.store(positions + 3 * point + 2, z, live)


def sample(spacing: Spacing, proposal: Proposal, jitter: Float[Tensor, " ray"], count: int) -> Samples:
    packed, rays = pack_spacing(spacing, jitter), len(jitter)
    totals, demands = shares_by_bin(packed, proposal)
    shapes = ((rays, count + 1), (rays, count), (rays, count), (rays, count, 3), (rays, count))
    parts = [packed.new_empty(shape) for shape in shapes]
    block = rows_per_program(2, 256)
    sizes = (rays * count, proposal.bins, float(proposal.extent))
    constants = {"SAMPLES": count, "PROBES": (proposal.bins - 1).bit_length(), "POINTS": block}
    launch(cut_intervals, (programs(rays * count, block),), packed, totals, *parts, *sizes, **constants)
    return Samples._make([*parts, demands])
