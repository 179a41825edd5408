"""Proposal sampling, and the proposal's loss, one ray at a time. Short loops with one job each get vectorised."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nerfw_ns.kernels.numba_cpu.launch import threads
from nerfw_ns.kernels.numba_cpu.simd import (
    exp,
    f32,
    floor,
    fma,
    inlined,
    join_lanes,
    load,
    log,
    opacity,
    scratch,
    shifted,
    signed,
    sqrt,
    store,
)
from nerfw_ns.kernels.numba_cpu.tasks import Floats, Integers, task
from nerfw_ns.kernels.reference import MAX_LOG_DENSITY, PROPOSAL_FLOOR, Proposal
from nerfw_ns.kernels.spacing import Samples, Spacing

_MOST = 1024
"""Bins, and samples, of a ray."""
_RUN = 32
"""Bins are read this many at a time, until the ray has ended."""
_ROOM, _RUN_ROOM = _MOST + _RUN, 5 * _RUN
_ENDED = 24.0
"""Behind this optical depth, a bin's share of the samples is the floor and next to nothing more."""
_PARTS = 48


@inlined
def _unit(value: float) -> float:
    """Clamp to [0, 1]. NaN becomes 0, so that it cannot index outside a grid."""
    value = value if value > f32(0) else f32(0)
    return value if value < f32(1) else f32(1)


@inlined
def _larger(a: float, b: float) -> float:
    return a if a > b else b


@inlined
def _ray(spacing: Floats, ray: int) -> tuple:
    row = shifted(spacing, 11 * ray)
    return row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9]


@inlined
def _place(ray: tuple, s: float, width: float, extent: float) -> tuple:
    """(distance, length, x, y, z), as `spacing.place` gives them."""
    ox, oy, oz, dx, dy, dz, closest, reach, start, span = ray
    u = start + span * s
    stretch = f32(1) / (f32(1) - u * u)
    t = closest + reach * u * stretch
    x, y, z = ox + dx * t, oy + dy * t, oz + dz * t
    shrink = f32(1) / _larger(_larger(abs(x), abs(y)), _larger(abs(z), f32(1)))
    length = reach * span * width * (f32(1) + u * u) * (stretch * shrink) * (stretch * shrink)
    scale = (f32(2) - shrink) * shrink * (f32(0.5) / extent)
    return t, length, _unit(x * scale + f32(0.5)), _unit(y * scale + f32(0.5)), _unit(z * scale + f32(0.5))


@inlined
def _read(
    ray: tuple, jitter: float, first: int, bins: int, grid: Floats, side: int, extent: float, cells: Any, rows: Floats
) -> None:
    """For a run of bins, fill `cells`, and the five `rows` with x, y, z in the cell, the depth and the opacity."""
    width, top, last = f32(1) / f32(bins), f32(side - 1), f32(side - 2)
    for k in range(_RUN):
        s = _unit((f32(np.int32(first + k)) + jitter) * width)
        _, length, x, y, z = _place(ray, s, width, extent)
        cx, cy, cz = -_larger(-floor(x * top), -last), -_larger(-floor(y * top), -last), floor(z * top)
        cz = -_larger(-cz, -last)
        cells[k] = np.int32(cx) + np.int32(side) * np.int32(cy + cz * f32(side))
        rows[k], rows[_RUN + k], rows[2 * _RUN + k] = x * top - cx, y * top - cy, z * top - cz
        rows[3 * _RUN + k] = length
    faces = scratch(_RUN_ROOM, np.float32)
    for k in range(_RUN):
        corner = shifted(grid, cells[k])
        low = join_lanes(load(corner, 0, 2), load(corner, side, 2))
        high = join_lanes(load(corner, side * side, 2), load(corner, side * side + side, 2))
        store(faces, 4 * k, fma(rows[2 * _RUN + k], fma(-1, low, high), low))
    for k in range(_RUN):
        x, a, b, c, d = rows[k], faces[4 * k], faces[4 * k + 1], faces[4 * k + 2], faces[4 * k + 3]
        near, far = a + x * (b - a), c + x * (d - c)
        log_density = near + rows[_RUN + k] * (far - near)
        depth = rows[3 * _RUN + k] * exp(-_larger(-log_density, f32(-MAX_LOG_DENSITY)))
        rows[3 * _RUN + k], rows[4 * _RUN + k] = depth, opacity(depth)


@task
def _sample(
    part: int, parts: int, spacing: Floats, rays: int, grid: Floats, side: int, bins: int, extents: Floats, count: int,
    edges: Floats, distances: Floats, lengths: Floats, positions: Floats,
) -> None:  # fmt: skip
    cells, rows, before = scratch(_RUN, np.int32), scratch(_RUN_ROOM, np.float32), scratch(_RUN, np.float32)
    shares, totals, cuts = scratch(_ROOM, np.float32), scratch(_ROOM, np.float32), scratch(_ROOM, np.float32)
    firsts, holders = scratch(_ROOM, np.int32), scratch(_ROOM, np.int32)
    ts, ds = scratch(_ROOM, np.float32), scratch(_ROOM, np.float32)
    xs, ys, zs = scratch(_ROOM, np.float32), scratch(_ROOM, np.float32), scratch(_ROOM, np.float32)
    extent, least = extents[0], f32(PROPOSAL_FLOOR / bins)
    for j in range(_ROOM):
        cuts[j] = 0
    for number in range(part * rays // parts, (part + 1) * rays // parts):
        ray, jitter, passed, total = _ray(spacing, number), spacing[11 * number + 10], f32(0), f32(0)
        for first in range(0, bins, _RUN):
            if passed > f32(_ENDED):
                for k in range(_RUN):
                    shares[first + k] = least
                continue
            _read(ray, jitter, first, bins, grid, side, extent, cells, rows)
            for k in range(_RUN):
                before[k] = passed
                passed += rows[3 * _RUN + k]
            for k in range(_RUN):
                shares[first + k] = sqrt(exp(-before[k]) * rows[4 * _RUN + k]) + least
        for k in range(bins):
            totals[k] = total
            total += shares[k]
        # Each bin claims the first quantile at or after its start, and the last to claim one holds it. A search would
        # take a wrong branch at every quantile.
        step = total / f32(count + 1)
        for k in range(bins):
            firsts[k] = np.int32(-floor(jitter - _unit(totals[k] / total) * f32(count + 1)))
        for j in range(count + 2):
            holders[j] = 0
        for k in range(bins):
            holders[firsts[k] if 0 <= firsts[k] <= count else count + 1] = k
        holder = 0
        for j in range(count + 1):
            holder = holders[j] if holders[j] > holder else holder
            within = _unit(((f32(j) + jitter) * step - totals[holder]) / shares[holder])
            cuts[j] = edges[number * (count + 1) + j] = (f32(holder) + within) / f32(bins)
        for first in range(0, count, 8):
            for j in range(first, first + 8):
                width = cuts[j + 1] - cuts[j]
                ts[j], ds[j], xs[j], ys[j], zs[j] = _place(ray, cuts[j] + f32(0.5) * width, width, extent)
        for j in range(count):
            at = number * count + j
            distances[at], lengths[at] = ts[j], ds[j]
            positions[3 * at], positions[3 * at + 1], positions[3 * at + 2] = xs[j], ys[j], zs[j]


def sample(spacing: Spacing, proposal: Proposal, jitter: Tensor, count: int) -> Samples:
    rays = len(jitter)
    shapes = ((rays, count + 1), (rays, count), (rays, count), (rays, count, 3))
    samples = Samples(*(torch.empty(shape, dtype=torch.float32) for shape in shapes))
    _sample(_PARTS, *_arguments(spacing, proposal, jitter, count), *samples)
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
    passing, costs = scratch(_RUN, np.float32), scratch(_RUN, np.float32)
    at = found[2 * part] = part * rays // parts * bins
    for number in range(part * rays // parts, (part + 1) * rays // parts):
        ray, jitter, light, loss, last = _ray(spacing, number), spacing[11 * number + 10], f32(1), f32(0), 0
        for k in range(bins + _RUN):
            ending[k] = 0
        for j in range(count):
            middle = _unit((edges[number * (count + 1) + j] + edges[number * (count + 1) + j + 1]) * f32(0.5))
            holder = signed(-_larger(-middle * f32(bins), f32(1 - bins)))
            ending[holder] += weights[number * count + j]
            last = holder if holder > last and weights[number * count + j] > f32(1e-7) else last
        for first in range(0, bins, _RUN):
            if first > last and light < f32(1e-6):
                break
            _read(ray, jitter, first, bins, grid, side, extents[0], cells, rows)
            for k in range(_RUN):
                light = passing[k] = _larger(light - ending[first + k], f32(0))
            for k in range(_RUN):
                depth, stopped = rows[3 * _RUN + k], rows[4 * _RUN + k] + f32(1e-9)
                costs[k] = passing[k] * depth - ending[first + k] * log(stopped)
                passing[k] = (passing[k] - ending[first + k] * (f32(1) - rows[4 * _RUN + k]) / stopped) * depth
            for k in range(_RUN if first + _RUN < bins else bins - first):
                loss += costs[k]
                homes[at], slopes[4 * at] = cells[k], passing[k] / f32(rays)
                slopes[4 * at + 1], slopes[4 * at + 2], slopes[4 * at + 3] = rows[k], rows[_RUN + k], rows[2 * _RUN + k]
                at += abs(passing[k]) > f32(1e-5)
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
