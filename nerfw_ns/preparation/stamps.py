"""What is fixed in the frame of only some photos: subtitles, one photographer's stamp, the room behind a turntable.

Its features match without moving, where the other matches say that nothing of the place could stay put.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import pycolmap
from jaxtyping import Float

from nerfw_ns.preparation.intake import Copy
from nerfw_ns.preparation.layers import Pixels, layer_path, write_layer
from nerfw_ns.preparation.matching import EPIPOLAR_PIXELS, are_still, fundamental, read_links, sighting
from nerfw_ns.preparation.overlays import Marked


@dataclass(frozen=True)
class Stillness:
    """Lengths are in pixels of a mask whose longer side is `side`."""

    side: int = 200
    features: int = 8
    """The fewest that make a stamp."""
    pairs: int = 2
    """In so many a feature must stay put."""
    gap: int = 8
    """Features that are twice as far apart are of different stamps."""
    margin: int = 4
    backdrop: float = 0.3
    """What takes up a larger share of the frame is the place, seen by a camera that stands still."""


_LIMITS = Stillness()


def mask_stamps(database: Path, photos: Sequence[Copy]) -> Marked:
    """Write the layer `stamp`, for photos that have none yet."""
    places, marked = _fixed_features(database), Marked([], [])
    for photo in (photo for photo in photos if len(places.get(photo.path.name, ())) >= _LIMITS.features):
        stamp = _boxes_round(places[photo.path.name], photo.size)
        if stamp.mean() > _LIMITS.backdrop:
            marked.unmoved.append(photo)
        elif stamp.any() and not layer_path(photo.path, "stamp").exists():
            write_layer(photo.path, "stamp", stamp)
            marked.masked.append(photo)
    return marked


def _fixed_features(database: Path) -> dict[str, Float[np.ndarray, "feature 2"]]:
    """Where they are, by the photo's name."""
    votes: dict[int, Counter[int]] = defaultdict(Counter)
    with pycolmap.Database.open(database) as store:
        seen = lru_cache(256)(lambda photo: sighting(store, photo))
        for pair in read_links(store):
            (first, second), matches = map(seen, pair), store.read_matches(*pair)
            still = matches[are_still(matches, first, second)]
            if len(still) < _LIMITS.features or first.camera.is_spherical() or second.camera.is_spherical():
                continue
            if motion := fundamental(store.read_two_view_geometry(*pair).inlier_matches, first, second):
                here, there = first.places[still[:, 0]] / first.pixel, second.places[still[:, 1]] / second.pixel
                misses = np.sqrt(pycolmap.compute_squared_sampson_error(here, there, motion["F"]))
                for photo, rows in zip(pair, still[misses > EPIPOLAR_PIXELS].T, strict=True):
                    votes[photo].update(rows.tolist())
        proven = {photo: [row for row in rows if rows[row] >= _LIMITS.pairs] for photo, rows in votes.items()}
        proven = {photo: rows for photo, rows in proven.items() if len(rows) >= _LIMITS.features}
        # Between other photos, the place may move along the stamp, or they may share nothing else.
        fixed = defaultdict(set, {photo: set(rows) for photo, rows in proven.items()})
        for pair in map(pycolmap.pair_id_to_image_pair, store.read_num_matches()[0] if proven else ()):
            if not proven.keys().isdisjoint(pair):
                matches = store.read_matches(*pair)
                still = matches[are_still(matches, *map(seen, pair))]
                known = np.isin(still[:, 0], proven.get(pair[0], [])) | np.isin(still[:, 1], proven.get(pair[1], []))
                for photo, rows in zip(pair, still[known].T, strict=True):
                    fixed[photo].update(rows.tolist())
        return {store.read_image(photo).name: seen(photo).places[list(rows)] for photo, rows in fixed.items()}


def _boxes_round(places: Float[np.ndarray, "feature 2"], size: tuple[int, int]) -> Pixels:
    scale = _LIMITS.side / max(size)
    boxes = np.zeros(np.ceil(np.array(size[::-1]) * scale).astype(int), np.uint8)
    cells = np.minimum(places * scale, np.array(boxes.shape[::-1]) - 1).astype(int)
    dots = boxes.copy()
    dots[cells[:, 1], cells[:, 0]] = 1
    count, parts = cv2.connectedComponents(cv2.dilate(dots, np.ones((2 * _LIMITS.gap + 1,) * 2, np.uint8)))
    for part in range(1, count):
        if len(own := cells[parts[cells[:, 1], cells[:, 0]] == part]) >= _LIMITS.features:
            cv2.rectangle(boxes, own.min(axis=0) - _LIMITS.margin, own.max(axis=0) + _LIMITS.margin, (1,), -1)
    return boxes > 0
