"""Proposal sampling, and the proposal's loss, one ray at a time. Short loops with one job each get vectorised."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from nerfw_ns.kernels.course import Course, Samples
from nerfw_ns.kernels.numba_cpu.launch import launch, threads
from nerfw_ns.kernels.numba_cpu.simd import exp, f32, index, inlined, kernel, opacity, prange, serial, signed
from nerfw_ns.kernels.reference import MAX_LOG_DENSITY, PROPOSAL_FLOOR, Proposal


@inlined
def _ray(course: tuple, ray: int) -> tuple:
    o, d, closest, reach, start, span = course
    return o[ray, 0], o[ray, 1], o[ray, 2], d[ray, 0], d[ray, 1], d[ray, 2], closest[ray], reach[ray], start[ray], span[ray]  # fmt: skip  # noqa: E501


@inlined
def _unit(value: float) -> float:
    """Clamp to [0, 1]. NaN becomes 0, so that it cannot index outside a grid."""
    value = value if value > f32(0) else f32(0)
    return value if value < f32(1) else f32(1)


@inlined
def _larger(a: float, b: float) -> float:
    return a if a > b else b


@inlined
def _place(ray: tuple, s: float, width: float, extent: float) -> tuple:
    """(distance, length, x, y, z), as `course.place` gives them."""
    ox, oy, oz, dx, dy, dz, closest, reach, start, span = ray
    u = start + span * s
    stretch = f32(1) / (f32(1) - u * u)
    t = closest + reach * u * stretch
    x, y, z = ox + dx * t, oy + dy * t, oz + dz * t
    shrink = f32(1) / _larger(_larger(abs(x), abs(y)), _larger(abs(z), f32(1)))
    length = reach * span * width * (f32(1) + u * u) * (stretch * shrink) * (stretch * shrink)
    scale = (f32(2) - shrink) * shrink * (f32(0.5) / extent)
    return t, length, _unit(x * scale + f32(0.5)), _unit(y * scale + f32(0.5)), _unit(z * scale + f32(0.5))


@serial
def _read(ray: tuple, grid: ndarray, side: int, extent: float, jitter: float, cells: ndarray, rows: ndarray) -> None:
    """Fill `cells` with each bin's cell, and the five `rows` with its x, y, z in that cell, its depth and opacity."""
    bins = len(cells)
    xs, ys, zs, depths, alphas = rows[0], rows[1], rows[2], rows[3], rows[4]
    width, top, last = f32(1) / f32(bins), f32(side - 1), f32(side - 2)
    for k in range(bins):
        _, length, x, y, z = _place(ray, (f32(np.int32(k)) + jitter) * width, width, extent)
        cx, cy, cz = -_larger(-np.floor(x * top), -last), -_larger(-np.floor(y * top), -last), np.floor(z * top)
        cz = -_larger(-cz, -last)
        cells[k] = np.int32(cx) + np.int32(side) * np.int32(cy + cz * f32(side))
        xs[k], ys[k], zs[k], depths[k] = x * top - cx, y * top - cy, z * top - cz, length
    one, row, slab = index(1), index(side), index(side * side)
    for k in range(bins):
        a = index(cells[k])
        b, c, d = a + row, a + slab, a + slab + row
        x, y = xs[k], ys[k]
        va, vb = grid[a] + x * (grid[a + one] - grid[a]), grid[b] + x * (grid[b + one] - grid[b])
        vc, vd = grid[c] + x * (grid[c + one] - grid[c]), grid[d] + x * (grid[d + one] - grid[d])
        low, high = va + y * (vb - va), vc + y * (vd - vc)
        alphas[k] = low + zs[k] * (high - low)
    for k in range(bins):
        depths[k] *= exp(-_larger(-alphas[k], f32(-MAX_LOG_DENSITY)))
        alphas[k] = opacity(depths[k])


@serial
def _sample_rays(
    first: int, stop: int, course: tuple, grid: ndarray, side: int, bins: int, extent: float, jitter: ndarray,
    edges: ndarray, distances: ndarray, lengths: ndarray, positions: ndarray,
) -> None:  # fmt: skip
    count = lengths.shape[1]
    cells, rows = np.empty(bins, np.int32), np.empty((5, bins), np.float32)
    shares = np.empty(bins, np.float32)
    for number in range(first, stop):
        ray = _ray(course, number)
        _read(ray, grid, side, extent, jitter[number], cells, rows)
        light, total = f32(1), f32(0)
        for k in range(bins):
            shares[k] = exp(-rows[3, k])
        for k in range(bins):
            passed, shares[k] = shares[k], light * rows[4, k]
            light = light * passed + f32(1e-16)  # The addend keeps slow denormals away.
        for k in range(bins):
            share = np.sqrt(shares[k]) + f32(PROPOSAL_FLOOR / bins)
            shares[k] = share
            total += share
        cuts, k, below = edges[number], 0, f32(0)
        for j in range(count + 1):
            quantile = (f32(j) + jitter[number]) * (total / f32(count + 1))
            while k < bins - 1 and below + shares[index(k)] <= quantile:
                below += shares[index(k)]
                k += 1
            cuts[j] = (f32(k) + _unit((quantile - below) / shares[index(k)])) / f32(bins)
        ts, ds, points = distances[number], lengths[number], positions[number]
        for j in range(count):
            width = cuts[j + 1] - cuts[j]
            ts[j], ds[j], points[3 * j], points[3 * j + 1], points[3 * j + 2] = _place(
                ray, cuts[j] + f32(0.5) * width, width, extent
            )


@kernel
def _sample(
    parts: int, o: ndarray, d: ndarray, closest: ndarray, reach: ndarray, start: ndarray, span: ndarray,
    grid: ndarray, side: int, bins: int, extent: float, jitter: ndarray,
    edges: ndarray, distances: ndarray, lengths: ndarray, positions: ndarray,
) -> None:  # fmt: skip
    for part in prange(parts):
        first, stop = signed(part) * len(o) // parts, signed(part + 1) * len(o) // parts
        course = (o, d, closest, reach, start, span)
        _sample_rays(first, stop, course, grid, side, bins, extent, jitter, edges, distances, lengths, positions)


def sample(course: Course, proposal: Proposal, jitter: Tensor, count: int) -> Samples:
    rays = len(jitter)
    edges, distances, lengths, positions = (
        jitter.new_empty(rays, columns) for columns in (count + 1, count, count, count * 3)
    )
    launch(_sample, threads(), *course, *_grid(proposal), jitter, edges, distances, lengths, positions)
    return Samples(edges, distances, lengths, positions.view(rays, count, 3))


def _grid(proposal: Proposal) -> tuple[Tensor, int, int, np.float32]:
    return proposal.log_density.flatten(), len(proposal.log_density), proposal.bins, np.float32(proposal.extent)


@serial
def _proposal_loss(
    o: ndarray, d: ndarray, closest: ndarray, reach: ndarray, start: ndarray, span: ndarray,
    grid: ndarray, side: int, bins: int, extent: float, jitter: ndarray, edges: ndarray, weights: ndarray, out: ndarray,
) -> float:  # fmt: skip
    rays, count = weights.shape
    cells, rows, ending = np.empty(bins, np.int32), np.empty((5, bins), np.float32), np.empty(bins, np.float32)
    one, row, slab = index(1), index(side), index(side * side)
    loss = 0.0
    for ray in range(rays):
        _read(_ray((o, d, closest, reach, start, span), ray), grid, side, extent, jitter[ray], cells, rows)
        ending[:] = 0
        for j in range(count):
            middle = _unit((edges[ray, j] + edges[ray, j + 1]) * f32(0.5))
            ending[min(int(middle * f32(bins)), bins - 1)] += weights[ray, j]
        passing = f32(1)
        for k in range(bins):
            depth, alpha = rows[3, k], rows[4, k]
            passing = _larger(passing - ending[k], f32(0))
            loss += passing * depth
            slope = passing
            if ending[k] > f32(1e-7):
                loss -= ending[k] * np.log(alpha + f32(1e-9))
                slope -= ending[k] * (f32(1) - alpha) / (alpha + f32(1e-9))
            slope *= depth
            if abs(slope) > f32(1e-5):
                x, y, z = rows[0, k], rows[1, k], rows[2, k]
                high = slope * z / f32(rays)
                low = slope / f32(rays) - high
                a = index(cells[k])
                corners = (a, a + row, a + slab, a + slab + row)
                values = (low - low * y, low * y, high - high * y, high * y)
                for corner in range(4):
                    out[corners[corner]] += values[corner] - values[corner] * x
                    out[corners[corner] + one] += values[corner] * x
    return loss / rays


class ProposalLoss(torch.autograd.Function):
    """The gradient costs little more than the loss, so the forward pass makes both."""

    @staticmethod
    def forward(
        ctx: Any, grid: Tensor, course: Course, proposal: Proposal, jitter: Tensor, edges: Tensor, weights: Tensor
    ) -> Tensor:
        gradient = grid.new_zeros(grid.shape)
        loss = launch(_proposal_loss, *course, *_grid(proposal), jitter, edges, weights, gradient.view(-1))
        ctx.save_for_backward(gradient)
        return grid.new_tensor(loss)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * grad, None, None, None, None, None
