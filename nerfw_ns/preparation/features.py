"""Each photo's SIFT features and first camera, kept in a COLMAP database. Whatever it already holds is not redone."""

import errno
import os
import shutil
import sqlite3
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pycolmap
from PIL import Image

from nerfw_ns.preparation import sift
from nerfw_ns.preparation.intake import Copy
from nerfw_ns.preparation.progress import progress_bar

_FEATURES, _LEFTOVER_FEATURES = 2048, 4096
_PANORAMA_SIZE, _PANORAMA_FEATURES = 2, 3
"""A panorama holds many photos' worth of the place, so it gets these multiples of the size and of the features."""
_BYTES_PER_PHOTO = 4 << 20
"""Generous: SQLite writes everything twice."""
_PAIR_BASE = 2**31 - 1
"""COLMAP numbers a pair as the first photo's id times this, plus the second's."""


def thread_count() -> int:
    """The cores this process may use. COLMAP would count all of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def extract_features(database: Path, photos: Sequence[Copy], feature_size: int, thorough: bool = False) -> None:
    """Give each photo that has none its features, and a camera of its own that starts from the EXIF focal length.

    Photos longer than `feature_size` are shrunk to it, and those at most half as long are doubled.
    """
    require_room(database, _BYTES_PER_PHOTO)
    with pycolmap.Database.open(database) as store:
        photos = [photo for photo in photos if not store.exists_descriptors(photo_id(store, photo.path.name))]
    if not photos:
        return
    count = _LEFTOVER_FEATURES if thorough else _FEATURES
    threads = min(thread_count(), 16)  # Each holds a whole photo and its scale space.

    def examine(photo: Copy) -> tuple[pycolmap.Camera, sift.Spots, sift.Descriptors]:
        larger, more = (_PANORAMA_SIZE, _PANORAMA_FEATURES) if photo.panorama else (1, 1)
        return _first_camera(photo), *sift.find_features(photo.path, larger * feature_size, more * count, thorough)

    with (
        pycolmap.Database.open(database) as store,
        ThreadPoolExecutor(threads) as pool,
        progress_bar("Finding features", len(photos)) as report,
    ):
        for start in range(0, len(photos), 8 * threads):
            batch = photos[start : start + 8 * threads]
            found = list(pool.map(examine, batch))
            require_room(database, len(batch) * _BYTES_PER_PHOTO)
            with pycolmap.DatabaseTransaction(store):
                for photo, (camera, spots, descriptors) in zip(batch, found, strict=True):
                    _write_photo(store, photo.path.name, camera, spots, descriptors)
            report(start + len(batch))


def forget_features(database: Path, names: Collection[str]) -> None:
    """Of these photos, with their matches."""
    with pycolmap.Database.open(database) as store:
        ids = [(photo_id(store, name),) for name in names]
    with closing(sqlite3.connect(database)) as tables, tables:  # pycolmap cannot delete a photo's features.
        tables.execute("CREATE TEMP TABLE redone (id INTEGER PRIMARY KEY)")
        tables.executemany("INSERT INTO redone VALUES (?)", ids)
        for table in ("keypoints", "descriptors"):
            tables.execute(f"DELETE FROM {table} WHERE image_id IN redone")
        for table in ("matches", "two_view_geometries"):
            tables.execute(f"DELETE FROM {table} WHERE pair_id / ?1 IN redone OR pair_id % ?1 IN redone", [_PAIR_BASE])


def _write_photo(
    store: pycolmap.Database, name: str, camera: pycolmap.Camera, spots: sift.Spots, descriptors: sift.Descriptors
) -> None:
    """The photo gets its own camera's id. COLMAP commits even on Ctrl-C, so a part may be there already."""
    if not store.exists_image(name):
        photo = store.write_camera(camera)
        store.write_image(pycolmap.Image(name=name, camera_id=photo, image_id=photo), use_image_id=True)
    photo = photo_id(store, name)
    if not store.exists_keypoints(photo):
        store.write_keypoints(photo, np.column_stack([spots, np.zeros(len(spots), np.float32)]))  # With no angle.
    store.write_descriptors(photo, pycolmap.FeatureDescriptors(pycolmap.FeatureExtractorType.SIFT, descriptors))


def photo_id(store: pycolmap.Database, name: str) -> int:
    """0, which no photo has, if there is no such photo."""
    image = store.read_image_with_name(name)
    return 0 if image is None else image.image_id


def _first_camera(photo: Copy) -> pycolmap.Camera:
    """COLMAP decodes the whole photo to read its tags, so it is asked only if there are some."""
    if photo.panorama:
        return pycolmap.Camera.create_from_model_name(0, "EQUIRECTANGULAR", 0, *photo.size)
    with Image.open(photo.path) as image:
        if "exif" in image.info:
            return pycolmap.infer_camera_from_image(photo.path)
        return pycolmap.Camera.create_from_model_name(0, "SIMPLE_RADIAL", 1.2 * max(image.size), *image.size)


def require_room(database: Path, size: int) -> None:
    """COLMAP aborts the whole process if the disk fills up under it."""
    if shutil.disk_usage(database.parent).free < size:
        raise OSError(errno.ENOSPC, "The disk is almost full")
