"""Writing files so that a kill or a full disk never leaves half of one."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nerfw_ns.errors import InputError


@contextmanager
def staged_file(target: Path, staging_parent: Path | None = None) -> Iterator[Path]:
    """Yield a path to write; it replaces `target` in one step if the block succeeds.

    `staging_parent` holds the unfinished file. It defaults to the target's folder and must be on the same disk.
    """
    if target.is_dir():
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
    if target.exists() and not target.is_dir():
        raise InputError(f"{target} is a file. Give the name of a folder to write.")
    with _staging(target, target if target.is_dir() else target.parent) as staging:
        yield staging
        target.mkdir(exist_ok=True)
        for draft in sorted(path for path in staging.rglob("*") if path.is_file()):
            final = target / draft.relative_to(staging)
            final.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(final)


@contextmanager
def _staging(target: Path, parent: Path) -> Iterator[Path]:
    staging = None
    try:
        parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".partial-", dir=parent))
        yield staging
    except OSError as error:
        raise InputError(
            f"Cannot write {target}: {error.strerror or error}. Free some space or choose another place."
        ) from error
    finally:
        if staging is not None:
            shutil.rmtree(staging, ignore_errors=True)


def spreadsheet_safe(name: str) -> str:
    """A relative path that names the same file, and that a spreadsheet cannot take for a formula."""
    return f"./{name}" if name.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else name
