"""What the fast model is trained to do. docs/method.md gives the reason for each term."""

from dataclasses import dataclass
from typing import Any

from nerfstudio.configs.base_config import PrintableConfig
from torch import Tensor

from nerfw_ns.fields.background import _BackgroundWeights
from nerfw_ns.fields.ground import _GroundWeights
from nerfw_ns.fields.losses import clipped_miss
from nerfw_ns.fields.parts import Batch, Occluders, Part, Step, Terms
from nerfw_ns.fields.static import _FieldWeights
from nerfw_ns.fields.transient import _TransientWeights
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.models._first_release import WeightsInOrder, terms_of_named
from nerfw_ns.settings import Weight

HUBER_DELTA = 0.2


@dataclass
class _PhotoWeights:
    static_colour: Weight = 1.0
    """Huber error of the static render, on the pixels that the occluders let it trust."""
    look: Weight = 1e-4
    """Penalty on the squared length of appearance codes."""


@dataclass
class Objective(
    _PhotoWeights, _BackgroundWeights, _GroundWeights, _FieldWeights, _TransientWeights, WeightsInOrder, PrintableConfig
):
    """Weights of the loss's terms. Each part declares its own."""

    def of_step(self, step: Step, batch: Batch, parts: list[Part]) -> Terms:
        terms: Terms = {}
        trust = batch.counts
        for part in parts:
            if isinstance(part, Occluders):
                judged, trusted = part.judge(step, batch)
                terms, trust = terms | judged, trust * trusted
            terms |= part.terms(step, batch)
        return terms | self.photo_terms(step, batch, trust)

    def photo_terms(self, step: Step, batch: Batch, trust: Tensor) -> Terms:
        return _photo_terms(self, step.rgb, batch.image, trust, step.look if step.look.requires_grad else None)

    def terms(
        self, outputs: dict[str, Any], batch: dict[str, Tensor], transient_weight: float, progress: Tensor, sky: bool
    ) -> Terms:
        """`of_step`, for a model's training outputs or for tensors under the names that the first release gave them."""
        if "step" in outputs:
            return self.of_step(outputs["step"], Batch.of(batch), outputs["parts"])
        return terms_of_named(self, outputs, Batch.of(batch), transient_weight, progress, sky)


@fused
def _photo_terms(loss: _PhotoWeights, rgb: Tensor, image: Tensor, trust: Tensor, look: Tensor | None) -> Terms:
    miss = clipped_miss(rgb, image).abs()
    near = miss.clamp(max=HUBER_DELTA)
    terms = {"static_colour": loss.static_colour * (trust * near * (2 * miss - near)).mean()}
    return terms if look is None else terms | {"look": loss.look * look.square().sum(-1).mean()}
