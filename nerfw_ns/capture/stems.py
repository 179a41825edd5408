"""Naming output files after photos."""

from collections.abc import Sequence
from pathlib import PurePosixPath


def output_stems(names: Sequence[str]) -> list[str]:
    """A relative path for each photo, to which any suffix can be added. No two clash, even where case is ignored.

    `a.jpg` gives `a`, unless that would make two photos share a file. Then every name keeps its suffix.
    """
    paths = [
        PurePosixPath(*("__" if part == ".." else part for part in name.replace("\\", "/").split("/") if part))
        for name in names
    ]
    for stems in ([str(path.with_suffix("")) for path in paths], [str(path) for path in paths]):
        if len({stem.casefold() for stem in stems}) == len(stems):
            return stems
    return [f"{path}.{number}" for number, path in enumerate(paths)]
