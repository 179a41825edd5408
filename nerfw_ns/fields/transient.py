"""The transient field: one thin layer in front of each training photo's camera.

One photo cannot tell how far away a passer-by stands, so the layer spends nothing on depth. It reads where the
pixel lies in its photo, which is what places an occluder.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64
from torch import Tensor, nn

from nerfw_ns.fields.hash_grid import HashGrid
from nerfw_ns.kernels.reference import TorchBackend


class TransientLayer(NamedTuple):
    optical_depth: Float[Tensor, "ray 1"]
    """σ'δ"""
    rgb: Float[Tensor, "ray 3"]
    beta: Float[Tensor, "ray 1"]
    noise: Float[Tensor, "ray 1"]
    """How far the static render is expected to miss where nothing is in the way."""


class TransientField(nn.Module):
    def __init__(self, photos: int, code: int, features: int, resolution: int, log2_entries: int) -> None:
        super().__init__()
        self.codes = nn.Embedding(photos, code)
        nn.init.normal_(self.codes.weight, std=0.01)
        # Photos are tiles of one square atlas, so the table need not grow with their number.
        self.tiles = math.ceil(math.sqrt(photos))
        self.atlas = HashGrid(3, 4, 8 * self.tiles, resolution * self.tiles, log2_entries)
        self.occluder = nn.Sequential(nn.Linear(12 + code + 2, 32), nn.ReLU(True), nn.Linear(32, 5))
        self.noise = nn.Sequential(nn.Linear(features + code, 16), nn.ReLU(True), nn.Linear(16, 1))

    def forward(
        self,
        photos: Int64[Tensor, " ray"],
        pixels: Float[Tensor, "ray 2"],
        features: Float[Tensor, "ray feature"],
        backend: TorchBackend,
    ) -> TransientLayer:
        tile = torch.stack([photos % self.tiles, photos // self.tiles], -1)
        positions = F.pad((tile + 0.06 + 0.88 * pixels) / self.tiles, (0, 1))
        codes = self.codes(photos)
        image = self.atlas(positions, backend).flatten(1)
        density, rgb, beta = self.occluder(torch.cat([image, codes, pixels], -1)).float().split([1, 3, 1], -1)
        noise = self.noise(torch.cat([features, codes], -1)).float()
        return TransientLayer(F.softplus(density - 3), rgb.sigmoid(), F.softplus(beta - 2), noise.sigmoid())
