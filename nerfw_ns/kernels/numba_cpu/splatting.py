"""Blending Gaussians on the screen, a block of pixels at a time.

Each splat is paired with the tiles that it reaches. Threads take whole tiles, which stay in the cache, and sort their
pairs by depth. The gradient also runs from front to back, so that nothing is stored for each pair but its order.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nerfw_ns.kernels.numba_cpu.launch import threads
from nerfw_ns.kernels.numba_cpu.simd import (
    any_lane,
    at_most,
    counting,
    either,
    every,
    f32,
    floor,
    inlined,
    join_lanes,
    load,
    magnitude,
    power_of_two,
    prefetch,
    scratch,
    shifted,
    signed,
    sqrt,
    store,
    total,
    zeros,
)
from nerfw_ns.kernels.numba_cpu.tasks import Floats, Integers, Words, task
from nerfw_ns.kernels.splatting import BETAS, BLOCK, DENSEST, EPSILON, FAINTEST, HIDDEN, Blocks, Footprints

_TILE = 16
"""Blocks along a tile."""
_AHEAD = 12
"""A splat is fetched so many pairs before it is needed."""
_TO_TWOS = -0.5 / math.log(2)
_FIRST, _SECOND = BETAS
_SETTLED = 1000
"""After so many visits, Adam's corrections of its bias no longer change."""


@inlined
def _span(centre: float, half: float, blocks: int) -> tuple[int, int]:
    """The blocks with a pixel whose centre lies within `half` of `centre`. With a NaN there are none."""
    first, last = centre - half + f32(0.5), centre + half - f32(0.5)
    if not (last >= 0 and first < BLOCK * blocks):
        return 0, 0
    return signed(max(first, f32(0))) >> 2, (signed(min(last, f32(BLOCK * blocks - 1))) >> 2) + 1


@task
def _measure(
    part: int, parts: int, footprints: Floats, boxes: Words, counts: Integers, splats: int, rows: int, columns: int
) -> None:
    """The blocks that each splat reaches, and how many pairs each part has in each tile."""
    across = (columns + _TILE - 1) // _TILE
    own = shifted(counts, part * across * ((rows + _TILE - 1) // _TILE))
    for splat in range(splats * part // parts, splats * (part + 1) // parts):
        it = shifted(footprints, 10 * splat)
        reach = f32(2) * math.log(max(it[5] / f32(FAINTEST), f32(1))) / max(it[2] * it[4] - it[3] * it[3], f32(1e-20))
        left, right = _span(it[0], math.sqrt(reach * it[4]), columns)
        top, bottom = _span(it[1], math.sqrt(reach * it[2]), rows)
        if not (reach > 0 and left < right and top < bottom):
            left = right = top = bottom = 0
        boxes[4 * splat], boxes[4 * splat + 1], boxes[4 * splat + 2], boxes[4 * splat + 3] = left, right, top, bottom
        for row in range(top // _TILE, (bottom + _TILE - 1) // _TILE):
            for column in range(left // _TILE, (right + _TILE - 1) // _TILE):
                own[row * across + column] += 1


@task
def _pair(
    part: int, parts: int, bits: Words, boxes: Words, places: Integers, pairs: Integers, splats: int, rows: int,
    columns: int,
) -> None:  # fmt: skip
    """A pair is the bits of a depth, which sort as it does, and then a splat's number."""
    across = (columns + _TILE - 1) // _TILE
    own = shifted(places, part * across * ((rows + _TILE - 1) // _TILE))
    for splat in range(splats * part // parts, splats * (part + 1) // parts):
        box = shifted(boxes, 4 * splat)
        for row in range(box[2] // _TILE, (box[3] + _TILE - 1) // _TILE):
            for column in range(box[0] // _TILE, (box[1] + _TILE - 1) // _TILE):
                pairs[own[row * across + column]] = signed(bits[10 * splat + 9]) << 32 | splat
                own[row * across + column] += 1


@inlined
def _sort(pairs: Any, spare: Any, count: int) -> None:
    """By their depths, a byte at a time."""
    places = scratch(256, np.int64)
    for shift in range(32, 64, 8):
        for digit in range(256):
            places[digit] = 0
        for at in range(count):
            places[pairs[at] >> shift & 255] += 1
        before = 0
        for digit in range(256):
            places[digit], before = before, before + places[digit]
        for at in range(count):
            digit = pairs[at] >> shift & 255
            spare[places[digit]] = pairs[at]
            places[digit] += 1
        pairs, spare = spare, pairs


@inlined
def _fetched(footprints: Any, boxes: Any, pairs: Any, at: int, end: int, top: int, left: int) -> tuple[Any, ...]:
    """A pair's footprint, and its blocks within the tile."""
    later, splat = pairs[min(at + _AHEAD, end - 1)] & 0xFFFFFFFF, pairs[at] & 0xFFFFFFFF
    prefetch(footprints, 10 * later)
    prefetch(footprints, 10 * later + 8)
    prefetch(boxes, 4 * later)
    box = shifted(boxes, 4 * splat)
    rows, columns = (max(box[2], top), min(box[3], top + _TILE)), (max(box[0], left), min(box[1], left + _TILE))
    return shifted(footprints, 10 * splat), rows, columns


@inlined
def _pixels() -> tuple[Any, Any]:
    """The x and y of the pixels' centres within a block."""
    down = floor(counting() * (1 / BLOCK))
    return counting() - BLOCK * down + 0.5, down + 0.5


@task
def _forward(
    part: int, parts: int, footprints: Floats, boxes: Words, starts: Integers, pairs: Integers, spare: Integers,
    image: Floats, rows: int, columns: int,
) -> None:  # fmt: skip
    tiles, (xs, ys) = (columns + _TILE - 1) // _TILE, _pixels()
    for tile in range(part, tiles * ((rows + _TILE - 1) // _TILE), parts):
        top, left, start, end = tile // tiles * _TILE, tile % tiles * _TILE, starts[tile], starts[tile + 1]
        _sort(shifted(pairs, start), shifted(spare, start), end - start)
        for row in range(top, min(top + _TILE, rows)):
            for column in range(left, min(left + _TILE, columns)):
                for channel in range(4):
                    store(image, 64 * (row * columns + column) + 16 * channel, zeros(16) + channel // 3)
        for at in range(start, end):
            it, own_rows, own_columns = _fetched(footprints, boxes, pairs, at, end, top, left)
            x, y, xx, xy, yy = xs - it[0], ys - it[1], it[2] * f32(_TO_TWOS), it[3] * f32(2 * _TO_TWOS), it[4]
            opacity, red, green, blue = it[5], it[6], it[7], it[8]
            for row in range(*own_rows):
                down = y + BLOCK * row
                slant, level = down * xy, down * down * (yy * f32(_TO_TWOS))
                for column in range(*own_columns):
                    block, across = shifted(image, 64 * (row * columns + column)), x + BLOCK * column
                    alpha, passing = opacity * power_of_two((xx * across + slant) * across + level), load(block, 48, 16)
                    weight = either((alpha > FAINTEST) & (passing > HIDDEN), passing * at_most(alpha, DENSEST), 0)
                    store(block, 0, load(block, 0, 16) + weight * red)
                    store(block, 16, load(block, 16, 16) + weight * green)
                    store(block, 32, load(block, 32, 16) + weight * blue)
                    store(block, 48, passing - weight)


@inlined
def _folded(first: Any, second: Any) -> Any:
    """The sums of neighbouring lanes: those of the first vector, and then those of the second."""
    both = join_lanes(first, second)
    return every(2, 0, both) + every(2, 1, both)


@task
def _backward(
    part: int, parts: int, footprints: Floats, boxes: Words, starts: Integers, pairs: Integers, image: Floats,
    pull: Floats, shares: Floats, rows: int, columns: int,
) -> None:  # fmt: skip
    """Each pair's share of its splat's gradient.

    `behind` starts as a pixel's result times its gradient, and loses each splat's part of that in turn.
    """
    tiles, (xs, ys) = (columns + _TILE - 1) // _TILE, _pixels()
    state = scratch(20480, np.float32)  # For each block of a tile: the three pulls, the light that passes, `behind`.
    for tile in range(part, tiles * ((rows + _TILE - 1) // _TILE), parts):
        top, left, end = tile // tiles * _TILE, tile % tiles * _TILE, starts[tile + 1]
        for row in range(top, min(top + _TILE, rows)):
            for column in range(left, min(left + _TILE, columns)):
                block, behind = shifted(state, 80 * ((row - top) * _TILE + column - left)), zeros(16)
                for channel in range(4):
                    place = 64 * (row * columns + column) + 16 * channel
                    store(block, 16 * channel, load(pull, place, 16))
                    behind = behind + load(pull, place, 16) * load(image, place, 16)
                store(block, 48, zeros(16) + 1)
                store(block, 64, behind)
        for at in range(starts[tile], end):
            it, own_rows, own_columns = _fetched(footprints, boxes, pairs, at, end, top, left)
            x, y, xx, xy, yy = xs - it[0], ys - it[1], it[2] * f32(_TO_TWOS), it[3] * f32(2 * _TO_TWOS), it[4]
            opacity, red, green, blue = it[5], it[6], it[7], it[8]
            by_x = by_y = by_xx = by_xy = by_yy = by_opacity = by_red = by_green = by_blue = zeros(16)
            for row in range(*own_rows):
                down = y + BLOCK * row
                slant, level = down * xy, down * down * (yy * f32(_TO_TWOS))
                for column in range(*own_columns):
                    block, across = shifted(state, 80 * ((row - top) * _TILE + column - left)), x + BLOCK * column
                    alpha, passing = opacity * power_of_two((xx * across + slant) * across + level), load(block, 48, 16)
                    alpha = either((alpha > FAINTEST) & (passing > HIDDEN), at_most(alpha, DENSEST), 0)
                    reds, greens, blues = load(block, 0, 16), load(block, 16, 16), load(block, 32, 16)
                    weight = passing * alpha
                    own = weight * (reds * red + greens * green + blues * blue)
                    behind = load(block, 64, 16) - own
                    store(block, 48, passing - weight)
                    store(block, 64, behind)
                    by_red, by_green = by_red + weight * reds, by_green + weight * greens
                    by_blue = by_blue + weight * blues
                    by_power = either(alpha < DENSEST, own - behind * alpha / (1 - alpha), 0)
                    sideways, upright = by_power * across, by_power * down
                    by_opacity, by_x, by_y = by_opacity + by_power, by_x + sideways, by_y + upright
                    by_xx, by_xy, by_yy = by_xx + sideways * across, by_xy + sideways * down, by_yy + upright * down
            place = _folded(by_x * it[2] + by_y * it[3], by_x * it[3] + by_y * yy)
            shape = _folded(place, _folded(by_xx * -0.5, by_xy * -1))
            rest = _folded(_folded(by_yy * -0.5, by_opacity * (1 / opacity)), _folded(by_red, by_green))
            halves = _folded(shape, rest)
            store(shares, 9 * at, every(2, 0, halves) + every(2, 1, halves))
            shares[9 * at + 8] = total(by_blue)


@task
def _gather(part: int, parts: int, pairs: Integers, shares: Floats, gradient: Floats, splats: int, count: int) -> None:
    first, last = splats * part // parts, splats * (part + 1) // parts
    for at in range(10 * first, 10 * last):
        gradient[at] = 0
    for at in range(count):
        prefetch(gradient, 10 * min(max(pairs[min(at + _AHEAD, count - 1)] & 0xFFFFFFFF, first), last))
        splat = signed(pairs[at] & 0xFFFFFFFF)
        if splat >= first and splat < last:
            store(gradient, 10 * splat, load(gradient, 10 * splat, 8) + load(shares, 9 * at, 8))
            gradient[10 * splat + 8] += shares[9 * at + 8]


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, footprints: Tensor, rows: int, columns: int) -> Tensor:
        parts, size = threads(), (len(footprints), rows, columns)
        boxes = torch.empty(len(footprints), 4, dtype=torch.int32)
        counts = torch.zeros(parts, -(-rows // _TILE) * -(-columns // _TILE), dtype=torch.int64)
        _measure(parts, footprints, boxes, counts, *size)
        ends = counts.T.flatten().cumsum(0).view(-1, parts)
        starts, (pairs, spare) = torch.cat([ends.new_zeros(1), ends[:, -1]]), ends.new_empty(2, int(ends[-1, -1]))
        _pair(parts, footprints.view(torch.int32), boxes, (ends.T - counts).contiguous(), pairs, *size)
        image = torch.empty(rows, columns, 4, BLOCK**2)
        _forward(parts, footprints, boxes, starts, pairs, spare, image, rows, columns)
        context.save_for_backward(footprints, boxes, starts, pairs, image)
        return image

    @staticmethod
    def backward(context: Any, pull: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        footprints, _, _, pairs, image = context.saved_tensors
        shares, gradient = torch.empty(len(pairs), 9), torch.empty_like(footprints)
        _backward(threads(), *context.saved_tensors, pull, shares, *image.shape[:2])
        _gather(threads(), pairs, shares, gradient, len(footprints), len(pairs))
        return gradient, None, None


def blend(footprints: Footprints, rows: int, columns: int) -> Blocks:
    """As `kernels.splatting.blend`."""
    return _Blend.apply(footprints.contiguous(), rows, columns)


@task
def _update(
    part: int, parts: int, table: Floats, moments: Floats, visits: Floats, rows: Integers, gradient: Floats,
    rates: Floats, units: Floats, corrections: Floats, count: int, width: int,
) -> None:  # fmt: skip
    for at in range(count * part // parts, count * (part + 1) // parts):
        row, slopes, size = rows[at], shifted(gradient, at * width), zeros(8)
        for column in range(0, width, 8):
            size = size + magnitude(load(slopes, column, 8))
        if not any_lane(size > 0) or any_lane(size * 0 != 0):
            continue
        values, averages = shifted(table, row * width), shifted(moments, 2 * row * width)
        visit = min(signed(visits[row]), _SETTLED - 1)
        visits[row] += 1
        for column in range(0, width, 8):
            slope = load(slopes, column, 8)
            mean = _FIRST * load(averages, column, 8) + (1 - _FIRST) * slope
            square = _SECOND * load(averages, width + column, 8) + (1 - _SECOND) * slope * slope
            store(averages, column, mean)
            store(averages, width + column, square)
            rate = (load(rates, column, 8) + load(rates, width + column, 8) * units[row]) * corrections[2 * visit]
            change = rate * mean / (sqrt(square * corrections[2 * visit + 1]) + EPSILON)
            store(values, column, load(values, column, 8) - change)


_CORRECTIONS = 1 / (1 - torch.tensor(BETAS) ** torch.arange(1, _SETTLED + 1)[:, None])


def update_rows(
    table: Tensor, moments: Tensor, visits: Tensor, rows: Tensor, gradient: Tensor, rates: Tensor, units: Tensor
) -> None:
    """As `kernels.splatting.update_rows`."""
    _update(threads(), table, moments, visits, rows, gradient, rates, units, _CORRECTIONS, *gradient.shape)
