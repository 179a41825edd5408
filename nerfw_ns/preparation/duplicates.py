"""Counting each photo once, however often it was saved."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np

from nerfw_ns.capture.copies import LIKENESS, Picture, find_copies, outline
from nerfw_ns.capture.photos import load_preview
from nerfw_ns.preparation.intake import Copy
from nerfw_ns.preparation.progress import progress_bar
from nerfw_ns.preparation.verdict import COPY_OF


def duplicates_among(photos: Sequence[Copy], threads: int) -> dict[str, str]:
    """By name, why a photo is left out. Of several copies, that with a mask, colour or the most detail stays."""

    def glance(photo: Copy) -> tuple[tuple[int, ...], np.ndarray]:
        small, pixels = load_preview(photo.path, 1, 8 * LIKENESS.outline_side), photo.size[0] * photo.size[1]
        merits = photo.mask_path.is_file(), bool(np.any(small[..., 0] != small[..., 2])), pixels
        return (*merits, photo.original.path.stat().st_size, -len(photo.original.name)), outline(small)

    @lru_cache(64)
    def picture(at: int) -> Picture:
        return load_preview(photos[order[at]].path, 1, 3 * LIKENESS.side)

    glances = []
    with ThreadPoolExecutor(min(threads, 8)) as pool, progress_bar("Looking for copies", len(photos)) as report:
        for each in pool.map(glance, photos):
            glances.append(each)
            report(len(glances))
        order = sorted(range(len(photos)), key=lambda at: glances[at][0], reverse=True)
        copies = find_copies(np.array([glances[at][1] for at in order]), picture)
    names = [photos[at].original.name for at in order]
    return {names[copy]: COPY_OF + names[first] for copy, first in copies.items()}
