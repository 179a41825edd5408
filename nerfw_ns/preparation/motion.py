"""Whether something in the photos moves by itself, or the picture bends.

False matches are scattered. Those on a thing that moves miss the poses together, and so do those on the place, if the
poses have followed the thing.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap
from jaxtyping import Bool

from nerfw_ns.preparation.agreement import Referee, strongest_links
from nerfw_ns.preparation.matching import Pair, read_links


@dataclass(frozen=True)
class Company:
    """When a match counts as moving. Lengths are shares of the photo's side."""

    miss: float = 0.008
    """Its rays miss each other by more than this..."""
    fellows: tuple[int, int] = (5, 6)
    """...as do those of so many of its so many nearest matches..."""
    reach: float = 0.15
    """...which lie this near to it in both photos."""
    cells: int = 10
    """Along the photo's side. A thing counts by the cells that it takes up, however much detail it has."""
    used_matches: int = 300
    worst_links: float = 0.1
    """The share of the links that is spoken for. A thing may be in view for only a part of the footage."""
    loose: float = 0.0012
    """The usual match of a sound model misses by under half of this..."""
    small_side: int = 480
    """...and by as many pixels in a photo that is smaller than this."""
    sampled_links: int = 20


_LIMITS = Company()


def moving_share(database: Path, model: pycolmap.Reconstruction, spare_patterns: bool = False) -> float:
    """Of the area that matches between the photos that are most alike, where it is high.

    A repeating pattern misses together too. `spare_patterns` leaves out matches whose features are both points of the
    model, as a pattern's are. So are those of a rigid thing, if the model has made points of it.
    """
    with pycolmap.Database.open(database) as store:
        referee, shares = Referee(store, model), []
        for pair in filter(referee.photos.issuperset, strongest_links(read_links(store))):
            matches = store.read_matches(*pair)
            matches = matches[:: len(matches) // _LIMITS.used_matches + 1]
            missing = referee.misses(pair, matches) > _LIMITS.miss
            if spare_patterns:
                fixed = [model.image(photo).get_observation_point2D_idxs() for photo in pair]
                kept = ~(missing & np.isin(matches[:, 0], fixed[0]) & np.isin(matches[:, 1], fixed[1]))
                matches, missing = matches[kept], missing[kept]
            shares.append(_share(referee, pair, matches, missing))
    return float(np.quantile(shares or [0], 1 - _LIMITS.worst_links))


def fits_loosely(database: Path, model: pycolmap.Reconstruction) -> bool:
    """Whether even the best matches miss, all over the photos. No rigid camera took those."""
    with pycolmap.Database.open(database) as store:
        referee = Referee(store, model)
        pairs = list(filter(referee.photos.issuperset, strongest_links(read_links(store))))
        misses = []
        for pair in pairs[:: len(pairs) // _LIMITS.sampled_links + 1]:
            miss = np.median(referee.misses(pair, store.read_two_view_geometry(*pair).inlier_matches))
            misses.append(miss * min(1, max(referee.seen(pair[0]).size) / _LIMITS.small_side))
    return bool(np.median(misses or [0]) > _LIMITS.loose)


def _share(referee: Referee, pair: Pair, matches: np.ndarray, missing: Bool[np.ndarray, " match"]) -> float:
    both = zip(map(referee.seen, pair), matches.T, strict=True)
    places = np.hstack([seen.places[rows] / max(seen.size) for seen, rows in both])
    distances = np.linalg.norm(places[missing, None] - places, axis=2)
    nearest = np.argsort(distances)[:, 1 : _LIMITS.fellows[1] + 1]
    fellows = missing[nearest] & (np.take_along_axis(distances, nearest, 1) < _LIMITS.reach)
    cells = (places[:, :2] * _LIMITS.cells).astype(int) @ [1, _LIMITS.cells]
    moving = set(cells[missing][fellows.sum(axis=1) >= _LIMITS.fellows[0]])
    return len(moving) / max(len(moving.union(cells[~missing])), 1)
