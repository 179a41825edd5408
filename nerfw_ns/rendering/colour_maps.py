"""Carrying a change of light from a small picture to a large one, as a guided filter does (He et al. 2010)."""

import cv2
import torch
from jaxtyping import Float
from torch import Tensor

Planes = Float[Tensor, "channel height width"]
BLACK = 0.04
"""Added to both sides of a ratio of colours, because that of two dark ones is noise."""
MOST_GAIN = 2.5
"""Detail grows by no more than this. The rest of a brighter light is added, so grain stays small."""
EDGE = 0.05
"""Colours that differ by more than this within a few pixels may be lit differently, as a roof and the sky are."""


def blurred(planes: Float[Tensor, "*channel height width"], sigma: float) -> Float[Tensor, "*channel height width"]:
    result = torch.empty(planes.shape)
    for plane, to in zip(planes.reshape(-1, *planes.shape[-2:]), result.view(-1, *planes.shape[-2:]), strict=True):
        cv2.GaussianBlur(plane.contiguous().numpy(), (0, 0), sigma, to.numpy())
    return result


def colour_slopes(before: Planes, after: Planes, gains: Planes) -> Float[Tensor, "channel 3 height width"]:
    """Around each pixel, how the channels of `after` follow the three of `before`, by least squares.

    Where `before` is plain, the data say nothing, and channel c follows channel c % 3 alone, by its gain.
    """
    old, new = blurred(before, 1), blurred(after, 1)
    prior = EDGE**2 * torch.eye(3)[:, :, None, None]
    spread = blurred(before[:, None] * before, 1) - old[:, None] * old + prior
    together = blurred(after[:, None] * before, 1) - new[:, None] * old
    together += gains[:, None] * prior[torch.arange(len(after)) % 3]
    left, right = spread.roll(-1, 0), spread.roll(-2, 0)
    cofactors = left.roll(-1, 1) * right.roll(-2, 1) - left.roll(-2, 1) * right.roll(-1, 1)
    inverse = cofactors / (spread[0] * cofactors[0]).sum(0)
    return sum(together[:, channel, None] * inverse[channel] for channel in range(3))  # type: ignore[return-value]
