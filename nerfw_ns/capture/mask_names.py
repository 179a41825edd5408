"""Telling masks from photos, and whose they are, by the names that tools give them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from nerfw_ns.capture.names import PHOTO_SUFFIXES, NameIndex, without_suffix

_MARKED = re.compile(r"(?:dynamic_)?mask[-_ ](.+)|(.+)(?:[-_. ]mask|\.alpha)", re.IGNORECASE)
"""Instant NGP's `dynamic_mask_a` and `a.alpha`, Metashape's `a_mask`, RealityScan's `a.jpg.mask`, and `mask_a`."""
_MASK_WORDS = frozenset({"mask", "masks"})
_PLAIN_WORDS = frozenset({"image", "images", "img", "photo", "photos"})
_UNWANTED_WORDS = frozenset({"dynamic", "transient", "ignore", "motion", "occluder", "people", "person"})
"""A mask that is named after what is unwanted paints that white."""


def is_mask_folder(name: str) -> bool:
    return bool(_words(name) & _MASK_WORDS)


def looks_like_mask(name: str) -> bool:
    """Whether the file, or a folder on this relative path, has the word in its name."""
    return any(map(is_mask_folder, name.split("/"))) or _unmarked(name) is not None


def white_is_ignored(path: Path) -> bool:
    """What the name of a mask, or of its folder, says of its polarity."""
    folder = next((_words(folder.name) for folder in path.parents[:3] if _holds_plain_masks(folder.name)), set())
    return path.name.lower().startswith("dynamic_mask_") or bool(folder & _UNWANTED_WORDS)


def pair_masks(photos: Sequence[str], files: Sequence[str]) -> dict[str, str]:
    """Each photo's mask, where it has one. Both are relative paths, and of two masks the earlier file wins.

    A folder such as `sky_masks` is for another purpose, and is passed over.
    """
    index, masks = NameIndex(photos), dict[str, str]()
    for file in files:
        *folders, name = file.split("/")
        holders = [folder for folder in folders if is_mask_folder(folder)]
        if os.path.splitext(name)[1].lower() not in PHOTO_SUFFIXES or not all(map(_holds_plain_masks, holders)):
            continue
        path = "/".join([*(folder for folder in folders if not is_mask_folder(folder)), name])
        # Without its last suffix, COLMAP's `a.jpg.png` is the photo's very name.
        spellings = [os.path.splitext(path)[0] if holders else None, _unmarked(path)]
        for match in next(filter(None, (index.find(spelling) for spelling in spellings if spelling)), []):
            masks.setdefault(photos[match], file)
    return masks


def _holds_plain_masks(folder: str) -> bool:
    return is_mask_folder(folder) and _words(folder) <= _MASK_WORDS | _PLAIN_WORDS | _UNWANTED_WORDS


def _unmarked(name: str) -> str | None:
    path = PurePosixPath(name)
    match = _MARKED.fullmatch(without_suffix(path.name))
    return match and str(path.parent / (match[1] or match[2]))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", name.lower()))
