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
    mul,
    prange,
    store,
    zeros,
)

_PRIME_Y, _PRIME_Z = HASH_PRIMES[1:]


@inlined
def _level(scales: ndarray, shapes: ndarray, level: int) -> tuple:
    """(scale, first entry, entries, resolution, hashed)"""
    return scales[level], shapes[level, 0], shapes[level, 1], shapes[level, 2], shapes[level, 3] != 0


@inlined
def _cell(positions: ndarray, point: int, level: tuple) -> tuple:
    """The eight corners' entries, x changing fastest, and the point's place in the cell."""
    scale, first, count, res, hashed = level
    px = positions[index(point), 0] * scale + f32(0.5)
    py = positions[index(point), 1] * scale + f32(0.5)
    pz = positions[index(point), 2] * scale + f32(0.5)
    cx, cy, cz = np.floor(px), np.floor(py), np.floor(pz)
    x, y, z = np.int64(cx), np.int64(cy), np.int64(cz)
    if hashed:
        mask, y0, z0 = count - 1, y * _PRIME_Y, z * _PRIME_Z
        y1, z1, x1 = y0 + _PRIME_Y, z0 + _PRIME_Z, x + 1
        a, b, c, d = y0 ^ z0, y1 ^ z0, y0 ^ z1, y1 ^ z1
        e0, e1, e2, e3 = (a ^ x) & mask, (a ^ x1) & mask, (b ^ x) & mask, (b ^ x1) & mask
        e4, e5, e6, e7 = (c ^ x) & mask, (c ^ x1) & mask, (d ^ x) & mask, (d ^ x1) & mask
    else:
        e0 = (x + (y + z * res) * res) & 0xFFFFFFFF
        e2, e4 = e0 + res, e0 + res * res
        e6 = e4 + res
        e1, e3, e5, e7 = e0 + 1, e2 + 1, e4 + 1, e6 + 1
        if e7 >= count:
            e0, e1, e2, e3 = _wrap(e0, count), _wrap(e1, count), _wrap(e2, count), _wrap(e3, count)
            e4, e5, e6, e7 = _wrap(e4, count), _wrap(e5, count), _wrap(e6, count), _wrap(e7, count)
    corners = (first + e0, first + e1, first + e2, first + e3, first + e4, first + e5, first + e6, first + e7)
    return corners, px - cx, py - cy, pz - cz


@inlined
def _wrap(entry: int, count: int) -> int:
    return np.int64(np.uint32(entry) % np.uint32(count))  # type: ignore[return-value]


@inlined
def _weights(x: float, y: float, z: float) -> tuple:
    nx, ny, nz = f32(1) - x, f32(1) - y, f32(1) - z
    a, b, c, d = ny * nz, y * nz, ny * z, y * z
    return nx * a, x * a, nx * b, x * b, nx * c, x * c, nx * d, x * d


class _Kernels(NamedTuple):
    forward: Callable[..., None]
    to_table: Callable[..., None]
    to_positions: Callable[..., None]


@cache
def _kernels(width: int) -> _Kernels:
    @kernel
    def forward(positions: ndarray, table: ndarray, scales: ndarray, shapes: ndarray, parts: int, out: ndarray) -> None:
        count = len(positions)
        for part in prange(parts):
            for number in range(len(scales)):
                level = _level(scales, shapes, number)
                for point in range(part * count // parts, (part + 1) * count // parts):
                    corners, x, y, z = _cell(positions, point, level)
                    w = _weights(x, y, z)
                    total = mul(w[0], load(table, corners[0] * width, width))
                    total = fma(w[1], load(table, corners[1] * width, width), total)
                    total = fma(w[2], load(table, corners[2] * width, width), total)
                    total = fma(w[3], load(table, corners[3] * width, width), total)
                    total = fma(w[4], load(table, corners[4] * width, width), total)
                    total = fma(w[5], load(table, corners[5] * width, width), total)
                    total = fma(w[6], load(table, corners[6] * width, width), total)
                    total = fma(w[7], load(table, corners[7] * width, width), total)
                    store(out, (number * count + point) * width, total)

    @kernel
    def to_table(positions: ndarray, grad: ndarray, scales: ndarray, shapes: ndarray, parts: int, out: ndarray) -> None:
        # Threads own whole levels, so there are no atomics and sums repeat exactly.
        count = len(positions)
        for part in prange(parts):
            for number in range(np.int64(part), len(scales), parts):
                level = _level(scales, shapes, number)
                for entry in range(level[1], level[1] + level[2]):
                    store(out, entry * width, zeros(width))
                for point in range(count):
                    g = load(grad, (number * count + point) * width, width)
                    if any_nonzero(g):
                        corners, x, y, z = _cell(positions, point, level)
                        w = _weights(x, y, z)
                        store(out, corners[0] * width, fma(w[0], g, load(out, corners[0] * width, width)))
                        store(out, corners[1] * width, fma(w[1], g, load(out, corners[1] * width, width)))
                        store(out, corners[2] * width, fma(w[2], g, load(out, corners[2] * width, width)))
                        store(out, corners[3] * width, fma(w[3], g, load(out, corners[3] * width, width)))
                        store(out, corners[4] * width, fma(w[4], g, load(out, corners[4] * width, width)))
                        store(out, corners[5] * width, fma(w[5], g, load(out, corners[5] * width, width)))
                        store(out, corners[6] * width, fma(w[6], g, load(out, corners[6] * width, width)))
                        store(out, corners[7] * width, fma(w[7], g, load(out, corners[7] * width, width)))

    @kernel
    def to_positions(
        positions: ndarray, table: ndarray, grad: ndarray, scales: ndarray, shapes: ndarray, out: ndarray
    ) -> None:
        count = len(positions)
        for signed in prange(count):
            point = np.int64(signed)
            gx = gy = gz = f32(0)
            for number in range(len(scales)):
                level = _level(scales, shapes, number)
                corners, x, y, z = _cell(positions, point, level)
                g = load(grad, (number * count + point) * width, width)
                for corner in range(8):
                    value = level[0] * dot(g, load(table, corners[corner] * width, width))
                    wx, sx = (x, value) if corner & 1 else (f32(1) - x, -value)
                    wy, sy = (y, value) if corner & 2 else (f32(1) - y, -value)
                    wz, sz = (z, value) if corner & 4 else (f32(1) - z, -value)
                    gx, gy, gz = gx + sx * wy * wz, gy + wx * sy * wz, gz + wx * wy * sz
            out[point, 0], out[point, 1], out[point, 2] = gx, gy, gz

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
        launch(_kernels(layout.features).forward, positions, table, *_arrays(layout), threads(), out)
        ctx.save_for_backward(positions, table)
        ctx.layout = layout
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        positions, table = ctx.saved_tensors
        kernels, arrays = _kernels(ctx.layout.features), _arrays(ctx.layout)
        to_positions = to_table = None
        if ctx.needs_input_grad[0]:
            to_positions = positions.new_empty(positions.shape)
            launch(kernels.to_positions, positions, table, grad, *arrays, to_positions)
        if ctx.needs_input_grad[1]:
            to_table = torch.empty_like(table)
            launch(kernels.to_table, positions, grad, *arrays, threads(), to_table)
        return to_positions, to_table, None
