"""Reading text files in whatever encoding they were saved."""

import json
from pathlib import Path

from nerfw_ns.errors import InputError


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


def _read_bytes(path: Path, limit: int) -> bytes:
    try:
        checked_size(path, limit)
        return path.read_bytes()
    except OSError as error:
        raise unopenable(path, error) from error


def read_text(path: Path, limit: int) -> str:
    """The file's text, with every kind of line end turned into a line feed."""
    try:
        text = decode(_read_bytes(path, limit))
    except UnicodeError as error:
        raise InputError(f"{path} is cut short or is not text. Restore it, or save it again as UTF-8.") from error
    text = text.replace("\ufeff", "").rstrip("\x1a")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Restore it, or save it again as plain UTF-8 text.")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32 as the first bytes show, else Windows-1252.

    A statistical detector is no help here: a list of file names is too short, and in no language.
    """
    encoding = json.detect_encoding(data)  # It knows nothing of JSON: it looks for byte order marks and zeros.
    return decode_narrow(data) if encoding.startswith("utf-8") else data.decode(encoding)


def decode_narrow(data: bytes) -> str:
    """UTF-8, else Windows-1252. Never fails."""
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
