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
    """By name, why a photo is left out. Of several copies, that with a mask or the most detail stays."""

    def rank(photo: Copy) -> tuple[bool, int, int, int]:
        pixels = photo.size[0] * photo.size[1]
        return not photo.mask_path.is_file(), -pixels, -photo.path.stat().st_size, len(photo.original.name)

    ranked = sorted(photos, key=rank)

    @lru_cache(64)
    def picture(at: int) -> Picture:
        return load_preview(ranked[at].path, 1, 3 * LIKENESS.side)

    def outline_of(photo: Copy) -> np.ndarray:
        return outline(load_preview(photo.path, 1, 8 * LIKENESS.outline_side))

    outlines = []
    with ThreadPoolExecutor(min(threads, 8)) as pool, progress_bar("Looking for copies", len(ranked)) as report:
        for each in pool.map(outline_of, ranked):
            outlines.append(each)
            report(len(outlines))
        copies = find_copies(np.array(outlines), picture) if ranked else {}
    return {ranked[copy].original.name: COPY_OF + ranked[first].original.name for copy, first in copies.items()}
