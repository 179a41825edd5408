"""Split files: which photos train and which are held out.

A table's header says what separates its columns, and which is which. Only a table of two columns can do without one.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nerfw_ns.capture.limits import MAX_SPLIT_BYTES
from nerfw_ns.capture.names import children, without_suffix
from nerfw_ns.capture.text import checked_name, read_bytes, read_text
from nerfw_ns.errors import InputError
from nerfw_ns.files import spreadsheet_safe, staged_file

LIST_FILES = {"train_list.txt": "train", "val_list.txt": "val", "test_list.txt": "test"}
LABELS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "eval"), "test"),
}
_NAME_TITLES = ("filename", "filenames", "imagename", "filepath", "file", "image", "photo", "name", "path")
_SPLIT_TITLES = ("split", "set", "subset", "partition")
_NO_ID = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "\\n"})
_SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}
_OWN_ROW = re.compile(r'(?:"((?:[^"\0]|"")+)"|([^"\t\n\0]+))\t\d+\t(train|test)\tscene\n')
_OWN_FILE = re.compile(f"filename\tid\tsplit\tdataset\n((?:{_OWN_ROW.pattern})+)")
"""What `write_split` writes. Nothing is tidied in such a file, because a photo's name may hold any character."""

_PHOTOS_A_TEST_PHOTO, _FEWEST_TEST_PHOTOS, _MOST_TEST_PHOTOS = 20, 2, 12


class NotASplitError(InputError):
    """The file has no row that says train or test."""


@dataclass(frozen=True)
class Split:
    """Photo names, in the file's order."""

    train: list[str]
    test: list[str]
    val: list[str] = field(default_factory=list)
    source: Path | None = None
    rest: str | None = None
    """The part that takes all photos not named, if only the other part was listed."""


class _Columns(NamedTuple):
    """How a table is laid out."""

    separator: str
    width: int
    name: int
    split: int
    id: int | None
    start: int
    """The index of the first line after the header."""


def read_split(path: Path) -> Split:
    """Read a table with a name and a split column, or one of `LIST_FILES` with its companions.

    Rows whose `id` is empty are dropped, as in published results. The ids themselves are wrong, and unused.
    """
    if path.name.lower() in LIST_FILES:
        return _read_lists(path)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a spreadsheet. Save it as tab- or comma-separated text.")
    if own := _OWN_FILE.fullmatch(read_bytes(path, MAX_SPLIT_BYTES).decode("utf-8", "surrogateescape")):
        rows = [(plain or quoted.replace('""', '"'), part) for quoted, plain, part in _OWN_ROW.findall(own[1])]
    else:
        rows = list(_rows(read_text(path, MAX_SPLIT_BYTES).split("\n"), path))
    parts: dict[str, list[str]] = {"train": [], "test": [], "val": []}
    for name, part in rows:
        parts[part].append(name.removeprefix("./"))
    return Split(parts["train"], parts["test"], parts["val"], source=path)


def write_split(path: Path, train_names: Sequence[str], test_names: Sequence[str]) -> None:
    """Write a .tsv in the official files' form, from which `read_split` reads the very same names."""
    rows = [(name, "train") for name in train_names] + [(name, "test") for name in test_names]
    # Behind `./`, which is dropped on reading, a name is no comment however the file is edited.
    rows = [(f"./{name}" if name.startswith(("#", "./")) else spreadsheet_safe(name), label) for name, label in rows]
    with staged_file(path) as draft, draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(["filename", "id", "split", "dataset"])
        writer.writerows([name, index, label, "scene"] for index, (name, label) in enumerate(rows))


def generate_split(names: Sequence[str], unfit: frozenset[str] = frozenset()) -> Split:
    """Hold out one photo in twenty, from 2 to 12 of them, evenly spread by name and none of them `unfit`."""
    fit = sorted(set(names) - unfit)
    count = min(max(len(fit) // _PHOTOS_A_TEST_PHOTO, _FEWEST_TEST_PHOTOS), _MOST_TEST_PHOTOS, len(fit) // 2)
    test = [fit[(2 * index + 1) * len(fit) // (2 * count)] for index in range(count)]
    return Split([name for name in names if name not in test], test)


def _rows(lines: list[str], path: Path) -> Iterator[tuple[str, str]]:
    """Each photo's name and part. Titles and notes are passed over, but never a line that names a photo."""
    columns, names = _columns(lines, path), list[str]()
    for index, line in enumerate(lines):
        cells, where = _cells(line, columns.separator), f"{path}, line {index + 1}"
        name, label = _cell(cells, columns.name), _cell(cells, columns.split)
        if index < columns.start:  # Sorting a table can move rows above its header.
            is_row = len(cells) == columns.width and label.lower() in LABELS
        else:
            is_row = bool(name and label) or _has_label(_words(line))
        is_last = index == len(lines) - 1 and index >= columns.start  # No line break follows it.
        if not any(cells) or _is_comment(cells) or _is_header(cells):
            continue
        if is_last and (
            len(cells) <= max(columns.name, columns.split, columns.id or 0) or _ends_inside_a_name([*names[-1:], name])
        ):
            raise _cut_short(path, index + 1)
        if not (is_row or _has_photo([*cells, *_words(line)])):
            continue
        # Between spaces, an empty cell or a space in a name shifts all that follows.
        if len(cells) == 1 or (columns.separator == " " and len(cells) != columns.width):
            raise InputError(
                f"{where} does not have {columns.width} columns with {_SEPARATORS[columns.separator]} between them. "
                "Complete the line, and use the same separator in every line: tabs, if names hold spaces."
            )
        names.append(name)
        if columns.id is not None and _cell(cells, columns.id).lower() in _NO_ID:
            continue
        if label.lower() not in LABELS:
            raise InputError(f"{where}: the split of {name} is {label!r}. Write train, test or val.")
        if not name:
            raise InputError(f"{where} has no photo name. Complete the line or remove it.")
        yield checked_name(name, path), LABELS[label.lower()]


def _columns(lines: list[str], path: Path) -> _Columns:
    """By the last header, or else by the first line that holds just a photo's name and its part."""
    if not any(_has_label(_words(line)) for line in lines):
        raise NotASplitError(
            f"{path} has no row that names a photo and says train or test. A split file needs the columns `filename` "
            "and `split`. Restore it, or remove it to have a split made."
        )
    for separator in _SEPARATORS:
        rows = {index: _cells(line, separator) for index, line in enumerate(lines) if separator in line}
        if headers := [index for index, cells in rows.items() if _is_header(cells)]:
            titles = [_title(cell) for cell in rows[headers[-1]]]
            name, split = (_titled(titles, wanted, path) for wanted in (_NAME_TITLES, _SPLIT_TITLES))
            ids = titles.index("id") if "id" in titles else None
            return _Columns(separator, len(titles), name, split, ids, start=headers[-1] + 1)
        for index, cells in rows.items():
            if len(cells) == 2 and _has_photo(cells) and _has_label(cells) and not _is_comment(cells):
                split = int(_has_label(cells[1:]))
                return _Columns(separator, 2, 1 - split, split, None, start=index)
    raise InputError(
        f"{path} has no header that says which columns hold the photo names and the split. Add a first line that "
        "titles them `filename` and `split`, and the official files' numbers `id`."
    )


def _titled(titles: list[str], wanted: Sequence[str], path: Path) -> int:
    """The one column that has the first of the wanted titles, or else any of them."""
    found = [index for index, title in enumerate(titles) if title == wanted[0]]
    found = found or [index for index, title in enumerate(titles) if title in wanted]
    if len(found) > 1:
        numbers = " and ".join(str(index + 1) for index in found)
        raise InputError(f"{path}: columns {numbers} could each hold the {wanted[0]}. Title only one `{wanted[0]}`.")
    return found[0]


def _ends_inside_a_name(names: Sequence[str]) -> bool:
    """Whether the last name lacks the suffix that the one before it has."""
    return (len(names) == 1 or _has_photo(names[-2:-1])) and not _has_photo(names[-1:])


def _cut_short(path: Path, line: int) -> InputError:
    return InputError(f"{path} stops in the middle of line {line}. Copy it again, or complete or remove that line.")


def _cells(line: str, separator: str) -> list[str]:
    """Lines are read one by one, so that a stray quotation mark in a title cannot swallow the rows after it."""
    line = line[: csv.field_size_limit()].strip(" ")
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _words(line: str) -> list[str]:
    return re.split(r"""[\s,;|"']+""", line)


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _title(cell: str) -> str:
    return re.sub(r"[^a-z]", "", cell.lower())


def _has_photo(cells: Sequence[str]) -> bool:
    return any(without_suffix(cell) != cell for cell in cells)


def _has_label(cells: Sequence[str]) -> bool:
    return any(cell.lower() in LABELS for cell in cells)


def _is_header(cells: list[str]) -> bool:
    titles = {_title(cell) for cell in cells}
    return not (titles.isdisjoint(_NAME_TITLES) or titles.isdisjoint(_SPLIT_TITLES) or _has_label(cells))


def _is_comment(cells: list[str]) -> bool:
    """A leading # makes a comment, unless it starts a photo's name, as in a row that we wrote."""
    ours = cells[2:] in (["train", "scene"], ["test", "scene"])
    return cells[0].startswith("#") and not (ours or _is_tagged_name(cells[0]))


def _is_tagged_name(cell: str) -> bool:
    return _has_photo([cell]) and not cell[1:2].isspace()


def _read_lists(path: Path) -> Split:
    """nerfbaselines' form: one name to a line, and one file to a part."""
    files = {**children(path.parent), path.name.lower(): path}
    parts = {part: _read_list(files[name]) for name, part in LIST_FILES.items() if name in files}
    rest = "train" if "train" not in parts else "test" if len(parts) == 1 else None
    return Split(parts.get("train", []), parts.get("test", []), parts.get("val", []), source=path, rest=rest)


def _read_list(path: Path) -> list[str]:
    lines = [line.strip().strip(',;\t"') for line in read_text(path, MAX_SPLIT_BYTES).split("\n")]
    names = [line for line in lines if line and (not line.startswith("#") or _is_tagged_name(line))]
    while _has_photo(names) and not _has_photo(names[:1]):  # Titles.
        del names[0]
    if names and names[-1] == lines[-1] and _ends_inside_a_name(names):
        raise _cut_short(path, len(lines))
    return [checked_name(name, path) for name in names]
