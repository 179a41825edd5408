"""Reading the user's files, within a size limit. Text is Unicode: no code page is guessed."""

import io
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


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        checked_size(path, limit)
        return path.read_bytes()
    except OSError as error:
        raise unopenable(path, error) from error


def read_text(path: Path, limit: int) -> str:
    """UTF-8, UTF-16 or UTF-32, with line feeds for line ends.

    Other bytes are kept as surrogates. They do no harm in a comment, and `checked_name` refuses them in a name.
    """
    data = read_bytes(path, limit)
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "surrogateescape").read()
    except UnicodeError as error:
        raise InputError(f"{path} is cut short or is not text. Restore it, or save it again as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Restore it, or save it again as plain UTF-8 text.")
    return text


def checked_name(name: str, source: Path) -> str:
    """Refuse a photo's name that `source` holds in a code page, such as Windows-1252. Its bytes do not say which."""
    if (shown := name.encode(errors="replace").decode()) == name:
        return name
    cure = 'Save the file again as UTF-8 (in Excel, "CSV UTF-8").'
    if source.suffix.lower() == ".bin":
        cure = "Make it a text model with `colmap model_converter --output_type TXT`, and save images.txt as UTF-8."
    raise InputError(f"{source} is not UTF-8, so the name {shown!r} cannot be read. {cure}")
