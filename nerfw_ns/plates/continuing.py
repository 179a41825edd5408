"""Making up what no photo saw: its colours from around it, and its texture from the photo's own (`quilting.py`)."""

from dataclasses import dataclass

import numpy as np

from nerfw_ns.plates.filters import Mask, Picture, blur, dilate, grey, pixel_uv, size_of, spread, weighted_blur
from nerfw_ns.plates.quilting import UPRIGHT, quilt
from nerfw_ns.plates.records import Ground


@dataclass(frozen=True)
class ContinuingSettings:
    """Lengths are in pixels."""

    fog_reach: float = 0.5
    """Behind fog, the ground goes on until its inverse depth is this share of that at the fog's foot."""
    colour_reach: float = 4
    grain: int = 12
    """Colours are carried in from this far around, and so many times as far along the grain of their surface."""
    render_shares: tuple[float, float] = (0.5, 0.15)
    """The render's part in the colours of an upright surface, and in those of fog."""
    feather: float = 2.5
    """The standard deviation of the soft edge towards what other photos gave."""
    texture: float = 3
    """Off open ground a copy's shapes would be false, so it gives only what a Gaussian of this size removes."""
    distant: float = 0.5
    """The strength of ground that is copied out of perspective."""
    strongest: float = 2.5
    """And no more than so many times what is usual there."""


SETTINGS = ContinuingSettings()


def continue_into(
    rgb: Picture, unseen: Mask, fog: Mask, holes: Mask, spare: Mask, solid: Mask, ground: Ground
) -> tuple[Picture, Picture]:
    """The picture with its `unseen` pixels made up, and where each is from. They hold the render at first."""
    unmoved = pixel_uv(size_of(rgb))
    if not unseen.any():
        return rgb, unmoved
    open_ground, nearness = blur(ground.where & ~fog, 3), ground.nearness
    foot = weighted_blur(nearness, fog & ground.where, 30)
    level = ground.where | fog & (nearness > SETTINGS.fog_reach * foot) & (foot > 0)
    around = spread(rgb, ~dilate(unseen, 2) & solid, SETTINGS.colour_reach, level, SETTINGS.grain)
    share = 1 - (1 - open_ground) * np.where(fog, *SETTINGS.render_shares[::-1]).astype(np.float32)
    guide = rgb + unseen * share * (around - rgb)
    quilted, origins = quilt(guide, unseen & level, level, spare & level, ground.line)
    # Close to the horizon no move along the ground may find a copy. Nearer texture then stands in, but faintly.
    distant = unseen & level & (origins == unmoved).all(-1, keepdims=True)
    for left, kind in ((distant, level), (unseen & ~level, solid & ~level)):
        quilted, copied = quilt(quilted, left, kind, spare & kind, UPRIGHT)
        origins = np.where(left, copied, origins)
    open_ground *= 1 - (2 * blur(distant, 3)).clip(0, 1)
    texture = quilted - guide
    texture -= spread(texture, unseen, SETTINGS.texture, level, grain=1)
    texture *= 1 - distant * np.float32(1 - SETTINGS.distant)
    usual = SETTINGS.strongest * spread(grey(abs(texture)), unseen, 20, level, grain=1) + 1e-3
    plain = guide + texture * usual / np.hypot(usual, grey(abs(texture)))
    inside = unseen * (2.2 * blur(unseen | ~holes, SETTINGS.feather) - 1).clip(0, 1)
    return rgb + inside * (plain + open_ground * (quilted - plain) - rgb), origins
