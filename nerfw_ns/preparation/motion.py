"""Whether something in the photos moves by itself.

False matches are scattered. Those on a thing that moves miss the poses together, and so do those on the place, if the
poses have followed the thing.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap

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
    used_matches: int = 300
    worst_links: float = 0.1
    """The share of the links that is spoken for. A thing may be in view for only a part of the footage."""


_LIMITS = Company()


def moving_share(database: Path, model: pycolmap.Reconstruction) -> float:
    """Of the matches between photos that are most alike, where it is high. A place that keeps still has under 0.03."""
    with pycolmap.Database.open(database) as store:
        referee = Referee(store, model)
        pairs = filter(referee.photos.issuperset, strongest_links(read_links(store)))
        shares = [_share(referee, pair, store.read_matches(*pair)) for pair in pairs]
    return float(np.quantile(shares or [0], 1 - _LIMITS.worst_links))


def _share(referee: Referee, pair: Pair, matches: np.ndarray) -> float:
    matches = matches[:: len(matches) // _LIMITS.used_matches + 1]
    missing = referee.misses(pair, matches) > _LIMITS.miss
    both = zip(map(referee.seen, pair), matches.T, strict=True)
    places = np.hstack([seen.places[rows] / max(seen.size) for seen, rows in both])
    distances = np.linalg.norm(places[missing, None] - places, axis=2)
    nearest = np.argsort(distances)[:, 1 : _LIMITS.fellows[1] + 1]
    fellows = missing[nearest] & (np.take_along_axis(distances, nearest, 1) < _LIMITS.reach)
    return np.count_nonzero(fellows.sum(axis=1) >= _LIMITS.fellows[0]) / len(matches)
