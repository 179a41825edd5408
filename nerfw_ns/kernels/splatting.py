"""Blending Gaussians on the screen as 3D Gaussian splatting does, and learning them, in plain torch.

These are the twins of `numba_cpu/splatting.py` and `triton_gpu/splatting.py`. Pictures are kept in square blocks of
pixels, so that one channel of a block is one vector.
"""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64, Shaped
from torch import Tensor

FAINTEST = 1 / 255
DENSEST = 0.99
HIDDEN = 1e-3
"""A pixel that lets less light through than this takes no more Gaussians."""
BLOCK = 4
"""Pixels along a block."""
BETAS, EPSILON = (0.9, 0.99), 1e-12
"""Adam's."""

Footprints = Float[Tensor, "splat 10"]
"""The centre (x, y) in pixels, the entries (xx, xy, yy) of the inverse covariance, the opacity, the colour, and the
depth, which is positive."""
Blocks = Shaped[Tensor, "row column channel 16"]


def to_blocks(picture: Shaped[Tensor, "channel height width"]) -> Blocks:
    return picture.unflatten(2, (-1, BLOCK)).unflatten(1, (-1, BLOCK)).permute(1, 3, 0, 2, 4).flatten(3)


def to_picture(blocks: Blocks) -> Shaped[Tensor, "channel height width"]:
    return blocks.unflatten(3, (BLOCK, BLOCK)).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)


def blend(footprints: Footprints, rows: int, columns: int) -> Blocks:
    """Σ T α c over the splats, nearest first. The fourth channel is the light that passes them all."""
    footprints = footprints[footprints[:, 9].argsort(stable=True)]
    x, y, xx, xy, yy, opacity = footprints[:, :6].unbind(-1)
    across = (torch.arange(BLOCK * columns, device=x.device) + 0.5)[:, None] - x
    down = (torch.arange(BLOCK * rows, device=x.device) + 0.5)[:, None, None] - y
    alpha = opacity * torch.exp(-0.5 * (xx * across**2 + 2 * xy * across * down + yy * down**2))
    alpha = torch.where(alpha > FAINTEST, alpha.clamp(max=DENSEST), 0)
    alpha = alpha * (F.pad((1 - alpha).cumprod(-1), (1, 0), value=1)[..., :-1] > HIDDEN)
    passing = F.pad((1 - alpha).cumprod(-1), (1, 0), value=1)
    colours = (passing[..., :-1] * alpha) @ footprints[:, 6:9]
    return to_blocks(torch.cat([colours, passing[..., -1:]], -1).permute(2, 0, 1))


def update_rows(
    table: Float[Tensor, "splat column"],
    moments: Float[Tensor, "splat 2 column"],
    visits: Float[Tensor, " splat"],
    rows: Int64[Tensor, " seen"],
    gradient: Float[Tensor, "seen column"],
    rates: Float[Tensor, "2 column"],
    units: Float[Tensor, " splat"],
) -> None:
    """A step of Adam on those of the `rows` whose gradient is finite and not zero. Each counts its own `visits`.

    The learning rate is `rates[0]`, plus `rates[1]` times the row's unit. The number of columns is a multiple of 8.
    """
    size = gradient.abs().sum(-1)
    live = ((size > 0) & size.isfinite()).nonzero()[:, 0]
    rows, gradient = rows[live], gradient[live]
    betas, count = gradient.new_tensor(BETAS)[:, None], visits[rows] + 1
    moments[rows] = averages = torch.stack([gradient, gradient.square()], 1).lerp(moments[rows], betas)
    mean, square = (averages / (1 - betas ** count[:, None, None])).unbind(1)
    table[rows] -= (rates[0] + rates[1] * units[rows, None]) * mean / (square.sqrt() + EPSILON)
    visits[rows] = count
