"""A flight for photos that were taken along a way, such as a corridor. An orbit there would pass through the walls."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor


@dataclass(frozen=True)
class WalkSettings:
    fewest_photos: int = 9
    """Fewer do not show a way."""
    longest_step: float = 0.3
    """Photos follow a way if most steps between them are shorter than this share of their positions' spread."""
    short_steps: float = 0.8
    """The share of the steps that must be so short."""
    furthest: float = 0.6
    """How far the flight goes each way, in distances of what the photos see."""
    widest_turn: float = math.radians(40)
    """How far it turns each way."""
    smoothing: float = 1.5
    """The standard deviation with which poses are averaged, in photos."""


SETTINGS = WalkSettings()


def is_walk(poses: Float[Tensor, "photo 3 4"]) -> bool:
    """Whether photos that follow each other stand side by side."""
    if len(poses) < SETTINGS.fewest_photos:
        return False
    positions = poses[:, :, 3]
    step = positions.diff(dim=0).norm(dim=-1).quantile(SETTINGS.short_steps)
    return bool(step < SETTINGS.longest_step * positions.std(0).norm())


class Walkthrough:
    """There and back along a stretch of the photos' own way, which are in the order of their names."""

    def __init__(self, poses: Float[Tensor, "photo 3 4"], depth: float) -> None:
        self.poses, count = poses, len(poses)
        moves, turns = (poses[:, :, column].diff(dim=0).norm(dim=-1) for column in (3, 2))
        steps = torch.maximum(moves / (SETTINGS.furthest * depth), turns / SETTINGS.widest_turn)
        cost = F.pad(steps.cumsum(0), (1, 0))
        within = (cost[:, None] - cost).abs() <= 1
        photos = torch.arange(count)
        reaches = torch.minimum(
            *((within & side).sum(-1) for side in (photos < photos[:, None], photos > photos[:, None]))
        )
        self.middle = int((reaches - (photos - count / 2).abs() / count).argmax())  # The steadiest stretch.
        self.reach = max(float(reaches[self.middle]), 1.0)

    def at(self, times: Float[Tensor, " frame"]) -> Float[Tensor, "frame 3 4"]:
        indices = self.middle + self.reach * (2 * math.pi * times).sin()
        offsets = (indices[:, None] - torch.arange(len(self.poses))) / SETTINGS.smoothing
        weights = (-0.5 * offsets.square()).softmax(-1)
        right, _, back, position = (weights @ self.poses.flatten(1)).view(-1, 3, 4).unbind(-1)
        back = F.normalize(back, dim=-1)
        up = F.normalize(torch.linalg.cross(back, right), dim=-1)
        return torch.stack([torch.linalg.cross(up, back), up, back, position], -1)
