"""Where the photos come from: a folder, an archive, one photo or video, or a URL. A source is only ever read."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from nerfw_ns.capture.names import is_litter, walk
from nerfw_ns.errors import InputError
from nerfw_ns.files import discard, move
from nerfw_ns.messages import counted, some
from nerfw_ns.preparation import archives
from nerfw_ns.preparation.progress import progress_bar, say, track
from nerfw_ns.preparation.suffixes import MEDIA_SUFFIXES, suffix_of

_BLOCK = 8 << 20
_VERSION_KEYS = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "created")
"""What different file systems call the thing that changes with a file's content."""


class File(NamedTuple):
    path: str
    size: int | None
    version: str


@dataclass(frozen=True)
class Source:
    label: str
    """As the user wrote it."""
    location: str
    is_archive: bool
    files: dict[str, File]
    """By path below a folder. An archive is its own single file."""
    remote: Any = None
    """The fsspec file system, unless the source is on a local disk."""
    is_lone_file: bool = False
    """One photo or video."""

    @property
    def local_folder(self) -> Path | None:
        return None if self.remote or self.is_archive or self.is_lone_file else Path(self.location)


def open_source(text: str) -> Source:
    """List what `text` names, without reading any file."""
    if "://" not in text:
        return _local_source(text, Path(text))
    import fsspec
    from fsspec.implementations.local import LocalFileSystem

    with fetching(text):
        remote, path = fsspec.url_to_fs(text, **storage_options(text))
        if isinstance(remote, LocalFileSystem):
            return _local_source(text, Path(path))
        info = remote.info(path)
        if info["type"] != "directory":
            if suffix_of(name := path.partition("?")[0].rpartition("/")[2]) in MEDIA_SUFFIXES:
                return Source(text, text, False, {name: _remote_file(path, info)}, remote, is_lone_file=True)
            return Source(text, text, True, {"archive": _remote_file(path, info)}, remote)
        files = {
            name.removeprefix(path.rstrip("/")).lstrip("/"): _remote_file(name, details)
            for name, details in sorted(remote.find(path, detail=True).items())
            if details["type"] == "file" and not name.endswith("/")
        }
    wanted = {name: file for name, file in files.items() if not any(map(is_litter, name.split("/")))}
    return Source(text, text, False, wanted, remote)


def fetch(source: Source, scratch: Path) -> Path:
    """The source as a local folder or a lone file: the source itself, or a copy below `scratch`."""
    if not (source.remote or source.is_archive):
        return Path(source.location)
    folder = scratch / "files"
    if sum(file.size or 0 for file in source.files.values()) > archives.MAX_UNPACKED_BYTES:
        raise _too_large(source)
    if not source.is_archive:
        folder.mkdir(exist_ok=True)
        for name in track(list(source.files), "Downloading"):
            _download(source, source.files[name], folder / archives.relative_path(name, source.label), lambda _: None)
        return folder / archives.relative_path(min(source.files), source.label) if source.is_lone_file else folder

    unpacked = scratch / "unpacked"
    if not unpacked.is_dir():
        file, download = source.files["archive"], scratch / "archive"
        if source.remote:
            with progress_bar("Downloading", file.size) as report:
                _download(source, file, download, report)
        try:
            left_out = archives.unpack(download if source.remote else Path(file.path), folder, source.label)
        except InputError:
            discard(folder, scratch)
            discard(download, scratch)
            raise
        if left_out:
            say(f"Left out {counted(len(left_out), 'link')} in {source.label}: {some(left_out)}.")
        move(folder, unpacked)
        discard(download, scratch)
    return unpacked


def list_files(folder: Path) -> list[str]:
    """The paths of all files below a folder, without litter. Follows links, but not round a loop."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}. Make it readable, or move it away.")

    return sorted(name for name in walk(folder, refuse) if (folder / name).is_file())


def _local_source(label: str, path: Path) -> Source:
    given, path = path.expanduser().absolute(), Path(os.path.realpath(path.expanduser()))
    if not label or not (path.is_dir() or path.is_file()):
        raise InputError(
            f"{label or repr(label)} does not exist. Give a folder of photos, a video, a zip or tar file, or a URL."
        )
    if not os.access(path, os.R_OK):
        raise InputError(f"Cannot read {label}. Check its permissions.")
    lone = path.is_file() and suffix_of(given.name) in MEDIA_SUFFIXES
    paths = {name: path / name for name in list_files(path)} if path.is_dir() else {"archive": path}
    files = {name: File(str(file), (stat := file.stat()).st_size, str(stat.st_mtime)) for name, file in paths.items()}
    return Source(label, str(given if lone else path), path.is_file() and not lone, files, is_lone_file=lone)


def _remote_file(path: str, info: dict[str, Any]) -> File:
    return File(path, info.get("size"), next((str(info[key]) for key in _VERSION_KEYS if key in info), ""))


def storage_options(url: str) -> dict[str, Any]:
    if not url.startswith(("http://", "https://")):
        return {}
    import aiohttp

    # By default aiohttp ignores proxy settings, and gives up on any download after five minutes.
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=120)
    return {"client_kwargs": {"timeout": timeout, "trust_env": True}}


def _download(source: Source, file: File, target: Path, report: Callable[[int], None]) -> None:
    from fsspec import Callback

    if target.is_file():
        return

    def arrived(size: int | None, done: int) -> None:
        if done > archives.MAX_UNPACKED_BYTES:
            raise _too_large(source)
        report(done)

    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(".partial")
    with fetching(source.label):
        if not (source.is_archive and _continue_download(source.remote, file, partial, report)):
            source.remote.get_file(file.path, str(partial), callback=Callback(hooks={"progress": arrived}))
        if file.size and partial.stat().st_size != file.size:
            raise OSError(f"{partial.stat().st_size:,} bytes of {file.path} arrived instead of {file.size:,}")
    move(partial, target)


def _continue_download(remote: Any, file: File, partial: Path, report: Callable[[int], None]) -> bool:
    """False if there is nothing to continue, or if the server cannot start in the middle."""
    if not (file.size and partial.is_file() and 0 < partial.stat().st_size <= file.size):
        return False
    with suppress(ValueError), remote.open(file.path, "rb") as rest, partial.open("ab") as copy:
        rest.seek(copy.tell())
        while block := rest.read(_BLOCK):
            copy.write(block)
            report(copy.tell())
        return True
    return False


def _too_large(source: Source) -> InputError:
    limit = f"{archives.MAX_UNPACKED_BYTES / 1e9:g} GB"
    return InputError(f"{source.label} is over the limit of {limit}. Put it on a disk yourself and give the folder.")


@contextmanager
def fetching(label: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each fsspec back end raises its own library's errors.
        reason = " ".join(str(error.__cause__ or error).split()) or type(error).__name__
        if isinstance(error, FileNotFoundError) and error.__cause__ is None:
            reason = "there is no such file or folder"
        raise InputError(f"Cannot fetch {label}: {reason.rstrip('.')}. Check the address and run it again.") from error
