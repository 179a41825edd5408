"""The hash grid and its two gradients.

Programs are ordered level by level, so that one level's table is in the L2 cache at a time, and a thread reads or
adds to a whole entry at once. The result is stored as [level, feature, point]: its writes coalesce, and a matrix
product reads it as a transposed [point, level · feature] without a copy.
"""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from nerfw_ns.kernels.layout import HASH_PRIMES, GridLayout
from nerfw_ns.kernels.reference import FADED
from nerfw_ns.kernels.triton_gpu.launch import launch, programs, rows_per_program

PRIME_Y = tl.constexpr(HASH_PRIMES[1])
PRIME_Z = tl.constexpr(HASH_PRIMES[2])
GONE = tl.constexpr(FADED)


@triton.jit
def _locate(coordinates: tl.tensor, live: tl.tensor, scale: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Along one axis: the cell as uint32, and the position within it."""
    scaled = tl.load(coordinates, live, 0.0) * scale + 0.5
    cell = tl.floor(scaled)
    return tl.where(tl.abs(cell) < 2.0e9, cell, 0.0).to(tl.int32).to(tl.uint32), scaled - cell


@triton.jit
def _cell(position: tl.tensor, live: tl.tensor, scale: tl.tensor) -> tuple[tl.tensor, ...]:
    x, fx = _locate(position, live, scale)
    y, fy = _locate(position + 1, live, scale)
    z, fz = _locate(position + 2, live, scale)
    return x, y, z, fx, fy, fz


@triton.jit
def _tile(scales: tl.tensor, points: int, FEATURES: tl.constexpr, POINTS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's points, level and features; which of the points exist; and the level's scale."""
    point, level = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)[:, None], tl.program_id(1).to(tl.int64)
    return point, level, tl.arange(0, FEATURES)[None, :], point < points, tl.load(scales + level)


@triton.jit
def _fade(widths: tl.tensor, point: tl.tensor, live: tl.tensor, scale: tl.tensor, FADES: tl.constexpr) -> tl.tensor:
    """How much the level counts at each point."""
    fade = tl.full(point.shape, 1.0, tl.float32)
    if FADES:
        fade = tl.minimum(tl.maximum(-scale * tl.load(widths + point, live, 0.0) + GONE, 0.0), 1.0)
    return fade


@triton.jit
def _level(levels: tl.tensor, level: tl.tensor) -> tuple[tl.tensor, ...]:
    """A row of `_describe`."""
    row = levels + 4 * level
    return tl.load(row), tl.load(row + 1).to(tl.uint32), tl.load(row + 2).to(tl.uint32), tl.load(row + 3) != 0


@triton.jit
def _index(x: tl.tensor, y: tl.tensor, z: tl.tensor, size: tl.tensor, side: tl.tensor, hashed: tl.tensor) -> tl.tensor:
    """A corner's entry within its level. The modulo keeps any corner inside."""
    spread = x ^ (y * tl.full((), PRIME_Y, tl.uint32)) ^ (z * tl.full((), PRIME_Z, tl.uint32))
    return (tl.where(hashed, spread, x + (y + z * side) * side) % size).to(tl.int64)


@triton.jit
def encode_forward(
    positions: tl.tensor,
    table: tl.tensor,
    scales: tl.tensor,
    levels: tl.tensor,
    encoded: tl.tensor,
    widths: tl.tensor,
    points: int,
    FEATURES: tl.constexpr,
    POINTS: tl.constexpr,
    FADES: tl.constexpr,
) -> None:
    point, level, feature, live, scale = _tile(scales, points, FEATURES, POINTS)
    first, size, side, hashed = _level(levels, level)
    x, y, z, fx, fy, fz = _cell(positions + 3 * point, live, scale)
    total, fade = tl.full((POINTS, FEATURES), 0.0, tl.float32), _fade(widths, point, live, scale, FADES)
    for k in tl.static_range(2):
        for j in tl.static_range(2):
            for i in tl.static_range(2):
                entry = first + _index(x + i, y + j, z + k, size, side, hashed)
                weight = (fx if i else 1 - fx) * (fy if j else 1 - fy) * (fz if k else 1 - fz)
                total += weight * fade * tl.load(table + entry * FEATURES + feature, fade > 0, 0.0)
    tl.store(encoded + (level * FEATURES + feature) * points + point, total.to(encoded.dtype.element_ty), live)


@triton.jit
def encode_table_gradient(
    positions: tl.tensor,
    d_table: tl.tensor,
    scales: tl.tensor,
    levels: tl.tensor,
    d_encoded: tl.tensor,
    level_stride: int,
    feature_stride: int,
    point_stride: int,
    widths: tl.tensor,
    points: int,
    FEATURES: tl.constexpr,
    POINTS: tl.constexpr,
    FADES: tl.constexpr,
) -> None:
    point, level, feature, live, scale = _tile(scales, points, FEATURES, POINTS)
    first, size, side, hashed = _level(levels, level)
    x, y, z, fx, fy, fz = _cell(positions + 3 * point, live, scale)
    at = level * level_stride + feature.to(tl.int64) * feature_stride + point * point_stride
    gradient = tl.load(d_encoded + at, live, 0.0).to(tl.float32) * _fade(widths, point, live, scale, FADES)
    # Samples behind a surface have no gradient, and atomics are what this kernel pays for.
    useful = tl.sum((gradient != 0).to(tl.int32), 1)[:, None] > 0
    for k in tl.static_range(2):
        for j in tl.static_range(2):
            for i in tl.static_range(2):
                entry = first + _index(x + i, y + j, z + k, size, side, hashed)
                weight = (fx if i else 1 - fx) * (fy if j else 1 - fy) * (fz if k else 1 - fz)
                tl.atomic_add(d_table + entry * FEATURES + feature, weight * gradient, useful, sem="relaxed")


@triton.jit
def encode_position_gradient(
    positions: tl.tensor,
    table: tl.tensor,
    d_positions: tl.tensor,
    scales: tl.tensor,
    levels: tl.tensor,
    d_encoded: tl.tensor,
    level_stride: int,
    feature_stride: int,
    point_stride: int,
    widths: tl.tensor,
    points: int,
    FEATURES: tl.constexpr,
    POINTS: tl.constexpr,
    FADES: tl.constexpr,
) -> None:
    """Writes [level, point, 3], which the caller sums: with no atomics, normals are the same every time."""
    point, level, feature, live, scale = _tile(scales, points, FEATURES, POINTS)
    first, size, side, hashed = _level(levels, level)
    x, y, z, fx, fy, fz = _cell(positions + 3 * point, live, scale)
    at = level * level_stride + feature.to(tl.int64) * feature_stride + point * point_stride
    gradient = tl.load(d_encoded + at, live, 0.0).to(tl.float32) * _fade(widths, point, live, scale, FADES)
    dx = tl.full((POINTS, FEATURES), 0.0, tl.float32)
    dy, dz = dx, dx
    for k in tl.static_range(2):
        for j in tl.static_range(2):
            for i in tl.static_range(2):
                entry = first + _index(x + i, y + j, z + k, size, side, hashed)
                value = tl.load(table + entry * FEATURES + feature)
                wx, wy, wz = (fx if i else 1 - fx), (fy if j else 1 - fy), (fz if k else 1 - fz)
                dx += (value if i else -value) * (wy * wz)
                dy += (value if j else -value) * (wx * wz)
                dz += (value if k else -value) * (wx * wy)
    out = d_positions + (level * points + point) * 3
    tl.store(out, scale * tl.sum(dx * gradient, 1)[:, None], live)
    tl.store(out + 1, scale * tl.sum(dy * gradient, 1)[:, None], live)
    tl.store(out + 2, scale * tl.sum(dz * gradient, 1)[:, None], live)


class Encode(torch.autograd.Function):
    """Takes dense float32. The result may be float16; the sums and both gradients are float32 regardless."""

    @staticmethod
    def forward(
        ctx: Any,
        positions: Float[Tensor, "point 3"],
        table: Float[Tensor, " parameter"],
        layout: GridLayout,
        dtype: torch.dtype,
        widths: Float[Tensor, " point"] | None,
    ) -> Float[Tensor, "level feature point"]:
        if table.shape != (layout.num_parameters,) or positions.shape[1:] != (3,):
            raise ValueError(f"positions {positions.shape} and a table {table.shape} do not fit {layout}")
        ctx.save_for_backward(positions, table, widths)
        ctx.layout = layout
        encoded = positions.new_empty((layout.levels, layout.features, len(positions)), dtype=dtype)
        _launch(encode_forward, layout, widths, positions, table, *_describe(layout, table.device), encoded)
        return encoded

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_encoded: Tensor) -> tuple[Tensor | None, ...]:
        (positions, table, widths), layout = ctx.saved_tensors, ctx.layout
        shared = (*_describe(layout, table.device), d_encoded, *d_encoded.stride())
        d_positions = d_table = None
        if ctx.needs_input_grad[0]:
            by_level = positions.new_empty((layout.levels, *positions.shape))
            _launch(encode_position_gradient, layout, widths, positions, table, by_level, *shared)
            d_positions = by_level.sum(0)
        if ctx.needs_input_grad[1]:
            d_table = torch.zeros_like(table)
            _launch(encode_table_gradient, layout, widths, positions, d_table, *shared)
        return d_positions, d_table, None, None, None


def _launch(kernel: Any, layout: GridLayout, widths: Tensor | None, positions: Tensor, *arguments: Any) -> None:
    block = rows_per_program(2, 256)
    grid = (programs(len(positions), block), layout.levels)
    constants = {"FEATURES": layout.features, "POINTS": block, "FADES": widths is not None}
    launch(kernel, grid, positions, *arguments, positions if widths is None else widths, len(positions), **constants)


@cache
def _describe(layout: GridLayout, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each level's scale, and its (first entry, entries, resolution, hashed). Cached, since the copy makes us wait."""
    rows = list(zip(layout.offsets, layout.entries, layout.resolutions, map(int, layout.hashed), strict=False))
    return torch.tensor(layout.scales, dtype=torch.float32, device=device), torch.tensor(rows, device=device)
