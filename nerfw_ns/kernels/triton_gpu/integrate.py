"""All of `integrate` after its matrix product: bias, ReLU, density, compositing and the sum of features.

The product itself stays with cuBLAS. Its result is read once each way, as a [ray, sample, hidden] tile, and is the
only large tensor that is saved.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from nerfw_ns.kernels.triton_gpu.launch import dense, launch, padded, programs, rows_per_program
from nerfw_ns.kernels.triton_gpu.optics import MAX_LOG_DENSITY, OPAQUE, density, opacity, sum_behind, transmittance

MAX_TILE = 16384
"""The most samples × hidden units of one ray that fit a program's registers."""


@triton.jit
def _tile(
    rays: int, samples: int, units: int, RAYS: tl.constexpr, SAMPLES: tl.constexpr, UNITS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This program's rays, units and points; which points and units exist; its cells, and which of those exist."""
    ray = tl.program_id(0).to(tl.int64) * RAYS + tl.arange(0, RAYS)[:, None]
    sample, unit = tl.arange(0, SAMPLES)[None, :], tl.arange(0, UNITS)[None, :]
    point, live, real = ray * samples + sample, (ray < rays) & (sample < samples), unit < units
    cell, filled = point[:, :, None] * units + unit[:, None, :], live[:, :, None] & real[:, None, :]
    return ray, unit, point, live, real, cell, filled


@triton.jit
def _evaluate(
    products: tl.tensor, live: tl.tensor, hidden_bias: tl.tensor, slope: tl.tensor, density_bias: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """h [ray, sample, hidden] and log σ [ray, sample]."""
    hidden = tl.load(products, live, 0.0).to(tl.float32) + hidden_bias[:, None, :]
    hidden = tl.where(hidden < 0, 0.0, hidden)
    return hidden, tl.sum(hidden * slope[:, None, :], 2) + tl.load(density_bias)


@triton.jit(do_not_specialize=["rays"])
def integrate_forward(
    products: tl.tensor,
    lengths: tl.tensor,
    hidden_bias: tl.tensor,
    density_weight: tl.tensor,
    density_bias: tl.tensor,
    weights: tl.tensor,
    features: tl.tensor,
    rays: int,
    samples: int,
    units: int,
    RAYS: tl.constexpr,
    SAMPLES: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    ray, unit, point, live, real, cell, filled = _tile(rays, samples, units, RAYS, SAMPLES, UNITS)
    slope, bias = tl.load(density_weight + unit, real, 0.0), tl.load(hidden_bias + unit, real, 0.0)
    hidden, log_density = _evaluate(products + cell, filled, bias, slope, density_bias)
    depth = density(log_density) * tl.load(lengths + point, live, 0.0)
    weight = transmittance(depth) * opacity(depth)
    tl.store(weights + point, weight, live)
    tl.store(features + ray * units + unit, tl.sum(weight[:, :, None] * hidden, 1), (ray < rays) & real)


@triton.jit(do_not_specialize=["rays"])
def integrate_backward(
    products: tl.tensor,
    lengths: tl.tensor,
    hidden_bias: tl.tensor,
    density_weight: tl.tensor,
    density_bias: tl.tensor,
    d_weights: tl.tensor,
    d_features: tl.tensor,
    d_products: tl.tensor,
    d_hidden_bias: tl.tensor,
    d_density_weight: tl.tensor,
    d_density_bias: tl.tensor,
    rays: int,
    samples: int,
    units: int,
    RAYS: tl.constexpr,
    SAMPLES: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """The network's gradients get a row per ray: atomics from every ray to so few addresses would queue.

    All three go side by side into one tensor, which is then summed in one launch.
    """
    ray, unit, point, live, real, cell, filled = _tile(rays, samples, units, RAYS, SAMPLES, UNITS)
    slope, bias = tl.load(density_weight + unit, real, 0.0), tl.load(hidden_bias + unit, real, 0.0)
    hidden, log_density = _evaluate(products + cell, filled, bias, slope, density_bias)
    depth = density(log_density) * tl.load(lengths + point, live, 0.0)
    light = transmittance(depth)
    weight = light * opacity(depth)

    row, in_row = ray * units + unit, (ray < rays) & real
    d_feature = tl.load(d_features + row, in_row, 0.0)[:, None, :]
    d_weight = tl.load(d_weights + point, live, 0.0) + tl.sum(hidden * d_feature, 2)
    d_depth = d_weight * light * tl.exp(-depth) - sum_behind(d_weight * weight)
    # No light passes an opaque sample, so its gradient is zero. On the ground, rounding would be multiplied by 1e9.
    d_log = tl.where((log_density > MAX_LOG_DENSITY) | (depth > OPAQUE), 0.0, d_depth * depth)
    d_product = tl.where(hidden <= 0, 0.0, weight[:, :, None] * d_feature + d_log[:, :, None] * slope[:, None, :])
    tl.store(d_products + cell, d_product.to(d_products.dtype.element_ty), filled)
    start = ray * (2 * units + 1)
    tl.store(d_hidden_bias + start + unit, tl.sum(d_product, 1), in_row)
    tl.store(d_density_weight + start + units + unit, tl.sum(d_log[:, :, None] * hidden, 1), in_row)
    tl.store(d_density_bias + start + 2 * units, tl.sum(d_log, 1)[:, None], ray < rays)


class Integrate(torch.autograd.Function):
    """Everything is contiguous, and float32 but for `products`. `lengths` get no gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        products: Float[Tensor, "ray sample hidden"],
        lengths: Float[Tensor, "ray sample"],
        hidden_bias: Float[Tensor, " hidden"],
        density_weight: Float[Tensor, " hidden"],
        density_bias: Float[Tensor, " 1"],
    ) -> tuple[Float[Tensor, "ray sample"], Float[Tensor, "ray hidden"]]:
        inputs = (products, lengths, hidden_bias, density_weight, density_bias)
        ctx.save_for_backward(*inputs)
        weights, features = torch.empty_like(lengths), lengths.new_empty((len(lengths), len(hidden_bias)))
        _launch(integrate_forward, *inputs, weights, features)
        return weights, features

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_weights: Tensor, d_features: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        d_products = torch.empty_like(inputs[0])
        rays, _, units = d_products.shape
        by_ray = d_weights.new_empty((rays, 2 * units + 1))
        _launch(integrate_backward, *inputs, dense(d_weights), dense(d_features), d_products, by_ray, by_ray, by_ray)
        return d_products, None, *by_ray.sum(0).split([units, units, 1])


def _launch(kernel: Any, products: Tensor, *arguments: Tensor) -> None:
    rays, samples, units = products.shape
    tile = padded(samples) * padded(units)
    block, warps = rows_per_program(tile, 2048), min(max(tile // 512, 4), 16)
    constants = {"RAYS": block, "SAMPLES": padded(samples), "UNITS": padded(units), "num_warps": warps}
    launch(kernel, (programs(rays, block),), products, *arguments, rays, samples, units, **constants)
