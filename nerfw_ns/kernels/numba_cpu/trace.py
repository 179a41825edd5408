"""The hash grid, the density network and compositing in one pass, which stops at each ray's surface.

A block of rays advances a sample at a time, and a ray leaves it once its light is gone. Levels that have faded are not
read. Only samples of some weight are kept for the gradient.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.numba_cpu.hash_grid import (
    BLOCK,
    CORNERS,
    check_fit,
    describe,
    fetch,
    gradients,
    interpolate,
    locate,
    new_block,
)
from nerfw_ns.kernels.numba_cpu.products import padded, product
from nerfw_ns.kernels.numba_cpu.simd import (
    LANES,
    either,
    exp,
    f32,
    inlined,
    load,
    opacity,
    relu,
    scratch,
    shifted,
    store,
    total,
    zeros,
)
from nerfw_ns.kernels.numba_cpu.tasks import Floats, Integers, task
from nerfw_ns.kernels.reference import FADED, MAX_LOG_DENSITY, NEGLIGIBLE_LIGHT
from nerfw_ns.kernels.spacing import Splits

_PARTS = 32
"""Weight gradients are summed in this many parts whatever the thread count, so that runs repeat exactly."""
_POINT_ROOM = 4 * BLOCK
_WIDTH, _SLOPE, _LIGHT, _WEIGHT, _INPUTS = 3, 4, 5, 6, 8
"""The record of a kept point has its position, its width, dτ / d log σ of its optical depth τ, the light that passes
it, its weight, and the network's inputs."""


@inlined
def _first_ray(part: int, parts: int, rays: int) -> int:
    return min(rays, part * ((rays + BLOCK - 1) // BLOCK) // parts * BLOCK)


@inlined
def _fade(scale: float, width: float) -> float:
    return min(max(f32(FADED) - scale * width, f32(0)), f32(1))


@inlined
def _chance(point: int) -> float:
    """In [0, 1), and as good as random, because the rays of a batch are."""
    mixed = point * 0x1E3779B1 & 0x7FFFFFFF
    return f32((mixed ^ mixed >> 15) * 0x2C1B3C6D >> 15 & 0xFFFF) * f32(2**-16)


@inlined
def _clear(values: Floats, count: int) -> None:
    for at in range(0, count, LANES):
        store(values, at, zeros(LANES))


@cache
def _kernels(levels: int, width: int, units: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """The network is one matrix: the hidden weight's rows, the hidden bias, and the density's weight and bias."""
    inputs, wide = levels * width, padded(levels * width)
    input_room, hidden_room, record_size = BLOCK * wide, BLOCK * units, _INPUTS + wide

    @task
    def forward(
        part: int, parts: int, positions: Floats, lengths: Floats, widths: Floats, factors: Floats, strides: Floats,
        footprints: Floats, rays: int, count: int, scales: Floats, shapes: Integers, table: Floats, network: Floats,
        weights: Floats, features: Floats, thinning: Floats, room: int, kept: Integers, kept_samples: Integers,
        records: Floats,
    ) -> None:  # fmt: skip
        """Each ray has `room` for points that are kept. `kept` counts them for each part."""
        bias, to_density = shifted(network, inputs * units), shifted(network, (inputs + 1) * units)
        x, h = scratch(input_room, np.float32), scratch(hidden_room, np.float32)
        block, entries, corners = new_block(), scratch(CORNERS, np.int32), scratch(CORNERS, np.float32)
        live, chosen = scratch(BLOCK, np.int64), scratch(BLOCK, np.int64)
        samples, steps, points = scratch(BLOCK, np.int64), scratch(BLOCK, np.float32), scratch(_POINT_ROOM, np.float32)
        lights, spans = scratch(BLOCK, np.float32), scratch(BLOCK, np.float32)
        slopes, alphas = scratch(BLOCK, np.float32), scratch(BLOCK, np.float32)
        _clear(x, input_room)
        _clear(slopes, BLOCK)
        _clear(alphas, BLOCK)
        start, stop = _first_ray(part, parts, rays), _first_ray(part + 1, parts, rays)
        row = start * room
        for first in range(start, stop, BLOCK):
            size, turn = 0, f32(0.5)
            for ray in range(first, min(first + BLOCK, stop)):
                live[size], lights[size], steps[size] = ray, 1, f32(1) / factors[ray]
                size += 0 < turn * steps[size] < count
                store(features, ray * units, zeros(units))
            for at in range(first * count, min(first + BLOCK, stop) * count):
                weights[at] = 0
            while size:
                for k in range(size):
                    along = turn * steps[k]
                    sample = samples[k] = live[k] * count + np.int32(along)
                    within = along - f32(np.int32(along)) - f32(0.5)
                    for axis in range(3):
                        place = positions[3 * sample + axis] + within * strides[3 * sample + axis]
                        block[axis * BLOCK + k] = points[4 * k + axis] = min(max(place, f32(0)), f32(1))
                    spans[k] = points[4 * k + 3] = max(widths[sample] * steps[k], footprints[sample])
                    chosen[k], alphas[k] = k, lengths[sample] * steps[k]
                _clear(x, size * wide)
                reading = size
                for level in range(levels):
                    rows, scale, before, reading = shifted(table, shapes[4 * level] * width), scales[level], reading, 0
                    for k in range(before):
                        for axis in range(3):
                            block[axis * BLOCK + reading] = block[axis * BLOCK + k]
                        chosen[reading], spans[reading] = chosen[k], spans[k]
                        reading += scale * spans[k] < f32(FADED)
                    locate(block, reading, scale, shifted(shapes, 4 * level), entries, corners)
                    for k in range(reading if shapes[4 * level + 3] else 0):
                        fetch(rows, entries, k, width)
                    for k in range(reading):
                        value = interpolate(rows, entries, corners, k, width)
                        store(x, chosen[k] * wide + level * width, _fade(scale, spans[k]) * value)
                product(size, units, inputs, x, wide, 1, network, bias, 0, h)
                for k in range(size):
                    slopes[k] = total(relu(load(h, k * units, units)) * load(to_density, 0, units))
                for k in range(0, size, LANES):
                    log_density = load(slopes, k, LANES) + to_density[units]
                    capped = log_density > MAX_LOG_DENSITY
                    depth = exp(either(capped, MAX_LOG_DENSITY, log_density)) * load(alphas, k, LANES)
                    store(slopes, k, either(capped, 0, depth))
                    store(alphas, k, opacity(depth))
                before, size, turn = size, 0, turn + f32(1)
                for k in range(before):
                    ray, weight = live[k], lights[k] * alphas[k]
                    # The last point takes all that is left. Light that seemed to escape would push densities up.
                    weight = lights[k] if lights[k] - weight < f32(NEGLIGIBLE_LIGHT) else weight
                    light = lights[k] - weight
                    weights[samples[k]] += weight
                    if weight != 0:
                        store(
                            features,
                            ray * units,
                            load(features, ray * units, units) + weight * relu(load(h, k * units, units)),
                        )
                    if room and not weight <= thinning[0] * _chance(ray * room + np.int64(turn)):
                        gain, record = max(thinning[0] / weight, f32(1)), shifted(records, row * record_size)
                        store(record, 0, load(points, 4 * k, 4))
                        record[_SLOPE], record[_LIGHT], record[_WEIGHT] = gain * slopes[k], light, gain * weight
                        store(record, _INPUTS, load(x, k * wide, wide))
                        kept_samples[row] = samples[k]
                        row += 1
                    live[size], lights[size], steps[size] = ray, light, steps[k]
                    size += (light != 0) & (turn * steps[k] < count)
        kept[part] = row - start * room

    @task
    def backward(
        part: int, parts: int, rays: int, count: int, scales: Floats, network: Floats, turned: Floats, room: int,
        kept_before: Integers, kept_samples: Integers, records: Floats, to_weights: Floats, to_features: Floats,
        behind: Floats, to_network: Floats, to_encoded: Floats, samples: Integers, places: Floats,
    ) -> None:  # fmt: skip
        """From the last kept point to the first. `samples`, `places` and `to_encoded` list them without gaps."""
        bias, to_density = shifted(network, inputs * units), load(network, (inputs + 1) * units, units)
        x, to_x = scratch(input_room, np.float32), scratch(input_room, np.float32)
        h, nothing = scratch(hidden_room, np.float32), scratch(wide, np.float32)
        _clear(x, input_room)
        _clear(nothing, wide)
        sums, to_bias, to_slope, to_offset = (
            shifted(to_network, part * (wide + 3) * units),
            zeros(units),
            zeros(units),
            f32(0),
        )
        start, listed = _first_ray(part, parts, rays) * room, kept_before[parts]
        for end in range(kept_before[part + 1] - kept_before[part], 0, -BLOCK):
            size = min(BLOCK, end)
            first, out = start + end - size, kept_before[part] + end - size
            for k in range(size):
                store(x, k * wide, load(records, (first + k) * record_size + _INPUTS, wide))
            product(size, units, inputs, x, wide, 1, network, bias, 0, h)
            for k in range(size - 1, -1, -1):
                sample, record = kept_samples[first + k], shifted(records, (first + k) * record_size)
                slope, light, weight = record[_SLOPE], record[_LIGHT], record[_WEIGHT]
                ray, active = np.uint32(sample) // np.uint32(count), relu(load(h, k * units, units))
                to_feature = load(to_features, ray * units, units)
                to_weight = to_weights[sample] + total(active * to_feature)
                to_log = (to_weight * light - behind[ray]) * slope
                behind[ray] += to_weight * weight
                back = either(active <= 0, 0, weight * to_feature + to_log * to_density)
                to_bias, to_slope, to_offset = to_bias + back, to_slope + to_log * active, to_offset + to_log
                store(h, k * units, back)
            product(size, wide, units, h, units, 1, turned, nothing, 0, to_x)
            product(inputs, units, size, x, 1, wide, h, sums, units, sums)
            for k in range(size):
                samples[out + k], record = kept_samples[first + k], shifted(records, (first + k) * record_size)
                for axis in range(3):
                    places[3 * (out + k) + axis] = record[axis]
                for level in range(levels):
                    faded = _fade(scales[level], record[_WIDTH]) * load(to_x, k * wide + level * width, width)
                    store(to_encoded, (level * listed + out + k) * width, faded)
        store(sums, wide * units, to_bias)
        store(sums, (wide + 1) * units, to_slope)
        sums[(wide + 2) * units] = to_offset

    return forward, backward


class Trace(torch.autograd.Function):
    """`TorchBackend.trace`, for a hidden width that is a power of two. Lengths and widths get no gradient."""

    @staticmethod
    def forward(
        ctx: Any, positions: Tensor, table: Tensor, layout: GridLayout, lengths: Tensor, widths: Tensor, splits: Splits,
        thinning: float | None, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """With no `thinning`, nothing is kept for a gradient."""
        check_fit(positions, table, layout)
        (rays, count), inputs, units = lengths.shape, layout.levels * layout.features, padded(len(b1))
        shapes = {positions.shape[:-1], widths.shape, splits.strides.shape[:-1], splits.footprints.shape}
        if shapes != {lengths.shape} or splits.factors.shape != (rays,) or w1.shape != (inputs, len(b1)):
            raise ValueError(f"samples of {shapes} do not fit {lengths.shape}, {splits.factors.shape} and {w1.shape}")
        forward, ctx.kernel = _kernels(layout.levels, layout.features, units)
        network = F.pad(torch.vstack([w1, b1, w2, b2.expand_as(b1)]).float(), (0, units - len(b1)))
        weights, features = network.new_empty(rays, count), network.new_empty(rays, units)
        ctx.layout, ctx.room = layout, 0 if thinning is None else count * splits.most
        counts, samples = (torch.empty(size, dtype=torch.int64) for size in (_PARTS, rays * ctx.room))
        kept = (counts, samples, network.new_empty(len(samples), _INPUTS + padded(inputs)))
        given = (positions, lengths, widths, splits.factors.clamp(max=splits.most), splits.strides, splits.footprints)
        grid = (*describe(layout)[1:], table, network)
        forward(_PARTS, *given, rays, count, *grid, weights, features, torch.tensor([thinning or 0.0]), ctx.room, *kept)
        ctx.save_for_backward(table, network, *kept)
        return weights, features[:, : len(b1)]

    @staticmethod
    def backward(ctx: Any, to_weights: Tensor, to_features: Tensor) -> tuple[Tensor | None, ...]:
        (table, network, counts, *kept), layout = ctx.saved_tensors, ctx.layout
        inputs, units, size = layout.levels * layout.features, network.shape[1], to_features.shape[1]
        before, listed = F.pad(counts.cumsum(0), (1, 0)), int(counts.sum())
        turned = F.pad(network[:inputs].T, (0, padded(inputs) - inputs))
        to_features = to_features if units == size else F.pad(to_features, (0, units - size))
        to_network = network.new_zeros(_PARTS, padded(inputs) + 3, units)
        to_encoded = network.new_empty(layout.levels, listed, layout.features)
        samples, places = torch.empty(listed, dtype=torch.int64), network.new_empty(listed, 3)
        given = (*to_weights.shape, describe(layout)[1], network, turned, ctx.room, before, *kept)
        behind = network.new_zeros(len(to_weights))
        ctx.kernel(_PARTS, *given, to_weights, to_features, behind, to_network, to_encoded, samples, places)
        to_positions, to_table = gradients(places, table, layout, to_encoded, ctx.needs_input_grad)
        if to_positions is not None:
            to_positions = network.new_zeros(to_weights.numel(), 3).index_add_(0, samples, to_positions)
            to_positions = to_positions.view(*to_weights.shape, 3)
        sums = to_network.sum(0)[:, :size]
        return to_positions, to_table, *[None] * 5, sums[:inputs], sums[-3], sums[-2], sums[-1, :1]
