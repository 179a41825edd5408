"""What lies behind every surface: a sky in the look's colours, or the white of a synthetic scene."""

from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from nerfw_ns.fields.linear import times
from nerfw_ns.fields.parts import Background, Batch, Step, Terms
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.scene import Scene
from nerfw_ns.settings import Weight

SKY_TOLERANCE = 0.09
"""A pixel this close to the sky's colour needs no surface to explain it."""


@dataclass
class _BackgroundWeights:
    clearing: Weight = 2e-3
    """Penalty on density where the background alone would explain the pixel."""
    haze: Weight = 4e-3
    """Penalty on faint density, which would otherwise learn clouds."""
    solid: Weight = 5e-3
    """Penalty on rays that hit nothing where there can be no sky."""


class SkyShader(Background):
    """(direction, look) to colour: a quadratic in the direction and a glow along the horizon, linear in the look.

    It is this stiff on purpose: what one half of a photo says must hold in the other.
    """

    TERMS = 11
    BRIGHTEST = 1.2
    """Above white, so that a burnt-out sky does not saturate the sigmoid."""

    def __init__(self, code: int, loss: _BackgroundWeights | None = None) -> None:
        super().__init__()
        self.loss = loss or _BackgroundWeights()
        self.from_look = nn.Linear(code, 3 * self.TERMS)
        nn.init.normal_(self.from_look.weight, std=0.02)
        nn.init.zeros_(self.from_look.bias)

    @classmethod
    def build(cls, config: Any, scene: Scene) -> Background:
        return _White(config.loss) if scene.bounded else cls(config.appearance_size, config.loss)

    def forward(self, directions: Float[Tensor, "ray 3"], look: Tensor) -> Float[Tensor, "ray 3"]:
        return _smooth_sky(self.from_look(look), directions, self.BRIGHTEST)

    def terms(self, step: Step, batch: Batch) -> Terms:
        haze = self.loss.haze * step.hits.weights.sum(-1).clamp(max=0.4).mean()
        return {"clearing": self.loss.clearing * _needless_density(step, batch), "haze": haze}


class _White(Background):
    def __init__(self, loss: _BackgroundWeights) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, directions: Tensor, look: Tensor) -> Tensor:
        return torch.ones_like(directions)

    def terms(self, step: Step, batch: Batch) -> Terms:
        return {"clearing": self.loss.clearing * _needless_density(step, batch)}


@fused
def _smooth_sky(factors: Float[Tensor, "#ray factor"], directions: Tensor, brightest: float) -> Float[Tensor, "ray 3"]:
    x, y, z = directions.unbind(-1)
    glow = torch.exp(-8 * z.abs())
    terms = torch.stack([torch.ones_like(x), x, y, 2 * z, x * x, y * y, 2 * z * z, x * y, x * z, y * z, glow], -1)
    return brightest * torch.sigmoid(2 * times(factors.float(), terms))


@fused
def _needless_density(step: Step, batch: Batch) -> Float[Tensor, ""]:
    """Optical depth where the photo has the background's colour. Opacity's slope vanishes once a wall has formed."""
    alike = torch.exp((step.background - batch.image).square().mean(-1) / -(SKY_TOLERANCE**2))
    return -(alike * batch.counts[:, 0] * ~step.rays.grounded * (1.01 - step.hits.weights.sum(-1)).log()).mean()
