"""Whether the photos hold any depth. They hold none if turning and zooming a camera explains all that they share."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pycolmap
from jaxtyping import Float

from nerfw_ns.preparation.matching import Sighting, read_links, sighting


@dataclass(frozen=True)
class Evidence:
    """How much it takes to believe in depth."""

    tried_pairs: int = 80
    deep_pairs: int = 3
    """Of those, so many must show parallax."""
    fewest_matches: int = 40
    """Pairs with fewer may be false, and are tried only if most are such."""
    cells: int = 12
    company: int = 3
    reach: float = 2.0
    """A match is false unless so many others lie within so many cells of it in both photos."""
    least_spread: float = 0.4
    """A pair must match in this share of the cells in which the widest does, of so many rows and columns."""
    moving_share: float = 1 / 3
    least_parallax: float = 0.003
    """That share of a pair's matches must miss by this share of the photo's side. Noise and compression do less."""


_LIMITS = Evidence()
_LOWEST, _HIGHEST = np.array([np.log(0.25), np.log(0.25), 0.05]), np.array([np.log(8), np.log(8), 1.3])
"""Of each focal length over its photo's side, as logarithms; and of the bend, from a fisheye's 0 to a pinhole's 1."""
_STARTS = np.array([(*focals, bend) for focals in product(np.linspace(-0.8, 1.6, 7), repeat=2) for bend in (0.05, 1)])
_FITTING_STEPS, _NUDGE = 12, 1e-4


def holds_depth(database: Path) -> bool:
    """True too if hardly any photos match, as nothing is known then."""
    with pycolmap.Database.open(database) as store:
        links = read_links(store)
        least = min(_LIMITS.fewest_matches, float(np.median([*links.values(), np.inf])))
        pairs = [pair for pair, count in links.items() if count >= least]
        tried = [_spread(store, *pair) for pair in np.random.default_rng(0).permutation(pairs)[: _LIMITS.tried_pairs]]
    # Photos that share only a small part of the frame may share only something that moves.
    widest = max((len(matches) for _, _, matches in tried), default=0)
    tried, deep = [pair for pair in tried if len(pair[2]) > _LIMITS.least_spread * widest], 0
    for pair in tried:
        deep += parallax(*pair) > _LIMITS.least_parallax
        if deep >= min(_LIMITS.deep_pairs, len(tried) / 4):
            return True
    return not tried


def _spread(store: pycolmap.Database, one: int, other: int) -> tuple[Sighting, Sighting, np.ndarray]:
    """Two photos, and a match from each cell of the frame, so that a thing counts by its size and not its detail.

    They are not the verified ones, which may all lie on something that moves.
    """
    first, matches = sighting(store, one), store.read_matches(one, other)
    cells = (first.places[matches[:, 0]] / first.size * _LIMITS.cells).astype(int) @ [1, _LIMITS.cells]
    second, matches = sighting(store, other), matches[np.unique(cells, return_index=True)[1]]
    places = np.hstack([seen.places[rows] / seen.size for seen, rows in zip((first, second), matches.T, strict=True)])
    company = np.sum(np.abs(places[:, None] - places).max(axis=2) < _LIMITS.reach / _LIMITS.cells, axis=1) - 1
    return first, second, matches[company >= _LIMITS.company]


def parallax(first: Sighting, second: Sighting, matches: np.ndarray) -> float:
    """What is left of the matches' motion after the best turn, for the best lenses, as a share of the photo's side."""

    def misses(lenses: Float[np.ndarray, "trial 3"], weights: np.ndarray) -> Float[np.ndarray, "trial match 3"]:
        here = _rays(first, matches[:, 0], np.exp(lenses[:, 0]), lenses[:, 2])
        there = _rays(second, matches[:, 1], np.exp(lenses[:, 1]), lenses[:, 2])
        left, _, right = np.linalg.svd((here * weights).swapaxes(1, 2) @ there)  # Kabsch
        focal = 1 if first.camera.is_spherical() else np.exp(lenses[:, :2].mean(axis=1))[:, None, None]
        return (here @ left @ right - there) * focal

    def fitted(lens: Float[np.ndarray, " 3"], weights: np.ndarray) -> float:
        least = np.inf
        for _ in range(_FITTING_STEPS):  # Levenberg-Marquardt
            trials = misses(lens + _NUDGE * np.eye(4, 3, -1), weights)
            least = min(least, np.quantile(np.linalg.norm(trials[0], axis=1), 1 - _LIMITS.moving_share))
            left, *nudged = (trials * np.sqrt(weights)).reshape(4, -1)
            slopes = (nudged - left) / _NUDGE
            # A pure zoom leaves the focal lengths open, so the step is damped by the size of the misses.
            lens = lens + np.linalg.solve(slopes @ slopes.T + (left @ left + 1e-12) * np.eye(3), -slopes @ left)
            lens[:2] += max(_LOWEST[0] - lens[:2].min(), 0) - max(lens[:2].max() - _HIGHEST[0], 0)  # The zoom is kept.
            lens, weights = np.clip(lens, _LOWEST, _HIGHEST), _trust(trials[0])
        return float(least)

    # A long lens that turns is much like any lens that slides, so wide and long ones, bent or not, each get a try.
    trials = misses(_STARTS, _trust(misses(_STARTS, np.ones(1))))
    order = np.argsort(np.median(np.linalg.norm(trials, axis=2), axis=1))
    kinds = 2 * (_STARTS[:, :2].mean(axis=1) > 0.1) + (_STARTS[:, 2] > 0.5)
    return min(fitted(_STARTS[at], _trust(trials[at])) for at in order[np.unique(kinds[order], return_index=True)[1]])


def _trust(misses: Float[np.ndarray, "*trial match 3"]) -> Float[np.ndarray, "*trial match 1"]:
    """Cauchy's weights."""
    lengths = np.linalg.norm(misses, axis=-1, keepdims=True)
    return 1 / (1 + np.square(lengths / (2 * np.median(lengths, axis=-2, keepdims=True) + 1e-9)))


def _rays(
    seen: Sighting, rows: np.ndarray, focal: Float[np.ndarray, " trial"], bend: Float[np.ndarray, " trial"]
) -> Float[np.ndarray, "trial match 3"]:
    if seen.camera.is_spherical():
        return np.tile(seen.camera.cam_ray_from_img(seen.places[rows]), (len(focal), 1, 1))
    offsets = (seen.places[rows] - np.array(seen.size) / 2) / max(seen.size)
    radii = np.linalg.norm(offsets, axis=1) + 1e-9
    angles = (np.arctan(np.outer(bend / focal, radii)) / bend[:, None])[..., None]
    return np.concatenate([offsets / radii[:, None] * np.sin(angles), np.cos(angles)], axis=2)
