"""Occluders: what only one photo saw, such as passers-by.

Each training photo has one thin transient layer in front of it: one photo cannot place an occluder in depth, but it can
in the picture. The layer's opacity is the estimate of `estimate.py`: it starts at the prior, and is fitted to the
evidence. Its colour and β are trained as in the paper.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from nerfw_ns.fields.estimate import EstimateSettings, layer_odds, occluded
from nerfw_ns.fields.losses import uncertainty_terms
from nerfw_ns.fields.parts import Batch, Occluders, Sight, Step, Terms, TransientLayer
from nerfw_ns.fields.photo_grid import read_grids
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.scene import Scene
from nerfw_ns.settings import SIZE, Range, Weight

COARSE_CELLS = 14
"""Across each photo, in the layer's coarse grid."""
DENSITY_GAIN, COLOUR_GAIN = 2.5, 5.0
"""On the layer's grids. A cell is met by few rays in a whole run, so it must learn faster than the scene's."""


@dataclass
class OccluderSettings:
    transient_resolution: Annotated[int, Range(2, 4096), SIZE] = 64
    """Cells across a photo in the transient field's finest level."""
    transient_log2_entries: Annotated[int, Range(5, 26), SIZE] = 19
    """Cells of the transient field that all photos share out, before each falls back on its least."""


@dataclass
class OccluderWeights:
    matte: Weight = 1.0
    """Likelihood of the static render's miss, as the place's or an occluder's. It trains the transient density."""
    uncertainty: Weight = 0.2
    """NeRF-W's likelihood of the joint render. It trains the transient colour and β."""
    clutter: Annotated[float, Range(1e-3, 1e3)] = 1.5
    """Probability density of an occluder's colour. Higher finds fainter occluders, and mistakes more for them."""


class TransientField(Occluders):
    """Every photo has grids of its own, so none can crowd out another's."""

    RATES: ClassVar = {"layers": 0.03}
    USES_PICTURES: ClassVar = True
    """Whether the model looks at whole photos: to recognise what they show, and to outline occluders in renders."""

    def __init__(self, config: Any, scene: Scene) -> None:
        super().__init__()
        self.config, self.scene, photos = config, scene, len(scene.train_names)
        # With very many photos few rays meet each, so their grids are coarser, down to a limit.
        code, finest = config.transient_size, config.transient_resolution
        even_share = int((2**config.transient_log2_entries / photos) ** 0.5)
        fine, colours = (min(finest, max(2, finest // fewer, even_share * 4 // fewer)) for fewer in (2, 4))
        self.codes = nn.Embedding(photos, code)
        nn.init.normal_(self.codes.weight, std=0.01)
        self.coarse = nn.Parameter(torch.zeros(1, photos, COARSE_CELLS, COARSE_CELLS))
        self.fine = nn.Parameter(torch.zeros(1, photos, fine, fine))
        self.colours = nn.Parameter(torch.zeros(3, photos, colours, colours))
        self.layer = nn.Sequential(nn.Linear(code + 2, 16), nn.ReLU(True), nn.Linear(16, 5))
        self.noise = nn.Sequential(nn.Linear(config.hidden_size + 1 + code, 16), nn.ReLU(True), nn.Linear(16, 1))

    def groups(self) -> dict[str, list[nn.Parameter]]:
        return {
            "codes": [*self.codes.parameters()],
            "layers": [self.coarse, self.fine, self.colours],
            "networks": [*self.layer.parameters(), *self.noise.parameters()],
        }

    def see(self, sight: Sight, backend: TorchBackend) -> TransientLayer:
        codes = self.codes.weight.index_select(0, sight.photos)
        layer = self.layer[0](torch.cat([codes, sight.pixels[:, :2]], -1))
        noise = self.noise[0](torch.cat([sight.features * sight.opacity, sight.opacity, codes], -1))
        heads = tuple((network[-1].weight, network[-1].bias) for network in (self.layer, self.noise))
        grids = (self.coarse, self.fine, self.colours)
        return _layer(self.config, sight, (layer, noise), not self.scene.bounded, heads=heads, grids=grids)

    def judge(self, step: Step, batch: Batch) -> tuple[Terms, Tensor]:
        return _judge(self.config, self.config.loss, step, batch)

    def portray(self, sight: Sight, layer: TransientLayer, rgb: Float[Tensor, "ray 3"]) -> TransientLayer:
        """The grids say only roughly where occluders are. The photo's thumbnail gives them outlines and colours."""
        if not self.USES_PICTURES:
            return layer
        even_odds, most_log_odds = 4, 2  # A miss of so many times the noise says nothing, and none says more than this.
        photo = torch.from_numpy(self.scene.thumbnail(int(sight.photos[0]))).to(rgb).permute(2, 0, 1)[None] / 255
        places = sight.pixels[:, :2]
        colour = F.grid_sample(photo, 2 * places[None, None] - 1, padding_mode="border", align_corners=False)[0, :, 0].T
        prior = -torch.expm1(-layer.optical_depth).clamp(-0.99, -1e-4)
        miss = (colour - rgb.clamp(0, 1)).norm(dim=-1, keepdim=True) / layer.noise
        log_odds = prior.logit() + (miss - even_odds).clamp(-most_log_odds, most_log_odds)
        return layer._replace(optical_depth=F.softplus(log_odds), rgb=colour)


class PhotoLayers(TransientField):
    """The transient layers alone, with no pretrained model."""

    USES_PICTURES: ClassVar = False


@fused
def _layer(
    settings: EstimateSettings, sight: Sight, hidden: tuple, has_sky: bool, *, heads: tuple, grids: tuple
) -> TransientLayer:
    """`hidden` and `heads` are the two networks' first results, and the weights and biases of their last layers."""
    layer, noise = (
        (first.float().relu()[:, None] * weight).sum(-1) + bias
        for first, (weight, bias) in zip(hidden, heads, strict=True)
    )
    coarse, fine, colours = (read_grids(grid, sight.photos, sight.pixels[:, :2]) for grid in grids)
    density, rgb, beta = layer.split([1, 3, 1], -1)
    density, rgb = density + DENSITY_GAIN * (coarse + fine), rgb + COLOUR_GAIN * colours
    noise = settings.occluder_min_noise + settings.occluder_noise_span * noise.sigmoid()
    if has_sky:
        noise = noise + settings.occluder_sky_noise * (1 - sight.opacity)
    return TransientLayer(F.softplus(density + layer_odds(sight.prior)), rgb.sigmoid(), F.softplus(beta - 2), noise)


@fused
def _judge(settings: Any, loss: OccluderWeights, step: Step, batch: Batch) -> tuple[Terms, Float[Tensor, "ray 1"]]:
    """The layer's terms, and the trust in each pixel.

    The trust takes the place of the paper's 1/β², because β also rises on fine detail, which would never be learnt.
    """
    layer, counts = step.occlusion, batch.counts
    assert layer is not None
    matte, occluder = occluded(settings, step, batch, loss.clutter)
    colour, log_beta = uncertainty_terms(layer.rgb_full, batch.image, layer.beta)
    terms = {
        "matte": loss.matte * (counts * matte).mean(),
        "transient_colour": loss.uncertainty * (counts * colour).mean(),
        "log_beta": loss.uncertainty * (counts * log_beta).mean(),
        "transient_density": settings.transient_weight * layer.transient_depth.mean(),
    }
    return terms, 1 - occluder
