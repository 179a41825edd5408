"""Occluders as one thin layer in front of each training photo, told from fine detail by the pixels around them."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nerfw_ns.fields.losses import clipped_miss
from nerfw_ns.fields.parts import Batch, Occluders, Sight, Step, Terms, TransientLayer
from nerfw_ns.fields.photo_grid import read_grids
from nerfw_ns.fields.transient import ATLAS_GAIN, CLOUD_NOISE, COARSE_RESOLUTION, NOISE_RANGE, _judge
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.scene import Scene

_STRICTNESS = 3.0
"""A miss counts in full once a third of it lies outside the colours that the photo has around the pixel."""
_CROWD_SHARES = (0.006, 0.018)
"""Over this share of pixels in which occluders are found, a place goes from empty to crowded."""


class PhotoLayers(Occluders):
    """Every photo has grids of its own, so none can crowd out another's."""

    RATES: ClassVar = {"layers": 0.03}

    def __init__(self, config: Any, scene: Scene) -> None:
        super().__init__()
        self.config, self.has_sky, photos = config, not scene.bounded, len(scene.train_names)
        # With very many photos few rays meet each, so their grids are coarser, down to a limit.
        code, finest = config.transient_size, config.transient_resolution
        even_share = int((2**config.transient_log2_entries / photos) ** 0.5)
        fine, colours = (min(finest, max(2, finest // fewer, even_share * 4 // fewer)) for fewer in (2, 4))
        self.codes = nn.Embedding(photos, code)
        nn.init.normal_(self.codes.weight, std=0.01)
        self.coarse = nn.Parameter(torch.zeros(1, photos, COARSE_RESOLUTION, COARSE_RESOLUTION))
        self.fine = nn.Parameter(torch.zeros(1, photos, fine, fine))
        self.colours = nn.Parameter(torch.zeros(3, photos, colours, colours))
        self.layer = nn.Sequential(nn.Linear(code + 2, 16), nn.ReLU(True), nn.Linear(16, 5))
        self.noise = nn.Sequential(nn.Linear(config.hidden_size + 1 + code, 16), nn.ReLU(True), nn.Linear(16, 1))

    def groups(self) -> dict[str, list[nn.Parameter]]:
        networks = [*self.layer.parameters(), *self.noise.parameters()]
        return {
            "codes": [*self.codes.parameters()],
            "layers": [self.coarse, self.fine, self.colours],
            "networks": networks,
        }

    def see(self, sight: Sight, backend: TorchBackend) -> TransientLayer:
        codes = self.codes.weight.index_select(0, sight.photos)
        layer = self.layer[0](torch.cat([codes, sight.pixels[:, :2]], -1))
        noise = self.noise[0](torch.cat([sight.features * sight.opacity, sight.opacity, codes], -1))
        heads = tuple((network[-1].weight, network[-1].bias) for network in (self.layer, self.noise))
        grids = (self.coarse, self.fine, self.colours)
        return _layer(sight, (layer, noise), self.has_sky, heads=heads, grids=grids)

    def judge(self, step: Step, batch: Batch) -> tuple[Terms, Tensor]:
        """A render that is only blurred, or a pixel off, has colours that the photo has close by.

        Such a miss is no miss at all in a place without crowds. Where there are crowds it says a little, because the
        rim of an occluder and a small distant figure look the same.
        """
        return _judge_misses(self.config.loss, self.config.transient_weight, step, batch, _covered(step, batch))


@fused
def _layer(sight: Sight, hidden: tuple, has_sky: bool, *, heads: tuple, grids: tuple) -> TransientLayer:
    """`hidden` and `heads` are the two networks' first results, and the weights and biases of their last layers."""
    layer, noise = (
        (first.float().relu()[:, None] * weight).sum(-1) + bias
        for first, (weight, bias) in zip(hidden, heads, strict=True)
    )
    coarse, fine, colours = (read_grids(grid, sight.photos, sight.pixels[:, :2]) for grid in grids)
    density, rgb, beta = layer.split([1, 3, 1], -1)
    density, rgb = density + ATLAS_GAIN * (coarse + fine), rgb + 2 * ATLAS_GAIN * colours
    noise = NOISE_RANGE[0] + (NOISE_RANGE[1] - NOISE_RANGE[0]) * noise.sigmoid()
    noise = noise + has_sky * CLOUD_NOISE * (1 - sight.opacity)
    return TransientLayer(F.softplus(density - 3), rgb.sigmoid(), F.softplus(beta - 2), noise)


@fused
def _covered(step: Step, batch: Batch) -> Tensor:
    assert step.occlusion is not None
    return (batch.counts * (step.occlusion.transient_alpha > 0.5)).mean()


def _crowded(covered: Tensor) -> Tensor:
    """From 0 in an empty place to 1 in a crowded one."""
    few, many = _CROWD_SHARES
    return ((covered - few) / (many - few)).clamp(0, 1)


@fused
def _judge_misses(loss: Any, density_weight: float, step: Step, batch: Batch, covered: Tensor) -> tuple[Terms, Tensor]:
    rgb = step.rgb.detach()
    miss = clipped_miss(rgb, batch.image)
    beyond = _STRICTNESS * (rgb - rgb.clamp(batch.darkest, batch.brightest)).abs()
    telling = (beyond.sum(-1, True) / (miss.abs().sum(-1, True) + 1e-4)).clamp(0.2, 1)
    miss = torch.lerp(miss.clamp(-beyond, beyond), miss, _crowded(covered))
    return _judge(loss, density_weight, step, batch, miss, telling)
