"""Finding, in the scene's folder, the files that a transforms file names by their place on another machine."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from nerfw_ns.capture.names import NameIndex, children, descend, or_reduced


def relocated(names: Sequence[str], root: Path, usual_folder: str) -> list[str]:
    """The paths, relative to `root` or absolute, with each folder that is not there replaced by one that is.

    That is the longest end of its path which exists below `root` or `root / usual_folder`, and holds one of its files.
    """
    by_folder: dict[PurePosixPath, list[str]] = defaultdict(list)
    for path in map(PurePosixPath, names):
        by_folder[path.parent].append(path.name)
    # With several folders, dropping one's whole path could take the files of another for its own.
    shortest = int(len(by_folder) > 1)
    found = {
        folder: _present_folder(folder, files, root, usual_folder, shortest) for folder, files in by_folder.items()
    }
    return [str(found[path.parent] / path.name) for path in map(PurePosixPath, names)]


def _present_folder(folder: PurePosixPath, files: list[str], root: Path, usual: str, shortest: int) -> PurePosixPath:
    if _holds_any(or_reduced(root / folder), files):
        return folder
    parts = [part for part in folder.parts if part != ".." and not part.startswith("/")]
    for start in range(len(parts) + 1 - shortest):
        for home in ([], [usual]):
            place = or_reduced(descend(root, "/".join([*home, *parts[start:]])))
            if _holds_any(place, files):
                return PurePosixPath(place.relative_to(root).as_posix())
    return folder


def _holds_any(folder: Path, files: list[str]) -> bool:
    if os.path.isfile(folder / files[0]):
        return True
    present = children(folder).values() if os.access(folder, os.R_OK) else []
    index = NameIndex([path.name for path in present if not path.is_dir()])
    return any(map(index.find, files))
