"""SIFT features and verified matches, kept in a COLMAP database. Whatever it already holds is not redone."""

import errno
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import pycolmap

from nerfw_ns.preparation.pairs import select_pairs
from nerfw_ns.preparation.progress import progress_bar

_MAX_FEATURES = 4096
_PEAK_THRESHOLD = 0.004
"""Lower than COLMAP's, which finds little on pale stone in flat light."""
_BYTES_PER_PHOTO, _BYTES_PER_PAIR = 4 << 20, 128 << 10
"""Generous: SQLite writes everything twice."""
_MIN_PAIRS_PER_BATCH = 100
_MAX_BATCHES = 50
"""COLMAP indexes each photo's features anew in every batch."""


def thread_count() -> int:
    """The cores this process may use. COLMAP would count all of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def extract_features(database: Path, folder: Path, long_sides: Mapping[str, int], feature_size: int) -> None:
    """Give each photo in `folder` its features, and a camera of its own that starts from the EXIF focal length.

    Photos longer than `feature_size` are shrunk to it, and those at most half as long are doubled.
    """
    threads, done = min(thread_count(), 16), 0  # Each thread holds a whole photo and its scale space.
    with progress_bar("Finding features", len(long_sides)) as report:
        for doubled in (False, True):
            names = [name for name, side in long_sides.items() if (2 * side <= feature_size) == doubled]
            options = pycolmap.FeatureExtractionOptions()
            options.max_image_size, options.num_threads = feature_size, threads
            options.sift.first_octave = -1 if doubled else 0
            options.sift.max_num_features, options.sift.peak_threshold = _MAX_FEATURES, _PEAK_THRESHOLD
            for start in range(0, len(names), 4 * threads):
                batch = names[start : start + 4 * threads]
                _require_room(database, len(batch) * _BYTES_PER_PHOTO)
                pycolmap.extract_features(
                    database, folder, batch, pycolmap.CameraMode.PER_IMAGE, extraction_options=options
                )
                done += len(batch)
                report(done)


def match_features(database: Path) -> None:
    """Match the selected pairs. COLMAP's list of pairs allows no space in a photo's name."""
    with pycolmap.Database.open(database) as store:
        images = sorted(store.read_all_images(), key=lambda image: image.name)
        pairs = select_pairs(len(images), lambda index: store.read_descriptors(images[index].image_id).data)
    lines = [f"{images[first].name} {images[second].name}\n" for first, second in pairs]

    matching, pairing = pycolmap.FeatureMatchingOptions(), pycolmap.ImportedPairingOptions()
    matching.num_threads, pairing.match_list_path = thread_count(), database.with_name("pairs.txt")
    verification = pycolmap.TwoViewGeometryOptions()
    verification.ransac.random_seed = 0
    size = max(_MIN_PAIRS_PER_BATCH, len(lines) // _MAX_BATCHES)
    with progress_bar("Matching pairs", len(lines)) as report:
        for start in range(0, len(lines), size):
            pairing.match_list_path.write_text("".join(lines[start : start + size]))
            _require_room(database, size * _BYTES_PER_PAIR)
            pycolmap.match_image_pairs(database, matching, pairing, verification)
            report(min(start + size, len(lines)))


def _require_room(database: Path, size: int) -> None:
    """COLMAP aborts the whole process if the disk fills up under one of its threads."""
    if shutil.disk_usage(database.parent).free < size:
        raise OSError(errno.ENOSPC, "The disk is almost full")
