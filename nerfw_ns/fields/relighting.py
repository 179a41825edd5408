"""How much of a look's light reaches the field.

Where all photos have one light, the field would come to use a look as the photo's name. It then shifts each photo's
texture by a few pixels, in place of finding the geometry, and a new view in that look is out of register. Light shows
in a blurred picture and such shifts do not. So the share has a price, and only wide rays say whether it is worth that.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from nerfw_ns.kernels.fusion import fused

WIDE = 4.0
"""In pixels."""
LEAST_STEPS, STEPS_A_PHOTO = 150, 0.5
"""The share stays whole for so long, as looks cannot show their worth before they are learnt."""

Lights = tuple[Float[Tensor, "#ray light"], Float[Tensor, "#ray light"]]
"""A look's whole light, and what the field gets of it."""


class LightShare(nn.Module):
    def __init__(self, photos: int, size: int, price: float, enabled: bool) -> None:
        """The first `size` numbers of a look are its light."""
        super().__init__()
        self.size, self.price = size, float(price)
        self.first_step = max(LEAST_STEPS, STEPS_A_PHOTO * photos)
        self.value = nn.Parameter(torch.ones(1), requires_grad=enabled)

    def learns(self, step: int) -> bool:
        return step >= self.first_step

    def forward(self, look: Float[Tensor, "#ray code"]) -> Lights:
        light = look[:, : self.size]
        return light, light * self.value.detach().clamp(max=1)

    def in_training(
        self, noisy: Tensor, look: Tensor, spreads: Float[Tensor, " ray"], of_pixels: Float[Tensor, " ray"], step: int
    ) -> tuple[Lights, Float[Tensor, ""]]:
        """Also the term of the loss. The field gets all of the noise, so that it cannot make up for a small share."""
        given = (noisy, look.detach(), spreads, of_pixels, self.size, float(self.learns(step)), self.price)
        light, shared, term = _shared(*given, value=self.value)
        return (light, shared), term


@fused
def _shared(
    noisy: Tensor, look: Tensor, spreads: Tensor, of_pixels: Tensor, size: int, learns: float, price: float,
    *, value: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    wide, share = learns * (spreads > WIDE * of_pixels).float()[:, None], value.clamp(max=1)
    share, light = share.detach() + wide * (share - share.detach()), noisy[:, :size]
    noise = light.detach() - look[:, :size]
    return light, noise + share * (light - noise), price * (wide * value.abs()).mean()
