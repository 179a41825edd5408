"""What is fixed in the frame of only some photos: subtitles, one photographer's stamp, the room behind a turntable.

Its features match without moving, where the other matches say that nothing of the place could stay put.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pycolmap
from jaxtyping import Float
from scipy.sparse.csgraph import connected_components

from nerfw_ns.preparation.features import photo_id
from nerfw_ns.preparation.intake import Copy
from nerfw_ns.preparation.layers import Pixels, kept_pixels, write_layer
from nerfw_ns.preparation.matching import (
    EPIPOLAR_PIXELS,
    Pair,
    Sighting,
    are_still,
    cut_links,
    fundamental,
    graph,
    sightings,
)
from nerfw_ns.preparation.progress import track
from nerfw_ns.preparation.refusals import FIXED_CAMERA, Unposable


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
    cells: int = 7
    backdrop: float = 0.35
    """Two photos are from one spot if matches stay put in this share of the cells, of so many rows and columns."""
    turning_matches: int = 40
    """Something turns before the camera if so many other matches move against those."""
    most_spots: int = 5
    """A turntable is shot from no more heights. From more spots, the photos are a tour with a tripod."""


_LIMITS = Stillness()


def mask_stamps(database: Path, photos: Sequence[Copy]) -> list[Copy]:
    """Write the layer `stamp`, and return the photos that have one. Raises `Unposable` if the camera stands still."""
    with pycolmap.Database.open(database) as store:
        seen = sightings(store)
        votes, same_spot, turning = _votes(store, seen)
        spots = connected_components(graph(dict.fromkeys(same_spot, 1), len(photos) + 1), directed=False)[0] - 1
        if same_spot and spots <= (_LIMITS.most_spots if 2 * len(turning) > len(photos) else 1):
            raise Unposable(FIXED_CAMERA)
        passing = [pair for pair in same_spot if _share_only_a_thing(store, seen(pair[0]), pair)]
        fixed, masked = _fixed_features(store, seen, votes), []
        for photo in photos if fixed else ():
            own = photo_id(store, photo.path.name)
            if own in fixed and (stamp := _boxes_round(seen(own).places[list(fixed[own])], photo.size)).any():
                kept = kept_pixels(photo.path, (stamp.shape[1], len(stamp)), ["stamp"])
                write_layer(photo.path, "stamp", stamp if kept is None else stamp | ~kept)
                masked.append(photo)
    cut_links(database, passing)
    return masked


def _votes(
    store: pycolmap.Database, seen: Callable[[int], Sighting]
) -> tuple[dict[int, Counter[int]], list[Pair], set[int]]:
    """In how many pairs each photo's features stay put wrongly; the pairs from one spot; where something turns."""
    votes, same_spot, turning = defaultdict[int, Counter[int]](Counter), [], set[int]()
    for pair in map(pycolmap.pair_id_to_image_pair, track(store.read_num_matches()[0], "Finding stamps")):
        (first, second), matches = map(seen, pair), store.read_matches(*pair)
        still = matches[are_still(matches, first, second)]
        if len(still) < _LIMITS.features or first.camera.is_spherical() or second.camera.is_spherical():
            continue
        here, there = first.places[still[:, 0]], second.places[still[:, 1]]
        if everywhere := _spread(here, first) >= _LIMITS.backdrop:
            same_spot.append(pair)
        moving = store.read_two_view_geometry(*pair).inlier_matches
        if len(moving) and (motion := fundamental(moving, first, second)):
            misses = pycolmap.compute_squared_sampson_error(here / first.pixel, there / second.pixel, motion["F"])
            wrong = np.sqrt(misses) > EPIPOLAR_PIXELS
            if not everywhere:
                for photo, rows in zip(pair, still[wrong].T, strict=True):
                    votes[photo].update(rows.tolist())
            elif len(moving) >= _LIMITS.turning_matches and wrong.mean() > 0.5:
                turning.update(pair)
    return votes, same_spot, turning


def _spread(places: Float[np.ndarray, "feature 2"], seen: Sighting) -> float:
    return len(np.unique((places / seen.size * _LIMITS.cells).astype(int) @ [1, _LIMITS.cells])) / _LIMITS.cells**2


def _share_only_a_thing(store: pycolmap.Database, first: Sighting, pair: Pair) -> bool:
    """What moves between two photos from one spot is a passer-by, unless it is the near ground before a far view."""
    moving = store.read_two_view_geometry(*pair).inlier_matches
    return len(moving) > 0 and _spread(first.places[moving[:, 0]], first) < _LIMITS.backdrop / 2


def _fixed_features(
    store: pycolmap.Database, seen: Callable[[int], Sighting], votes: dict[int, Counter[int]]
) -> dict[int, set[int]]:
    """By photo. In some pairs the place moves along the stamp, or nothing else is shared, so proof is passed on."""
    proven = {photo: [row for row in rows if rows[row] >= _LIMITS.pairs] for photo, rows in votes.items()}
    proven = {photo: rows for photo, rows in proven.items() if len(rows) >= _LIMITS.features}
    fixed = defaultdict(set, {photo: set(rows) for photo, rows in proven.items()})
    for pair in map(pycolmap.pair_id_to_image_pair, store.read_num_matches()[0] if proven else ()):
        if not proven.keys().isdisjoint(pair):
            matches = store.read_matches(*pair)
            still = matches[are_still(matches, *map(seen, pair))]
            known = np.isin(still[:, 0], proven.get(pair[0], [])) | np.isin(still[:, 1], proven.get(pair[1], []))
            for photo, rows in zip(pair, still[known].T, strict=True):
                fixed[photo].update(rows.tolist())
    return fixed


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
