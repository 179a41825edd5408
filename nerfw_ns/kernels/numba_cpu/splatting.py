"""Blending Gaussians on the screen, one after another, each over just the pixels of its ellipse.

Threads take stripes of rows. The gradient also runs from front to back, so that nothing is stored for each splat.
"""

from math import exp, log, sqrt
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.kernels.numba_cpu.launch import threads
from nerfw_ns.kernels.numba_cpu.simd import f32, inlined, signed
from nerfw_ns.kernels.numba_cpu.tasks import Floats, task
from nerfw_ns.kernels.splatting import DENSEST, FAINTEST, HIDDEN, Footprints

_STRIPE = 16
_MOST_PARTS = 8
"""Each has its own copy of the gradient."""


@inlined
def _span(centre: float, half: float, size: int) -> tuple[int, int]:
    """The pixels whose centres lie within `half` of `centre`."""
    first, last = max(centre - half + f32(0.5), f32(0)), min(centre + half + f32(0.5), f32(size))
    return (signed(first), signed(last)) if first < last else (0, 0)


@inlined
def _ellipse(footprints: Any, splat: int) -> tuple[float, ...]:
    """The footprint, then its greatest exponent times two, and how fast that is used up down its middle."""
    at = 6 * splat
    xx, xy, yy, opacity = footprints[at + 2], footprints[at + 3], footprints[at + 4], footprints[at + 5]
    limit = f32(2) * log(max(opacity / f32(FAINTEST), f32(1)))
    return footprints[at], footprints[at + 1], xx, xy, yy, opacity, limit, max(yy - xy * xy / xx, f32(1e-12))


@task
def _forward(
    part: int, parts: int, footprints: Floats, colours: Floats, image: Floats, count: int, channels: int,
    height: int, width: int,
) -> None:  # fmt: skip
    for splat in range(count):
        x, y, xx, xy, yy, opacity, limit, rate = _ellipse(footprints, splat)
        for row in range(*_span(y, sqrt(limit / rate), height)):
            if row // _STRIPE % parts != part:
                continue
            down = f32(row) + f32(0.5) - y
            half = sqrt(max(limit - rate * down * down, f32(0)) / xx)
            for column in range(*_span(x - xy * down / xx, half, width)):
                at = (row * width + column) * (channels + 1)
                passing = image[at + channels]
                if passing > f32(HIDDEN):
                    across = f32(column) + f32(0.5) - x
                    power = f32(-0.5) * (xx * across * across + yy * down * down) - xy * across * down
                    weight = passing * min(opacity * exp(min(power, f32(0))), f32(DENSEST))
                    image[at + channels] = passing - weight
                    for channel in range(channels):
                        image[at + channel] += weight * colours[splat * channels + channel]


@task
def _backward(
    part: int, parts: int, footprints: Floats, colours: Floats, pull: Floats, passing: Floats, behind: Floats,
    gradients: Floats, count: int, channels: int, height: int, width: int,
) -> None:  # fmt: skip
    """`behind` starts as each pixel's result times its gradient `pull`, and loses each splat's share in turn."""
    for splat in range(count):
        x, y, xx, xy, yy, opacity, limit, rate = _ellipse(footprints, splat)
        out = (part * count + splat) * (6 + channels)
        total = by_x = by_y = by_xx = by_xy = by_yy = f32(0)
        for row in range(*_span(y, sqrt(limit / rate), height)):
            if row // _STRIPE % parts != part:
                continue
            down = f32(row) + f32(0.5) - y
            half = sqrt(max(limit - rate * down * down, f32(0)) / xx)
            for column in range(*_span(x - xy * down / xx, half, width)):
                pixel = row * width + column
                before = passing[pixel]
                if before > f32(HIDDEN):
                    across = f32(column) + f32(0.5) - x
                    power = f32(-0.5) * (xx * across * across + yy * down * down) - xy * across * down
                    alpha = min(opacity * exp(min(power, f32(0))), f32(DENSEST))
                    weight, own = before * alpha, f32(0)
                    for channel in range(channels):
                        wanted = pull[pixel * (channels + 1) + channel]
                        own += wanted * colours[splat * channels + channel]
                        gradients[out + 6 + channel] += weight * wanted
                    passing[pixel] = before - weight
                    behind[pixel] -= weight * own
                    if alpha < f32(DENSEST):
                        by_power = weight * own - behind[pixel] * alpha / (f32(1) - alpha)
                        total += by_power
                        by_x += by_power * across
                        by_y += by_power * down
                        by_xx += by_power * across * across
                        by_xy += by_power * across * down
                        by_yy += by_power * down * down
        gradients[out], gradients[out + 1] = xx * by_x + xy * by_y, xy * by_x + yy * by_y
        gradients[out + 2], gradients[out + 3], gradients[out + 4] = f32(-0.5) * by_xx, -by_xy, f32(-0.5) * by_yy
        gradients[out + 5] = total / max(opacity, f32(FAINTEST))


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, footprints: Tensor, colours: Tensor, height: int, width: int) -> Tensor:
        image = torch.zeros(height, width, colours.shape[1] + 1)
        image[..., -1] = 1
        _forward(threads(), footprints, colours, image, *colours.shape, height, width)
        context.save_for_backward(footprints, colours, image)
        return image

    @staticmethod
    def backward(context: Any, pull: Tensor) -> tuple[Tensor, Tensor, None, None]:  # type: ignore[override]
        footprints, colours, image = context.saved_tensors
        parts, size = min(threads(), _MOST_PARTS), image.shape[:2]
        gradients = torch.zeros(parts, len(colours), 6 + colours.shape[1])
        behind = (pull * image).sum(-1)
        _backward(parts, footprints, colours, pull, torch.ones(size), behind, gradients, *colours.shape, *size)
        total = gradients.sum(0)
        return total[:, :6], total[:, 6:], None, None


def blend(
    footprints: Footprints, colours: Float[Tensor, "splat channel"], height: int, width: int
) -> Float[Tensor, "height width channel+1"]:
    """As `kernels._splatting.blend`."""
    return _Blend.apply(footprints, colours, height, width)
