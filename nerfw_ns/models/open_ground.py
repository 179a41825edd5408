"""Where nothing stands. Whatever is built there leaves sparse points; a passer-by does not."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from nerfw_ns.kernels.course import to_grid

CELLS = 96
MARGIN = 2
"""Cells around a sparse point that count as built on."""
MIN_POINTS = 3
"""Fewer than this within the margin are strays."""


class OpenGround(nn.Module):
    """A plan of the contracted scene, seen from above."""

    vacant: Tensor

    def __init__(self, points: Float[Tensor, "point 3"], ground: Float[Tensor, " 4"], extent: float) -> None:
        super().__init__()
        standing = points[points @ ground[:3] + ground[3] > 0.01]
        counts = torch.bincount(_cell(to_grid(standing, extent)), minlength=CELLS**2).view(1, CELLS, CELLS).float()
        nearby = F.avg_pool2d(counts, 2 * MARGIN + 1, stride=1, padding=MARGIN, divisor_override=1)
        self.register_buffer("vacant", nearby.flatten() < MIN_POINTS, persistent=False)

    def forward(self, positions: Float[Tensor, "*batch 3"]) -> Bool[Tensor, "*batch"]:
        """Whether grid positions lie over open ground."""
        return self.vacant[_cell(positions)]


def _cell(positions: Float[Tensor, "*batch 3"]) -> Tensor:
    x, y = ((positions[..., axis] * CELLS).long().clamp(0, CELLS - 1) for axis in (0, 1))
    return y * CELLS + x
