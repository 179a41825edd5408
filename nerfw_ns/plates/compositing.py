"""Laying the filling into a photo at the photo's own size, tile by tile."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from jaxtyping import Bool, UInt8

from nerfw_ns.localization.photos import Pixels
from nerfw_ns.plates.filling import Filling
from nerfw_ns.plates.filters import Mask, Picture, Plane, blur, grey, pixel_uv, resize, sample, size_of
from nerfw_ns.plates.records import Holes, SourceView, Window

Matte = UInt8[np.ndarray, "height width"]
MARGIN = 127
"""The matte where the photo is replaced in full, but only to be on the safe side."""
_TILE = 384
"""The side of a tile, which bounds the memory that a large photo takes."""
_QUARTILE_OF_GRAIN = 0.28
"""The first quartile of what `_grain` measures in white noise with a standard deviation of 1."""


@dataclass(frozen=True)
class CompositeSettings:
    """The zoom is the photo's size over the working size. Lengths are in pixels of the working size."""

    feather: float = 1
    """The standard deviation of the soft edge, which lies within the margin."""
    detail_zoom: float = 1.1
    """From this zoom, the finest detail is read from the source views' files."""
    least_share: float = 0.01
    """A source view that gave less of the filling is not read for it."""
    least_part: float = 0.1
    """Nor is it warped into a tile in which it gave less than this of every pixel."""
    detail_blur: float = 0.55
    """What a Gaussian of this standard deviation removes is the detail that the working size lacks."""
    black: float = 0.05
    """Added to both sides of the ratio that brings that detail into the photo's light."""
    most_gain: float = 2
    """The largest such ratio."""
    most_grain: float = 0.02
    """The standard deviation of the most noise that is added. More than that is texture."""


SETTINGS = CompositeSettings()


def enlarged(mask: Mask, size: tuple[int, int]) -> Bool[np.ndarray, "height width"]:
    return resize(255 * mask.view(np.uint8), size)[..., 0] > 127


def matte_of(holes: Holes, removed: Bool[np.ndarray, "height width"], kept: Bool[np.ndarray, "height width"]) -> Matte:
    """255 on what goes, and `MARGIN` around it, from where it fades to 0. The masks are the user's."""
    soft = (2 * blur(holes.replaced, SETTINGS.feather) - 1).clip(0, 1) * holes.replaced
    matte = resize(np.rint(MARGIN * soft).astype(np.uint8), size_of(removed))[..., 0]
    matte[enlarged(holes.solid, size_of(removed)) | removed] = 255
    matte[enlarged(holes.kept, size_of(kept)) | kept] = 0
    return matte


def composite(
    pixels: Pixels,
    matte: Matte,
    filling: Filling,
    sources: list[SourceView],
    load: Callable[[int, float], Pixels],
) -> UInt8[np.ndarray, "height width 3"]:
    """`load` gives a source view's photo with a given longer side. Where the matte is 0, nothing changes."""
    zoom, cleaned = pixels.shape[1] / filling.rgb.shape[1], pixels[..., :3].copy()
    tiles = [parts for parts in _tiles(matte, margin=round(4 * zoom)) if matte[parts[0]].any()]
    details = [np.zeros((*matte[tile].shape, 3), np.float16) for _, tile, _ in tiles]
    holes, light = resize(matte, size_of(filling.rgb)) > 0, blur(grey(filling.rgb), 1)

    def add_detail(share: Plane, detail_at: Callable[[Picture], Picture]) -> None:
        for (_, tile, _), detail in zip(tiles, details, strict=True):
            small = tuple(slice(int(span.start / zoom), int(span.stop / zoom) + 1) for span in tile)
            if share[small].max(initial=0) > SETTINGS.least_part:
                uv = _uv(matte, tile)
                detail += sample(share, uv) * detail_at(uv)

    def seen(original: Pixels, places: Picture, uv: Picture) -> Picture:
        warped = _rgb(sample(original, sample(places, uv), cv2.INTER_CUBIC))
        smooth = blur(warped, SETTINGS.detail_blur * zoom)
        gain = (sample(light, uv) + SETTINGS.black) / (grey(smooth) + SETTINGS.black)
        return gain.clip(0, SETTINGS.most_gain) * (warped - smooth)

    if zoom >= SETTINGS.detail_zoom:
        for source, share in zip(sources, filling.shares, strict=True):
            if share[holes].sum() > SETTINGS.least_share * holes.sum():
                add_detail(share * holes, partial(seen, load(source.photo, source.side * zoom), source.uv))
        if (moves := filling.origins - pixel_uv(size_of(holes))).any():
            # The copies' edges are no detail, so it is taken before it is moved.
            own = np.subtract(cleaned, cv2.GaussianBlur(cleaned, (0, 0), SETTINGS.detail_blur * zoom), dtype=np.int16)
            copied = moves.any(-1, keepdims=True).astype(np.float32)
            add_detail(
                copied, lambda uv: _rgb(sample(own, uv + sample(moves, uv, cv2.INTER_NEAREST), cv2.INTER_NEAREST))
            )
    random = np.random.default_rng(0)
    for (inner, tile, back), detail in zip(tiles, details, strict=True):
        photo, alpha = _rgb(pixels[tile]), (matte[tile][..., None] / np.float32(MARGIN)).clip(0, 1)
        behind = sample(filling.rgb, _uv(matte, tile), cv2.INTER_CUBIC) + detail
        missing = min(_grain(photo, alpha == 0), SETTINGS.most_grain) ** 2 - _grain(behind, alpha > 0) ** 2
        behind += max(missing, 0) ** 0.5 * random.standard_normal(alpha.shape, np.float32)
        cleaned[inner] = np.rint(255 * (photo + alpha * (behind.clip(0, 1) - photo)))[back]
    return cleaned


def _grain(picture: Picture, where: Mask) -> float:
    """The standard deviation of the noise, from the calmest quarter of the pixels."""
    finest = abs(grey(picture) - blur(grey(picture), 1))[where]
    return float(np.quantile(finest, 0.25) / _QUARTILE_OF_GRAIN) if len(finest) else 0.0


def _rgb(pixels: np.ndarray) -> Picture:
    return pixels[..., :3] / np.float32(255)


def _tiles(picture: np.ndarray, margin: int) -> Iterator[tuple[Window, Window, Window]]:
    """Each tile, the same with a margin, and where the first lies in the second."""

    def spans(length: int) -> Iterator[tuple[slice, slice, slice]]:
        for start in range(0, length, _TILE):
            first = max(0, start - margin)
            padded = slice(first, min(length, start + _TILE + margin))
            yield slice(start, start + _TILE), padded, slice(start - first, start - first + _TILE)

    for rows in spans(picture.shape[0]):
        for columns in spans(picture.shape[1]):
            yield (rows[0], columns[0]), (rows[1], columns[1]), (rows[2], columns[2])


def _uv(picture: np.ndarray, tile: Window) -> Picture:
    start, stop = np.array([[span.start, span.stop] for span in tile[::-1]], np.float32).T
    return (start + pixel_uv(size_of(picture[tile])) * (stop - start)) / np.array(size_of(picture), np.float32)
