"""The transient field: one thin layer in front of each training photo's camera.

One photo cannot tell how far away a passer-by stands, so the layer spends nothing on depth. It reads where the
pixel lies in its photo, which is what places an occluder.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64
from torch import Tensor, nn

from nerfw_ns.fields.hash_grid import HashGrid
from nerfw_ns.fields.losses import clipped_miss, matte_loss, uncertainty_terms
from nerfw_ns.fields.parts import Batch, Occluders, Sight, Step, Terms, TransientLayer
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.scene import Scene
from nerfw_ns.settings import SIZE, Range, Weight

COARSE_RESOLUTION = 14
NOISE_RANGE = (0.012, 0.035)
"""Without the upper limit, a place that is crowded in every photo would just be called noisy."""
ATLAS_GAIN = 2.5
"""A cell is met by few rays in a whole run, so it must learn faster than the scene's grid does."""
CLOUD_NOISE = 0.04
"""The smooth sky is expected to miss by this much more than a surface, so that clouds are not taken for occluders."""
DOUBT_RANGE = (0.2, 0.7)
"""Over this range of transient opacity, a pixel that the static render misses goes from trusted to ignored."""
DOUBT_RAMP = 0.15
"""Doubt sets in over this share of the run: at first the static render misses everything."""


@dataclass
class _TransientSettings:
    transient_resolution: Annotated[int, Range(2, 4096), SIZE] = 64
    """Cells across a photo in the transient field's finest level."""
    transient_log2_entries: Annotated[int, Range(5, 26), SIZE] = 19
    """Cells of the transient field that all photos share out, before each falls back on its least."""


@dataclass
class _TransientWeights:
    matte: Weight = 1.0
    """Likelihood of the static render's miss, as the place's or an occluder's. It trains the transient density."""
    uncertainty: Weight = 0.2
    """NeRF-W's likelihood of the joint render. It trains the transient colour and β."""
    clutter: Annotated[float, Range(1e-3, 1e3)] = 1.5
    """Probability density of an occluder's colour. Higher finds fainter occluders, and mistakes more for them."""


class TransientField(Occluders):
    config: Any
    has_sky: bool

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

    @classmethod
    def build(cls, config: Any, scene: Scene) -> Occluders:
        sizes = (config.hidden_size + 1, config.transient_resolution, config.transient_log2_entries)
        part = cls(len(scene.train_names), config.transient_size, *sizes)
        part.config, part.has_sky = config, not scene.bounded
        return part

    def groups(self) -> dict[str, list[nn.Parameter]]:
        networks = [*self.layer.parameters(), *self.noise.parameters()]
        return {
            "codes": [*self.codes.parameters()],
            "grids": [self.coarse.table, self.fine.table],
            "networks": networks,
        }

    def see(self, sight: Sight, backend: TorchBackend) -> TransientLayer:
        seen = torch.cat([sight.features * sight.opacity, sight.opacity], -1)
        layer = self(sight.photos, sight.pixels[:, :2], seen, backend)
        return layer._replace(noise=layer.noise + CLOUD_NOISE * (1 - sight.opacity)) if self.has_sky else layer

    def judge(self, step: Step, batch: Batch) -> tuple[Terms, Tensor]:
        return _judge(self.config.loss, self.config.transient_weight, step, batch)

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


@fused
def _judge(
    loss: _TransientWeights,
    density_weight: float,
    step: Step,
    batch: Batch,
    miss: Tensor | None = None,
    telling: Tensor | None = None,
) -> tuple[Terms, Tensor]:
    """No term reaches the static field, which learns of occluders only through the trust that is returned.

    `telling` [ray, 1] is how much each pixel's miss may speak for an occluder, from 0 to 1.
    """
    layer, counts, (low, high) = step.occlusion, batch.counts, DOUBT_RANGE
    assert layer is not None
    miss = clipped_miss(step.rgb.detach(), batch.image) if miss is None else miss
    matte, occluded = matte_loss(miss, layer.transient_depth, layer.noise, loss.clutter)
    if telling is not None:
        matte = matte * (1 - occluded * (1 - telling))
    colour, log_beta = uncertainty_terms(layer.rgb_full, batch.image, layer.beta)
    terms = {
        "matte": loss.matte * (counts * matte).mean(),
        "transient_colour": loss.uncertainty * (counts * colour).mean(),
        "log_beta": loss.uncertainty * (counts * log_beta).mean(),
        "transient_density": density_weight * layer.transient_depth.mean(),
    }
    doubt = occluded * ((layer.transient_alpha - low) / (high - low)).clamp(0, 1)
    return terms, 1 - (step.progress / DOUBT_RAMP).clamp(max=0.99) * doubt
