"""Finding a photo when models, split files and disks spell its name differently."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from nerfw_ns.capture.text import unopenable

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".ppm", ".pgm", ".avif"}
)
_LITTER = frozenset({"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"})


def is_litter(name: str) -> bool:
    """Whether a desktop left this file or folder behind."""
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def children(folder: Path) -> dict[str, Path]:
    """A folder's entries by lower-case name, without litter. Empty if there is no such folder."""
    try:
        entries = sorted(folder.iterdir()) if os.path.isdir(folder) else []
    except OSError as error:
        raise unopenable(folder, error) from error
    return {entry.name.lower(): entry for entry in entries if not is_litter(entry.name)}


def descend(folder: Path, path: str) -> Path:
    """`folder / path`, in whatever letter case is on the disk."""
    for part in Path(path).parts:
        folder = children(folder).get(part.lower(), folder / part)
    return folder


def or_reduced(images: Path) -> Path:
    """The folder or, if only smaller copies such as `images_4` were kept, the largest of those."""
    if os.path.isdir(images) and (not os.access(images, os.R_OK) or not all(map(is_litter, os.listdir(images)))):
        return images
    pattern = re.compile(re.escape(images.name.lower()) + r"_(\d+)")
    siblings = children(images.parent) if os.access(images.parent, os.R_OK) else {}
    copies = [(int(match[1]), path) for name, path in siblings.items() if (match := pattern.fullmatch(name))]
    return min(copies)[1] if copies else images


def photo_files(folder: Path) -> list[str]:
    """The paths of all photos below a folder, relative to it."""
    if folder.resolve() == folder.resolve().parent:  # One stray absolute path must not have the whole disk searched.
        return []
    return sorted(name for name in walk(folder) if os.path.splitext(name)[1].lower() in PHOTO_SUFFIXES)


def walk(folder: Path, on_error: Callable[[OSError], None] | None = None) -> Iterator[str]:
    """The relative paths of what is below a folder, folders and litter apart. Follows links, but not round a loop."""
    visited = set()
    for parent, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_litter(name))
        prefix = (Path(parent).relative_to(folder).as_posix() + "/").removeprefix("./")
        yield from (prefix + name for name in files if not is_litter(name))


def fold(name: str) -> str:
    """One spelling for a path, whatever its letter case, slashes or way of encoding accents."""
    if not name.isascii():
        with suppress(UnicodeEncodeError):  # JSON can spell half a character, which names no file.
            # Under an ASCII locale, the disk's names come as escaped bytes.
            name = name.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")
        name = unicodedata.normalize("NFKC", name)
    return "/".join(part for part in name.casefold().replace("\\", "/").split("/") if part not in ("", ".")).strip()


def without_suffix(name: str) -> str:
    """`a.jpg` and the mask `a.jpg.png` both give `a`."""
    stem, suffix = os.path.splitext(name)
    return without_suffix(stem) if suffix.lower() in PHOTO_SUFFIXES else name


class NameIndex:
    """Looks names up among known ones, as strictly as gives a match."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name: index for index, name in enumerate(names)}
        self._folded = [fold(name) for name in names]
        self._stems = [without_suffix(name) for name in self._folded]
        self._by_last_part: dict[str, list[int]] = defaultdict(list)
        for index, stem in enumerate(self._stems):
            self._by_last_part[stem.rpartition("/")[2]].append(index)

    def find(self, name: str) -> list[int]:
        """The equally good matches: the same name, else the same folded, else without leading folders or suffix."""
        if name in self._exact:
            return [self._exact[name]]
        folded = fold(name)
        stem = without_suffix(folded)
        near = self._by_last_part.get(stem.rpartition("/")[2], [])
        return (
            [index for index in near if self._folded[index] == folded]
            or [index for index in near if self._folded[index].startswith(folded + ".")]  # COLMAP's masks
            or [index for index in near if self._stems[index] == stem]
            or _sharing_an_ending(folded, {index: self._folded[index] for index in near})
            or _sharing_an_ending(stem, {index: self._stems[index] for index in near})
        )


def _sharing_an_ending(name: str, known: dict[int, str]) -> list[int]:
    """Those that are the name with folders added in front, else the longest that is the name with some removed."""
    shorter = sorted((-len(other), index) for index, other in known.items() if name.endswith("/" + other))
    return [index for index, other in known.items() if other.endswith("/" + name)] or [i for _, i in shorter[:1]]


def locate(names: Sequence[str], folder: Path) -> list[Path | None]:
    """Each name's file below the folder. No file is taken for another name's, and none is guessed among several."""
    paths: list[Path | None] = [folder / name if os.path.isfile(folder / name) else None for name in names]
    if all(paths):
        return paths
    taken = set(names)
    spare = [name for name in photo_files(folder) if name not in taken]
    index = NameIndex(spare)
    claims: dict[int, list[int]] = defaultdict(list)
    for position, name in enumerate(names):
        if paths[position] is None and len(matches := index.find(name)) == 1:
            claims[matches[0]].append(position)
    for match, positions in claims.items():
        if len(positions) > 1:
            positions = [position for position in positions if fold(names[position]) == fold(spare[match])]
        if len(positions) == 1:
            paths[positions[0]] = folder / spare[match]
    return paths
