"""Split files: which photos train and which are held out.

A table is understood by its content, so its separator, column order and titles do not matter. `csv.Sniffer`
cannot do that: it goes by how regular the lines are, which titles, comments and spaces in names upset.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nerfw_ns.capture.limits import MAX_SPLIT_BYTES
from nerfw_ns.capture.names import children, without_suffix
from nerfw_ns.capture.text import _read_bytes, read_text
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
_WHOLE_NUMBER = re.compile(r"\d+([.,]0*)?")
_SEPARATORS = "\t,;| "
_OWN_ROW = re.compile(r'(?:"((?:[^"\0]|"")+)"|([^"\t\n\0]+))\t\d+\t(train|test)\tscene\n')
_OWN_FILE = re.compile(f"filename\tid\tsplit\tdataset\n((?:{_OWN_ROW.pattern})+)")
"""What `write_split` writes. Nothing is tidied in such a file, because a photo's name may hold any character."""

Row = tuple[int, list[str]]
"""A line number and that line's cells."""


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


def read_split(path: Path) -> Split:
    """Read a table with a name and a split column, or one of `LIST_FILES` with its companions.

    Rows whose `id` is empty are dropped, as in published results. The ids themselves are wrong, and unused.
    """
    if path.name.lower() in LIST_FILES:
        return _read_lists(path)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a spreadsheet. Save it as tab- or comma-separated text.")
    parts: dict[str, list[str]] = {"train": [], "test": [], "val": []}
    if own := _OWN_FILE.fullmatch(_read_bytes(path, MAX_SPLIT_BYTES).decode("utf-8", "surrogateescape")):
        for quoted, plain, label in _OWN_ROW.findall(own[1]):
            parts[label].append((plain or quoted.replace('""', '"')).removeprefix("./"))
        return Split(parts["train"], parts["test"], source=path)
    text = read_text(path, MAX_SPLIT_BYTES)
    rows, separator = _table(text, path)
    header, body = _header_and_body(rows)
    if separator == " ":
        width = len(header) or min(len(cells) for _, cells in body if _is_entry(cells))
        body = [(number, _rejoined(cells, width)) for number, cells in body]
    titles = [_title(cell) for cell in header]
    name_column, split_column, id_column = _columns(titles, body, path)

    last_number, last = body[-1]
    if last_number == text.count("\n") + 1:  # No line break follows it.
        names = [_cell(cells, name_column) for _, cells in body]
        if len(last) <= max(name_column, split_column, id_column or 0) or _ends_inside_a_name(names):
            raise _cut_short(path, last_number)

    for number, cells in body:
        name, label = _cell(cells, name_column).removeprefix("./"), _cell(cells, split_column)
        if cells == header or not (label.lower() in LABELS or _has_photo(cells) or (name and label)):
            continue
        if len(cells) == 1 and id_column is not None:
            raise InputError(f"{path}, line {number} has only one column. Complete the line or remove it.")
        if id_column is not None and _lacks_id(cells, id_column, len(header), separator):
            continue
        if label.lower() not in LABELS:
            raise InputError(f"{path}, line {number}: the split of {name} is {label!r}. Write train, test or val.")
        if not name:
            raise InputError(f"{path}, line {number} has no photo name. Complete the line or remove it.")
        parts[LABELS[label.lower()]].append(name)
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
    count = min(max(len(fit) // 20, 2), 12, len(fit) // 2)
    test = [fit[(2 * index + 1) * len(fit) // (2 * count)] for index in range(count)]
    return Split([name for name in names if name not in test], test)


def _table(text: str, path: Path) -> tuple[list[Row], str]:
    """The rows, and the separator that they were cut at: the one that turns most of them into entries."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), start=1) if line.strip()]
    sample = lines[:100] + lines[100::97]
    entries = {mark: sum(_is_entry(_cells(line, mark)) for _, line in sample) for mark in _SEPARATORS}
    # Spaces also occur inside names and titles, so they must win clearly.
    separator = max(_SEPARATORS, key=lambda mark: entries[mark] * (0.5 if mark == " " else 1))
    rows = [(number, _row(line, separator)) for number, line in lines]
    rows = [(number, cells) for number, cells in rows if any(cells) and not _is_comment(cells)]
    if not any(_is_entry(cells) for _, cells in rows):
        raise NotASplitError(
            f"{path} has no row that names a photo and says train or test. A split file needs the columns `filename` "
            "and `split`. Restore it, or remove it to have a split made."
        )
    return rows, separator


def _header_and_body(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The header is the last of the titles. One further down was sorted along with the rows."""
    entries = [index for index, (_, cells) in enumerate(rows) if _is_entry(cells)]
    first_photo = next((index for index, (_, cells) in enumerate(rows) if _has_photo(cells)), entries[0])
    above = [index for index in range(first_photo) if _is_header(rows[index][1])]
    if above and above[-1] < entries[-1]:
        return rows[above[-1]][1], rows[above[-1] + 1 :]
    below = next((cells for _, cells in rows if _is_header(cells)), [])
    return below, rows[min(first_photo, entries[-1]) :]


def _lacks_id(cells: list[str], column: int, width: int, separator: str) -> bool:
    """Between spaces, an empty cell leaves no trace but a row that is one short."""
    cell = _cell(cells, column)
    return cell.lower() in _NO_ID or (separator == " " and len(cells) < width and not _WHOLE_NUMBER.fullmatch(cell))


def _ends_inside_a_name(names: Sequence[str]) -> bool:
    """Whether the last name lacks the suffix that the one before it has."""
    expected = len(names) == 1 or _has_photo(names[-2:-1])
    return expected and not _has_photo(names[-1:]) and _title(names[-1]) not in _NAME_TITLES


def _cut_short(path: Path, line: int) -> InputError:
    return InputError(f"{path} stops in the middle of line {line}. Copy it again, or complete or remove that line.")


def _row(line: str, separator: str) -> list[str]:
    """A line that was added by hand may have another separator than the rest."""
    cells = _cells(line, separator)
    if _is_entry(cells) or cells[0].startswith("#"):
        return cells
    others = (_cells(line, mark) for mark in _SEPARATORS)
    return next((other for other in others if _is_entry(other) and _has_photo(other)), cells)


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.replace("\t", " ").strip()
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        cells = line.split(separator)
    return [_unquoted(cell) for cell in cells]


def _rejoined(words: list[str], width: int) -> list[str]:
    """In a table that spaces separate, the words that a row has too many belong to its photo's name."""
    end = next((index + 1 for index, word in enumerate(words) if _has_photo([word])), 0)
    start = end - 1 - (len(words) - width)
    return [*words[:start], " ".join(words[start:end]), *words[end:]] if 0 <= start < end else words


def _unquoted(cell: str) -> str:
    cell = cell.strip().strip("\u200b")
    if len(cell) > 1 and cell[0] + cell[-1] in ('""', "''", "“”"):
        return cell[1:-1].strip()
    return cell


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _title(cell: str) -> str:
    return re.sub(r"[^a-z]", "", cell.lower())


def _has_photo(cells: Sequence[str]) -> bool:
    return any(without_suffix(cell) != cell for cell in cells)


def _is_comment(cells: list[str]) -> bool:
    """A leading # makes a comment, unless it is the header's or starts a photo's name, as in a row that we wrote."""
    ours = cells[2:] in (["train", "scene"], ["test", "scene"])
    return cells[0].startswith("#") and not (ours or _is_header(cells) or _is_tagged_name(cells[0]))


def _is_tagged_name(cell: str) -> bool:
    return _has_photo([cell]) and not cell[1:2].isspace()


def _is_entry(cells: list[str]) -> bool:
    return sum(map(bool, cells)) > 1 and any(cell.lower() in LABELS for cell in cells)


def _is_header(cells: list[str]) -> bool:
    titles = {_title(cell) for cell in cells}
    known = bool(titles & {*_NAME_TITLES}) + bool(titles & {*_SPLIT_TITLES}) + ("id" in titles)
    return known > 1 and not _is_entry(cells)


def _columns(titles: list[str], body: list[Row], path: Path) -> tuple[int, int, int | None]:
    """The name, split and id columns: by title, else by what they hold."""
    entries = [cells for _, cells in body if _is_entry(cells)]

    def column(wanted: Sequence[str], holders: Counter[int], what: str) -> int:
        titled = [index for title in wanted for index in range(len(titles)) if titles[index] == title]
        likely = [index for index, count in holders.items() if 2 * count > max(holders.values())]
        candidates = [index for index in titled if index in likely] or likely or titled
        candidates = [index for index in candidates if _cell(titles, index) == wanted[0]] or candidates
        if len({tuple(_cell(cells, index).lower() for cells in entries) for index in candidates}) != 1:
            found = (
                f"columns {' and '.join(str(index + 1) for index in candidates)} could each hold" if candidates else ""
            )
            raise InputError(f"{path}: {found or 'no column holds'} the {what}. Title the right one `{wanted[0]}`.")
        return candidates[0]

    names = Counter(index for cells in entries for index, cell in enumerate(cells) if _has_photo([cell]))
    labels = Counter(index for cells in entries for index, cell in enumerate(cells) if cell.lower() in LABELS)
    name_column, split_column = column(_NAME_TITLES, names, "photo names"), column(_SPLIT_TITLES, labels, "split")
    if titles:
        return name_column, split_column, titles.index("id") if "id" in titles else None
    for index in range(max(map(len, entries))):
        filled = [cell for cells in entries if (cell := _cell(cells, index)).lower() not in _NO_ID]
        if 0 < len(filled) < len(entries) and all(_WHOLE_NUMBER.fullmatch(cell) for cell in filled):
            raise InputError(
                f"{path} has no header, and column {index + 1} is empty in some rows. If it is the official `id`, "
                "those rows must be dropped. Add a header row that names the columns, such as filename, id, split."
            )
    return name_column, split_column, None


def _read_lists(path: Path) -> Split:
    """nerfbaselines' form: one name to a line, and one file to a part."""
    files = {**children(path.parent), path.name.lower(): path}
    parts = {part: _read_list(files[name]) for name, part in LIST_FILES.items() if name in files}
    rest = "train" if "train" not in parts else "test" if len(parts) == 1 else None
    return Split(parts.get("train", []), parts.get("test", []), parts.get("val", []), source=path, rest=rest)


def _read_list(path: Path) -> list[str]:
    lines = [_unquoted(line.strip().strip(",;\t")) for line in read_text(path, MAX_SPLIT_BYTES).split("\n")]
    names = [line for line in lines if line and (not line.startswith("#") or _is_tagged_name(line))]
    while _has_photo(names) and not _has_photo(names[:1]):  # Titles.
        del names[0]
    if names and names[-1] == lines[-1] and _ends_inside_a_name(names):
        raise _cut_short(path, len(lines))
    return names
