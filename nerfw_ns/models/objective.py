"""What the fast model is trained to do. docs/method.md gives the reason for each term."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from nerfstudio.configs.base_config import PrintableConfig
from torch import Tensor

from nerfw_ns.kernels.course import Course
from nerfw_ns.models.losses import clipped_miss, depth_loss, distortion_loss, matte_loss, uncertainty_terms

HUBER_DELTA = 0.2
SKY_TOLERANCE = 0.09
"""A pixel this close to the sky's colour needs no surface to explain it."""
DOUBT_RANGE = (0.2, 0.7)
"""Over this range of transient opacity, a pixel that the static render misses goes from trusted to ignored."""
DOUBT_RAMP = 0.15
"""Doubt sets in over this share of the run: at first the static render misses everything."""


@dataclass
class Objective(PrintableConfig):
    """Weights of the loss's terms, beside a static colour error of weight 1."""

    uncertainty: float = 0.2
    """NeRF-W's likelihood of the joint render. It trains the transient colour and β."""
    clutter: float = 1.5
    """Probability density of an occluder's colour. Higher finds fainter occluders, and mistakes more for them."""
    depth: float = 0.02
    """Pull of rays through sparse points towards those points."""
    distortion: float = 0.002
    """Pull of each ray's weight together."""
    clearing: float = 6e-4
    """Penalty on density where the sky alone would explain the pixel."""
    open_ground: float = 0.04
    """Penalty on density before the landmark where no sparse point says that anything stands."""
    haze: float = 4e-3
    """Penalty on faint density, which would otherwise learn clouds."""
    look: float = 1e-4
    """Penalty on the squared length of appearance codes."""

    def terms(
        self, outputs: dict[str, Any], batch: dict[str, Tensor], transient_weight: float, progress: Tensor, sky: bool
    ) -> dict[str, Tensor]:
        miss, trust = clipped_miss(outputs["rgb"], batch["image"]), batch["counts"]
        terms: dict[str, Tensor] = {}
        if "beta" in outputs:
            terms, doubt = self._transient_terms(outputs, batch, miss.detach(), transient_weight)
            trust = trust * (1 - (progress / DOUBT_RAMP).clamp(max=0.99) * doubt)
        error = F.huber_loss(miss, torch.zeros_like(miss), reduction="none", delta=HUBER_DELTA)
        terms["static_colour"] = 2 * (trust * error).mean()
        if outputs["look"].requires_grad:
            terms["look"] = self.look * outputs["look"].square().sum(-1).mean()
        if "proposal_loss" in outputs:
            terms["proposal"] = outputs["proposal_loss"]
        return terms | self._geometry_terms(outputs, batch, sky)

    def _transient_terms(
        self, outputs: dict[str, Any], batch: dict[str, Tensor], miss: Float[Tensor, "ray 3"], transient_weight: float
    ) -> tuple[dict[str, Tensor], Float[Tensor, "ray 1"]]:
        """None of them reaches the static field, which learns of occluders only through the doubt returned."""
        counts, (low, high) = batch["counts"], DOUBT_RANGE
        matte, occluded = matte_loss(miss, outputs["transient_depth"], outputs["noise"], self.clutter)
        colour, log_beta = uncertainty_terms(outputs["rgb_full"], batch["image"], outputs["beta"])
        terms = {
            "matte": (counts * matte).mean(),
            "transient_colour": self.uncertainty * (counts * colour).mean(),
            "log_beta": self.uncertainty * (counts * log_beta).mean(),
            "transient_density": transient_weight * outputs["transient_depth"].mean(),
        }
        return terms, occluded * ((outputs["transient_alpha"] - low) / (high - low)).clamp(0, 1)

    def _geometry_terms(self, outputs: dict[str, Any], batch: dict[str, Tensor], sky: bool) -> dict[str, Tensor]:
        edges, weights, grounded = outputs["edges"], outputs["weights"], outputs["grounded"]
        counts, opacity = batch["counts"][:, 0], weights.sum(-1)
        like_sky = torch.exp((outputs["sky"] - batch["image"]).square().mean(-1) / -(SKY_TOLERANCE**2))
        needless = like_sky * counts * ~grounded
        terms = {
            "distortion": self.distortion * distortion_loss(edges, weights).mean(),
            # On optical depth, not opacity, whose slope vanishes once a wall has formed.
            "clearing": -self.clearing * (needless * (1.01 - opacity).log()).mean(),
        }
        if "in_the_open" in outputs:
            terms["open_ground"] = self.open_ground * (weights * outputs["in_the_open"]).sum(-1).mean()
        if sky:
            terms["haze"] = self.haze * opacity.clamp(max=0.4).mean()
        if sparse := len(batch["distance"]):
            target = Course(*(part[:sparse] for part in outputs["course"])).fraction(batch["distance"])
            pull = depth_loss(edges[:sparse], weights[:sparse], target, grounded[:sparse])
            terms["depth"] = self.depth * (pull * counts[:sparse]).mean()
        return terms
