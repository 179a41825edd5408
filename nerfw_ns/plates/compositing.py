"""Laying the filling into a photo at the photo's own size, tile by tile."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

from nerfw_ns.localization.photos import Pixels
from nerfw_ns.plates.filling import Filling
from nerfw_ns.plates.filters import Mask, Picture, blur, dilate, grey, guided, pixel_uv, sample, size_of
from nerfw_ns.plates.records import SourceView

Matte = UInt8[np.ndarray, "height width"]
Tile = tuple[slice, slice]
_TILE = 512
"""The side of a tile, which bounds the memory that a large photo takes."""
_QUARTILE_OF_GRAIN = 0.28
"""The first quartile of what `_grain` measures in white noise with a standard deviation of 1."""


@dataclass(frozen=True)
class CompositeSettings:
    """The zoom is the photo's size over the working size. Lengths are in pixels of the working size."""

    outline_zoom: float = 1.5
    """Above this zoom, the matte's outline is fitted to the photo's own edges."""
    edge: float = 0.03
    """Those are the edges that are stronger than this."""
    most_retreat: float = 0.4
    """Fitting lowers the enlarged matte by no more than this."""
    solid: float = 0.35
    """The matte is white where it is then above this."""
    feather: float = 0.7
    """The standard deviation of its soft edge."""
    feather_ramp: tuple[float, float] = (2.2, -1.25)
    """The gain and the offset that keep that edge narrow, and outside the white part."""
    detail_zoom: float = 1.1
    """From this zoom, the finest detail is read from the source views' files."""
    least_share: float = 0.02
    """A source view that gave less of the filling is not read for it."""
    detail_blur: float = 0.55
    """What a Gaussian of this standard deviation removes is the detail that the working size lacks."""
    black: float = 0.05
    """Added to both sides of the ratio that brings that detail into the photo's light."""
    most_gain: float = 2
    """The largest such ratio."""


SETTINGS = CompositeSettings()


def outline(pixels: Pixels, holes: Mask, remove: Bool[np.ndarray, "height width"]) -> Matte:
    """255 on what is to be removed and on the holes, whose edges move to the photo's. It is soft just beyond them."""
    zoom, matte = pixels.shape[1] / holes.shape[1], np.zeros(pixels.shape[:2], np.uint8)
    coarse, (gain, offset) = holes.astype(np.float32), SETTINGS.feather_ramp
    for inner, tile, back in _tiles(matte, margin=round(12 * zoom)):
        found = sample(coarse, _uv(matte, tile))
        if zoom > SETTINGS.outline_zoom and found.any():
            found = np.maximum(found - SETTINGS.most_retreat, guided(found, _rgb(pixels[tile]), zoom, SETTINGS.edge))
        solid = (found > SETTINGS.solid) | remove[tile][..., None]
        if solid.any():
            soft = (gain * blur(dilate(solid, round(zoom)), SETTINGS.feather * zoom) + offset).clip(0, 1)
            matte[inner] = np.rint(255 * np.maximum(solid, soft))[back][..., 0]
    return matte


def composite(
    pixels: Pixels, matte: Matte, filling: Filling, sources: list[SourceView], load: Callable[[int, float], Pixels]
) -> UInt8[np.ndarray, "height width 3"]:
    """`load` gives a source view's photo with a given longer side. Where the matte is 0, nothing changes."""
    zoom, cleaned = pixels.shape[1] / filling.rgb.shape[1], pixels[..., :3].copy()
    tiles = [parts for parts in _tiles(matte, margin=round(4 * zoom)) if matte[parts[0]].any()]
    details = [np.zeros((*matte[tile].shape, 3), np.float16) for _, tile, _ in tiles]
    holes = cv2.resize(matte, size_of(filling.rgb), interpolation=cv2.INTER_AREA) > 0
    for source, share in zip(sources, filling.shares, strict=True):
        if zoom < SETTINGS.detail_zoom or share[holes].sum() <= SETTINGS.least_share * holes.sum():
            continue
        original, light = load(source.photo, source.zoom * max(matte.shape)), blur(grey(source.rgb), 1)
        for (_, tile, _), detail in zip(tiles, details, strict=True):
            uv = _uv(matte, tile)
            if (weight := sample(share, uv)).max() > SETTINGS.least_share:
                warped = _rgb(sample(original, sample(source.uv, uv), cv2.INTER_CUBIC))
                smooth = blur(warped, SETTINGS.detail_blur * zoom)
                gain = (sample(light, uv) + SETTINGS.black) / (grey(smooth) + SETTINGS.black)
                detail += weight * (warped - smooth) * gain.clip(0, SETTINGS.most_gain)
    random = np.random.default_rng(0)
    for (inner, tile, back), detail in zip(tiles, details, strict=True):
        photo, alpha = _rgb(pixels[tile]), matte[tile][..., None] / np.float32(255)
        behind = sample(filling.rgb, _uv(matte, tile), cv2.INTER_CUBIC) + detail
        missing = _grain(photo, alpha == 0) ** 2 - _grain(behind, alpha == 0) ** 2
        behind += max(missing, 0) ** 0.5 * random.standard_normal(alpha.shape, np.float32)
        cleaned[inner] = np.rint(255 * (photo + alpha * (behind.clip(0, 1) - photo)))[back]
    return cleaned


def _grain(picture: Picture, where: Mask) -> float:
    """The standard deviation of the noise, from the calmest quarter of the pixels."""
    finest = abs(grey(picture) - blur(grey(picture), 1))[where]
    return float(np.quantile(finest, 0.25) / _QUARTILE_OF_GRAIN) if len(finest) else 0.0


def _rgb(pixels: np.ndarray) -> Picture:
    return pixels[..., :3] / np.float32(255)


def _tiles(picture: np.ndarray, margin: int) -> Iterator[tuple[Tile, Tile, Tile]]:
    """Each tile, the same with a margin, and where the first lies in the second."""

    def spans(length: int) -> Iterator[tuple[slice, slice, slice]]:
        for start in range(0, length, _TILE):
            first = max(0, start - margin)
            padded = slice(first, min(length, start + _TILE + margin))
            yield slice(start, start + _TILE), padded, slice(start - first, start - first + _TILE)

    for rows in spans(picture.shape[0]):
        for columns in spans(picture.shape[1]):
            yield (rows[0], columns[0]), (rows[1], columns[1]), (rows[2], columns[2])


def _uv(picture: np.ndarray, tile: Tile) -> Picture:
    start, stop = np.array([[span.start, span.stop] for span in tile[::-1]], np.float32).T
    return (start + pixel_uv(size_of(picture[tile])) * (stop - start)) / np.array(size_of(picture), np.float32)
