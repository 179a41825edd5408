"""SIFT features and verified matches, kept in a COLMAP database. Whatever it already holds is not redone."""

import errno
import os
import shutil
import sqlite3
from collections.abc import Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache
from pathlib import Path

import numpy as np
import pycolmap
from PIL import Image
from threadpoolctl import threadpool_limits

from nerfw_ns.preparation import sift
from nerfw_ns.preparation.pairs import select_pairs
from nerfw_ns.preparation.progress import progress_bar

_FEATURES, _LEFTOVER_FEATURES = 2048, 4096
_WORDS, _VOCABULARY_SAMPLES = 16, 2000
_COPIES, _LEFTOVER_COPIES = 2, 4
"""Under how many words a feature is looked for."""
_BYTES_PER_PHOTO, _BYTES_PER_PAIR = 4 << 20, 128 << 10
"""Generous: SQLite writes everything twice."""
_PAIRS_PER_BATCH = 64
_PAIR_BASE = 2**31 - 1
"""COLMAP numbers a pair as the first photo's id times this, plus the second's."""
_UNCALIBRATED = pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED


def thread_count() -> int:
    """The cores this process may use. COLMAP would count all of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def extract_features(database: Path, folder: Path, names: Sequence[str], feature_size: int) -> None:
    """Give each photo in `folder` its features, and a camera of its own that starts from the EXIF focal length.

    Photos longer than `feature_size` are shrunk to it, and those at most half as long are doubled.
    """
    _require_room(database, _BYTES_PER_PHOTO)
    with pycolmap.Database.open(database) as store:
        names = [name for name in names if not store.exists_descriptors(_photo_id(store, name))]
    _extract(database, folder, names, feature_size, thorough=False)


def redo_leftovers(database: Path, folder: Path, leftovers: Set[str], feature_size: int) -> None:
    """Give these photos more features, and match them again with more care."""
    with pycolmap.Database.open(database) as store:
        ids = [(_photo_id(store, name),) for name in leftovers]
    with closing(sqlite3.connect(database)) as tables, tables:  # pycolmap cannot delete a photo's features.
        tables.execute("CREATE TEMP TABLE redone (id INTEGER PRIMARY KEY)")
        tables.executemany("INSERT INTO redone VALUES (?)", ids)
        tables.execute("DELETE FROM keypoints WHERE image_id IN redone")
        tables.execute("DELETE FROM descriptors WHERE image_id IN redone")
        tables.execute(
            "DELETE FROM two_view_geometries WHERE pair_id / ?1 IN redone OR pair_id % ?1 IN redone", [_PAIR_BASE]
        )
    _extract(database, folder, sorted(leftovers), feature_size, thorough=True)
    match_features(database, leftovers)


def _extract(database: Path, folder: Path, names: Sequence[str], feature_size: int, thorough: bool) -> None:
    if not names:
        return
    count = _LEFTOVER_FEATURES if thorough else _FEATURES
    threads = min(thread_count(), 16)  # Each holds a whole photo and its scale space.

    def examine(name: str) -> tuple[pycolmap.Camera, sift.Spots, sift.Descriptors]:
        return _first_camera(folder / name), *sift.find_features(folder / name, feature_size, count, thorough)

    with (
        pycolmap.Database.open(database) as store,
        ThreadPoolExecutor(threads) as pool,
        progress_bar("Finding features", len(names)) as report,
    ):
        for start in range(0, len(names), 4 * threads):
            batch = names[start : start + 4 * threads]
            found = list(pool.map(examine, batch))
            _require_room(database, len(batch) * _BYTES_PER_PHOTO)
            with pycolmap.DatabaseTransaction(store):
                for name, (camera, spots, descriptors) in zip(batch, found, strict=True):
                    _write_photo(store, name, camera, spots, descriptors)
            report(start + len(batch))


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


def _match_pairs(store: pycolmap.Database, database: Path, pairs: Sequence[tuple[int, int]], thorough: bool) -> None:
    copies = _LEFTOVER_COPIES if thorough else _COPIES
    rng = np.random.default_rng(0)
    photos = rng.permutation(np.unique(pairs))[:50].tolist()
    samples = np.vstack([store.read_descriptors(photo).data[::8] for photo in photos])
    vocabulary = sift.learn_vocabulary(rng.permutation(samples)[:_VOCABULARY_SAMPLES], _WORDS)

    @lru_cache(_PAIRS_PER_BATCH)
    def features(photo: int) -> tuple[sift.Index, sift.Spots]:
        index = sift.index_features(store.read_descriptors(photo).data, vocabulary, copies)
        return index, store.read_keypoints(photo)

    def match(first: tuple[sift.Index, sift.Spots], second: tuple[sift.Index, sift.Spots]) -> sift.Matches:
        return sift.verify(sift.match(first[0], second[0]), first[1], second[1]).astype(np.uint32)

    label = "Matching leftovers" if thorough else "Matching pairs"
    with ThreadPoolExecutor(min(thread_count(), 8)) as pool, progress_bar(label, len(pairs)) as report:
        for start in range(0, len(pairs), _PAIRS_PER_BATCH):
            batch = pairs[start : start + _PAIRS_PER_BATCH]
            jobs = [pool.submit(match, features(first), features(second)) for first, second in batch]
            _require_room(database, len(batch) * _BYTES_PER_PAIR)
            with pycolmap.DatabaseTransaction(store):
                for pair, job in zip(batch, jobs, strict=True):
                    geometry = pycolmap.TwoViewGeometry()
                    geometry.config, geometry.inlier_matches = _UNCALIBRATED, job.result()
                    store.write_two_view_geometry(*pair, geometry)
            report(start + len(batch))


def _write_photo(
    store: pycolmap.Database, name: str, camera: pycolmap.Camera, spots: sift.Spots, descriptors: sift.Descriptors
) -> None:
    """The photo gets its own camera's id. COLMAP commits even on Ctrl-C, so a part may be there already."""
    if not store.exists_image(name):
        photo = store.write_camera(camera)
        store.write_image(pycolmap.Image(name=name, camera_id=photo, image_id=photo), use_image_id=True)
    photo = _photo_id(store, name)
    if not store.exists_keypoints(photo):
        store.write_keypoints(photo, np.column_stack([spots, np.zeros(len(spots), np.float32)]))  # With no angle.
    store.write_descriptors(photo, pycolmap.FeatureDescriptors(pycolmap.FeatureExtractorType.SIFT, descriptors))


def _photo_id(store: pycolmap.Database, name: str) -> int:
    """0, which no photo has, if there is no such photo."""
    image = store.read_image_with_name(name)
    return 0 if image is None else image.image_id


def _first_camera(path: Path) -> pycolmap.Camera:
    """COLMAP decodes the whole photo to read its tags, so it is asked only if there are some."""
    with Image.open(path) as image:
        if "exif" in image.info:
            return pycolmap.infer_camera_from_image(path)
        return pycolmap.Camera.create_from_model_name(0, "SIMPLE_RADIAL", 1.2 * max(image.size), *image.size)


def _require_room(database: Path, size: int) -> None:
    """COLMAP aborts the whole process if the disk fills up under it."""
    if shutil.disk_usage(database.parent).free < size:
        raise OSError(errno.ENOSPC, "The disk is almost full")
