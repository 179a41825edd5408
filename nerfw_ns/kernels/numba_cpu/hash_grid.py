"""Hash grid lookup. Each thread walks one level at a time, so that the level's table stays in its cache."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from nerfw_ns.kernels.layout import HASH_PRIMES, GridLayout
from nerfw_ns.kernels.numba_cpu.launch import launch, threads
from nerfw_ns.kernels.numba_cpu.simd import (
    any_nonzero,
    dot,
    f32,
    fma,
    index,
    inlined,
    kernel,
    load,
    prange,
    prefetch,
    serial,
    signed,
    store,
    zeros,
)

_PRIME_Y, _PRIME_Z = (np.uint32(prime) for prime in HASH_PRIMES[1:])
_BLOCK = 64
"""Points are located a block at a time. That loop is vectorised, and leaves the lookups short enough to overlap."""
u32: Callable[[Any], Any] = np.uint32


@inlined
def _scratch() -> tuple[ndarray, ndarray]:
    """Flat [11, block] entries and weights: a row for each of the eight corners, then three for working."""
    return np.zeros(11 * _BLOCK, np.uint32), np.zeros(11 * _BLOCK, np.float32)


@serial
def _locate(positions: ndarray, scale: float, shape: ndarray, entries: ndarray, weights: ndarray) -> None:
    """Fill the scratch for flat xyz `positions` of up to one block. Corner c lies up in x, y, z by its bits 0, 1, 2."""
    count, res, hashed = u32(shape[1]), u32(shape[2]), shape[3] != 0
    step_y, step_z = (_PRIME_Y, _PRIME_Z) if hashed else (res, u32(res * res))
    for k in range(len(positions)):
        scaled = positions[k] * scale + f32(0.5)
        cell = np.floor(scaled)
        entries[8 * _BLOCK + k], weights[8 * _BLOCK + k] = u32(np.int32(cell)), scaled - cell
    for k in range(_BLOCK):
        at = 8 * _BLOCK + 3 * k
        x, y, z = weights[at], weights[at + 1], weights[at + 2]
        a, b, c, d = (f32(1) - y) * (f32(1) - z), y * (f32(1) - z), (f32(1) - y) * z, y * z
        _put(weights, k, a - a * x, a * x, b - b * x, b * x, c - c * x, c * x, d - d * x, d * x)
    if hashed:
        mask = u32(count - u32(1))
        for k in range(_BLOCK):
            at = 8 * _BLOCK + 3 * k
            x0, y0, z0 = entries[at], u32(entries[at + 1] * step_y), u32(entries[at + 2] * step_z)
            x1, y1, z1 = u32(x0 + u32(1)), u32(y0 + step_y), u32(z0 + step_z)
            e, f, g, h = (y0 ^ z0) & mask, (y1 ^ z0) & mask, (y0 ^ z1) & mask, (y1 ^ z1) & mask
            x0, x1 = u32(x0 & mask), u32(x1 & mask)
            _put(entries, k, e ^ x0, e ^ x1, f ^ x0, f ^ x1, g ^ x0, g ^ x1, h ^ x0, h ^ x1)
        return
    largest, one = u32(0), u32(1)
    for k in range(_BLOCK):
        at = 8 * _BLOCK + 3 * k
        e = entries[at] + entries[at + 1] * step_y + entries[at + 2] * step_z
        f, g, h = e + step_y, e + step_z, e + step_y + step_z
        _put(entries, k, e, e + one, f, f + one, g, g + one, h, h + one)
        largest = max(largest, u32(e), u32(h + one))
    if largest >= count:
        for k in range(8 * _BLOCK):
            entries[k] %= count


@inlined
def _put(rows: ndarray, k: int, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> None:
    rows[k], rows[_BLOCK + k], rows[2 * _BLOCK + k], rows[3 * _BLOCK + k] = a, b, c, d
    rows[4 * _BLOCK + k], rows[5 * _BLOCK + k], rows[6 * _BLOCK + k], rows[7 * _BLOCK + k] = e, f, g, h


class _Kernels(NamedTuple):
    forward: Callable[..., None]
    to_table: Callable[..., None]
    to_positions: Callable[..., None]


@cache
def _kernels(width: int) -> _Kernels:
    @kernel
    def forward(positions: ndarray, table: ndarray, scales: ndarray, shapes: ndarray, parts: int, out: ndarray) -> None:
        count = len(positions) // 3
        for part in prange(parts):
            entries, weights = _scratch()
            first, stop = signed(part) * count // parts, signed(part + 1) * count // parts
            for level in range(len(scales)):
                rows = table[shapes[level, 0] * width :]
                for block in range(first, stop, _BLOCK):
                    size = min(_BLOCK, stop - block)
                    _locate(positions[3 * block : 3 * (block + size)], scales[level], shapes[level], entries, weights)
                    if shapes[level, 3]:
                        for k in range(8 * _BLOCK):
                            prefetch(rows, entries[k] * width)
                    for k in range(size):
                        low, high = zeros(width), zeros(width)
                        for corner in range(4):
                            at, up = index(corner * _BLOCK + k), index((corner + 4) * _BLOCK + k)
                            low = fma(weights[at], load(rows, entries[at] * width, width), low)
                            high = fma(weights[up], load(rows, entries[up] * width, width), high)
                        store(out, (level * count + block + k) * width, fma(1, low, high))

    @kernel
    def to_table(positions: ndarray, grad: ndarray, scales: ndarray, shapes: ndarray, parts: int, out: ndarray) -> None:
        # Threads own whole levels, so there are no atomics and sums repeat exactly.
        count = len(positions) // 3
        for part in prange(parts):
            entries, weights = _scratch()
            for level in range(signed(part), len(scales), parts):
                rows = out[shapes[level, 0] * width :]
                for entry in range(shapes[level, 1]):
                    store(rows, entry * width, zeros(width))
                for block in range(0, count, _BLOCK):
                    size = min(_BLOCK, count - block)
                    _locate(positions[3 * block : 3 * (block + size)], scales[level], shapes[level], entries, weights)
                    for k in range(size):
                        slope = load(grad, (level * count + block + k) * width, width)
                        if any_nonzero(slope):
                            for corner in range(8):
                                at = index(corner * _BLOCK + k)
                                row = entries[at] * width
                                store(rows, row, fma(weights[at], slope, load(rows, row, width)))

    @kernel
    def to_positions(
        positions: ndarray, table: ndarray, grad: ndarray, scales: ndarray, shapes: ndarray, parts: int, out: ndarray
    ) -> None:
        count = len(positions) // 3
        for part in prange(parts):
            entries, weights = _scratch()
            values = np.zeros(8, np.float32)
            first, stop = signed(part) * count // parts, signed(part + 1) * count // parts
            for level in range(len(scales)):
                rows = table[shapes[level, 0] * width :]
                for block in range(first, stop, _BLOCK):
                    size = min(_BLOCK, stop - block)
                    _locate(positions[3 * block : 3 * (block + size)], scales[level], shapes[level], entries, weights)
                    for k in range(size):
                        slope = load(grad, (level * count + block + k) * width, width)
                        for corner in range(8):
                            values[corner] = dot(slope, load(rows, entries[corner * _BLOCK + k] * width, width))
                        # Along each of an axis's four edges, the two corners' weights add up to the edge's weight.
                        for axis in range(3):
                            total = f32(0)
                            for corner in range(8):
                                up = corner | 1 << axis
                                edge = weights[corner * _BLOCK + k] + weights[up * _BLOCK + k]
                                total += edge * (values[up] - values[corner])
                            out[block + k, axis] += total * scales[level]

    return _Kernels(forward, to_table, to_positions)


@cache
def _arrays(layout: GridLayout) -> tuple[ndarray, ndarray]:
    shapes = list(zip(layout.offsets, layout.entries, layout.resolutions, layout.hashed, strict=False))
    return np.array(layout.scales, np.float32), np.array(shapes, np.int64)


class Encode(torch.autograd.Function):
    """[point, 3] to [level, point, feature]."""

    @staticmethod
    def forward(ctx: Any, positions: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
        out = table.new_empty(layout.levels, len(positions), layout.features)
        launch(_kernels(layout.features).forward, positions.flatten(), table, *_arrays(layout), threads(), out)
        ctx.save_for_backward(positions, table)
        ctx.layout = layout
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        positions, table = ctx.saved_tensors
        kernels, arrays = _kernels(ctx.layout.features), _arrays(ctx.layout)
        to_positions = to_table = None
        if ctx.needs_input_grad[0]:
            to_positions = positions.new_zeros(positions.shape)
            launch(kernels.to_positions, positions.flatten(), table, grad, *arrays, threads(), to_positions)
        if ctx.needs_input_grad[1]:
            to_table = torch.empty_like(table)
            launch(kernels.to_table, positions.flatten(), grad, *arrays, threads(), to_table)
        return to_positions, to_table, None
