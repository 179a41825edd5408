"""Rendering beams, with one ray in each lane of a vector.

The field is first read along a beam's middle, as if that were one wide ray. A point that adds little there is lent to
all the beam's rays, and only the others are read for each ray.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nerfw_ns.kernels.beams import GROUND_THICKNESS, SIDE, Beams, Swept, members_of
from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.numba_cpu.hash_grid import BLOCK, CORNERS, check_fit, describe, interpolate, locate, new_block
from nerfw_ns.kernels.numba_cpu.launch import threads
from nerfw_ns.kernels.numba_cpu.sampling import distance_at, grid_place, place_along, ray_of
from nerfw_ns.kernels.numba_cpu.simd import (
    LANES,
    any_lane,
    at_least,
    at_most,
    counting,
    either,
    exp,
    f32,
    floor,
    inlined,
    load,
    opacity,
    pasted,
    relu,
    scratch,
    shifted,
    store,
    store_turned,
    zeros,
)
from nerfw_ns.kernels.numba_cpu.tasks import Floats, Integers, task
from nerfw_ns.kernels.reference import FADED, MAX_LOG_DENSITY, NEGLIGIBLE_LIGHT, DensityNetwork
from nerfw_ns.kernels.spacing import LENGTH_AS_WIDTH

assert SIDE * SIDE == LANES
_TURN = 8
"""Beams that a thread takes at a time. Sky is quick and foliage slow, so threads must not own whole rows."""
_WIDE = 8
"""The middle is read as a ray so many pixels wide. A narrower one misses outlines that cut the beam's corner."""
_MISJUDGED = 100
"""Even so, a ray may find a point this many times more opaque than the middle does."""
_ORIGIN, _DIRECTION, _LANDING, _NEAR, _FAR, _GROUNDED = (row * LANES for row in (0, 3, 6, 9, 10, 11))
_DISTANCE, _LENGTH, _WIDTH, _START, _END, _ALPHA, _HOLDER = (row * LANES for row in range(7))
_ROWS = 12 * LANES
"""The beam's rays, and the middle's latest points, are kept as rows of one vector each."""


@inlined
def _row(rows: Floats, at: int) -> Any:
    return load(rows, at, LANES)


@inlined
def _triple(rows: Floats, at: int) -> tuple[Any, Any, Any]:
    return _row(rows, at), _row(rows, at + LANES), _row(rows, at + 2 * LANES)


@inlined
def _reached(rays: Floats, distance: float, extent: float) -> tuple:
    (ox, oy, oz), (dx, dy, dz) = _triple(rays, _ORIGIN), _triple(rays, _DIRECTION)
    return grid_place(ox + dx * distance, oy + dy * distance, oz + dz * distance, extent)


@inlined
def _layer(x: Floats, used: int, inputs: int, units: int, network: Floats, hidden: Floats) -> Any:
    """From the first `used` of [input, lane] to [unit, lane]. Returns the density."""
    bias, to_density = shifted(network, inputs * units), shifted(network, (inputs + 1) * units)
    log_density = zeros(LANES) + to_density[units]
    for unit in range(0, units, 8):
        nil, w = zeros(LANES), shifted(bias, unit)
        a, b, c, d = nil + w[0], nil + w[1], nil + w[2], nil + w[3]
        e, f, g, h = nil + w[4], nil + w[5], nil + w[6], nil + w[7]
        for i in range(used):
            value, w = _row(x, i * LANES), shifted(network, i * units + unit)
            a, b, c, d = a + w[0] * value, b + w[1] * value, c + w[2] * value, d + w[3] * value
            e, f, g, h = e + w[4] * value, f + w[5] * value, g + w[6] * value, h + w[7] * value
        for at, sums in enumerate((a, b, c, d, e, f, g, h)):
            store(hidden, (unit + at) * LANES, relu(sums))
            nil = nil + to_density[unit + at] * relu(sums)
        log_density = log_density + nil
    return exp(either(log_density > MAX_LOG_DENSITY, MAX_LOG_DENSITY, log_density))


@inlined
def _absorb(light: Any, alpha: Any, depth: Any, start: Any, end: Any) -> tuple[Any, Any, Any]:
    """A point's weight, the light that passes it, and the depth as far as it is known."""
    weight = either(light - light * alpha < NEGLIGIBLE_LIGHT, light, light * alpha)
    halfway = start + (end - start) * at_most((light - 0.5) / weight, 1)
    return weight, light - weight, either(light > 0.5, halfway, depth)


@cache
def _kernel(levels: int, width: int, units: int) -> Callable[..., None]:
    inputs, level_room = levels * width, width * LANES
    input_room, hidden_room = inputs * LANES, units * LANES

    @task
    def sweep(
        part: int, parts: int, beams: int, members: Integers, origins: Floats, directions: Floats, near: Floats,
        far: Floats, grounded: Floats, landings: Floats, middles: Floats, edges: Floats, count: int, scales: Floats,
        shapes: Integers, table: Floats, network: Floats, numbers: Floats, features: Floats, opacities: Floats,
        depths: Floats,
    ) -> None:  # fmt: skip
        extent, faint = numbers[0], numbers[1]
        rays, points, sums = scratch(_ROWS, np.float32), scratch(_ROWS, np.float32), scratch(hidden_room, np.float32)
        own, lent = scratch(hidden_room, np.float32), scratch(hidden_room, np.float32)
        x, values, block = scratch(input_room, np.float32), scratch(level_room, np.float32), new_block()
        entries, corners = scratch(CORNERS, np.int32), scratch(CORNERS, np.float32)

        def read(across: Any, up: Any, along: Any, spans: Any, hidden: Floats) -> Any:
            for axis, places in enumerate((across, up, along)):
                store(block, axis * BLOCK, places)
            level = 0
            while level < levels and any_lane(scales[level] * spans < FADED):
                rows = shifted(table, shapes[4 * level] * width)
                locate(block, LANES, scales[level], shifted(shapes, 4 * level), entries, corners)
                fade = at_most(at_least(FADED - scales[level] * spans, 0), 1)
                _look_up(rows, entries, corners, fade, values, shifted(x, level * level_room), width, level_room)
                level += 1
            return _layer(x, level * width, inputs, units, network, hidden)

        for beam in range(beams):
            if beam // _TURN % parts != part:
                continue
            for k in range(LANES):
                ray = members[beam * LANES + k]
                for axis in range(3):
                    at, to = 3 * ray + axis, axis * LANES + k
                    rays[_ORIGIN + to], rays[_DIRECTION + to] = origins[at], directions[at]
                    rays[_LANDING + to] = landings[at]
                rays[_NEAR + k], rays[_FAR + k], rays[_GROUNDED + k] = near[ray], far[ray], grounded[ray]
            for at in range(0, hidden_room, LANES):
                store(sums, at, zeros(LANES))
            middle, factor, cuts = ray_of(middles, beam), middles[12 * beam + 11], shifted(edges, beam * (count + 1))
            light, depth, lands = zeros(LANES) + 1, zeros(LANES), _row(rays, _GROUNDED) > 0
            number = count * np.int64(factor) if middle[9] > 0 else 0
            for point in range(number):
                k = point % LANES
                if k == 0:
                    along = at_most(counting() + f32(point), number - 1) + 0.5
                    holders = floor(along / factor)
                    store(points, _HOLDER, holders)
                    for j in range(LANES):
                        holder = np.int64(points[_HOLDER + j])
                        points[_START + j], points[_END + j] = cuts[holder], cuts[holder + 1]
                    step = (_row(points, _END) - _row(points, _START)) / factor
                    s = _row(points, _START) + (along - holders * factor) * step
                    t, length, pixel, across, up, deep = place_along(middle, s, step, extent)
                    spans = at_least(pixel, length * (f32(LENGTH_AS_WIDTH / 2) / extent))
                    alphas = opacity(length * read(across, up, deep, at_least(spans, _WIDE * pixel), lent))
                    starts, ends = distance_at(middle, s - 0.5 * step), distance_at(middle, s + 0.5 * step)
                    for row, vector in enumerate((t, length, spans, starts, ends, alphas)):
                        store(points, row * LANES, vector)
                distance, most = points[_DISTANCE + k], points[_ALPHA + k]
                counts = (_row(rays, _NEAR) < distance) & (_row(rays, _FAR) > distance)
                counts = counts & (_row(rays, _GROUNDED) * points[_HOLDER + k] < count - 1)
                in_full = any_lane(counts & (light * min(f32(_MISJUDGED) * most, f32(1)) > faint))
                alpha = zeros(LANES) + most
                if in_full:
                    _, _, across, up, deep = _reached(rays, distance, extent)
                    density = read(across, up, deep, zeros(LANES) + points[_WIDTH + k], own)
                    alpha = opacity(points[_LENGTH + k] * density)
                alpha = either(counts, alpha, 0)
                weight, light, depth = _absorb(light, alpha, depth, points[_START + k], points[_END + k])
                if in_full:
                    for at in range(0, hidden_room, LANES):
                        store(sums, at, _row(sums, at) + weight * _row(own, at))
                elif any_lane(weight > 1e-5):
                    for at in range(0, hidden_room, LANES):
                        store(sums, at, _row(sums, at) + weight * lent[at + k])
                if not any_lane(light > 0):
                    break
            if any_lane(lands & (light > 0)):
                (ox, oy, oz), floors = _triple(rays, _LANDING), _row(rays, _FAR)
                _, scale, across, up, deep = grid_place(ox, oy, oz, extent)
                alpha = opacity(GROUND_THICKNESS * read(across, up, deep, middle[10] * floors * scale, own))
                weight, light, depth = _absorb(light, either(lands, alpha, 0), depth, floors, floors)
                for at in range(0, hidden_room, LANES):
                    store(sums, at, _row(sums, at) + weight * _row(own, at))
            store(points, 0, 1 - light)
            store(points, LANES, depth)
            for unit in range(0, units, LANES):
                store_turned(own, LANES, load(sums, unit * LANES, 256))
                for k in range(LANES):
                    store(features, members[beam * LANES + k] * units + unit, _row(own, k * LANES))
            for k in range(LANES):
                opacities[members[beam * LANES + k]], depths[members[beam * LANES + k]] = points[k], points[LANES + k]

    return sweep


@pasted
def _look_up(
    rows: Floats, entries: Any, corners: Floats, fade: Any, values: Floats, out: Floats, width: int, room: int
) -> None:
    """One level, as [feature, lane]."""
    cells, names = _row(entries, 0) + _row(entries, 7 * BLOCK) * 40503, scratch(LANES, np.int32)
    store(names, 0, cells)
    if any_lane((cells != names[0]) & (cells != names[3]) & (cells != names[12]) & (cells != names[15])):
        for k in range(LANES):
            store(values, k * width, interpolate(rows, entries, corners, k, width))
        store_turned(out, width, load(values, 0, room))
    else:  # The beam's corners lie in all its cells, so each cell's entries are read once.
        for k in (0, 3, 12, 15):
            if k == 0 or (names[k] != names[0] and (k == 3 or names[k] != names[3])):
                for feature in range(width):
                    value = zeros(LANES)
                    for at in range(0, CORNERS, BLOCK):
                        value = value + rows[entries[at + k] * width + feature] * _row(corners, at)
                    store(out, feature * LANES, either(cells != names[k], _row(out, feature * LANES), value))
    for at in range(0, room, LANES):
        store(out, at, fade * _row(out, at))


def sweep(beams: Beams, table: Tensor, layout: GridLayout, net: DensityNetwork, faint: float) -> Swept:
    """`TorchBackend.sweep`, for a hidden width that is a multiple of 16."""
    rays, units, middles = len(beams.rays.near), len(net.hidden_bias), beams.middles
    members = members_of(rays, beams.width, table.device)
    check_fit(beams.rays.origins, table, layout)
    sizes = {len(part) for part in beams.rays}, {len(part) for part in (members, middles.span, beams.edges)}
    if max(map(len, sizes)) > 1 or rays % beams.width or len(net.hidden_weight) != layout.levels * layout.features:
        raise ValueError(f"rays and beams of {sizes} do not fit {beams.width} columns and {net.hidden_weight.shape}")
    out = Swept(*(torch.empty(rays, size, dtype=torch.float32) for size in (units, 1, 1)))
    packed = torch.column_stack([*middles, beams.factors.nan_to_num(1).clamp(1, beams.most).round()])
    field = (*describe(layout)[1:], table, torch.vstack([*net[:3], net.density_bias.expand(units)]))
    given = (len(members), members, *beams.rays, packed, beams.edges, beams.edges.shape[1] - 1, *field)
    _kernel(layout.levels, layout.features, units)(threads(), *given, torch.tensor([beams.extent, faint]), *out)
    return out
