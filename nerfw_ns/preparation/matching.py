"""The matches between photos, kept in the database: all of them, and those that one rigid motion explains.

pycolmap verifies them. Its own matcher takes up to three times as long as `sift.match`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pycolmap
from jaxtyping import Bool, Float
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from nerfw_ns.preparation import sift
from nerfw_ns.preparation.features import require_room, thread_count
from nerfw_ns.preparation.pairs import select_pairs
from nerfw_ns.preparation.progress import progress_bar

Pair = tuple[int, int]
"""Two photos' ids, the lower first."""

MIN_MATCHES = 15
EPIPOLAR_PIXELS = 3.0
_STILL = 0.003
"""A match is still if it moves by less than this share of the frame."""
_WORDS, _VOCABULARY_SAMPLES = 16, 2000
_COPIES, _LEFTOVER_COPIES = 2, 4
"""Under how many words a feature is looked for."""
_BYTES_PER_PAIR = 128 << 10
_PAIRS_PER_BATCH = 64
_UNCALIBRATED = pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED


class Sighting(NamedTuple):
    """A photo's camera, and where its features are."""

    camera: pycolmap.Camera
    places: Float[np.ndarray, "feature 2"]
    pixel: float
    """The size of the detector's pixel in the photo's, or 1 if it is smaller."""

    @property
    def size(self) -> tuple[int, int]:
        return self.camera.width, self.camera.height


def sighting(store: pycolmap.Database, photo: int) -> Sighting:
    spots, camera = store.read_keypoints(photo), store.read_camera(store.read_image(photo).camera_id)
    return Sighting(camera, spots[:, :2].astype(float), max(float(spots[0, 2]), 1) if len(spots) else 1)


def sightings(store: pycolmap.Database) -> Callable[[int], Sighting]:
    """`sighting`, which keeps the latest."""
    return lru_cache(256)(lambda photo: sighting(store, photo))


def read_links(store: pycolmap.Database) -> dict[Pair, int]:
    """The pairs that passed, with the number of their verified matches."""
    counts = zip(*store.read_two_view_geometry_num_inliers(), strict=True)
    return {pycolmap.pair_id_to_image_pair(pair): count for pair, count in counts if count >= MIN_MATCHES}


def graph(weights: Mapping[Pair, float], photos: int = 0) -> csr_array:
    """With a row and a column for each id, and for 0."""
    pairs = np.array(list(weights), np.int32).reshape(-1, 2)
    return csr_array((list(weights.values()), tuple(pairs.T)), (max(photos, pairs.max(initial=0) + 1),) * 2)


def match_features(database: Path, leftovers: Set[str] = frozenset()) -> None:
    """Match the selected pairs. Given `leftovers`, only the pairs with one of those, and with more care."""
    with pycolmap.Database.open(database) as store, threadpool_limits(1):
        images = sorted(store.read_all_images(), key=lambda image: image.name)
        ids, hard = [image.image_id for image in images], [image.name in leftovers for image in images]
        pairs = [
            (ids[first], ids[second])
            for first, second in select_pairs(len(ids), lambda index: store.read_descriptors(ids[index]).data)
            if (hard[first] or hard[second] or not leftovers)
            and not store.exists_two_view_geometry(ids[first], ids[second])
        ]
        if pairs:
            _match_pairs(store, database, pairs, thorough=bool(leftovers))


def verify_again(database: Path) -> None:
    """After the lenses have changed."""
    with pycolmap.Database.open(database) as store, pycolmap.DatabaseTransaction(store):
        seen = sightings(store)
        pairs = [pycolmap.pair_id_to_image_pair(pair) for pair in store.read_num_matches()[0]]
        with progress_bar("Checking pairs", len(pairs)) as report:
            for done, pair in enumerate(pairs, start=1):
                store.update_two_view_geometry(*pair, _geometry(verify(store.read_matches(*pair), *map(seen, pair))))
                report(done)


def cut_links(database: Path, pairs: Iterable[Pair]) -> None:
    with pycolmap.Database.open(database) as store, pycolmap.DatabaseTransaction(store):
        for pair in pairs:
            store.update_two_view_geometry(*pair, _geometry(np.zeros((0, 2), np.uint32)))


def verify(matches: sift.Matches, first: Sighting, second: Sighting) -> sift.Matches:
    """The matches that move, and that one epipolar geometry explains; or none."""
    if len(matches) >= MIN_MATCHES:
        matches = matches[~are_still(matches, first, second)]
    if len(matches) < MIN_MATCHES:
        return matches[:0]
    if first.camera.is_perspective_pinhole() and second.camera.is_perspective_pinhole():
        found = fundamental(matches, first, second)
    else:
        here, there = first.places[matches[:, 0]], second.places[matches[:, 1]]
        options = _ransac(EPIPOLAR_PIXELS * max(first.pixel, second.pixel))
        found = pycolmap.estimate_relative_pose(first.camera, here, second.camera, there, options)
    if found is None or found["num_inliers"] < max(MIN_MATCHES, len(matches) / 4):
        return matches[:0]
    return matches[found["inlier_mask"]]


def fundamental(matches: sift.Matches, first: Sighting, second: Sighting) -> dict | None:
    """pycolmap's estimate, in the detector's pixels."""
    here, there = first.places[matches[:, 0]] / first.pixel, second.places[matches[:, 1]] / second.pixel
    return pycolmap.estimate_fundamental_matrix(here, there, _ransac(EPIPOLAR_PIXELS))


def are_still(matches: sift.Matches, first: Sighting, second: Sighting) -> Bool[np.ndarray, " match"]:
    """Such a match is on a stamp, or else too far off to tell where a camera stood."""
    shifts = first.places[matches[:, 0]] / max(first.size) - second.places[matches[:, 1]] / max(second.size)
    return np.abs(shifts).max(axis=1) < _STILL


def _match_pairs(store: pycolmap.Database, database: Path, pairs: Sequence[Pair], thorough: bool) -> None:
    copies = _LEFTOVER_COPIES if thorough else _COPIES
    rng = np.random.default_rng(0)
    photos = rng.permutation(np.unique(pairs))[:50].tolist()
    samples = np.vstack([store.read_descriptors(photo).data[::8] for photo in photos])
    vocabulary = sift.learn_vocabulary(rng.permutation(samples)[:_VOCABULARY_SAMPLES], _WORDS)

    @lru_cache(_PAIRS_PER_BATCH)
    def features(photo: int) -> tuple[sift.Index, Sighting]:
        return sift.index_features(store.read_descriptors(photo).data, vocabulary, copies), sighting(store, photo)

    def match(first: tuple[sift.Index, Sighting], second: tuple[sift.Index, Sighting]) -> tuple[sift.Matches, ...]:
        matches = sift.match(first[0], second[0]).astype(np.uint32)
        return matches, verify(matches, first[1], second[1])

    label = "Matching leftovers" if thorough else "Matching pairs"
    with ThreadPoolExecutor(min(thread_count(), 8)) as pool, progress_bar(label, len(pairs)) as report:
        for start in range(0, len(pairs), _PAIRS_PER_BATCH):
            batch = pairs[start : start + _PAIRS_PER_BATCH]
            jobs = [pool.submit(match, features(first), features(second)) for first, second in batch]
            require_room(database, len(batch) * _BYTES_PER_PAIR)
            with pycolmap.DatabaseTransaction(store):
                for pair, job in zip(batch, jobs, strict=True):
                    matches, verified = job.result()
                    if len(matches) >= MIN_MATCHES and not store.exists_matches(*pair):
                        store.write_matches(*pair, matches)
                    store.write_two_view_geometry(*pair, _geometry(verified))
            report(start + len(batch))


def _geometry(matches: sift.Matches) -> pycolmap.TwoViewGeometry:
    geometry = pycolmap.TwoViewGeometry()
    geometry.config, geometry.inlier_matches = _UNCALIBRATED, matches
    return geometry


@lru_cache
def _ransac(pixels: float) -> pycolmap.RANSACOptions:
    options = pycolmap.RANSACOptions(max_error=pixels, min_inlier_ratio=0.25, confidence=0.999, random_seed=0)
    options.min_num_trials, options.max_num_trials, options.dyn_num_trials_multiplier = 0, 1000, 1
    return options
