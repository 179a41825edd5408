"""The density network and compositing in one pass, a ray at a time.

Samples of negligible weight get no gradient, which leaves out all that lie behind a surface.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba.core.codegen import get_host_cpu_features
from torch import Tensor

from nerfw_ns.kernels.numba_cpu.simd import (
    dot,
    exp,
    f32,
    fma,
    inlined,
    load,
    mul,
    opacity,
    pasted,
    scratch,
    shifted,
    store,
    where_positive,
    zeros,
)
from nerfw_ns.kernels.numba_cpu.tasks import Floats, task
from nerfw_ns.kernels.reference import MAX_LOG_DENSITY

_NEGLIGIBLE = 2e-5
_PARTS = 48
"""Weight gradients are summed in this many parts whatever the thread count, so that runs repeat exactly."""
_ROWS = 32
"""Samples go through a matrix product this many at a time, which keeps its operands in the first-level cache."""
_LANES = 32 if "+avx512f" in get_host_cpu_features() else 16
"""Four rows of this many sums are enough to keep a core's multipliers busy, and fit in its registers."""


@inlined
def _add_product(rows: int, columns: int, depth: int, a: Floats, down: int, across: int, b: Floats, c: Floats) -> None:
    """c += a · b. `a` has the strides `down` and `across`. Rows are rounded up to 4, and columns to `_LANES`."""
    for column in range(0, columns, _LANES):
        for row in range(0, rows, 4):
            out, factors = shifted(c, row * columns + column), shifted(a, row * down)
            first, second = load(out, 0, _LANES), load(out, columns, _LANES)
            third, fourth = load(out, 2 * columns, _LANES), load(out, 3 * columns, _LANES)
            for k in range(depth):
                vector = load(b, k * columns + column, _LANES)
                first = fma(factors[k * across], vector, first)
                second = fma(factors[k * across + down], vector, second)
                third = fma(factors[k * across + 2 * down], vector, third)
                fourth = fma(factors[k * across + 3 * down], vector, fourth)
            store(out, 0, first)
            store(out, columns, second)
            store(out, 2 * columns, third)
            store(out, 3 * columns, fourth)


@pasted
def _hidden(
    encoded: Floats, points: int, point: int, w1: Floats, b1: Floats, levels: int, width: int, size: int
) -> Any:
    total = load(b1, 0, size)
    for level in range(levels):
        for feature in range(width):
            row = load(w1, (level * width + feature) * size, size)
            total = fma(encoded[(level * points + point) * width + feature], row, total)
    return where_positive(total, total)


def _padded(size: int) -> int:
    return -(-size // _LANES) * _LANES


@cache
def _kernels(levels: int, width: int, size: int) -> tuple[Callable[..., None], Callable[..., None]]:
    inputs, wide, units = levels * width, _padded(levels * width), _padded(size)
    input_room, hidden_room = _ROWS * wide, _ROWS * units

    @task
    def forward(
        part: int, parts: int, encoded: Floats, lengths: Floats, rays: int, count: int,
        w1: Floats, b1: Floats, w2: Floats, b2: Floats, depths: Floats, weights: Floats, features: Floats,
    ) -> None:  # fmt: skip
        h = scratch(hidden_room, np.float32)
        slopes, alphas = scratch(_ROWS, np.float32), scratch(_ROWS, np.float32)
        for k in range(_ROWS):
            slopes[k] = alphas[k] = 0
        for ray in range(part * rays // parts, (part + 1) * rays // parts):
            total, light = zeros(size), f32(1)
            for first in range(ray * count, (ray + 1) * count, _ROWS):
                rows = _ROWS if first + _ROWS < (ray + 1) * count else (ray + 1) * count - first
                for row in range(rows):
                    active = _hidden(encoded, rays * count, first + row, w1, b1, levels, width, size)
                    store(h, row * units, active)
                    slopes[row], alphas[row] = dot(active, load(w2, 0, size)) + b2[0], lengths[first + row]
                for row in range(_ROWS):
                    capped = slopes[row] > f32(MAX_LOG_DENSITY)
                    depth = exp(f32(MAX_LOG_DENSITY) if capped else slopes[row]) * alphas[row]
                    slopes[row], alphas[row] = f32(0) if capped else depth, opacity(depth)  # d depth / d log σ
                for row in range(rows):
                    weight = f32(0) if light < f32(_NEGLIGIBLE) else light * alphas[row]
                    light -= weight
                    total = fma(weight, load(h, row * units, size), total)
                    depths[first + row], weights[first + row] = slopes[row], weight
            store(features, ray * size, total)

    @task
    def backward(
        part: int, parts: int, encoded: Floats, depths: Floats, weights: Floats, rays: int, count: int,
        w1: Floats, w1_t: Floats, b1: Floats, w2: Floats, to_weights: Floats, to_features: Floats,
        to_encoded: Floats, to_w1: Floats, to_b1: Floats, to_w2: Floats, to_b2: Floats,
    ) -> None:  # fmt: skip
        x, to_x, to_h = (
            scratch(input_room, np.float32),
            scratch(input_room, np.float32),
            scratch(hidden_room, np.float32),
        )
        chosen, used, points, stop = scratch(_ROWS, np.int64), 0, rays * count, (part + 1) * rays // parts
        for k in range(input_room):
            x[k] = to_x[k] = 0
        for k in range(hidden_room):
            to_h[k] = 0
        for ray in range(part * rays // parts, stop):
            light, behind, to_feature = f32(1), f32(0), load(to_features, ray * size, size)
            for point in range(ray * count, (ray + 1) * count):
                light -= weights[point]
            for level in range(levels):
                for k in range(count * width):
                    to_encoded[(level * points + ray * count) * width + k] = 0
            for point in range((ray + 1) * count - 1, ray * count - 1, -1):
                weight = weights[point]
                passed = light if light > f32(1e-6) else f32(0)  # Below this, 1 − Σ w is rounding error.
                light += weight
                if not weight < f32(_NEGLIGIBLE):
                    active = _hidden(encoded, points, point, w1, b1, levels, width, size)
                    to_weight = to_weights[point] + dot(active, to_feature)
                    to_log = (to_weight * passed - behind) * depths[point]
                    behind += to_weight * weight
                    to_b2[16 * part] += to_log
                    store(to_w2, part * size, fma(to_log, active, load(to_w2, part * size, size)))
                    back = where_positive(active, fma(to_log, load(w2, 0, size), mul(weight, to_feature)))
                    store(to_b1, part * size, fma(1, back, load(to_b1, part * size, size)))
                    store(to_h, used * units, back)
                    chosen[used] = point
                    used += 1
                if used == _ROWS or (ray == stop - 1 and point == ray * count):
                    for row in range(used):
                        store(to_x, row * wide, zeros(wide))
                        for level in range(levels):
                            at = (level * points + chosen[row]) * width
                            store(x, row * wide + level * width, load(encoded, at, width))
                    _add_product(used, wide, size, to_h, units, 1, w1_t, to_x)
                    _add_product(inputs, units, used, x, 1, wide, to_h, shifted(to_w1, part * wide * units))
                    for row in range(used):
                        for level in range(levels):
                            at = (level * points + chosen[row]) * width
                            store(to_encoded, at, load(to_x, row * wide + level * width, width))
                    used = 0

    return forward, backward


class Integrate(torch.autograd.Function):
    """Takes the encoding as [level, point, feature]. The hidden width must be a power of two."""

    @staticmethod
    def forward(
        ctx: Any, encoded: Tensor, lengths: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor
    ) -> tuple[Tensor, Tensor]:
        (levels, points, width), size = encoded.shape, len(b1)
        if points != lengths.numel() or w1.shape != (levels * width, size):
            raise ValueError(f"an encoding {encoded.shape} does not fit {lengths.shape} and {w1.shape}")
        forward, ctx.kernel = _kernels(levels, width, size)
        shapes = (lengths.shape, lengths.shape, (len(lengths), size))
        depths, weights, features = (torch.empty(shape, dtype=torch.float32) for shape in shapes)
        forward(_PARTS, encoded, lengths, *lengths.shape, w1, b1, w2, b2, depths, weights, features)
        ctx.save_for_backward(encoded, depths, weights, w1, b1, w2)
        return weights, features

    @staticmethod
    def backward(ctx: Any, to_weights: Tensor, to_features: Tensor) -> tuple[Tensor | None, ...]:
        encoded, depths, weights, w1, b1, w2 = ctx.saved_tensors
        (inputs, size), to_encoded = w1.shape, weights.new_empty(encoded.shape)
        # The last is a cache line wide, so that threads do not share one.
        parts = [
            weights.new_zeros(_PARTS, *shape) for shape in ((_padded(inputs), _padded(size)), (size,), (size,), (16,))
        ]
        network = (w1, F.pad(w1.T, (0, _padded(inputs) - inputs)), b1, w2)
        saved = (encoded, depths, weights, *weights.shape)
        ctx.kernel(_PARTS, *saved, *network, to_weights, to_features, to_encoded, *parts)
        to_w1, to_b1, to_w2, to_b2 = (part.sum(0) for part in parts)
        return to_encoded, None, to_w1[:inputs, :size], to_b1, to_w2, to_b2[:1]
