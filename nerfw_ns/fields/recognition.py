"""Occluders that are also known by what they look like, so that they are found where the field has taken them in."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from nerfw_ns.fields.occluders import PhotoLayers
from nerfw_ns.fields.parts import Batch, Sight, Step, Terms, TransientLayer
from nerfw_ns.fields.photo_grid import read_grids
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.pretrained.dino import WIDTH
from nerfw_ns.scene import Scene

_CELLS = 40
_SUSPICION = (0.2, 0.65)
"""Over this range of the recogniser's answer, a pixel goes from trusted to almost ignored."""
_LEAST_TRUST = 0.02
"""So that something real which looks like an occluder in every photo is still learnt."""
_FITTING_STEPS, _FITTING_BATCH = 150, 1024


class _Recogniser(nn.Sequential):
    """From a patch's pretrained features to the probability that it shows one of this place's occluders."""

    def __init__(self) -> None:
        super().__init__(nn.Linear(WIDTH, 32), nn.ReLU(), nn.Linear(32, 1))
        self.requires_grad_(False)

    def forward(self, features: Float[Tensor, "*patch 384"]) -> Float[Tensor, "*patch"]:
        return (super().forward(WIDTH**0.5 * features.float())[..., 0] - 2).sigmoid()

    def fit(
        self, features: Float[Tensor, "patch 384"], covered: Float[Tensor, " patch"], sure: Float[Tensor, " patch"]
    ) -> None:
        """`covered` is the share of each patch in which an occluder was found, and `sure` how far to believe the rest.

        Many occluders were not found, so a second round discounts the labels that the first contradicts.
        """
        weights = torch.maximum(4 * covered, sure)
        for _ in range(2):
            self._descend(features, covered, weights)
            answers = self(features)
            weights = weights * torch.where(covered < 0.5, (1 - answers) ** 2, answers.sqrt())

    @torch.enable_grad()
    def _descend(self, features: Tensor, labels: Tensor, weights: Tensor) -> None:
        adam = torch.optim.AdamW(self.requires_grad_(True).parameters(), weight_decay=1.0)
        for step in range(_FITTING_STEPS):
            adam.param_groups[0]["lr"] = 1e-2 * (1 - step / _FITTING_STEPS)
            some = torch.randint(len(features), (_FITTING_BATCH,), device=features.device)
            F.binary_cross_entropy(self(features[some]), labels[some], weights[some]).backward()
            adam.step()
            adam.zero_grad()
        self.requires_grad_(False)


class RecognisedLayers(PhotoLayers):
    """`PhotoLayers`, which it equals until `engine/recognising.py` has taught its recogniser."""

    taught: Tensor
    suspicion: Float[Tensor, "1 photo row column"]
    """The recogniser's answers for the training photos."""

    def __init__(self, config: Any, scene: Scene) -> None:
        super().__init__(config, scene)
        self.recogniser, self._scene = _Recogniser(), scene
        self.register_buffer("taught", torch.tensor(False))
        self.register_buffer("suspicion", torch.zeros(1, len(scene.train_names), _CELLS, _CELLS))

    def suspect(self, photo: int, features: Float[Tensor, "row column 384"]) -> None:
        answers = self.recogniser(features)[None, None]
        self.suspicion[0, photo] = F.interpolate(answers, (_CELLS, _CELLS), mode="bilinear")[0, 0]

    def judge(self, step: Step, batch: Batch) -> tuple[Terms, Tensor]:
        terms, trust = super().judge(step, batch)
        return terms, _lessened(trust, step, suspicion=self.suspicion)

    def portray(self, sight: Sight, layer: TransientLayer, rgb: Float[Tensor, "ray 3"]) -> TransientLayer:
        """The grids say only roughly where occluders are. The photo's thumbnail gives them outlines and colours."""
        photo = torch.from_numpy(self._scene.thumbnail(int(sight.photos[0]))).to(rgb).permute(2, 0, 1)[None] / 255
        places = sight.pixels[:, :2]
        colour = F.grid_sample(photo, 2 * places[None, None] - 1, padding_mode="border", align_corners=False)[0, :, 0].T
        found, suspected = -torch.expm1(-layer.optical_depth), read_grids(self.suspicion, sight.photos, places)
        prior = torch.maximum(found, suspected**2).clamp(1e-4, 0.99)
        miss = (colour - rgb.clamp(0, 1)).norm(dim=-1, keepdim=True) / layer.noise
        return layer._replace(optical_depth=F.softplus(prior.logit() + (miss - 4).clamp(-2, 2)), rgb=colour)


@fused
def _lessened(trust: Float[Tensor, "ray 1"], step: Step, *, suspicion: Tensor) -> Float[Tensor, "ray 1"]:
    suspected, (low, high) = read_grids(suspicion, step.photos, step.pixels[:, :2]), _SUSPICION
    return trust * (math.log(_LEAST_TRUST) * ((suspected - low) / (high - low)).clamp(0, 1)).exp()
