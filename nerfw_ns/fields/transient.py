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

COARSE_RESOLUTION = 14
NOISE_RANGE = (0.012, 0.035)
"""Without the upper limit, a place that is crowded in every photo would just be called noisy."""
ATLAS_GAIN = 2.5
"""A cell is met by few rays in a whole run, so it must learn faster than the scene's grid does."""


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
        coarse, fine = COARSE_RESOLUTION * self.tiles, resolution * self.tiles
        self.coarse = HashGrid(1, 4, coarse, coarse, log2_entries - 2)
        self.fine = HashGrid(1, 4, fine, fine, log2_entries)
        self.layer = nn.Sequential(nn.Linear(code + 2, 16), nn.ReLU(True), nn.Linear(16, 5))
        self.noise = nn.Sequential(nn.Linear(features + code, 16), nn.ReLU(True), nn.Linear(16, 1))

    def forward(
        self,
        photos: Int64[Tensor, " ray"],
        pixels: Float[Tensor, "ray 2"],
        features: Float[Tensor, "ray feature"],
        backend: TorchBackend,
    ) -> TransientLayer:
        tile = torch.stack([photos % self.tiles, photos // self.tiles], -1)
        places = (tile + 0.04 + 0.92 * pixels) / self.tiles
        # An atlas is a plane through a grid's corners, so that a cell uses four entries and not eight.
        coarse, fine = (
            atlas(F.pad(places, (0, 1), value=0.5 / atlas.layout.scales[0]), backend)[:, 0]
            for atlas in (self.coarse, self.fine)
        )
        codes = self.codes(photos)
        detail = F.pad(ATLAS_GAIN * (coarse + fine), (0, 1))
        density, rgb, beta = (self.layer(torch.cat([codes, pixels], -1)).float() + detail).split([1, 3, 1], -1)
        noise = self.noise(torch.cat([features, codes], -1)).float()
        noise = NOISE_RANGE[0] + (NOISE_RANGE[1] - NOISE_RANGE[0]) * noise.sigmoid()
        return TransientLayer(F.softplus(density - 3), rgb.sigmoid(), F.softplus(beta - 2), noise)
