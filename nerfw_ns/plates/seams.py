"""Giving a filling the sharpness and the light that the photo has around its holes, so that no seam shows."""

from dataclasses import dataclass

import numpy as np

from nerfw_ns.plates.filters import Mask, Picture, Plane, blur, correlation, dilate, grey, spread, weighted_blur


@dataclass(frozen=True)
class SeamSettings:
    """Lengths are in pixels, and colours run from 0 to 1."""

    fine_blur: float = 2
    """The standard deviation that parts detail from colour."""
    contrast_reach: float = 8
    """The filling's detail gets the strength that the photo's has within about this distance."""
    contrast_range: tuple[float, float] = (0.5, 1.6)
    """The factors by which it may be scaled for that."""
    patch: float = 2
    strongest: float = 1.3
    """Within about that distance, unconfirmed paving is at most so many times as strong as the photo's."""
    least_kept: float = 0.6
    """A kerb that is weakened by a smaller factor looks blurred."""
    blotches: tuple[float, float] = (5, 20)
    """Shading on the ground is the difference of two Gaussians with these standard deviations."""
    shared: float = 0.8
    """The filling's is kept in full if the photo has this share of it around the holes."""
    reach: float = 2
    """The filling's colour is corrected by its error within about this distance around a hole."""
    outlier: float = 0.08
    """An error of this size may be a part of the occluder, and counts a quarter in that correction."""
    stripe_rows: int = 8
    stripe_length: int = 200
    """What the error has in common in about so many rows above a hole fades over this length in it."""


SETTINGS = SeamSettings()


def match_contrast(rgb: Picture, photo: Picture, holes: Mask, seen: Plane, ground: Mask) -> Picture:
    """Only the detail of what was `seen` is changed."""
    detail, own = (picture - blur(picture, SETTINGS.fine_blur) for picture in (rgb, photo))
    strengths, counts = np.dstack([grey(abs(own)), grey(abs(detail))]), ~dilate(holes, 2) * (seen + 0.01)
    wanted, present = np.dsplit(spread(strengths, counts, SETTINGS.contrast_reach, ground) + 1e-3, 2)
    return rgb + detail * seen * ((wanted / present).clip(*SETTINGS.contrast_range) - 1)


def match_texture(rgb: Picture, copies: Picture, render: Picture, holes: Mask, ground: Mask, spare: Mask) -> Picture:
    """Paving that is as strong in the holes as the `spare` paving beside them, so that it is no patchwork.

    What it lacks is taken from `copies` of the photo's own. Stronger marks stay if the render has them.
    """
    if not (bare := spare & ground).any():
        return rgb
    open_ground = dilate(ground, -3)
    detail, own = (picture - weighted_blur(picture, open_ground, SETTINGS.fine_blur) for picture in (rgb, copies))
    wanted = spread(grey(abs(detail)), bare, SETTINGS.contrast_reach, ground, grain=8) + 1e-4
    present, offered = (spread(grey(abs(one)), open_ground, SETTINGS.patch, ground) + 1e-4 for one in (detail, own))
    kept = np.maximum(SETTINGS.strongest * wanted / present, 2 * correlation(rgb, render) - 0.4).clip(
        SETTINGS.least_kept, 1
    )
    added = (np.sqrt((wanted**2 - present**2).clip(0)) / offered).clip(0, 1)
    return rgb + holes * blur(open_ground, 2) * open_ground * ((kept - 1) * detail + added * own)


def match_colour(rgb: Picture, photo: Picture, holes: Mask, ground: Mask, solid: Mask) -> Picture:
    """The photo with the filling in its holes. The error around each is carried into it."""
    error = photo - rgb
    rgb = rgb + spread(error, ~holes / np.square(1 + grey(error**2) / SETTINGS.outlier**2), SETTINGS.reach, ground)
    return np.where(holes, rgb + _stripes(photo - rgb, holes, solid & ~ground), photo)


def shared_shading(rgb: Picture, photo: Picture, holes: Mask, ground: Mask) -> float:
    """From 0 to 1: how much of the filling's shading of the ground the photo has too, around the holes."""
    if not (bare := ground & ~holes).any():
        return 1
    fine, coarse = SETTINGS.blotches
    ours, theirs = (
        (weighted_blur(one, bare, fine) - weighted_blur(one, bare, coarse))[bare[..., 0]] for one in (photo, rgb)
    )
    return float(np.clip((ours * theirs).sum() / ((theirs * theirs).sum() + 1e-9) / SETTINGS.shared, 0, 1))


def without_blotches(rgb: Picture, holes: Mask, ground: Mask, kept: float) -> Picture:
    """Other days' shadows and puddles give way to the shading that the photo's ground has around the holes."""
    sigma = SETTINGS.blotches[0] / 2
    own, present = (spread(rgb, where, sigma, ground) for where in (~holes, np.ones_like(holes)))
    # The shade at the foot of a wall is there on every day.
    away = (2 * blur(ground, SETTINGS.blotches[0]) - 1).clip(0, 1)
    return rgb + (1 - kept) * away * holes * (own - present)


def _stripes(error: Picture, holes: Mask, upright: Mask) -> Picture:
    """The error that runs down into the holes, as the sunlit flutes of a column do."""
    stripes, (mean, power) = np.zeros_like(error), np.zeros((2, *error.shape[1:]), np.float32)
    for row, (here, hole, lasts) in enumerate(zip(error, holes, upright, strict=True)):
        rate = ~hole / np.float32(SETTINGS.stripe_rows)
        mean, power = lasts * (mean + rate * (here - mean)), lasts * (power + rate * (here**2 - power))
        stripes[row] = mean * grey(mean**2) / (grey(power) + 1e-5)
        mean *= 1 - hole / np.float32(SETTINGS.stripe_length)
    return stripes
