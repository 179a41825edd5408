"""Hash grid lookup, and its two gradients."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.kernels.layout import HASH_PRIMES, GridLayout
from nerfw_ns.kernels.numba_cpu.launch import threads
from nerfw_ns.kernels.numba_cpu.simd import (
    LANES,
    any_lane,
    floor,
    inlined,
    load,
    pasted,
    prefetch,
    scratch,
    shifted,
    store,
    to_integers,
    total,
    zeros,
)
from nerfw_ns.kernels.numba_cpu.tasks import Floats, Integers, task

_, _PRIME_Y, _PRIME_Z = HASH_PRIMES
BLOCK = 64
"""Points are located a block at a time, in vectors. That leaves the lookups short enough to overlap."""
CORNERS, COORDINATES = 8 * BLOCK, 3 * BLOCK


@inlined
def put_point(block: Floats, k: int, positions: Floats, point: int) -> None:
    """From [point, 3] into [3, block]."""
    for axis in range(3):
        block[axis * BLOCK + k] = positions[3 * point + axis]


@inlined
def _cell(block: Floats, at: int, scale: float) -> tuple[Any, Any]:
    scaled = load(block, at, LANES) * scale + 0.5
    return to_integers(floor(scaled)), scaled - floor(scaled)


@inlined
def locate(block: Floats, size: int, scale: float, shape: Integers, entries: Any, weights: Floats) -> None:
    """Fill [corner, block] entries and weights of `size` points. Corner c lies up in x, y, z by its bits 0, 1, 2."""
    count, res, outside = shape[1], shape[2], False
    for k in range(0, size, LANES):
        (i, x), (j, y), (m, z) = (
            _cell(block, k, scale),
            _cell(block, BLOCK + k, scale),
            _cell(block, 2 * BLOCK + k, scale),
        )
        a, b, c, d = (1 - y) * (1 - z), y * (1 - z), (1 - y) * z, y * z
        _put(weights, k, a - a * x, a * x, b - b * x, b * x, c - c * x, c * x, d - d * x, d * x)
        if shape[3]:
            y0, z0, mask = j * _PRIME_Y, m * _PRIME_Z, count - 1
            y1, z1, x0, x1 = y0 + _PRIME_Y, z0 + _PRIME_Z, i & mask, i + 1 & mask
            e, f, g, h = (y0 ^ z0) & mask, (y1 ^ z0) & mask, (y0 ^ z1) & mask, (y1 ^ z1) & mask
            _put(entries, k, e ^ x0, e ^ x1, f ^ x0, f ^ x1, g ^ x0, g ^ x1, h ^ x0, h ^ x1)
        else:
            e = i + (j + m * res) * res
            f, g, h = e + res, e + res * res, e + (res + res * res)
            _put(entries, k, e, e + 1, f, f + 1, g, g + 1, h, h + 1)
            outside |= any_lane((e >= count) | (h + 1 >= count))
    for k in range(size if outside else 0):
        for at in range(k, CORNERS, BLOCK):
            if (entries[at] & 0xFFFFFFFF) >= count:
                entries[at] = (entries[at] & 0xFFFFFFFF) % count


@inlined
def _put(rows: Any, k: int, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> None:
    for corner, vector in enumerate((a, b, c, d, e, f, g, h)):
        store(rows, corner * BLOCK + k, vector)


@inlined
def fetch(rows: Floats, entries: Any, k: int, width: int) -> None:
    """Ask for a point's corners. Neighbours in x mostly share a cache line."""
    for corner in range(0, 8, 2):
        prefetch(rows, entries[corner * BLOCK + k] * width)


@pasted
def interpolate(rows: Floats, entries: Any, weights: Floats, k: int, width: int) -> Any:
    low, high = zeros(width), zeros(width)
    for corner in range(4):
        at, up = corner * BLOCK + k, (corner + 4) * BLOCK + k
        low = low + weights[at] * load(rows, entries[at] * width, width)
        high = high + weights[up] * load(rows, entries[up] * width, width)
    return low + high


@inlined
def new_block() -> Floats:
    block = scratch(COORDINATES, np.float32)
    for k in range(0, COORDINATES, LANES):
        store(block, k, zeros(LANES))
    return block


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
        block, entries, weights = new_block(), scratch(CORNERS, np.int32), scratch(CORNERS, np.float32)
        stop = (part + 1) * count // parts
        for first in range(part * count // parts, stop, BLOCK):
            size = min(BLOCK, stop - first)
            for k in range(size):
                put_point(block, k, positions, first + k)
            for level in range(levels):
                rows = shifted(table, shapes[4 * level] * width)
                locate(block, size, scales[level], shifted(shapes, 4 * level), entries, weights)
                for k in range(size):
                    store(out, (level * count + first + k) * width, interpolate(rows, entries, weights, k, width))

    @task
    def to_table(
        part: int, parts: int, positions: Floats, count: int, levels: int, scales: Floats, shapes: Integers,
        grad: Floats, out: Floats,
    ) -> None:  # fmt: skip
        # Threads own whole levels, so there are no atomics and sums repeat exactly.
        block, entries, weights = new_block(), scratch(CORNERS, np.int32), scratch(CORNERS, np.float32)
        chosen = scratch(BLOCK, np.int64)
        for level in range(part, levels, parts):
            rows, slopes = shifted(out, shapes[4 * level] * width), shifted(grad, level * count * width)
            for at in range(shapes[4 * level + 1] * width):
                rows[at] = 0
            point = 0
            while point < count:
                size = 0
                while point < count and size < BLOCK:  # Many points have no gradient. This skips them with no branch.
                    chosen[size] = point
                    size += any_lane(load(slopes, point * width, width) != 0)
                    point += 1
                for k in range(size):
                    put_point(block, k, positions, chosen[k])
                locate(block, size, scales[level], shifted(shapes, 4 * level), entries, weights)
                for k in range(size if shapes[4 * level + 3] else 0):
                    fetch(rows, entries, k, width)
                for k in range(size):
                    slope = load(slopes, chosen[k] * width, width)
                    for at in range(k, CORNERS, BLOCK):
                        row = entries[at] * width
                        store(rows, row, load(rows, row, width) + weights[at] * slope)

    @task
    def to_positions(
        part: int, parts: int, positions: Floats, count: int, levels: int, scales: Floats, shapes: Integers,
        table: Floats, grad: Floats, out: Floats,
    ) -> None:  # fmt: skip
        block, entries, weights = new_block(), scratch(CORNERS, np.int32), scratch(CORNERS, np.float32)
        values, stop = scratch(8, np.float32), (part + 1) * count // parts
        for first in range(part * count // parts, stop, BLOCK):
            size = min(BLOCK, stop - first)
            for k in range(size):
                put_point(block, k, positions, first + k)
            for level in range(levels):
                rows = shifted(table, shapes[4 * level] * width)
                locate(block, size, scales[level], shifted(shapes, 4 * level), entries, weights)
                for k in range(size):
                    slope = load(grad, (level * count + first + k) * width, width)
                    if not any_lane(slope != 0):
                        continue
                    for corner in range(8):
                        values[corner] = total(slope * load(rows, entries[corner * BLOCK + k] * width, width))
                    # Along each of an axis's four edges, the two corners' weights add up to the edge's weight.
                    for axis in range(3):
                        along = 0.0
                        for corner in range(8):
                            up = corner | 1 << axis
                            edge = weights[corner * BLOCK + k] + weights[up * BLOCK + k]
                            along += edge * (values[up] - values[corner])
                        out[3 * (first + k) + axis] += along * scales[level]

    return _Kernels(forward, to_table, to_positions)


@cache
def describe(layout: GridLayout) -> tuple[int, Tensor, Tensor]:
    """The number of levels, their scales, and each one's (first entry, entries, resolution, hashed)."""
    shapes = list(zip(layout.offsets, layout.entries, layout.resolutions, layout.hashed, strict=False))
    return layout.levels, torch.tensor(layout.scales), torch.tensor(shapes)


def check_fit(positions: Tensor, table: Tensor, layout: GridLayout) -> None:
    if table.shape != (layout.num_parameters,) or positions.shape[-1] != 3:
        raise ValueError(f"positions {positions.shape} and a table {table.shape} do not fit {layout}")


def gradients(
    positions: Float[Tensor, "point 3"],
    table: Float[Tensor, " parameter"],
    layout: GridLayout,
    grad: Float[Tensor, "level point feature"],
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None]:
    """Those of the positions and of the table, if `wanted`."""
    kernels, shared = _kernels(layout.features), (threads(), positions, len(positions), *describe(layout))
    to_positions = to_table = None
    if wanted[0]:
        to_positions = grad.new_zeros(positions.shape)
        kernels.to_positions(*shared, table, grad, to_positions)
    if wanted[1]:
        to_table = grad.new_empty(table.shape)
        kernels.to_table(*shared, grad, to_table)
    return to_positions, to_table


class Encode(torch.autograd.Function):
    """[point, 3] to [level, point, feature]."""

    @staticmethod
    def forward(ctx: Any, positions: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
        check_fit(positions, table, layout)
        out = torch.empty(layout.levels, len(positions), layout.features, dtype=torch.float32)
        _kernels(layout.features).forward(threads(), positions, len(positions), *describe(layout), table, out)
        ctx.save_for_backward(positions, table)
        ctx.layout = layout
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        positions, table = ctx.saved_tensors
        return *gradients(positions, table, ctx.layout, grad, ctx.needs_input_grad), None
