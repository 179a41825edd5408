"""Corrections to the training photos' poses."""

from collections.abc import Hashable
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64
from torch import Tensor, nn

from nerfw_ns.fields.parts import Poses
from nerfw_ns.scene import Scene

_FIRST_STEP = 150
"""Until there is a scene to align with, the poses stay."""
_INTERVAL = 4
"""The gradient of the samples' positions costs about as much as the rest of a step."""


class RigidPoses(Poses):
    """A small shift and a small turn of each camera, in scene space."""

    RATES: ClassVar = {"poses": 5e-4}

    def __init__(self, config: Any, scene: Scene) -> None:
        super().__init__()
        self.changes = nn.Parameter(torch.zeros(len(scene.train_names), 6))

    def groups(self) -> dict[str, list[nn.Parameter]]:
        return {"poses": [self.changes]}

    def phase(self, step: int) -> Hashable:
        return step >= _FIRST_STEP and step % _INTERVAL == 1

    def corrections(self, photos: Int64[Tensor, " #ray"], step: int | None) -> Float[Tensor, "#ray 6"]:
        learning = step is not None and self.phase(step)
        changes = self.changes if learning else self.changes.detach()
        # What all cameras do alike would only move the scene away from its sparse points and held-out photos.
        return (changes - changes.mean(0)).index_select(0, photos)

    def forward(self, origins: Tensor, directions: Tensor, corrections: Tensor) -> tuple[Tensor, Tensor]:
        shift, turn = corrections.expand(len(origins), -1).split(3, -1)
        return origins + 0.5 * shift, F.normalize(directions + torch.linalg.cross(turn, directions), dim=-1)
