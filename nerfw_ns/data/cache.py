"""Decoded photos in one file, so that their number costs disk space and not memory.

An entry is named `<recipe>-<state>`: the first hash says which photos at what size, the second what their files were
like. Its `.rgba` file counts only once the `.json` beside it exists. One lock to a recipe covers building and opening.
The `.json` holds a checksum of the pixels, and the `.rgba`'s modification time says when the entry was last used.
"""

import hashlib
import io
import json
import os
import shutil
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock

import appdirs
import numpy as np
from filelock import FileLock, Timeout
from jaxtyping import Int64, UInt8
from rich.console import Console
from rich.progress import track

from nerfw_ns.capture.photos import load_photo
from nerfw_ns.capture.records import Photo
from nerfw_ns.errors import InputError
from nerfw_ns.files import discard, file_state

BYTES_PER_PIXEL = 4

_FORMAT_VERSION = 1
"""Raise it whenever `load_photo` gives other pixels for the same file."""
_MAX_THREADS = 8
_DEFAULT_GIGABYTES = 10
_ENTRIES = "[0-9a-f]" * 20 + "-" + "[0-9a-f]" * 20 + ".rgba"


@dataclass(frozen=True)
class PhotoCache:
    photos: Sequence[Photo]
    pixels: UInt8[np.ndarray, "pixel 4"]
    """All photos, row by row, as `load_photo` gives them. What is read through this map stays in memory."""
    offsets: Int64[np.ndarray, " photo_plus_one"]
    """Photo i is `pixels[offsets[i] : offsets[i + 1]]`."""
    unreadable: dict[int, str]
    """A message for each photo that could not be decoded. None of its pixels count."""
    file: io.BufferedIOBase
    """Held open, as another run may replace the entry."""
    lock: Lock = field(default_factory=Lock)

    def image(self, index: int) -> UInt8[np.ndarray, "h w 4"]:
        index = range(len(self.photos))[index]
        photo = self.photos[index]
        pixels = np.empty((photo.height, photo.width, 4), np.uint8)
        with self.lock:
            self.file.seek(int(self.offsets[index]) * BYTES_PER_PIXEL)
            self.file.readinto(pixels.data)
        return pixels

    def __del__(self) -> None:
        self.file.close()


def cache_folder() -> Path:
    return Path(os.environ.get("NERFW_CACHE_DIR") or appdirs.user_cache_dir("nerfw-ns")).expanduser() / "photos"


def open_photo_cache(photos: Sequence[Photo]) -> PhotoCache:
    """Map the photos' pixels, decoding them first unless an earlier run has."""
    photos = list(photos)
    offsets = np.cumsum([0, *(photo.width * photo.height for photo in photos)], dtype=np.int64)
    total = int(offsets[-1])
    if total == 0:
        return PhotoCache(photos, np.zeros((0, 4), np.uint8), offsets, {}, io.BytesIO())
    folder = cache_folder()
    recipe = _digest([_FORMAT_VERSION, photos])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder / f"{recipe}.lock"):
            state = _digest([(file_state(photo.path), file_state(photo.mask_path)) for photo in photos])
            path = folder / f"{recipe}-{state}.rgba"
            unreadable = _read_marker(path, total)
            if unreadable is None:
                for outdated in folder.glob(f"{recipe}-*.rgba"):
                    _drop(outdated)
                _make_room(folder, total * BYTES_PER_PIXEL)
                unreadable = _build(path, photos, offsets)
            with suppress(OSError):  # The entry may be another user's.
                os.utime(path)
            return PhotoCache(photos, _map(path, total), offsets, unreadable, path.open("rb"))
    except OSError as error:
        raise _cannot_write(folder, error.strerror or str(error)) from error


def decoding_threads() -> int:
    """Pillow decodes and resizes without the interpreter's lock, so threads run in parallel."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_THREADS)


def _cannot_write(folder: Path, reason: str) -> InputError:
    return InputError(
        f"Cannot write the photo cache in {folder}: {reason}. Free some space, set NERFW_CACHE_DIR to another folder, "
        "or raise --downscale-factor."
    )


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:20]


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        Console(stderr=True).print("Waiting for another process that is decoding the same photos.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _read_marker(path: Path, total: int) -> dict[int, str] | None:
    """The unreadable photos of a complete entry, or None if it must be built."""
    try:
        marker = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
        unreadable = {int(index): str(message) for index, message in marker["unreadable"].items()}
        whole = path.stat().st_size == total * BYTES_PER_PIXEL and _checksum(path) == marker["crc32"]
        return unreadable if whole else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _drop(entry: Path) -> None:
    """A run that has the entry mapped keeps its pixels. Windows refuses to delete it until then."""
    with suppress(OSError):
        discard(entry, entry.parent)
        discard(entry.with_suffix(".json"), entry.parent)


def _make_room(folder: Path, needed: int) -> None:
    """Drop the entries that have gone unused longest, until `needed` more bytes fit under the limit."""
    limit = os.environ.get("NERFW_CACHE_GB") or _DEFAULT_GIGABYTES
    try:
        room = float(limit) * 1e9 - needed
    except ValueError as error:
        raise InputError(f"NERFW_CACHE_GB is {limit!r}. Set it to a number of gigabytes, such as 10.") from error
    entries = []
    for entry in folder.glob(_ENTRIES):
        with suppress(FileNotFoundError):
            entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry))
    for _, size, entry in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with suppress(Timeout), FileLock(folder / f"{entry.name.partition('-')[0]}.lock", timeout=0):
                _drop(entry)


def _build(path: Path, photos: Sequence[Photo], offsets: Int64[np.ndarray, " photo_plus_one"]) -> dict[int, str]:
    """Writes go through a file and not a map: a full disk is then an error, where a map would kill the process."""
    size, free = int(offsets[-1]) * BYTES_PER_PIXEL, shutil.disk_usage(path.parent).free
    if size > free:
        raise _cannot_write(path.parent, f"it needs {size / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB are free")

    def store(index: int) -> str | None:
        try:
            pixels = load_photo(photos[index])
        except InputError as error:
            return str(error)
        with path.open("r+b") as file:
            file.seek(int(offsets[index]) * BYTES_PER_PIXEL)
            file.write(pixels.tobytes())
        return None

    pool = ThreadPoolExecutor(decoding_threads())
    try:
        with path.open("wb") as file:
            file.truncate(size)
            results = pool.map(store, range(len(photos)))
            messages = list(track(results, f"Decoding {len(photos)} photos", len(photos), console=Console(stderr=True)))
            os.fsync(file.fileno())
        unreadable = {index: message for index, message in enumerate(messages) if message is not None}
        marker = {"unreadable": unreadable, "crc32": _checksum(path)}
        path.with_suffix(".json").write_text(json.dumps(marker), encoding="utf-8")
    except BaseException:
        pool.shutdown(cancel_futures=True)
        _drop(path)
        raise
    pool.shutdown()
    return unreadable


def _map(path: Path, total: int) -> UInt8[np.ndarray, "pixel 4"]:
    """torch wants a writable array. Copy-on-write gives one that shares its pages and cannot harm the file."""
    try:
        return np.memmap(path, np.uint8, "c", shape=(total, 4))
    except OSError:  # Linux refuses a copy-on-write map that is larger than memory.
        return np.memmap(path, np.uint8, "r+", shape=(total, 4))
