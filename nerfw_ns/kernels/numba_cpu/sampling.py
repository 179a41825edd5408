"""Proposal sampling, and the proposal's loss, one ray at a time. Its bins lie side by side in vectors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nerfw_ns.kernels.numba_cpu.launch import threads
from nerfw_ns.kernels.numba_cpu.simd import (
    LANES,
    at_least,
    at_most,
    counting,
    either,
    every,
    exp,
    f32,
    floor,
    inlined,
    join_lanes,
    last_lane,
    load,
    log,
    magnitude,
    opacity,
    scratch,
    shifted,
    signed,
    sqrt,
    store,
    sum_before,
    to_integers,
    total,
    zeros,
)
from nerfw_ns.kernels.numba_cpu.tasks import Floats, Integers, task
from nerfw_ns.kernels.reference import MAX_LOG_DENSITY, NEGLIGIBLE_LIGHT, PROPOSAL_FLOOR, Proposal
from nerfw_ns.kernels.spacing import LEAST_FOOTPRINT, LENGTH_AS_WIDTH, Samples, Spacing

_MOST = 1024
"""Bins, and samples, of a ray."""
_RUN = 4 * LANES
"""Bins are read this many at a time, until the ray has ended."""
_ROOM, _RUN_ROOM, _FACE = _MOST + 2 * _RUN, 7 * _RUN, 4 * LANES
_ENDED = 20.0
"""Behind this optical depth, a bin's share of the samples is the floor and next to nothing more."""
_PARTS = 48


@inlined
def _unit(values: Any) -> Any:
    return at_most(at_least(values, 0), 1)


@inlined
def ray_of(spacing: Floats, ray: int) -> tuple:
    row = shifted(spacing, 12 * ray)
    return row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9], row[10]


@inlined
def distance_at(ray: tuple, s: Any) -> Any:
    closest, reach, start, span = ray[6:10]
    u = start + span * s
    return closest + reach * u * (1 / (1 - u * u))


@inlined
def grid_place(x: Any, y: Any, z: Any, extent: float) -> tuple:
    """Vectors of (1 / the norm that contracts, `spacing.grid_scale`, x, y, z in the grid)."""
    shrink = 1 / at_least(at_least(magnitude(x), magnitude(y)), at_least(magnitude(z), 1))
    scale = (2 - shrink) * shrink * (f32(0.5) / extent)
    return shrink, scale, _unit(x * scale + 0.5), _unit(y * scale + 0.5), _unit(z * scale + 0.5)


@inlined
def place_along(ray: tuple, s: Any, step: Any, extent: float) -> tuple:
    """Vectors of (distance, length, footprint, x, y, z), as `spacing.place` gives them."""
    ox, oy, oz, dx, dy, dz, _, reach, start, span, spread = ray
    u, t = start + span * s, distance_at(ray, s)
    shrink, scale, x, y, z = grid_place(ox + dx * t, oy + dy * t, oz + dz * t, extent)
    stretch = 1 / (1 - u * u) * shrink
    return t, reach * span * step * (1 + u * u) * stretch * stretch, spread * t * scale, x, y, z


@inlined
def _read(
    ray: tuple, jitter: float, first: int, bins: int, grid: Floats, side: int, extent: float, cells: Any, rows: Floats
) -> None:
    """For a run of bins, fill `cells`, and the `rows`: x, y and z in the cell, depth, opacity, length and footprint.

    Each loop has one short job, so that the processor overlaps its turns.
    """
    step, top, faces = f32(1) / f32(bins), f32(side - 1), scratch(_RUN_ROOM, np.float32)
    for k in range(0, _RUN, LANES):
        _, length, footprint, x, y, z = place_along(
            ray, _unit((counting() + (f32(first + k) + jitter)) * step), step, extent
        )
        cx, cy, cz = (
            at_most(floor(x * top), top - 1),
            at_most(floor(y * top), top - 1),
            at_most(floor(z * top), top - 1),
        )
        store(cells, k, to_integers(cx) + side * to_integers(cy + cz * side))
        for row, values in enumerate((x * top - cx, y * top - cy, z * top - cz)):
            store(rows, row * _RUN + k, values)
        store(rows, 5 * _RUN + k, length)
        store(rows, 6 * _RUN + k, footprint)
    for k in range(_RUN):
        corner = shifted(grid, cells[k])
        low = join_lanes(load(corner, 0, 2), load(corner, side, 2))
        high = join_lanes(load(corner, side * side, 2), load(corner, side * side + side, 2))
        store(faces, 4 * k, low + rows[2 * _RUN + k] * (high - low))
    for k in range(0, _RUN, LANES):
        face, x = load(faces, 4 * k, _FACE), load(rows, k, LANES)
        a, b, c, d = every(4, 0, face), every(4, 1, face), every(4, 2, face), every(4, 3, face)
        near, far = a + x * (b - a), c + x * (d - c)
        log_density = at_most(near + load(rows, _RUN + k, LANES) * (far - near), MAX_LOG_DENSITY)
        store(rows, 3 * _RUN + k, load(rows, 5 * _RUN + k, LANES) * exp(log_density))
    for k in range(0, _RUN, LANES):
        store(rows, 4 * _RUN + k, opacity(load(rows, 3 * _RUN + k, LANES)))


@task
def _sample(
    part: int, parts: int, spacing: Floats, rays: int, grid: Floats, side: int, bins: int, extents: Floats, count: int,
    together: int, edges: Floats, distances: Floats, lengths: Floats, positions: Floats, widths: Floats,
    demands: Floats,
) -> None:  # fmt: skip
    cells, rows = scratch(_RUN, np.int32), scratch(_RUN_ROOM, np.float32)
    shares, totals, cuts = scratch(_ROOM, np.float32), scratch(_ROOM, np.float32), scratch(_ROOM, np.float32)
    firsts, holders = scratch(_ROOM, np.int32), scratch(_ROOM, np.int32)
    needs, passing = scratch(_ROOM, np.float32), scratch(_RUN, np.float32)
    extent, least, groups = extents[0], f32(PROPOSAL_FLOOR / bins), rays // together
    for j in range(_ROOM):
        cuts[j] = shares[j] = needs[j] = 0
    for number in range(part * groups // parts, (part + 1) * groups // parts):
        for k in range(0, bins, LANES):
            store(shares, k, zeros(LANES))
        for member in range(number * together, (number + 1) * together):
            ray, jitter, passed = ray_of(spacing, member), spacing[12 * member + 11], f32(0)
            for first in range(0, bins, _RUN):
                if passed > f32(_ENDED):
                    break
                _read(ray, jitter, first, bins, grid, side, extent, cells, rows)
                for k in range(0, _RUN, LANES):
                    depth = load(rows, 3 * _RUN + k, LANES)
                    before = sum_before(depth)
                    store(passing, k, before + passed)
                    passed += last_lane(before + depth)
                for k in range(0, _RUN, LANES):
                    weight = exp(0 - load(passing, k, LANES)) * load(rows, 4 * _RUN + k, LANES)
                    store(shares, first + k, load(shares, first + k, LANES) + weight * (f32(1) / f32(together)))
                    pixel = at_least(load(rows, 6 * _RUN + k, LANES), LEAST_FOOTPRINT)
                    store(needs, first + k, sqrt(load(rows, 5 * _RUN + k, LANES)) / pixel)
        demand, reached = zeros(LANES), f32(0)
        for k in range(0, bins, LANES):
            root = sqrt(load(shares, k, LANES))
            store(shares, k, root + least)
            demand = demand + either((counting() < bins - k) & (root > 0), root * load(needs, k, LANES), 0)
        demands[number] = total(demand)
        for k in range(0, bins + 1, LANES):
            before = sum_before(load(shares, k, LANES))
            store(totals, k, before + reached)
            reached += last_lane(before + load(shares, k, LANES))
        # Each bin claims the first quantile at or after its start, and the last to claim one holds it. A search would
        # take a wrong branch at every quantile.
        step = totals[bins] / f32(count + 1)
        for k in range(0, bins, LANES):
            claimed = 0 - floor(jitter - load(totals, k, LANES) * (f32(1) / step))
            store(firsts, k, to_integers(at_most(at_least(claimed, 0), count + 1)))
        for j in range(count + 2):
            holders[j] = 0
        for k in range(bins):
            holders[firsts[k]] = k
        holder = 0
        for j in range(count + 1):
            holder = max(holder, holders[j])
            within = ((f32(j) + jitter) * step - totals[holder]) / shares[holder]
            within = min(within, f32(1)) if within > 0 else f32(0)
            cuts[j] = edges[number * (count + 1) + j] = (f32(holder) + within) * (f32(1) / f32(bins))
        for first in range(0, count, LANES):
            width = load(cuts, first + 1, LANES) - load(cuts, first, LANES)
            for row, values in enumerate(place_along(ray, load(cuts, first, LANES) + 0.5 * width, width, extent)):
                store(rows, row * LANES, values)
            for j in range(min(LANES, count - first)):
                at = number * count + first + j
                distances[at], lengths[at] = rows[j], rows[LANES + j]
                widths[at] = max(rows[2 * LANES + j], lengths[at] * (f32(LENGTH_AS_WIDTH / 2) / extent))
                for axis in range(3):
                    positions[3 * at + axis] = rows[(3 + axis) * LANES + j]


def sample(spacing: Spacing, proposal: Proposal, jitter: Tensor, count: int, together: int) -> Samples:
    rays = len(jitter) // together
    shapes = ((rays, count + 1), (rays, count), (rays, count), (rays, count, 3), (rays, count), (rays,))
    samples = Samples(*(torch.empty(shape, dtype=torch.float32) for shape in shapes))
    _sample(_PARTS, *_arguments(spacing, proposal, jitter, count), together, *samples)
    return samples


def _arguments(spacing: Spacing, proposal: Proposal, jitter: Tensor, count: int) -> tuple[Tensor | int, ...]:
    grid, side = proposal.log_density, len(proposal.log_density)
    if grid.shape != (side, side, side) or side < 2 or max(proposal.bins, count) > _MOST:
        raise ValueError(f"cannot cut {count} samples from {proposal.bins} bins of a grid {grid.shape}")
    packed = torch.column_stack([*spacing, jitter])
    return packed, len(jitter), grid, side, proposal.bins, torch.tensor([proposal.extent]), count


@task
def _proposal_loss(
    part: int, parts: int, spacing: Floats, rays: int, grid: Floats, side: int, bins: int, extents: Floats, count: int,
    edges: Floats, weights: Floats, losses: Floats, found: Integers, homes: Integers, slopes: Floats,
) -> None:  # fmt: skip
    """Lists the bins that have a gradient: in `homes` the cell, and in `slopes` the slope and x, y, z in that cell."""
    cells, rows, ending = scratch(_RUN, np.int32), scratch(_RUN_ROOM, np.float32), scratch(_ROOM, np.float32)
    pulls = scratch(_RUN, np.float32)
    at = found[2 * part] = part * rays // parts * bins
    for number in range(part * rays // parts, (part + 1) * rays // parts):
        ray, jitter, light, loss, last = ray_of(spacing, number), spacing[12 * number + 11], f32(1), f32(0), 0
        for k in range(bins + _RUN):
            ending[k] = 0
        for j in range(count):
            middle = (edges[number * (count + 1) + j] + edges[number * (count + 1) + j + 1]) * f32(0.5 * bins)
            holder = signed(min(middle, f32(bins - 1))) if middle > 0 else 0
            ending[holder] += weights[number * count + j]
            last = holder if holder > last and weights[number * count + j] > f32(1e-7) else last
        for first in range(0, bins, _RUN):
            if first > last and light < f32(NEGLIGIBLE_LIGHT):
                break
            _read(ray, jitter, first, bins, grid, side, extents[0], cells, rows)
            for k in range(0, _RUN, LANES):
                depth, ended = load(rows, 3 * _RUN + k, LANES), load(ending, first + k, LANES)
                passing, stopped = at_least(light - sum_before(ended) - ended, 0), load(rows, 4 * _RUN + k, LANES)
                light, passing = last_lane(passing), either(passing < NEGLIGIBLE_LIGHT, 0, passing)
                cost = passing * depth - ended * log(stopped + 1e-9)
                loss += total(either(counting() < bins - first - k, cost, 0))
                store(pulls, k, (passing - ended * (1 - stopped) / (stopped + 1e-9)) * depth)
            for k in range(min(_RUN, bins - first)):
                homes[at], slopes[4 * at] = cells[k], pulls[k] / f32(rays)
                slopes[4 * at + 1], slopes[4 * at + 2], slopes[4 * at + 3] = rows[k], rows[_RUN + k], rows[2 * _RUN + k]
                at += abs(pulls[k]) > f32(1e-5)
        losses[number] = loss
    found[2 * part + 1] = at


@task
def _scatter(part: int, parts: int, found: Integers, homes: Integers, slopes: Floats, side: int, out: Floats) -> None:
    """Each thread owns a stretch of the grid, so there are no atomics and sums repeat exactly."""
    low, high = part * side**3 // parts, (part + 1) * side**3 // parts
    for source in range(_PARTS):
        for at in range(found[2 * source], found[2 * source + 1]):
            if homes[at] >= high or homes[at] + side * side + side + 1 < low:
                continue
            slope, x, y, z = slopes[4 * at], slopes[4 * at + 1], slopes[4 * at + 2], slopes[4 * at + 3]
            for corner in range(8):
                cell = homes[at] + (corner & 1) + side * (corner >> 1 & 1) + side * side * (corner >> 2)
                share = (x if corner & 1 else f32(1) - x) * (y if corner & 2 else f32(1) - y)
                if low <= cell < high:
                    out[cell] += slope * share * (z if corner & 4 else f32(1) - z)


class ProposalLoss(torch.autograd.Function):
    """The gradient costs little more than the loss, so the forward pass makes both."""

    @staticmethod
    def forward(
        ctx: Any, grid: Tensor, spacing: Spacing, proposal: Proposal, jitter: Tensor, edges: Tensor, weights: Tensor
    ) -> Tensor:
        rays, count = weights.shape
        found, homes = (torch.empty(size, dtype=torch.int64) for size in (2 * _PARTS, rays * proposal.bins))
        losses, slopes = (torch.empty(size, dtype=torch.float32) for size in (rays, 4 * len(homes)))
        arguments = _arguments(spacing, proposal, jitter, count)
        _proposal_loss(_PARTS, *arguments, edges, weights, losses, found, homes, slopes)
        gradient = losses.new_zeros(grid.shape)
        _scatter(threads(), found, homes, slopes, len(grid), gradient)
        ctx.save_for_backward(gradient)
        return losses.mean()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * grad, None, None, None, None, None
