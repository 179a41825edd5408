"""Making up what no photo saw: its colours from around it, and its texture from the photo's own (`quilting.py`).

Where a crowd stands in nearly every photo, the field has fog. Behind it, the ground goes on towards the horizon, and
what is seen above the fog comes down to meet it.
"""

from dataclasses import dataclass

import numpy as np

from nerfw_ns.plates.filters import (
    Mask,
    Picture,
    Plane,
    blur,
    dilate,
    grey,
    pixel_uv,
    size_of,
    smoothed,
    spread,
    weighted_blur,
)
from nerfw_ns.plates.quilting import UPRIGHT, quilt
from nerfw_ns.plates.records import Ground, TargetView
from nerfw_ns.rendering.views import SOLID


@dataclass(frozen=True)
class ContinuingSettings:
    """Lengths are in pixels."""

    fog_look: int = 8
    fog_gap: float = 1.15
    """Fog is no wall's foot: what the field shows this far above it is so many times as far off."""
    fog_reach: float = 0.5
    """Behind it, the ground goes on until its inverse depth is this share of that at the fog's foot."""
    haze: float = 8
    """A colour of the backdrop counts by exp(−haze × its brightness), because the sky shines through it."""
    colour_reach: float = 4
    grain: int = 12
    """Colours are carried in from this far around, and so many times as far along the grain of their surface."""
    wall_share: float = 0.5
    fog_share: float = 0.1
    """The render's part in the colours of an upright surface, and in those of fog."""
    feather: float = 2.5
    """The standard deviation of the soft edge towards what other photos gave."""
    texture: float = 3
    """Off open ground a copy's shapes would be false, so it gives only what a Gaussian of this size removes."""
    strongest: float = 2.5
    """And no more than so many times what is usual there."""
    distant: float = 0.5
    """The strength of ground that is copied out of perspective."""


SETTINGS = ContinuingSettings()


def find_fog(unconfirmed: Mask, depth: Plane) -> Mask:
    """The part of these pixels that hangs in the open, and what lies just below it."""
    fog, rows = smoothed(unconfirmed, 6, 3), np.arange(len(depth))[:, None, None]
    last = np.maximum.accumulate(np.where(fog, 0, rows))
    above = np.take_along_axis(np.where(depth > 0, depth, np.inf), (last - SETTINGS.fog_look).clip(0), 0)
    fog &= above > SETTINGS.fog_gap * depth
    return smoothed(rows - np.maximum.accumulate(np.where(fog, rows, -SETTINGS.fog_look)) < SETTINGS.fog_look, 4, 3)


def continue_into(
    rgb: Picture, view: TargetView, ground: Ground, holes: Mask, unseen: Mask, fog: Mask, spare: Mask
) -> tuple[Picture, Picture]:
    """The picture with its `unseen` surfaces made up, and where each pixel is from. They hold the render at first."""
    unmoved, solid = pixel_uv(size_of(rgb)), view.opacity > SOLID
    unseen = unseen & solid
    nearness, known = ground.nearness, solid & ~dilate(unseen, 2)
    if not unseen.any() or not known.any():
        return rgb, unmoved
    foot = weighted_blur(nearness, fog & ground.where, 30)
    level = ground.where | fog & (nearness > SETTINGS.fog_reach * foot) & (foot > 0)
    backdrop = solid & ~level & (fog | (view.depth > SETTINGS.fog_gap * weighted_blur(view.depth, fog, 20)))

    behind = weighted_blur(rgb, known * backdrop * np.exp(-SETTINGS.haze * grey(rgb)), 2 * SETTINGS.colour_reach)
    around = spread(rgb, known, SETTINGS.colour_reach, level, SETTINGS.grain)
    around += blur(fog & ~level, 1) * (behind - around) * (known & backdrop).any()
    open_ground = blur(ground.where & ~fog, 3)
    rendered = (1 - open_ground) * np.where(fog, np.float32(SETTINGS.fog_share), np.float32(SETTINGS.wall_share))
    guide = rgb + unseen * (1 - rendered) * (around - rgb)

    quilted, origins = quilt(guide, unseen & level, level, spare & level, ground.line)
    # Close to the horizon no move along the ground may find a copy. Nearer texture then stands in, but faintly.
    distant = unseen & level & (origins == unmoved).all(-1, keepdims=True)
    for left, kind in ((distant, level), (unseen & ~level & fog, backdrop), (unseen & ~level & ~fog, solid & ~level)):
        quilted, copied = quilt(quilted, left, kind, spare & kind, UPRIGHT)
        origins = np.where(left, copied, origins)
    open_ground *= 1 - (2 * blur(distant, 3)).clip(0, 1)
    plain = guide + _tamed(quilted - guide, unseen, level) * (1 - distant * np.float32(1 - SETTINGS.distant))
    inside = unseen * (2.2 * blur(unseen | ~holes, SETTINGS.feather) - 1).clip(0, 1)
    return rgb + inside * (plain + open_ground * (quilted - plain) - rgb), origins


def _tamed(copies: Picture, unseen: Mask, level: Mask) -> Picture:
    texture = copies - spread(copies, unseen, SETTINGS.texture, level, grain=1)
    usual = SETTINGS.strongest * spread(grey(abs(texture)), unseen, 20, level, grain=1) + 1e-3
    return texture * usual / np.hypot(usual, grey(abs(texture)))
