"""Reading text files in whatever encoding they were saved, and wording lists for messages."""

import codecs
from collections.abc import Sequence
from pathlib import Path

from nerfw_ns.errors import InputError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def checked_size(path: Path, limit: int) -> int:
    """The size in bytes of a regular file that is within the limit."""
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path, or restore the file.")
    size = path.stat().st_size
    if size > limit:
        raise InputError(f"{path} is over the limit of {limit >> 20:,} MiB. Check that it is the right file.")
    return size


def unopenable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror or error}. Check the path and its permissions.")


def read_text(path: Path, limit: int) -> str:
    """The file's text, with every kind of line end turned into a line feed."""
    try:
        checked_size(path, limit)
        text = decode(path.read_bytes())
    except OSError as error:
        raise unopenable(path, error) from error
    except UnicodeError as error:
        raise InputError(f"{path} is cut short or is not text. Restore it, or save it again as UTF-8.") from error
    text = text.replace("\ufeff", "").rstrip("\x1a")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Restore it, or save it again as plain UTF-8 text.")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, else Windows-1252."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    head = data[:512]
    if head.count(0) > len(head) // 4:
        return data.decode("utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be")
    return decode_narrow(data)


def decode_narrow(data: bytes) -> str:
    """UTF-8, else Windows-1252. Never fails."""
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def some(items: Sequence[str], limit: int = 10) -> str:
    """`a, b and 7 more`."""
    listed = ", ".join(items[:limit])
    return listed if len(items) <= limit else f"{listed} and {len(items) - limit} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
