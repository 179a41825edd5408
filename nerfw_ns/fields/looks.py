"""The training photos' appearance codes, and what they say about looks in general."""

import numpy as np
import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn

from nerfw_ns.fields.parts import Likeness
from nerfw_ns.scene import Scene

FAIR_BLUENESS, FAIR_SKY, FAIR_SUBJECT = 0.25, 0.6, 0.5
"""Of a photo in fair weather: blue less red in its upper half, that half's brightness, and the lower half's."""


class Looks(nn.Module):
    """With appearance switched off every look is zero, and stays so."""

    pleasant: Tensor

    def __init__(self, scene: Scene, size: int, enabled: bool) -> None:
        super().__init__()
        self.enabled = enabled
        self.codes = nn.Parameter(torch.zeros(len(scene.train_names), size), requires_grad=enabled)
        self.register_buffer("pleasant", _pleasant_photos(scene), persistent=False)

    def forward(self, photos: Int64[Tensor, " ray"]) -> Float[Tensor, "ray code"]:
        return self.codes.index_select(0, photos)

    def of(self, photo: int) -> Float[Tensor, " code"]:
        return self.codes[photo].detach().clone()

    @torch.no_grad()
    def likeness(self, looks: Float[Tensor, "#ray code"]) -> Likeness:
        exact = "donot_use_mm_for_euclid_dist"
        distance, photos = torch.cdist(looks, self.codes, compute_mode=exact).min(-1)
        others = torch.cdist(self.codes[photos], self.codes, compute_mode=exact).scatter(1, photos[:, None], torch.inf)
        return Likeness(photos, (1 - 2 * distance / (others.amin(-1) + 1e-6)).clamp(min=0)[:, None] * self.enabled)

    def default(self) -> Float[Tensor, " code"]:
        """The look of a view that asks for none: fair weather, where the photos have any."""
        return self.codes.detach()[self.pleasant].mean(0)

    def principal_axes(self) -> tuple[Float[Tensor, " code"], Float[Tensor, "axis code"]]:
        """The mean look, and the directions in which looks vary: widest first, one standard deviation long."""
        codes = self.codes.detach().float().cpu()
        mean = codes.mean(0)
        _, spread, axes = torch.linalg.svd(codes - mean, full_matrices=False)
        axes = axes * axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()
        return mean.to(self.codes.device), (axes * spread[:, None] / len(codes) ** 0.5).to(self.codes.device)


def _pleasant_photos(scene: Scene) -> Int64[Tensor, " photo"]:
    """The tenth of the photos that best show a blue sky over a well lit subject."""
    if scene.protocol == "first-look" or scene.bounded:
        return torch.tensor([0])
    scores = []
    for photo in range(len(scene.thumbnails)):
        top, bottom = (half.mean((0, 1)) / 255 for half in np.array_split(scene.thumbnail(photo), 2))
        badly_lit = abs(top.mean() - FAIR_SKY) + abs(bottom.mean() - FAIR_SUBJECT)
        scores.append(min(top[2] - top[0], FAIR_BLUENESS) - badly_lit)
    return torch.tensor(scores).topk(max(1, len(scores) // 10)).indices
