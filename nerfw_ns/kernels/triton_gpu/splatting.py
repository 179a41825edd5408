"""Blending Gaussians on the screen. Each program holds the pixels of one tile, and takes its splats a few at a time."""

from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Int64
from torch import Tensor
from torch.autograd.function import once_differentiable

from nerfw_ns.kernels.splatting import BLOCK, DENSEST, FAINTEST, HIDDEN, Blocks, Footprints
from nerfw_ns.kernels.triton_gpu.launch import dense, launch, programs

_TILE = 4
"""Blocks along a tile."""
_CONSTANTS = {"TILE": _TILE, "SPLATS": 16, "FAINTEST": FAINTEST, "DENSEST": DENSEST, "HIDDEN": HIDDEN}


@triton.jit
def _pixels(rows: int, columns: int, TILE: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Of this program's tile: their x and y, where their first channel is stored, and whether they exist."""
    lane, tiles = tl.arange(0, 16 * TILE * TILE), tl.cdiv(columns, TILE)
    row = tl.program_id(0) // tiles * TILE + lane // 16 // TILE
    column = tl.program_id(0) % tiles * TILE + lane // 16 % TILE
    x, y = (4 * column + lane % 4).to(tl.float32) + 0.5, (4 * row + lane % 16 // 4).to(tl.float32) + 0.5
    return x, y, 64 * (row * columns + column).to(tl.int64) + lane % 16, (row < rows) & (column < columns)


@triton.jit
def _weights(
    it: tl.tensor, live: tl.tensor, x: tl.tensor, y: tl.tensor, passing: tl.tensor, FAINTEST: tl.constexpr,
    DENSEST: tl.constexpr, HIDDEN: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """[splat, pixel]: the offsets from the splats, and the splats' opacities and weights."""
    across, down = x[None, :] - tl.load(it, live, 0.0)[:, None], y[None, :] - tl.load(it + 1, live, 0.0)[:, None]
    xx, xy, yy = tl.load(it + 2, live, 0.0), tl.load(it + 3, live, 0.0), tl.load(it + 4, live, 0.0)
    power = -0.5 * (xx[:, None] * across * across + yy[:, None] * down * down) - xy[:, None] * across * down
    alpha = tl.load(it + 5, live, 0.0)[:, None] * tl.exp(power)
    alpha = tl.where(alpha > FAINTEST, tl.minimum(alpha, DENSEST), 0.0)
    before = passing[None, :] * tl.cumprod(1 - alpha, 0) / (1 - alpha)
    alpha = tl.where(before > HIDDEN, alpha, 0.0)
    return across, down, alpha, before * alpha


@triton.jit(do_not_specialize=["rows", "columns"])
def blend_forward(
    footprints: tl.tensor, starts: tl.tensor, splats: tl.tensor, image: tl.tensor, rows: int, columns: int,
    TILE: tl.constexpr, SPLATS: tl.constexpr, FAINTEST: tl.constexpr, DENSEST: tl.constexpr, HIDDEN: tl.constexpr,
) -> None:  # fmt: skip
    x, y, place, inside = _pixels(rows, columns, TILE)
    red, green, blue, passing = tl.zeros_like(x), tl.zeros_like(x), tl.zeros_like(x), inside.to(tl.float32)
    start, end = tl.load(starts + tl.program_id(0)), tl.load(starts + tl.program_id(0) + 1)
    while (start < end) & (tl.max(passing, 0) > HIDDEN):
        live = start + tl.arange(0, SPLATS) < end
        it = footprints + 10 * tl.load(splats + start + tl.arange(0, SPLATS), live, 0)
        _across, _down, _alpha, weights = _weights(it, live, x, y, passing, FAINTEST, DENSEST, HIDDEN)
        red += tl.sum(weights * tl.load(it + 6, live, 0.0)[:, None], 0)
        green += tl.sum(weights * tl.load(it + 7, live, 0.0)[:, None], 0)
        blue += tl.sum(weights * tl.load(it + 8, live, 0.0)[:, None], 0)
        passing -= tl.sum(weights, 0)
        start += SPLATS
    tl.store(image + place, red, inside)
    tl.store(image + place + 16, green, inside)
    tl.store(image + place + 32, blue, inside)
    tl.store(image + place + 48, passing, inside)


@triton.jit(do_not_specialize=["rows", "columns"])
def blend_backward(
    footprints: tl.tensor, starts: tl.tensor, splats: tl.tensor, products: tl.tensor, pull: tl.tensor,
    gradient: tl.tensor, rows: int, columns: int, TILE: tl.constexpr, SPLATS: tl.constexpr, FAINTEST: tl.constexpr,
    DENSEST: tl.constexpr, HIDDEN: tl.constexpr,
) -> None:  # fmt: skip
    """`behind` starts as a pixel's result times its gradient, and loses each splat's part of that in turn."""
    x, y, place, inside = _pixels(rows, columns, TILE)
    red, green = tl.load(pull + place, inside, 0.0)[None, :], tl.load(pull + place + 16, inside, 0.0)[None, :]
    blue, passing = tl.load(pull + place + 32, inside, 0.0)[None, :], inside.to(tl.float32)
    behind = tl.load(products + place // 64 * 16 + place % 16, inside, 0.0)
    start, end = tl.load(starts + tl.program_id(0)), tl.load(starts + tl.program_id(0) + 1)
    while (start < end) & (tl.max(passing, 0) > HIDDEN):
        live = start + tl.arange(0, SPLATS) < end
        row = 10 * tl.load(splats + start + tl.arange(0, SPLATS), live, 0)
        it, to = footprints + row, gradient + row
        across, down, alpha, weights = _weights(it, live, x, y, passing, FAINTEST, DENSEST, HIDDEN)
        own = red * tl.load(it + 6, live, 0.0)[:, None] + green * tl.load(it + 7, live, 0.0)[:, None]
        own = weights * (own + blue * tl.load(it + 8, live, 0.0)[:, None])
        by_power = tl.where(alpha < DENSEST, own - (behind[None, :] - tl.cumsum(own, 0)) * alpha / (1 - alpha), 0.0)
        by_x, by_y, xy = tl.sum(by_power * across, 1), tl.sum(by_power * down, 1), tl.load(it + 3, live, 0.0)
        tl.atomic_add(to, tl.load(it + 2, live, 0.0) * by_x + xy * by_y, live, sem="relaxed")
        tl.atomic_add(to + 1, xy * by_x + tl.load(it + 4, live, 0.0) * by_y, live, sem="relaxed")
        tl.atomic_add(to + 2, -0.5 * tl.sum(by_power * across * across, 1), live, sem="relaxed")
        tl.atomic_add(to + 3, -tl.sum(by_power * across * down, 1), live, sem="relaxed")
        tl.atomic_add(to + 4, -0.5 * tl.sum(by_power * down * down, 1), live, sem="relaxed")
        tl.atomic_add(to + 5, tl.sum(by_power, 1) / tl.load(it + 5, live, 1.0), live, sem="relaxed")
        tl.atomic_add(to + 6, tl.sum(weights * red, 1), live, sem="relaxed")
        tl.atomic_add(to + 7, tl.sum(weights * green, 1), live, sem="relaxed")
        tl.atomic_add(to + 8, tl.sum(weights * blue, 1), live, sem="relaxed")
        behind -= tl.sum(own, 0)
        passing -= tl.sum(weights, 0)
        start += SPLATS


def _pairs(footprints: Footprints, down: int, across: int) -> tuple[Int64[Tensor, " tile+1"], Int64[Tensor, " pair"]]:
    """Where each tile's splats start, and the splats of every tile, nearest first."""
    order = footprints[:, 9].argsort(stable=True)
    ordered, limits = footprints[order], footprints.new_tensor([across, down])
    xx, xy, yy, opacity = ordered[:, 2:6].unbind(-1)
    reach = 2 * (opacity / FAINTEST).clamp(min=1).log() / (xx * yy - xy * xy).clamp(min=1e-20)
    half = (reach[:, None] * torch.stack([yy, xx], -1)).sqrt()
    first, last = (
        (rounded((ordered[:, :2] + side * half) / (BLOCK * _TILE)).nan_to_num().clamp(min=0).minimum(limits)).long()
        for side, rounded in ((-1, torch.floor), (1, torch.ceil))
    )
    sides = (last - first).clamp(min=0) * (reach > 0)[:, None]
    counts = sides.prod(-1)
    splats = torch.repeat_interleave(counts)
    nth, width = torch.arange(len(splats), device=order.device) - (counts.cumsum(0) - counts)[splats], sides[splats, 0]
    tiles, by_tile = ((first[splats, 1] + nth // width) * across + first[splats, 0] + nth % width).sort(stable=True)
    return torch.searchsorted(tiles, torch.arange(down * across + 1, device=order.device)), order[splats[by_tile]]


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, footprints: Tensor, rows: int, columns: int) -> Tensor:
        starts, splats = _pairs(footprints, programs(rows, _TILE), programs(columns, _TILE))
        image = footprints.new_empty(rows, columns, 4, BLOCK**2)
        launch(blend_forward, (len(starts) - 1,), footprints, starts, splats, image, rows, columns, **_CONSTANTS)
        context.save_for_backward(footprints, starts, splats, image)
        return image

    @staticmethod
    @once_differentiable
    def backward(context: Any, pull: Tensor) -> tuple[Tensor, None, None]:
        footprints, starts, splats, image = context.saved_tensors
        gradient, given = torch.zeros_like(footprints), (footprints, starts, splats, (pull * image).sum(2), dense(pull))
        launch(blend_backward, (len(starts) - 1,), *given, gradient, *image.shape[:2], **_CONSTANTS)
        return gradient, None, None


def blend(footprints: Footprints, rows: int, columns: int) -> Blocks:
    """As `kernels.splatting.blend`."""
    return _Blend.apply(dense(footprints), rows, columns)
