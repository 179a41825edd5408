"""Unpacking zip and tar archives that may be damaged or hostile. Only plain files come out, and only inside.

The standard library decodes both formats, but its `extractall` is not used. Its filters exist only for tar; it cannot
carry on after an interruption or stop at a size; and it takes a tar that is cut between two files for a whole one.
"""

import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any

from nerfw_ns.errors import InputError
from nerfw_ns.preparation.progress import progress_bar

MAX_UNPACKED_BYTES = 500 * 10**9
MAX_ENTRIES = 1_000_000
MAX_EXPANSION = 100
"""Unpacked size over packed size. Photos hardly compress."""
ALWAYS_ALLOWED_BYTES = 10**9
"""Below this, the expansion does not matter."""

_BLOCK = 1 << 20
_ZIP_ENCRYPTED, _ZIP_UTF8 = 0x1, 0x800
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError, OSError)


@dataclass(frozen=True)
class _Entry:
    name: str
    size: int
    open: Callable[[], Any] | None
    """None for a link or a device."""


def unpack(archive: Path, folder: Path, label: str) -> list[str]:
    """Unpack into `folder`, keeping what an interrupted call finished. Messages call the archive `label`.

    Returns the names of the links and devices that were left out.
    """
    packed_bytes = archive.stat().st_size
    limit = min(MAX_UNPACKED_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * packed_bytes))
    folder.mkdir(parents=True, exist_ok=True)
    left_out: list[str] = []
    written: set[Path] = set()
    unpacked_bytes = 0
    try:
        with archive.open("rb") as file, progress_bar("Unpacking", packed_bytes) as report:
            for count, entry in enumerate(_entries(file, label), start=1):
                unpacked_bytes += entry.size
                if unpacked_bytes > limit or count > MAX_ENTRIES:
                    excess = f"{limit / 1e9:,.3g} GB" if unpacked_bytes > limit else f"{MAX_ENTRIES:,} files"
                    raise InputError(
                        f"{label} unpacks to more than the limit of {excess}. "
                        "If you trust it, unpack it yourself and give the folder."
                    )
                target = folder / relative_path(entry.name, label)
                if entry.open is None:
                    left_out.append(entry.name)
                elif target in written or not (target.is_file() and target.stat().st_size == entry.size):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with entry.open() as source, target.open("wb") as copy:
                        shutil.copyfileobj(source, copy, _BLOCK)
                written.add(target)
                report(file.tell())
            report(packed_bytes)
    except NotImplementedError as error:
        raise InputError(f"{label} cannot be unpacked here ({error}). Unpack it and give the folder.") from error
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise InputError(f"{label} holds a file and a folder of the same name. Pack it again.") from error
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno is not None:  # The disk's fault. gzip and bz2 give no number.
            raise
        raise InputError(f"{label} is damaged or cut short ({error}). Fetch or pack it again.") from error
    return left_out


def relative_path(name: str, label: str) -> Path:
    """A name that came from `label`, as a path that cannot leave the folder it is joined to."""
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or PureWindowsPath(path).drive or ".." in path.parts:
        raise InputError(f"{label} holds {name!r}, which points outside its folder. Pack it again with relative names.")
    return Path(path)


def _entries(file: IO[bytes], label: str) -> Iterator[_Entry]:
    # A tar whose last file is a zip also passes for a zip, so tar is asked first.
    is_tar = tarfile.is_tarfile(file)
    file.seek(0)
    if is_tar:
        return _tar_entries(file)
    if zipfile.is_zipfile(file):
        return _zip_entries(file, label)
    raise InputError(f"{label} is not a whole zip or tar archive. Give photos, a video or an archive of them.")


def _tar_entries(file: IO[bytes]) -> Iterator[_Entry]:
    with tarfile.open(fileobj=file) as archive:
        for member in archive:
            if not member.isdir():
                yield _Entry(
                    member.name, member.size, partial(archive.extractfile, member) if member.isfile() else None
                )
        # tarfile takes a cut or damaged header for the end, and stops before a compressed stream's checksum.
        stream: Any = archive.fileobj
        ending = stream.read(_BLOCK)
        if not ending or any(ending[: tarfile.BLOCKSIZE]):
            raise tarfile.ReadError("it has no end mark")


def _zip_entries(file: IO[bytes], label: str) -> Iterator[_Entry]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if member.flag_bits & _ZIP_ENCRYPTED:
                raise InputError(f"{label} needs a password. Unpack it yourself and give the folder.")
            name = member.filename
            if not member.flag_bits & _ZIP_UTF8:
                # macOS and many Unix tools write UTF-8 without saying so.
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            if not name.endswith(("/", "\\")):
                is_link = stat.S_ISLNK(member.external_attr >> 16)
                yield _Entry(name, member.file_size, None if is_link else partial(archive.open, member))
