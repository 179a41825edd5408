"""Which files are pictures or videos, by their names."""

from pathlib import PurePosixPath

from nerfw_ns.capture._developing import HEIC_SUFFIXES, RAW_SUFFIXES
from nerfw_ns.capture.names import PHOTO_SUFFIXES

UNDECODABLE_SUFFIXES = frozenset({".jxl", ".exr", ".hdr"})
PICTURE_SUFFIXES = PHOTO_SUFFIXES | HEIC_SUFFIXES | RAW_SUFFIXES | UNDECODABLE_SUFFIXES
VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".wmv", ".3gp"})
MEDIA_SUFFIXES = PICTURE_SUFFIXES | VIDEO_SUFFIXES


def suffix_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()
