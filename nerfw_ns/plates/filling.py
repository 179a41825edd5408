"""What lies behind a photo's occluders: what source views saw there, and otherwise the photo's own texture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nerfw_ns.plates.continuing import continue_into, find_fog
from nerfw_ns.plates.filters import (
    Mask,
    Picture,
    Plane,
    blur,
    correlation,
    dilate,
    grey,
    region_means,
    regions_of,
    smoothed,
    spread,
    weighted_blur,
)
from nerfw_ns.plates.quilting import quilt
from nerfw_ns.plates.records import Ground, SourceView, TargetView
from nerfw_ns.plates.seams import match_colour, match_contrast, match_texture, shared_shading, without_blotches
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
    guilty: tuple[float, ...] = (0.05, 0)
    """A source view that gave this share of a person loses its say there. If the next blend has one too, all do."""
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
    peak: float = 4
    """Its weight falls with this power of that error, because an average of many views is a blur."""
    level_reach: float = 4
    """The source views' differences in colour are evened out over this distance."""
    unseen: float = 0.2
    """A surface of which no source view is this clear is unseen."""
    crowded: float = 0.6
    confirmed: float = 0.45
    """So is one that is crowded in that share of them, unless their detail has this correlation with the render's."""


SETTINGS = FillSettings()


class Filling(NamedTuple):
    rgb: Picture
    shares: list[Plane]
    """How much of it each source view gave."""
    unseen: Mask
    """What no source view sees clearly."""
    origins: Picture
    """Where in the photo itself each pixel is from, as `sample` takes it."""


def fill(
    target: TargetView,
    sources: list[SourceView],
    holes: Mask,
    ground: Ground,
    spare: Mask,
    zoom: float,
    find_people: Callable[[Picture], Mask],
) -> Filling:
    """The render and the source views must be in the photo's light.

    Texture is copied only from the `spare` pixels. `zoom` is the photo's full size over this one. The
    source views' own crowds are known only roughly, so `find_people` is shown a first blend of them.
    """
    crowds, crowded, lasting = _crowds(sources, holes)
    limit = np.where(ground.where, SETTINGS.most_ground_stretch / zoom, SETTINGS.most_stretch).astype(np.float32)
    # The sky is never taken from another photo, because clouds do not last.
    usable = [_usable(source, crowd, limit) * target.opacity for source, crowd in zip(sources, crowds, strict=True)]
    render, target = target.render, _with_plain_ground(target, sources, usable, holes, ground.where)
    pictures, (shares, seen) = [source.rgb for source in sources], _shares(target, sources, usable, holes)
    rgb = _blend(target.render, pictures, shares)
    for guilty in SETTINGS.guilty:
        if not (people := dilate(find_people(np.where(holes, rgb, target.rgb)) & ~lasting, SETTINGS.margin)).any():
            break
        regions = regions_of(people)
        for its, share in zip(usable, shares, strict=True):
            its *= 1 - (2 * blur(people & (region_means(regions, share) >= guilty)[regions], SETTINGS.margin)).clip(
                0, 1
            )
        shares, seen = _shares(target, sources, usable, holes)
        rgb = _blend(target.render, pictures, shares)

    unconfirmed = (correlation(rgb, target.render) < SETTINGS.confirmed) | (seen < 1)
    fog = holes & find_fog(unconfirmed & (blur(crowded, 3) > SETTINGS.crowded) & holes & ~ground.where, target.depth)
    unseen = fog | holes & smoothed(seen < 1, 3, 2)
    shading, kept, solid = (
        shared_shading(rgb, target.rgb, holes, ground.where),
        1 - blur(unseen, 1),
        target.opacity > SOLID,
    )

    # The level by which the blend differs from the render must not step where one source view takes over from another.
    stepped = np.zeros_like(rgb)
    for picture, its, share in zip(pictures, usable, shares, strict=True):
        stepped += share * weighted_blur(picture - target.render, its, SETTINGS.level_reach)
    level = spread(stepped, (seen == 1) & ~unseen | ~solid, SETTINGS.level_reach, ground.where, grain=2)
    rgb = target.render + solid * level + kept * (rgb - stepped - target.render)

    rgb = match_contrast(rgb, target.rgb, holes, seen * kept, ground.where)
    rgb = match_colour(rgb, target.rgb, holes, ground.where, solid)
    rgb, origins = continue_into(rgb, target, ground, holes, unseen, fog, spare)
    copies, _ = quilt(rgb, holes & ground.where & ~unseen, ground.where, spare & ground.where, ground.line)
    rgb = match_texture(rgb, copies, render, holes, ground.where, spare)
    rgb = without_blotches(rgb, holes, ground.where, shading)
    return Filling(rgb, [share * ~unseen for share in shares], unseen, origins)


def _with_plain_ground(
    target: TargetView, sources: list[SourceView], usable: list[Plane], holes: Mask, ground: Mask
) -> TargetView:
    """The field paints a photo's occluders onto ground that few others see, so its render is no guide there.

    The source views' mean takes its place, and where they are few, the photo's own ground.
    """
    if not (bare := ground & ~holes).any():
        return target
    own = spread(target.rgb, bare, SETTINGS.fine_blur, ground)
    mean = sum((its * one.rgb for one, its in zip(sources, usable, strict=True)), own) / (1 + sum(usable))
    return target._replace(render=target.render + blur(dilate(ground, -2), 1) * (blur(mean, 2) - target.render))


def _crowds(sources: list[SourceView], like: Mask) -> tuple[list[Plane], Plane, Mask]:
    """Each source view's chance of showing an occluder; the share of them that may; and the statues."""
    viewers = sum((one.visible for one in sources), np.full(like.shape, 1e-3, np.float32))
    standing = sum(one.visible * one.movable * (one.transient < SETTINGS.crowd[0]) for one in sources)
    lasting = dilate(standing > SETTINGS.lasting * viewers, 3 * SETTINGS.margin)
    crowds = [np.maximum(one.transient, one.movable * ~lasting) for one in sources]
    crowded = sum(one.visible & (its > np.mean(SETTINGS.crowd)) for one, its in zip(sources, crowds, strict=True))
    return crowds, crowded / viewers, lasting


def _usable(source: SourceView, crowd: Plane, most_stretch: Plane) -> Plane:
    least, most = SETTINGS.crowd
    usable = ((most - crowd) / (most - least)).clip(0, 1) * (source.visible & (source.stretch < most_stretch))
    return blur(dilate(usable, -SETTINGS.margin), SETTINGS.margin) ** 2 * (usable > 0)


def _shares(
    target: TargetView, sources: list[SourceView], usable: list[Plane], holes: Mask
) -> tuple[list[Plane], Plane]:
    """Each source view's share, and their sum, which is below 1 where none is clear."""
    colours = [blur(source.rgb, SETTINGS.fine_blur) for source in sources]
    misfits = [
        weighted_blur(grey(np.square(source.rgb - target.rgb)), ~holes * (its + 1e-3), SETTINGS.fit_reach)
        for source, its in zip(sources, usable, strict=True)
    ]
    consensus = render = blur(target.render, SETTINGS.fine_blur)
    for power in (SETTINGS.peak / 2, SETTINGS.peak):
        weights, best = [], np.zeros_like(target.opacity)
        for source, its, colour, misfit in zip(sources, usable, colours, misfits, strict=True):
            deviation = blur(dilate(grey(abs(colour - consensus)), SETTINGS.margin), SETTINGS.margin)
            clear = its / (1 + np.square(np.square(deviation / SETTINGS.tolerance)))
            error = (misfit + blur(deviation**2, SETTINGS.fit_reach)) / SETTINGS.least_error + 1
            weights.append((np.sqrt(clear) / (error * np.maximum(source.stretch, 1))) ** power)
            best = np.maximum(best, clear)
        seen = (best / SETTINGS.unseen).clip(0, 1)
        unit = seen / (sum(weights) + np.float32(1e-30))
        shares = [weight * unit for weight in weights]
        consensus = (_blend(render, colours, shares) + render) / 2
    return shares, seen


def _blend(rest: Picture, pictures: list[Picture], shares: list[Plane]) -> Picture:
    return sum((share * picture for share, picture in zip(shares, pictures, strict=True)), rest * (1 - sum(shares)))
