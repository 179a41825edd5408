"""What is fixed in the frame of most of a camera's photos: bars, borders, captions, logos, a car's bonnet.

The place's edges move about from photo to photo, and an overlay's stay (Dekel et al. 2017). Lasting corners are a mark,
such as a caption. A part of the frame that has no detail, and which a lasting edge cuts off, is a cover.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from nerfw_ns.messages import counted
from nerfw_ns.preparation.intake import Copy
from nerfw_ns.preparation.layers import Layer, Pixels, kept_pixels, write_layer
from nerfw_ns.preparation.progress import say, track
from nerfw_ns.preparation.sift import shrunk_grey

Map = Float[np.ndarray, "height width"]
Box = tuple[int, int, int, int]
"""Left, top, right and bottom."""


@dataclass(frozen=True)
class Persistence:
    """Gradients are in levels of 255 a pixel, and lengths in pixels, both at `side`."""

    side: int = 560
    photos: tuple[int, int] = (4, 16)
    """The fewest that tell anything, and the most that are looked at."""
    faint_edge: float = 2.0
    """A weaker gradient counts for less."""
    dead: float = 0.1
    """Gradients in a bar vary by less, and those in a sky, which is also bright, by more."""
    lasting: tuple[float, float] = (0.94, 0.7)
    """An edge lasts if the photos agree so well on its direction, from 0 to 1: the fewest photos, and the most."""
    straight: float = 0.3
    """So well must they agree along a whole row or column, as they do beside a bar."""
    corner: float = 0.4
    """A mark has so many pixels of lasting edge across its main direction, for each pixel of a window's side."""
    windows: tuple[int, int] = (13, 41)
    """For letters, and for round logos."""
    largest_hole: float = 0.03
    """A mark includes what it surrounds, up to this share of the frame."""
    margin: int = 3
    """Is added round marks and covers, for their blurred and ringing outlines."""
    calm: float = 0.3
    """No detail passes where the gradients vary by less than this share of what they do in the busier parts."""
    enclosed: float = 0.7
    """This share of a cover's outline is a lasting edge."""
    least_cover: float = 0.002
    """Of the frame."""
    widest_bar: float = 0.4
    calm_bar: float = 0.5
    """A bar takes up at most the first share of the frame, and at least the second share of it is calm."""
    quiet: float = 0.25
    soft: float = 0.5
    largest_mark: float = 0.1
    """A mark may be distant if this share of what is round it is calm, if its gradients vary by this share of their
    strength, or if it takes up this share of the frame."""
    backdrop: float = 0.4
    steady: float = 0.9
    """If marks take up this share of the frame, they are the place. If they last so well, the camera stands still."""


_LIMITS = Persistence()


class Overlay(NamedTuple):
    fixed: Pixels
    distant: Pixels
    """Marks that are large or soft, or round which little moves. If the camera never turns, they can be the place."""
    is_backdrop: bool


def mask_overlays(photos: Sequence[Copy]) -> int:
    """Write the layers `fixed` and `distant`. Returns how many photos are from a camera that stands still.

    Photos of one folder and size are compared.
    """
    groups, unmoved = defaultdict(list), 0
    for photo in photos:
        groups[photo.folder, photo.size].append(photo)
    for group in track([group for group in groups.values() if len(group) >= _LIMITS.photos[0]], "Finding overlays"):
        sample = np.linspace(0, len(group) - 1, min(len(group), _LIMITS.photos[1])).round().astype(int)
        with ThreadPoolExecutor(4) as pool:
            overlay = find_overlay(list(pool.map(_grey, [group[at] for at in sample])))
        unmoved += len(group) * overlay.is_backdrop
        for photo in group:
            write_layer(photo.path, "fixed", overlay.fixed)
            write_layer(photo.path, "distant", overlay.distant)
    return unmoved


def between_bars(photo: Copy) -> Box | None:
    """None unless whole rows or columns at the photo's edge are fixed."""
    kept = kept_pixels(photo.path, photo.size, ["fixed"])
    box = None if kept is None else Image.fromarray(kept).getbbox()
    return None if box == (0, 0, *photo.size) else box


def report_overlays(photos: Sequence[Copy], layers: Sequence[Layer], boxes: Mapping[Copy, Box]) -> bool:
    """Say so, and return true, if one of the layers covers a part of a photo. Some are cropped to their boxes."""
    count = 0
    for photo in photos:
        if (kept := kept_pixels(photo.path, photo.size, layers)) is not None:
            left, top, right, bottom = boxes.get(photo, (0, 0, *photo.size))
            count += not kept[top:bottom, left:right].all()
    if count:
        say(
            f"Something is fixed in the frame of {counted(count, 'photo')}, such as a caption, a logo or a bonnet. "
            "It is black in masks/, and is not trained on. Scores still count it."
        )
    return count > 0


def find_overlay(pictures: Sequence[Map]) -> Overlay:
    """From grey pictures of one size, which are NaN where they are masked."""
    total = np.zeros((7, *pictures[0].shape), np.float32)
    for picture in pictures:
        x, y = (cv2.patchNaNs(cv2.Sobel(picture, cv2.CV_32F, *axis, scale=1 / 8)) for axis in ((1, 0), (0, 1)))
        square = x * x + y * y
        length = np.sqrt(square + _LIMITS.faint_edge**2)
        u, v = x / length, y / length
        for sums, values in zip(total, (x, y, square, u, v, u * u - v * v, 2 * u * v), strict=True):
            sums += values
    x, y, square, u, v, upright, slanted = total / len(pictures)
    change = cv2.blur(np.sqrt(np.maximum(square - x * x - y * y, 0)), (3, 3))
    strength, busy = cv2.magnitude(x, y), np.quantile(change[::4, ::4], 0.8)
    calm = change < _LIMITS.calm * busy
    bare = calm & (strength < _LIMITS.faint_edge)
    # A bonnet is darker than the road in one photo and brighter in the next, so an outline's sign does not count.
    lasting = float(np.interp(len(pictures), _LIMITS.photos, _LIMITS.lasting))
    brightness = np.nan_to_num(np.mean(pictures[::4], axis=0))
    skylike = (brightness > brightness.mean()) & (change > _LIMITS.dead)
    covers = _covers(bare, cv2.magnitude(upright, slanted) > lasting, skylike)
    covers[_bars(-upright, bare, skylike)] = True
    covers[:, _bars(upright.T, bare.T, np.zeros_like(bare.T))] = True
    marks = _marks(u * ~covers, v * ~covers, lasting)
    if marks.mean() > _LIMITS.backdrop:  # If only most of the photos have it, the others are from a camera that moves.
        steady = np.median(cv2.magnitude(u, v)[marks & (strength > 3 * _LIMITS.faint_edge)].tolist() or [0])
        return Overlay(covers, np.zeros_like(marks), bool(steady > _LIMITS.steady))
    count, parts = cv2.connectedComponents(marks.astype(np.uint8))
    around = cv2.dilate(parts.astype(np.float32), _square(_LIMITS.windows[0])).astype(int) * ~(marks | covers)
    strokes = parts * (cv2.magnitude(u, v) > lasting)
    doubtful = _shares(calm, around, count) > _LIMITS.quiet
    doubtful |= _shares(change, strokes, count) > _LIMITS.soft * _shares(strength, strokes, count)
    doubtful |= np.bincount(parts.ravel()) > _LIMITS.largest_mark * parts.size
    return Overlay(covers | (marks & ~doubtful[parts]), marks & doubtful[parts], False)


def _bars(level: Map, calm: Pixels, skylike: Pixels) -> Bool[np.ndarray, " row"]:
    """The calm rows beyond a straight edge. `level` is how well level edges last. A bar may hold subtitles."""
    rows = np.pad(level.mean(axis=1), 4)
    straight = rows[4:-4] > _LIMITS.straight + np.maximum(rows[:-8], rows[8:]).clip(min=0)
    reach, widths = int(_LIMITS.widest_bar * len(calm)), []
    for ends, shares in ((straight, calm.mean(axis=1)), (straight[::-1], calm.mean(axis=1)[::-1])):
        # The edge itself is not calm, and may be all that there is of a thin border.
        inside = np.cumsum(shares[:reach]) >= _LIMITS.calm_bar * (np.arange(reach) - _LIMITS.margin)
        widths.append(np.flatnonzero(ends[:reach] & inside).max(initial=-_LIMITS.margin) + _LIMITS.margin)
    top, bottom = widths
    if top and abs(top - bottom) > _LIMITS.margin and skylike[:top].mean() > 0.5:
        top = 0
    return (np.arange(len(calm)) < top) | (np.arange(len(calm))[::-1] < bottom)


def _marks(u: Map, v: Map, least: float) -> Pixels:
    """`u` and `v` are the photos' mean direction of the gradient. A horizon has no corners, and is no mark."""
    lasting, corners = cv2.magnitude(u, v) > least, np.zeros(u.shape, bool)
    products = [product * lasting for product in (u * u, u * v, v * v)]
    for window in _LIMITS.windows:
        uu, uv, vv = (cv2.blur(product, (window, window)) * window for product in products)
        corners |= _grown((uu + vv) / 2 - cv2.magnitude((uu - vv) / 2, uv) > _LIMITS.corner, window)
    reach = _LIMITS.windows[0]  # Beyond the frame there is nothing, or closing would join every mark to its edge.
    strokes = np.pad((lasting & corners).astype(np.uint8), reach)
    joined = cv2.morphologyEx(strokes, cv2.MORPH_CLOSE, _square(reach))
    for outline in cv2.findContours(joined, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if cv2.contourArea(hull := cv2.convexHull(outline)) < _LIMITS.largest_hole * u.size:
            cv2.fillConvexPoly(joined, hull, (1,))
    return _grown(joined[reach:-reach, reach:-reach] > 0, _LIMITS.margin)


def _covers(calm: Pixels, outlines: Pixels, skylike: Pixels) -> Pixels:
    """A cover reaches the frame's edge. So does the sky above a steady horizon."""
    walls = _grown(outlines, 1)
    count, parts, boxes, _ = cv2.connectedComponentsWithStats((calm & ~walls).astype(np.uint8), connectivity=4)
    rims = cv2.dilate(parts.astype(np.float32), _square(1)).astype(int) * (parts == 0)
    covers = _shares(_grown(outlines, _LIMITS.margin + 1), rims, count) > _LIMITS.enclosed
    covers &= boxes[:, cv2.CC_STAT_AREA] > _LIMITS.least_cover * calm.size
    covers &= np.isin(np.arange(count), np.concatenate([parts[0], parts[-1], parts[:, 0], parts[:, -1]]))
    above = (boxes[:, cv2.CC_STAT_TOP] == 0) & (boxes[:, cv2.CC_STAT_HEIGHT] < len(calm))
    covers &= ~(above & (_shares(skylike, parts, count) > 0.5))
    covers[0] = False
    return _grown(covers[parts], _LIMITS.margin + 2)


def _shares(values: np.ndarray, parts: np.ndarray, count: int) -> Float[np.ndarray, " part"]:
    """The mean of the values in each numbered part."""
    return np.bincount(parts.ravel(), values.ravel(), count) / np.maximum(np.bincount(parts.ravel(), None, count), 1)


def _grown(pixels: Pixels, reach: int) -> Pixels:
    return cv2.dilate(pixels.astype(np.uint8), _square(reach)) > 0


def _square(reach: int) -> np.ndarray:
    return np.ones((2 * reach + 1,) * 2, np.uint8)


def _grey(photo: Copy) -> Map:
    size = np.maximum(np.rint(np.array(photo.size) * min(1, _LIMITS.side / max(photo.size))).astype(int), 1).tolist()
    with Image.open(photo.path) as image:
        grey = shrunk_grey(image, size).astype(np.float32)
    kept = kept_pixels(photo.path, tuple(size), ["mask"])
    return grey if kept is None else np.where(kept, grey, np.float32("nan"))
