"""Tools for pretrained features of image patches: matching them between photos, and a small classifier."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

FITTING_STEPS, FITTING_BATCH, FITTING_RATE = 150, 1024, 1e-2


class Patches(NamedTuple):
    """Those of one photo, with the rays through them."""

    features: Float[Tensor, "row column feature"]
    origin: Float[Tensor, " 3"]
    directions: Float[Tensor, "row column 3"]


def epipolar_similarity(
    patches: Patches, other: Patches, distance: float, depths: int, ray_tolerance: float, mutual_share: float
) -> Float[Tensor, "row column"]:
    """The cosine between each patch and the most similar one of another photo that lies on its ray, at any depth.

    `distance` is the typical one to the place. `occluders.LabelRule` explains the other numbers.
    """
    distances = distance / torch.linspace(0.01, 8, depths, device=other.origin.device)[:, None, None]
    towards = F.normalize(patches.origin + patches.directions.flatten(0, 1) * distances - other.origin, dim=-1)
    width = other.directions[len(other.directions) // 2].diff(dim=0).norm(dim=-1).max()
    on_ray = (towards @ other.directions.flatten(0, 1).T).amax(0) > (ray_tolerance * width).cos()
    here, there = patches.features.flatten(0, 1), other.features.flatten(0, 1)
    mean = torch.cat([here, there]).mean(0)
    similarity = F.normalize(here - mean, dim=-1) @ F.normalize(there - mean, dim=-1).T
    best, matched = (similarity * on_ray).max(1)
    return (best * (best > mutual_share * similarity.amax(0)[matched])).view(patches.features.shape[:2])


class PatchClassifier(nn.Sequential):
    """From a patch's unit feature vector to a probability. Only `fit` trains it."""

    def __init__(self, width: int) -> None:
        super().__init__(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 1))
        self.requires_grad_(False)

    def forward(self, features: Float[Tensor, "*patch feature"]) -> Float[Tensor, "*patch"]:
        return (super().forward(features.shape[-1] ** 0.5 * features.float())[..., 0] - 2).sigmoid()

    def fit(
        self,
        features: Float[Tensor, "patch feature"],
        labels: Float[Tensor, " patch"],
        weights: Float[Tensor, " patch"],
    ) -> None:
        """Many labels are wrong, so a second round discounts those that the first contradicts."""
        self._descend(features, labels, weights)
        answers = self(features)
        self._descend(features, labels, weights * torch.where(labels < 0.5, (1 - answers) ** 2, answers.sqrt()))

    @torch.enable_grad()
    def _descend(self, features: Tensor, labels: Tensor, weights: Tensor) -> None:
        adam = torch.optim.AdamW(self.requires_grad_(True).parameters(), weight_decay=1.0)
        for step in range(FITTING_STEPS):
            adam.param_groups[0]["lr"] = FITTING_RATE * (1 - step / FITTING_STEPS)
            some = torch.randint(len(features), (FITTING_BATCH,), device=features.device)
            F.binary_cross_entropy(self(features[some]), labels[some], weights[some]).backward()
            adam.step()
            adam.zero_grad()
        self.requires_grad_(False)
