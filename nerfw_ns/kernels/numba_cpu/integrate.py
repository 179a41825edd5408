"""The density network and compositing in one pass, with a ray's activations never leaving the first-level cache.

Samples that a ray does not reach are not evaluated, and those of negligible weight get no gradient.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from nerfw_ns.kernels.numba_cpu.launch import launch
from nerfw_ns.kernels.numba_cpu.simd import (
    dot,
    exp,
    f32,
    fma,
    index,
    kernel,
    load,
    mul,
    opacity,
    pasted,
    prange,
    signed,
    store,
    where_positive,
    zeros,
)
from nerfw_ns.kernels.reference import MAX_LOG_DENSITY

_NEGLIGIBLE = 2e-5
_PARTS = 16
"""Weight gradients are summed in this many parts whatever the thread count, so that runs repeat exactly."""


@pasted
def _hidden(encoded: ndarray, point: int, weight: ndarray, bias: ndarray, levels: int, width: int, size: int) -> Any:
    total = load(bias, 0, size)
    for level in range(levels):
        for feature in range(width):
            row = load(weight, (level * width + feature) * size, size)
            total = fma(encoded[index(level), index(point), index(feature)], row, total)
    return where_positive(total, total)


@cache
def _kernels(levels: int, width: int, size: int) -> tuple[Callable[..., None], Callable[..., None]]:
    inputs = levels * width

    @kernel
    def forward(
        encoded: ndarray, lengths: ndarray, w1: ndarray, b1: ndarray, w2: ndarray, b2: ndarray,
        depths: ndarray, weights: ndarray, features: ndarray,
    ) -> None:  # fmt: skip
        rays, count = lengths.shape
        for unsigned in prange(rays):
            ray = signed(unsigned)
            total, light = zeros(size), f32(1)
            for sample in range(count):
                depth = weight = f32(0)
                if not light < f32(_NEGLIGIBLE):
                    hidden = _hidden(encoded, ray * count + sample, w1, b1, levels, width, size)
                    log_density = dot(hidden, load(w2, 0, size)) + b2[0]
                    log_density = f32(MAX_LOG_DENSITY) if log_density > f32(MAX_LOG_DENSITY) else log_density
                    depth = exp(log_density) * lengths[ray, sample]
                    weight = light * opacity(depth)
                    light -= weight
                    total = fma(weight, hidden, total)
                    if log_density == f32(MAX_LOG_DENSITY):
                        depth = f32(0)  # What is saved is d depth / d log σ.
                depths[ray, sample], weights[ray, sample] = depth, weight
            store(features, ray * size, total)

    @kernel
    def backward(
        encoded: ndarray, depths: ndarray, weights: ndarray, w1: ndarray, w1_t: ndarray, b1: ndarray, w2: ndarray,
        to_weights: ndarray, to_features: ndarray,
        to_encoded: ndarray, to_w1: ndarray, to_b1: ndarray, to_w2: ndarray, to_b2: ndarray,
    ) -> None:  # fmt: skip
        rays, count = weights.shape
        points = rays * count
        for unsigned in prange(_PARTS):
            part = signed(unsigned)
            to_hidden = np.empty((count, size), np.float32)
            kept = np.empty((count, inputs), np.float32)
            to_input = np.empty(inputs, np.float32)
            for ray in range(part * rays // _PARTS, (part + 1) * rays // _PARTS):
                light, behind, used = f32(1), f32(0), 0
                for sample in range(count):
                    light -= weights[ray, sample]
                for sample in range(count - 1, -1, -1):
                    point, weight = ray * count + sample, weights[ray, sample]
                    if weight < f32(_NEGLIGIBLE):
                        for level in range(levels):
                            store(to_encoded, (level * points + point) * width, zeros(width))
                        light += weight
                        continue
                    hidden = _hidden(encoded, point, w1, b1, levels, width, size)
                    to_feature = load(to_features, ray * size, size)
                    to_weight = to_weights[ray, sample] + dot(hidden, to_feature)
                    passed = light if light > f32(1e-6) else f32(0)  # Below this, 1 − Σ w is rounding error.
                    to_log = (to_weight * passed - behind) * depths[ray, sample]
                    behind += to_weight * weight
                    light += weight

                    to_b2[part, 0] += to_log
                    store(to_w2, part * size, fma(to_log, hidden, load(to_w2, part * size, size)))
                    back = where_positive(hidden, fma(to_log, load(w2, 0, size), mul(weight, to_feature)))
                    store(to_b1, part * size, fma(1, back, load(to_b1, part * size, size)))
                    store(to_hidden, used * size, back)

                    even, odd = zeros(inputs), zeros(inputs)
                    for pair in range(size // 2):
                        unit = 2 * pair
                        even = fma(to_hidden[index(used), index(unit)], load(w1_t, unit * inputs, inputs), even)
                        unit += 1
                        odd = fma(to_hidden[index(used), index(unit)], load(w1_t, unit * inputs, inputs), odd)
                    store(to_input, 0, fma(1, even, odd))
                    for level in range(levels):
                        at = (level * points + point) * width
                        store(to_encoded, at, load(to_input, level * width, width))
                        store(kept, used * inputs + level * width, load(encoded, at, width))
                    used += 1
                if used:
                    for column in range(inputs):
                        at = (part * inputs + column) * size
                        total = load(to_w1, at, size)
                        for row in range(used):
                            total = fma(kept[index(row), index(column)], load(to_hidden, row * size, size), total)
                        store(to_w1, at, total)

    return forward, backward


class Integrate(torch.autograd.Function):
    """Takes the encoding as [level, point, feature]. The hidden width must be a power of two."""

    @staticmethod
    def forward(
        ctx: Any, encoded: Tensor, lengths: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor
    ) -> tuple[Tensor, Tensor]:
        forward, ctx.kernel = _kernels(encoded.shape[0], encoded.shape[2], len(b1))
        depths, weights = lengths.new_empty(lengths.shape), lengths.new_empty(lengths.shape)
        features = lengths.new_empty(len(lengths), len(b1))
        launch(forward, encoded, lengths, w1, b1, w2, b2, depths, weights, features)
        ctx.save_for_backward(encoded, depths, weights, w1, b1, w2)
        return weights, features

    @staticmethod
    def backward(ctx: Any, to_weights: Tensor, to_features: Tensor) -> tuple[Tensor | None, ...]:
        encoded, depths, weights, w1, b1, w2 = ctx.saved_tensors
        to_encoded = encoded.new_empty(encoded.shape)
        # The last is a cache line wide, so that threads do not share one.
        parts = [w1.new_zeros(_PARTS, *shape) for shape in (w1.shape, b1.shape, w2.shape, (32,))]
        launch(ctx.kernel, encoded, depths, weights, w1, w1.T, b1, w2, to_weights, to_features, to_encoded, *parts)
        to_w1, to_b1, to_w2, to_b2 = (part.sum(0) for part in parts)
        return to_encoded, None, to_w1, to_b1, to_w2, to_b2[:1]
