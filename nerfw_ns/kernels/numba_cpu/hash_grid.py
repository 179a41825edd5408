"""Hash grid lookup. Each thread walks one level at a time, so that the level's table stays in its cache."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nerfw_ns.kernels.layout import HASH_PRIMES, GridLayout
from nerfw_ns.kernels.numba_cpu.launch import threads
from nerfw_ns.kernels.numba_cpu.simd import (
    any_nonzero,
    dot,
    f32,
    floor,
    fma,
    inlined,
    load,
    prefetch,
    scratch,
    shifted,
    store,
    zeros,
)
from nerfw_ns.kernels.numba_cpu.tasks import Floats, Integers, task

_PRIME_Y, _PRIME_Z = (np.uint32(prime) for prime in HASH_PRIMES[1:])
_BLOCK = 64
"""Points are located a block at a time. That loop is vectorised, and leaves the lookups short enough to overlap."""
_CORNERS, _COORDINATES = 8 * _BLOCK, 3 * _BLOCK
u32: Callable[[Any], Any] = np.uint32


@inlined
def _locate(positions: Floats, size: int, scale: float, shape: Integers, entries: Any, weights: Floats) -> None:
    """Fill [corner, block] entries and weights of `size` points. Corner c lies up in x, y, z by its bits 0, 1, 2."""
    count, res, one = u32(shape[1]), u32(shape[2]), u32(1)
    cells, within = scratch(_COORDINATES, np.uint32), scratch(_COORDINATES, np.float32)
    for k in range(size):
        x, y, z = positions[3 * k] * scale, positions[3 * k + 1] * scale, positions[3 * k + 2] * scale
        within[k], within[_BLOCK + k], within[2 * _BLOCK + k] = x, y, z
    for k in range(size, _BLOCK):
        within[k] = within[_BLOCK + k] = within[2 * _BLOCK + k] = f32(0)
    for k in range(_COORDINATES):
        scaled = within[k] + f32(0.5)
        cell = floor(scaled)
        cells[k], within[k] = u32(np.int32(cell)), scaled - cell
    for k in range(_BLOCK):
        x, y, z = within[k], within[_BLOCK + k], within[2 * _BLOCK + k]
        a, b, c, d = (f32(1) - y) * (f32(1) - z), y * (f32(1) - z), (f32(1) - y) * z, y * z
        _put(weights, k, a - a * x, a * x, b - b * x, b * x, c - c * x, c * x, d - d * x, d * x)
    if shape[3]:
        mask = u32(count - one)
        for k in range(_BLOCK):
            y0, z0 = u32(cells[_BLOCK + k] * _PRIME_Y), u32(cells[2 * _BLOCK + k] * _PRIME_Z)
            y1, z1 = u32(y0 + _PRIME_Y), u32(z0 + _PRIME_Z)
            e, f, g, h = (y0 ^ z0) & mask, (y1 ^ z0) & mask, (y0 ^ z1) & mask, (y1 ^ z1) & mask
            x0, x1 = cells[k] & mask, (cells[k] + one) & mask
            _put(entries, k, e ^ x0, e ^ x1, f ^ x0, f ^ x1, g ^ x0, g ^ x1, h ^ x0, h ^ x1)
        return
    outside, slab = u32(0), u32(res * res)
    for k in range(_BLOCK):
        e = cells[k] + cells[_BLOCK + k] * res + cells[2 * _BLOCK + k] * slab
        f, g, h = e + res, e + slab, e + res + slab
        _put(entries, k, e, e + one, f, f + one, g, g + one, h, h + one)
        outside = u32(outside | u32(u32(e) >= count) | u32(u32(h + one) >= count))
    if outside:
        for k in range(_CORNERS):
            if entries[k] >= count:
                entries[k] %= count


@inlined
def _put(rows: Any, k: int, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> None:
    rows[k], rows[_BLOCK + k], rows[2 * _BLOCK + k], rows[3 * _BLOCK + k] = a, b, c, d
    rows[4 * _BLOCK + k], rows[5 * _BLOCK + k], rows[6 * _BLOCK + k], rows[7 * _BLOCK + k] = e, f, g, h


class _Kernels(NamedTuple):
    forward: Callable[..., None]
    to_table: Callable[..., None]
    to_positions: Callable[..., None]


@cache
def _kernels(width: int) -> _Kernels:
    @task
    def forward(
        part: int, parts: int, positions: Floats, count: int, levels: int, scales: Floats, shapes: Integers,
        table: Floats, out: Floats,
    ) -> None:  # fmt: skip
        entries, weights = scratch(_CORNERS, np.uint32), scratch(_CORNERS, np.float32)
        first, stop = part * count // parts, (part + 1) * count // parts
        for level in range(levels):
            rows = shifted(table, shapes[4 * level] * width)
            for block in range(first, stop, _BLOCK):
                size = _BLOCK if block + _BLOCK < stop else stop - block
                _locate(
                    shifted(positions, 3 * block),
                    size,
                    scales[level],
                    shifted(shapes, 4 * level),
                    entries,
                    weights,
                )
                for k in range(size if shapes[4 * level + 3] else 0):
                    for corner in range(4):  # Neighbours in x mostly share a cache line.
                        prefetch(rows, entries[2 * corner * _BLOCK + k] * width)
                for k in range(size):
                    low, high = zeros(width), zeros(width)
                    for corner in range(4):
                        at, up = corner * _BLOCK + k, (corner + 4) * _BLOCK + k
                        low = fma(weights[at], load(rows, entries[at] * width, width), low)
                        high = fma(weights[up], load(rows, entries[up] * width, width), high)
                    store(out, (level * count + block + k) * width, fma(1, low, high))

    @task
    def to_table(
        part: int, parts: int, positions: Floats, count: int, levels: int, scales: Floats, shapes: Integers,
        grad: Floats, out: Floats,
    ) -> None:  # fmt: skip
        # Threads own whole levels, so there are no atomics and sums repeat exactly.
        entries, weights = scratch(_CORNERS, np.uint32), scratch(_CORNERS, np.float32)
        kept, chosen = scratch(_COORDINATES, np.float32), scratch(_BLOCK, np.int64)
        for level in range(part, levels, parts):
            rows, slopes = shifted(out, shapes[4 * level] * width), shifted(grad, level * count * width)
            for at in range(shapes[4 * level + 1] * width):
                rows[at] = 0
            point = 0
            while point < count:
                size = 0
                while point < count and size < _BLOCK:  # Many points have no gradient. This skips them with no branch.
                    chosen[size] = point
                    size += any_nonzero(load(slopes, point * width, width))
                    point += 1
                for k in range(size):
                    store(kept, 3 * k, load(positions, 3 * chosen[k], 2))
                    kept[3 * k + 2] = positions[3 * chosen[k] + 2]
                _locate(kept, size, scales[level], shifted(shapes, 4 * level), entries, weights)
                for k in range(size if shapes[4 * level + 3] else 0):
                    for corner in range(4):  # Neighbours in x mostly share a cache line.
                        prefetch(rows, entries[2 * corner * _BLOCK + k] * width)
                for k in range(size):
                    slope = load(slopes, chosen[k] * width, width)
                    for corner in range(8):
                        row = entries[corner * _BLOCK + k] * width
                        store(rows, row, fma(weights[corner * _BLOCK + k], slope, load(rows, row, width)))

    @task
    def to_positions(
        part: int, parts: int, positions: Floats, count: int, levels: int, scales: Floats, shapes: Integers,
        table: Floats, grad: Floats, out: Floats,
    ) -> None:  # fmt: skip
        entries, weights = scratch(_CORNERS, np.uint32), scratch(_CORNERS, np.float32)
        values = scratch(8, np.float32)
        first, stop = part * count // parts, (part + 1) * count // parts
        for level in range(levels):
            rows = shifted(table, shapes[4 * level] * width)
            for block in range(first, stop, _BLOCK):
                size = _BLOCK if block + _BLOCK < stop else stop - block
                _locate(
                    shifted(positions, 3 * block),
                    size,
                    scales[level],
                    shifted(shapes, 4 * level),
                    entries,
                    weights,
                )
                for k in range(size):
                    slope = load(grad, (level * count + block + k) * width, width)
                    if not any_nonzero(slope):
                        continue
                    for corner in range(8):
                        values[corner] = dot(slope, load(rows, entries[corner * _BLOCK + k] * width, width))
                    # Along each of an axis's four edges, the two corners' weights add up to the edge's weight.
                    for axis in range(3):
                        total = f32(0)
                        for corner in range(8):
                            up = corner | 1 << axis
                            edge = weights[corner * _BLOCK + k] + weights[up * _BLOCK + k]
                            total += edge * (values[up] - values[corner])
                        out[3 * (block + k) + axis] += total * scales[level]

    return _Kernels(forward, to_table, to_positions)


@cache
def _describe(layout: GridLayout) -> tuple[int, Tensor, Tensor]:
    """The number of levels, their scales, and each one's (first entry, entries, resolution, hashed)."""
    shapes = list(zip(layout.offsets, layout.entries, layout.resolutions, layout.hashed, strict=False))
    return layout.levels, torch.tensor(layout.scales), torch.tensor(shapes)


class Encode(torch.autograd.Function):
    """[point, 3] to [level, point, feature]."""

    @staticmethod
    def forward(ctx: Any, positions: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
        if table.shape != (layout.num_parameters,) or positions.shape[1:] != (3,):
            raise ValueError(f"positions {positions.shape} and a table {table.shape} do not fit {layout}")
        out = torch.empty(layout.levels, len(positions), layout.features, dtype=torch.float32)
        _kernels(layout.features).forward(threads(), positions, len(positions), *_describe(layout), table, out)
        ctx.save_for_backward(positions, table)
        ctx.layout = layout
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        positions, table = ctx.saved_tensors
        kernels, shared = _kernels(ctx.layout.features), (threads(), positions, len(positions), *_describe(ctx.layout))
        to_positions = to_table = None
        if ctx.needs_input_grad[0]:
            to_positions = grad.new_zeros(positions.shape)
            kernels.to_positions(*shared, table, grad, to_positions)
        if ctx.needs_input_grad[1]:
            to_table = grad.new_empty(table.shape)
            kernels.to_table(*shared, grad, to_table)
        return to_positions, to_table, None
