"""What lies behind a photo's occluders: what source views saw there, and otherwise the photo's own texture."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nerfw_ns.plates.filters import Mask, Picture, Plane, blur, dilate, grey, pixel_uv, size_of, spread, weighted_blur
from nerfw_ns.plates.quilting import UPRIGHT, quilt
from nerfw_ns.plates.records import Ground, SourceView, TargetView
from nerfw_ns.rendering.views import SOLID


@dataclass(frozen=True)
class FillSettings:
    """Lengths are in pixels, and colours run from 0 to 1."""

    margin: int = 2
    """How far an occluder may reach beyond where it was found in a source view."""
    crowd: tuple[float, float] = (0.2, 0.5)
    """A source view loses its say as its chance of showing an occluder rises from the first to the second."""
    lasting: float = 0.6
    """What looks like a passer-by in this share of the source views, but is in no transient layer, is a statue."""
    most_stretch: float = 3
    most_ground_stretch: float = 1.7
    """It has none where it is stretched more than this. On the ground, that is in pixels of the full-size photo."""
    fine_blur: float = 2
    """The standard deviation that parts detail from colour."""
    tolerance: float = 0.1
    """A source view whose colour is this far from the consensus may show an occluder of its own, and counts half."""
    fit_reach: float = 8
    """A source view is weighted by how well it fits the photo and the consensus within about this distance."""
    least_error: float = 1e-4
    """A smaller squared error earns it no more weight."""
    peak: float = 2
    """The weights of detail are those of colour to this power, because an average of details is a blur."""
    unseen: float = 0.2
    """A surface of which no source view is this clear is unseen."""
    contrast_reach: float = 8
    """The fill's detail gets the strength that the photo's has within about this distance."""
    contrast_range: tuple[float, float] = (0.5, 1.6)
    """The factors by which it may be scaled for that."""
    blotches: tuple[float, float] = (5, 20)
    """Shading on the ground is the difference of two Gaussians with these standard deviations."""
    shared: float = 0.8
    """The fill's is kept in full if the photo has this share of it around the holes."""
    seam_reach: float = 2
    """The fill's colour is corrected by its error within about this distance around a hole."""
    seam_outlier: float = 0.08
    """An error of this size may be a part of the occluder, and counts a quarter in that correction."""


SETTINGS = FillSettings()


class Filling(NamedTuple):
    rgb: Picture
    shares: list[Plane]
    """How much of its detail each source view gave."""
    unseen: Mask
    """Surfaces that no source view sees clearly."""
    origins: Picture
    """Where in the photo itself each of those pixels is from, as `sample` takes it."""


def fill(target: TargetView, sources: list[SourceView], holes: Mask, ground: Ground, spare: Mask, zoom: float) -> Filling:
    """The render and the source views must be in the photo's light.

    Texture is copied only from the `spare` pixels. `zoom` is the photo's full size over this one.
    """
    around, solid = ~holes, target.opacity > SOLID
    limit = np.where(ground.where, SETTINGS.most_ground_stretch / zoom, SETTINGS.most_stretch).astype(np.float32)
    standing = sum(one.visible * one.movable * (one.transient < SETTINGS.crowd[0]) for one in sources)
    lasting = dilate(standing > SETTINGS.lasting * sum((one.visible for one in sources), 0 * limit), 3 * SETTINGS.margin)
    usable = [_usable(source, limit, lasting) * target.opacity for source in sources]  # Clouds do not last.
    colours = [blur(source.rgb, SETTINGS.fine_blur) for source in sources]
    misfits = [
        weighted_blur(grey((source.rgb - target.rgb) ** 2), around * (its + 1e-3), SETTINGS.fit_reach)
        for source, its in zip(sources, usable, strict=True)
    ]
    consensus = render = blur(target.render, SETTINGS.fine_blur)
    for _ in range(2):
        weights, best = [], np.zeros_like(target.opacity)
        for source, its, colour, misfit in zip(sources, usable, colours, misfits, strict=True):
            deviation = blur(dilate(grey(abs(colour - consensus)), SETTINGS.margin), SETTINGS.margin)
            clear = its / (1 + np.square(np.square(deviation / SETTINGS.tolerance)))
            error = misfit + blur(deviation**2, SETTINGS.fit_reach) + SETTINGS.least_error
            weights.append(clear / np.square(1e3 * error * np.maximum(source.stretch, 1)))
            best = np.maximum(best, clear)
        seen = (best / SETTINGS.unseen).clip(0, 1)
        blend = render + seen * sum(share * (one - render) for share, one in zip(_shares(weights), colours, strict=True))
        consensus = (blend + render) / 2
    weights = [share**SETTINGS.peak for share in _shares(weights)]
    unseen = holes & dilate(dilate(dilate(best < SETTINGS.unseen, 3), -5), 2)
    shares = [share * seen for share in _shares(weights)]
    blend = render + sum(share * (one - render) for share, one in zip(shares, colours, strict=True))
    detail = sum((share * (one.rgb - colour) for share, one, colour in zip(shares, sources, colours, strict=True)), 0 * blend)
    rgb = blend + _match_contrast(detail, target.rgb, around, seen, ground.where)
    rgb = _without_blotches(rgb, target.rgb, around, ground.where)
    rgb = np.where(holes, _match_colour(rgb, target.rgb, around, ground.where), target.rgb)
    rgb, origins = _continued(rgb, unseen, spare, solid, ground)
    return Filling(rgb, [share * ~unseen for share in shares], unseen, origins)


def _continued(rgb: Picture, unseen: Mask, spare: Mask, solid: Mask, ground: Ground) -> tuple[Picture, Picture]:
    """As `quilt`. Close to the horizon no move along the ground may find a copy, and any move will then do."""
    rgb = np.where(unseen & solid, spread(rgb, ~unseen & solid, 2 * SETTINGS.fine_blur, ground.where), rgb)
    origins = unmoved = pixel_uv(size_of(rgb))
    for kind, line in ((ground.where, ground.line), (ground.where, UPRIGHT), (~ground.where, UPRIGHT)):
        if (left := unseen & solid & kind & (origins == unmoved).all(-1, keepdims=True)).any():
            rgb, copied = quilt(rgb, left, spare & solid & kind, line)
            origins = np.where(left, copied, origins)
    return rgb, origins


def _without_blotches(rgb: Picture, photo: Picture, around: Mask, ground: Mask) -> Picture:
    """Other days' shadows and puddles do not belong on this ground. Its shading is kept as far as the photo shares it."""
    if not (bare := around & ground).any():
        return rgb
    fine, coarse = SETTINGS.blotches
    ours, theirs = (
        (weighted_blur(picture, bare, fine) - weighted_blur(picture, bare, coarse))[bare[..., 0]] for picture in (photo, rgb)
    )
    shared = np.clip((ours * theirs).sum() / ((theirs * theirs).sum() + 1e-9) / SETTINGS.shared, 0, 1)
    blotches = weighted_blur(rgb, ground, fine) - rgb[ground[..., 0]].mean(0)
    return rgb - np.float32(1 - shared) * blur(ground, 1.5) * blotches


def _usable(source: SourceView, most_stretch: Plane, lasting: Mask) -> Plane:
    least, most = SETTINGS.crowd
    usable = ((most - np.maximum(source.transient, source.movable * ~lasting)) / (most - least)).clip(0, 1) * (source.visible & (source.stretch < most_stretch))
    return blur(dilate(usable, -SETTINGS.margin), SETTINGS.margin) ** 2 * (usable > 0)


def _shares(weights: list[Plane]) -> list[Plane]:
    total = sum(weights) + np.float32(1e-20)
    return [weight / total for weight in weights]


def _match_contrast(detail: Picture, photo: Picture, around: Mask, seen: Plane, ground: Mask) -> Picture:
    """The detail with the strength that the photo's has close by."""
    strengths = np.dstack([grey(abs(photo - blur(photo, SETTINGS.fine_blur))), grey(abs(detail))])
    nearby = spread(strengths, dilate(around, -SETTINGS.margin) * (seen + 0.01), SETTINGS.contrast_reach, ground)
    wanted, present = np.dsplit(nearby + 1e-3, 2)
    return detail * (wanted / present).clip(*SETTINGS.contrast_range)


def _match_colour(rgb: Picture, photo: Picture, around: Mask, ground: Mask) -> Picture:
    """Carry the error around each hole into it, so that no seam shows."""
    error = photo - rgb
    weights = around / (1 + grey(error**2) / SETTINGS.seam_outlier**2) ** 2
    return rgb + spread(error, weights, SETTINGS.seam_reach, ground)
