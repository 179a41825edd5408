"""What the fast model is trained to do: match the photos, end its rays rightly, and meet each part's own terms."""

from collections.abc import Callable
from dataclasses import dataclass

from nerfstudio.configs.base_config import PrintableConfig
from torch import Tensor

from nerfw_ns.fields.ending import EndingWeights
from nerfw_ns.fields.losses import clipped_miss
from nerfw_ns.fields.occluders import OccluderWeights
from nerfw_ns.fields.parts import Batch, Occluders, Part, Step, Terms
from nerfw_ns.fields.static import FieldWeights
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.settings import Weight

HUBER_DELTA = 0.1
"""A miss counts by its square below this, and by its size above."""


@dataclass
class Objective(EndingWeights, FieldWeights, OccluderWeights, PrintableConfig):
    """Weights of the loss's terms. Each part declares its own."""

    static_colour: Weight = 1.5
    """Huber error of the static render, on the pixels that the occluders let it trust."""
    look: Weight = 1e-4
    """Penalty on the squared length of appearance codes."""
    relighting: Weight = 1e-4
    """Price of the share of a look's light that reaches the field. At 0 even photos in one light keep theirs."""

    def terms(
        self, step: Step, batch: Batch, parts: list[Part], ending: Callable[[Step, Batch, Tensor], Tensor]
    ) -> Terms:
        terms: Terms = {}
        trust = batch.counts
        for part in parts:
            if isinstance(part, Occluders):
                judged, trusted = part.judge(step, batch)
                terms, trust = terms | judged, trust * trusted
            terms |= part.terms(step, batch)
        terms["ending"] = ending(step, batch, trust)
        return terms | _photo_terms(self, step.rgb, batch.image, trust, step.look if step.look.requires_grad else None)


@fused
def _photo_terms(loss: Objective, rgb: Tensor, image: Tensor, trust: Tensor, look: Tensor | None) -> Terms:
    miss = clipped_miss(rgb, image).abs()
    near = miss.clamp(max=HUBER_DELTA)
    terms = {"static_colour": loss.static_colour * (trust * near * (2 * miss - near)).mean()}
    return terms if look is None else terms | {"look": loss.look * look.square().sum(-1).mean()}
