"""Blending Gaussians on the screen, as 3D Gaussian splatting does. This is the twin of `numba_cpu/splatting.py`."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

FAINTEST = 1 / 255
DENSEST = 0.99
HIDDEN = 1e-3
"""A pixel that lets less light through than this takes no more Gaussians."""

Footprints = Float[Tensor, "splat 6"]
"""The centre (x, y) in pixels, the entries (xx, xy, yy) of the inverse covariance, and the opacity."""


def blend(
    footprints: Footprints, colours: Float[Tensor, "splat channel"], height: int, width: int
) -> Float[Tensor, "height width channel+1"]:
    """Σ T α c over splats that come nearest first. The extra channel is the light that passes them all."""
    x, y, xx, xy, yy, opacity = footprints.unbind(-1)
    across, down = (torch.arange(width) + 0.5)[:, None] - x, (torch.arange(height) + 0.5)[:, None, None] - y
    alpha = opacity * torch.exp(-0.5 * (xx * across**2 + 2 * xy * across * down + yy * down**2))
    alpha = torch.where(alpha > FAINTEST, alpha.clamp(max=DENSEST), 0)
    alpha = alpha * (F.pad((1 - alpha).cumprod(-1), (1, 0), value=1)[..., :-1] > HIDDEN)
    passing = F.pad((1 - alpha).cumprod(-1), (1, 0), value=1)
    return torch.cat([(passing[..., :-1] * alpha) @ colours, passing[..., -1:]], -1)
