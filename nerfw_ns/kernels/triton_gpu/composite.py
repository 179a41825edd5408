"""Joint compositing of static and transient samples. Each program holds whole rays."""

from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from nerfw_ns.kernels.triton_gpu.launch import dense, launch, padded, programs, rows_per_program
from nerfw_ns.kernels.triton_gpu.optics import opacity, sum_behind, transmittance


@triton.jit
def _tile(rays: int, samples: int, RAYS: tl.constexpr, SAMPLES: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    ray = tl.program_id(0).to(tl.int64) * RAYS + tl.arange(0, RAYS)[:, None]
    sample = tl.arange(0, SAMPLES)[None, :]
    return ray * samples + sample, (ray < rays) & (sample < samples)


@triton.jit(do_not_specialize=["rays"])
def composite_forward(
    static: tl.tensor,
    transient: tl.tensor,
    static_weights: tl.tensor,
    transient_weights: tl.tensor,
    rays: int,
    samples: int,
    JOINT: tl.constexpr,
    RAYS: tl.constexpr,
    SAMPLES: tl.constexpr,
) -> None:
    at, live = _tile(rays, samples, RAYS, SAMPLES)
    own = tl.load(static + at, live, 0.0)
    if JOINT:
        other = tl.load(transient + at, live, 0.0)
        light = transmittance(own + other)
        tl.store(transient_weights + at, light * opacity(other), live)
    else:
        light = transmittance(own)
    tl.store(static_weights + at, light * opacity(own), live)


@triton.jit(do_not_specialize=["rays"])
def composite_backward(
    static: tl.tensor,
    transient: tl.tensor,
    d_static_weights: tl.tensor,
    d_transient_weights: tl.tensor,
    d_static: tl.tensor,
    d_transient: tl.tensor,
    rays: int,
    samples: int,
    JOINT: tl.constexpr,
    RAYS: tl.constexpr,
    SAMPLES: tl.constexpr,
) -> None:
    """A depth raises its own weight and shades every weight behind it, of both kinds."""
    at, live = _tile(rays, samples, RAYS, SAMPLES)
    own = tl.load(static + at, live, 0.0)
    d_own = tl.load(d_static_weights + at, live, 0.0)
    if JOINT:
        other = tl.load(transient + at, live, 0.0)
        d_other = tl.load(d_transient_weights + at, live, 0.0)
        light = transmittance(own + other)
        shaded = sum_behind(light * (d_own * opacity(own) + d_other * opacity(other)))
        tl.store(d_transient + at, d_other * light * tl.exp(-other) - shaded, live)
    else:
        light = transmittance(own)
        shaded = sum_behind(light * d_own * opacity(own))
    tl.store(d_static + at, d_own * light * tl.exp(-own) - shaded, live)


class Composite(torch.autograd.Function):
    """Optical depths to weights. Both are the static ones, then optionally the transient ones, in dense float32."""

    @staticmethod
    def forward(ctx: Any, *depths: Float[Tensor, "ray sample"]) -> tuple[Float[Tensor, "ray sample"], ...]:
        ctx.save_for_backward(*depths)
        weights = tuple(torch.empty_like(depth) for depth in depths)
        _launch(composite_forward, depths, weights)
        return weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_weights: Tensor) -> tuple[Tensor, ...]:
        depths = ctx.saved_tensors
        d_depths = tuple(torch.empty_like(depth) for depth in depths)
        _launch(composite_backward, depths, tuple(map(dense, d_weights)), d_depths)
        return d_depths


def _launch(kernel: Any, *groups: tuple[Tensor, ...]) -> None:
    """Without a transient tensor the static one fills its place, unread."""
    rays, samples = groups[0][0].shape
    block = rows_per_program(samples, 512)
    tensors = [value for group in groups for value in (group[0], group[-1])]
    constants = {"JOINT": len(groups[0]) == 2, "RAYS": block, "SAMPLES": padded(samples)}
    launch(kernel, (programs(rays, block),), *tensors, rays, samples, **constants)
