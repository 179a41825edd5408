"""A flight for photos that were taken along a way, such as a corridor. An orbit there would pass through the walls."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

SMOOTHING = 1.5
"""In photos."""
FURTHEST = 0.6
"""How far the flight goes each way, in distances of what the middle photo sees."""
WIDEST_TURN = math.radians(40)


class Track:
    """There and back along a stretch of the photos' own way, which are in the order of their names."""

    def __init__(self, poses: Float[Tensor, "photo 3 4"], depth: float) -> None:
        self.poses, count = poses, len(poses)
        moves, turns = (poses[:, :, column].diff(dim=0).norm(dim=-1) for column in (3, 2))
        cost = F.pad(torch.maximum(moves / (FURTHEST * depth), turns / WIDEST_TURN).cumsum(0), (1, 0))
        within = (cost[:, None] - cost).abs() <= 1
        photos = torch.arange(count)
        reaches = torch.minimum(
            *((within & side).sum(-1) for side in (photos < photos[:, None], photos > photos[:, None]))
        )
        self.middle = int((reaches - (photos - count / 2).abs() / count).argmax())  # The steadiest stretch.
        self.reach = max(float(reaches[self.middle]), 1.0)

    @staticmethod
    def is_one(poses: Float[Tensor, "photo 3 4"]) -> bool:
        """Whether photos that follow each other stand side by side."""
        places = poses[:, :, 3]
        return len(poses) > 8 and bool(places.diff(dim=0).norm(dim=-1).quantile(0.8) < 0.3 * places.std(0).norm())

    def at(self, times: Float[Tensor, " frame"]) -> Float[Tensor, "frame 3 4"]:
        places = self.middle + self.reach * (2 * math.pi * times).sin()
        weights = (-0.5 * ((places[:, None] - torch.arange(len(self.poses))) / SMOOTHING).square()).softmax(-1)
        right, _, back, position = (weights @ self.poses.flatten(1)).view(-1, 3, 4).unbind(-1)
        back = F.normalize(back, dim=-1)
        up = F.normalize(torch.linalg.cross(back, right), dim=-1)
        return torch.stack([torch.linalg.cross(up, back), up, back, position], -1)
