"""Values that vary over each training photo."""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64
from torch import Tensor


def read_grids(
    grids: Float[Tensor, "channel photo row column"], photos: Int64[Tensor, " #ray"], places: Float[Tensor, "ray 2"]
) -> Float[Tensor, "ray channel"]:
    """Bilinear lookup at (x, y) in [0, 1]². The outermost values of a photo's grid lie on its edges."""
    channels, count, rows, columns = grids.shape
    if not (isinstance(grids, Tensor) and grids.is_floating_point()):  # In a fused function, or of bytes.
        x, y = places[:, 0].clamp(0, 1) * (columns - 1), places[:, 1].clamp(0, 1) * (rows - 1)
        left, top = x.long().clamp(max=columns - 2), y.long().clamp(max=rows - 2)
        corners = [
            torch.stack([grids[channel, photos, row, column].float() for channel in range(channels)], -1)
            for row in (top, top + 1)
            for column in (left, left + 1)
        ]
        upper, lower = (torch.lerp(corners[at], corners[at + 1], (x - left)[:, None]) for at in (0, 2))
        return torch.lerp(upper, lower, (y - top)[:, None])
    down = (photos * rows + places[:, 1] * (rows - 1)) * (2 / (count * rows - 1)) - 1
    at = torch.stack([2 * places[:, 0] - 1, down], -1)[None, None]
    return F.grid_sample(grids.flatten(1, 2)[None], at, padding_mode="border", align_corners=True)[0, :, 0].T


def read_cells(
    maps: Float[Tensor, "photo row column"], photos: Int64[Tensor, " ray"], pixels: Float[Tensor, "ray 4"]
) -> Float[Tensor, " ray"]:
    """The value of the cell that each pixel lies in."""
    column, row = (pixels[:, :2] * maps.shape[-1]).long().unbind(-1)
    return maps[photos, row, column].float()
