"""Every write and delete starts here, under two rules.

1. A kill or a full disk never leaves half a file: it is written as a draft, and then renamed.
2. Nothing is overwritten or deleted that nerfw did not make.

A path that the user chose goes through `output_file` or `output_folder`, which replace only unchanged earlier outputs.
The other functions are for folders that nerfw has claimed: a run, the photo cache, the work folder of `nerfw prepare`.
"""

import errno
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from nerfw_ns.errors import InputError, unwinding

_RECORD = ".nerfw-outputs"
"""A hidden file beside the outputs, with a digest of the name and content of each."""
_NO_ROOM = 1 << 16
"""Bytes. A disk with less is full."""


@contextmanager
def output_file(target: Path) -> Iterator[Path]:
    """As `staged_file`, for a path that the user chose. A file in the way is refused before the block runs."""
    check_output(target)
    with staged_file(target) as draft:
        yield draft
        _Record(target).admit({target: draft})


@contextmanager
def output_folder(target: Path, planned: Iterable[str] = (), outdated: str | None = None) -> Iterator[Path]:
    """As `staged_folder`, for a path that the user chose. Files in the way of the `planned` ones are refused at once.

    Earlier outputs that match the pattern `outdated`, and were not written again, are deleted at the end.
    """
    check_output(target, planned)
    with staged_folder(target) as staging:
        yield staging
        record = _Record(target)
        drafts = {target / draft.relative_to(staging): draft for draft in _files_below(staging)}
        record.admit(drafts)
    for path in target.glob(outdated) if outdated else ():
        if path not in drafts and record.holds(path):
            path.unlink()


def check_output(target: Path, planned: Iterable[str] | None = None) -> None:
    """Refuse a file, or the `planned` files of a folder, that could not be written. Call it before long work."""
    with _writing(target):
        record = _Record(target)
        for path in [target / name for name in planned or ()] if target.is_dir() or planned is not None else [target]:
            record.check(path)


class _Record:
    """Which files at or below an output path nerfw wrote, and nobody has changed since."""

    def __init__(self, target: Path) -> None:
        folder = target.resolve() if target.is_dir() else target.parent.resolve() / target.name
        # Beside a folder, so that it holds only what was asked for. Inside, if it is the working or a mounted one.
        inside = folder.is_dir() and (folder == Path.cwd() or not os.access(folder.parent, os.W_OK))
        self.target, self.name, self.file = target, folder.name, (folder if inside else folder.parent) / _RECORD
        files = [file for file in (folder.parent / _RECORD, folder / _RECORD) if file.is_file()]
        self.digests = {digest for file in files for digest in file.read_bytes().split()}

    def holds(self, path: Path) -> bool:
        return path.is_file() and not path.is_symlink() and self._digest(path, path) in self.digests

    def check(self, path: Path) -> None:
        if os.path.lexists(path) and not self.holds(path):
            raise InputError(
                f"{path} is in the way, and nerfw overwrites only its own unchanged outputs. "
                "Choose another output path, or move or delete that file."
            )

    def admit(self, drafts: dict[Path, Path]) -> None:
        """Record drafts, by their final paths, before they move there. A file with the same content loses nothing."""
        new = {self._digest(path, draft) for path, draft in drafts.items()} - self.digests
        self.digests |= new
        for path in drafts:
            self.check(path)
        self.append(new)

    def append(self, new: set[bytes]) -> None:
        with suppress(PermissionError), self.file.open("ab") as file:  # It may be another user's. The work is kept.
            file.write(b"".join(digest + b"\n" for digest in sorted(new)))

    def _digest(self, path: Path, content: Path) -> bytes:
        digest = hashlib.sha256(os.fsencode((self.name / path.relative_to(self.target)).as_posix()) + b"\0")
        with content.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return digest.hexdigest()[:32].encode()


class Resumable:
    """Work on an output folder that comes in pieces. Until it is finished, a rerun can tell which pieces are done."""

    def __init__(self, target: Path, recipe: str) -> None:
        """`recipe` stands for all that the pieces are made from."""
        self._target, self._recipe = target, recipe
        with _writing(target):
            self._record = _Record(target)
        # The record only grows, so marks are of one round of the work, and finishing it starts the next.
        self._round = next(number for number in count() if self._digest(number) not in self._record.digests)

    def is_done(self, names: Iterable[str], recipe: str) -> bool:
        """Whether these files were made by this recipe of their own in the unfinished round, and are unchanged."""
        return self._mark(names, recipe) in self._record.digests

    def note_done(self, names: Iterable[str], recipe: str) -> None:
        with _writing(self._target):
            _Record(self._target).append({self._mark(names, recipe)})

    def finish(self) -> None:
        with _writing(self._target):
            _Record(self._target).append({self._digest(self._round)})

    def _mark(self, names: Iterable[str], recipe: str) -> bytes:
        return self._digest(self._round, recipe, [file_state(self._target / name) for name in names])

    def _digest(self, *facts: object) -> bytes:
        return hashlib.sha256(ascii((self._record.name, self._recipe, facts)).encode()).hexdigest()[:32].encode()


def file_state(path: Path | None) -> tuple[object, ...] | None:
    """What changes whenever a file does. The change time gives away an edit that kept size and modification time."""
    if path is None:
        return None
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def claim(marker: Path) -> list[Path] | None:
    """Create an empty `marker` file, which only one process can. Returns what that made, innermost first, or None."""
    with _writing(marker.parent):
        made = [marker, *(folder for folder in marker.parents if not os.path.exists(folder))]
        try:
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch(exist_ok=False)
        except OSError:
            if os.path.lexists(marker):
                return None
            give_up(made[1:])
            raise
        return made


def give_up(made: Iterable[Path]) -> None:
    """Undo a `claim`. A folder that has been filled since stays."""
    for path in made:
        with suppress(OSError):
            path.rmdir() if path.is_dir() else path.unlink()


def new_path(path: Path) -> Path:
    """The path, with the folders above it made."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def discard(path: Path, claimed: Path) -> None:
    """Delete a file or a folder, if it exists, from inside a folder that nerfw has claimed."""
    if not path.parent.resolve().is_relative_to(claimed.resolve()) or path.name == "..":
        raise ValueError(f"{path} is not inside {claimed}")
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    """Rename a file or a folder to a path that is free."""
    if os.path.lexists(target):
        raise InputError(f"{target} is in the way. Move it away and run the same command again.")
    source.rename(target)


@contextmanager
def staged_file(target: Path, staging_parent: Path | None = None) -> Iterator[Path]:
    """Yield a path to write; it replaces `target` in one step if the block succeeds.

    `staging_parent` holds the unfinished file. It defaults to the target's folder and must be on the same disk.
    """
    if os.path.isdir(target):
        raise InputError(f"{target} is a folder. Give the name of a file to write.")
    with _staging(target, staging_parent or target.parent) as staging:
        draft = staging / target.name
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(target)


@contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """Yield a folder to fill; its files move into `target` only if the block succeeds. Other files there stay."""
    if os.path.isfile(target):
        raise InputError(f"{target} is a file. Give the name of a folder to write.")
    with _staging(target, target if os.path.isdir(target) else target.parent) as staging:
        yield staging
        target.mkdir(exist_ok=True)
        for draft in _files_below(staging):
            final = target / draft.relative_to(staging)
            final.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(final)


@contextmanager
def _staging(target: Path, parent: Path) -> Iterator[Path]:
    with _writing(target), unwinding():
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=parent, ignore_cleanup_errors=True) as staging:
            try:
                yield Path(staging)
            except Exception as error:  # Some libraries report a full disk in words of their own.
                if not isinstance(error, InputError) and shutil.disk_usage(parent).free < _NO_ROOM:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
                raise


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    if any(len(os.fsencode(part)) > 255 for part in target.parts):
        raise InputError(f"{target} has a name longer than the 255 bytes that disks allow. Choose a shorter one.")
    try:
        yield
    except OSError as error:
        problem = f"{error.strerror or error}. Choose another place"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            problem = f"the disk is full ({error.strerror}). Free some space or choose another place"
        raise InputError(f"Cannot write {target}: {problem}.") from error


def _files_below(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def spreadsheet_safe(name: str) -> str:
    """A relative path that names the same file, and that a spreadsheet cannot take for a formula."""
    return f"./{name}" if name.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else name
