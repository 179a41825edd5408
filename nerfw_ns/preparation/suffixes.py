"""Which files are pictures or videos, and in what order, by their names."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from nerfw_ns.capture.developing import HEIC_SUFFIXES, RAW_SUFFIXES
from nerfw_ns.capture.names import PHOTO_SUFFIXES

UNDECODABLE_SUFFIXES = frozenset({".jxl", ".exr", ".hdr"})
PICTURE_SUFFIXES = PHOTO_SUFFIXES | HEIC_SUFFIXES | RAW_SUFFIXES | UNDECODABLE_SUFFIXES
VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".wmv", ".3gp"})
MEDIA_SUFFIXES = PICTURE_SUFFIXES | VIDEO_SUFFIXES


def suffix_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def as_counted(name: str) -> tuple[str, str]:
    """A key by which frame9 comes before frame10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def twins_among(names: Sequence[str]) -> list[str]:
    """A raw or HEIC file beside its JPEG, a raw file beside its HEIC, and the clip of an iPhone's Live Photo."""
    known = {name.casefold() for name in names}
    jpeg = {".jpg", ".jpeg"}
    better = dict.fromkeys(HEIC_SUFFIXES, jpeg) | dict.fromkeys(RAW_SUFFIXES, jpeg | HEIC_SUFFIXES)
    better[".mov"] = jpeg | HEIC_SUFFIXES
    return [
        name
        for name in names
        if any(os.path.splitext(name.casefold())[0] + suffix in known for suffix in better.get(suffix_of(name), ()))
    ]
