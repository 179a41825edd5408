"""Laying the filling into a photo at the photo's own size, tile by tile."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

from nerfw_ns.plates.filling import Filling
from nerfw_ns.plates.filters import Mask, Picture, blur, grey, grow, guided, pixel_places, sample, size_of
from nerfw_ns.plates.records import Witness

Pixels = UInt8[np.ndarray, "height width 4"]
Matte = UInt8[np.ndarray, "height width"]
Tile = tuple[slice, slice]
_TILE = 512
_LEAST_SHARE = 0.02
"""A witness that gave less of the filling is not read again for its finest detail."""


def outline(pixels: Pixels, holes: Mask, remove: Bool[np.ndarray, "height width"]) -> Matte:
    """255 on what is to be removed and on the holes, whose edges move to the photo's. It is soft just beyond them."""
    zoom, matte = pixels.shape[1] / holes.shape[1], np.zeros(pixels.shape[:2], np.uint8)
    coarse = holes.astype(np.float32)
    for inner, tile, back in _tiles(matte, round(12 * zoom)):
        found = sample(coarse, _places(matte, tile))
        if zoom > 1.5 and found.any():
            found = np.maximum(found - 0.4, guided(found, _rgb(pixels[tile]), zoom, 0.03))
        solid = (found > 0.35) | remove[tile][..., None]
        if solid.any():
            soft = (2.2 * blur(grow(solid, round(zoom)), 0.7 * zoom) - 1.25).clip(0, 1)
            matte[inner] = np.rint(255 * np.maximum(solid, soft))[back][..., 0]
    return matte


def composite(
    pixels: Pixels, matte: Matte, filling: Filling, witnesses: list[Witness], load: Callable[[int, float], Pixels]
) -> UInt8[np.ndarray, "height width 3"]:
    """`load` gives a witness's photo with a given longer side. Where the matte is 0, nothing changes."""
    zoom, cleaned = pixels.shape[1] / filling.rgb.shape[1], pixels[..., :3].copy()
    tiles = [parts for parts in _tiles(matte, round(4 * zoom)) if matte[parts[0]].any()]
    details = [np.zeros((*matte[tile].shape, 3), np.float16) for _, tile, _ in tiles]
    holes = cv2.resize(matte, size_of(filling.rgb), interpolation=cv2.INTER_AREA) > 0
    for witness, share in zip(witnesses, filling.shares, strict=True):
        if zoom < 1.1 or share[holes].sum() <= _LEAST_SHARE * holes.sum():
            continue
        original, light = load(witness.photo, witness.zoom * max(matte.shape)), blur(grey(witness.rgb), 1)
        for (_, tile, _), detail in zip(tiles, details, strict=True):
            places = _places(matte, tile)
            if (weight := sample(share, places)).max() > _LEAST_SHARE:
                laid = _rgb(sample(original, sample(witness.places, places), cv2.INTER_CUBIC))
                smooth = blur(laid, 0.55 * zoom)
                detail += weight * (laid - smooth) * ((sample(light, places) + 0.05) / (grey(smooth) + 0.05)).clip(0, 2)
    random = np.random.default_rng(0)
    for (inner, tile, back), detail in zip(tiles, details, strict=True):
        photo, cover = _rgb(pixels[tile]), matte[tile][..., None] / np.float32(255)
        behind = sample(filling.rgb, _places(matte, tile), cv2.INTER_CUBIC) + detail
        missing = _grain(photo, cover == 0) ** 2 - _grain(behind, cover == 0) ** 2
        behind += max(missing, 0) ** 0.5 * random.standard_normal(cover.shape, np.float32)
        cleaned[inner] = np.rint(255 * (photo + cover * (behind.clip(0, 1) - photo)))[back]
    return cleaned


def _grain(picture: Picture, where: Mask) -> float:
    """The standard deviation of the noise, from the calmest quarter of the pixels."""
    finest = abs(grey(picture) - blur(grey(picture), 1))[where]
    return float(np.quantile(finest, 0.25) / 0.28) if len(finest) else 0.0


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


def _places(picture: np.ndarray, tile: Tile) -> Picture:
    start, stop = np.array([[span.start, span.stop] for span in tile[::-1]], np.float32).T
    return (start + pixel_places(size_of(picture[tile])) * (stop - start)) / np.array(size_of(picture), np.float32)
