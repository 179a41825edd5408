"""The output folder. Work happens in a hidden folder inside it, and only a whole scene is moved out of there.

`job.json` says which source the work belongs to. `scratch/` holds what is unfinished. `ready/` appears in one
rename when the scene is complete, and stays, empty, as the mark of a finished run.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from nerfw_ns.dataparsers.names import children, is_litter
from nerfw_ns.errors import InputError
from nerfw_ns.files import staged_file
from nerfw_ns.preparation.progress import say
from nerfw_ns.preparation.sources import Source

WORK_FOLDER = ".nerfw-prepare"


@dataclass(frozen=True)
class Workspace:
    out: Path

    @property
    def scratch(self) -> Path:
        return self.out / WORK_FOLDER / "scratch"

    @property
    def ready(self) -> Path:
        return self.out / WORK_FOLDER / "ready"

    def publish(self) -> None:
        """Move the scene from `ready` into the output folder, replacing nothing."""
        self.scratch.mkdir(exist_ok=True)
        for entry in sorted(self.ready.iterdir()):
            target = (self.scratch if is_litter(entry.name) else self.out) / entry.name
            if target.exists() or target.is_symlink():
                raise InputError(f"{target} is in the way of the scene. Move it away and run the same command again.")
            entry.rename(target)
        shutil.rmtree(self.scratch, ignore_errors=True)


@contextmanager
def open_workspace(out: Path, source: Source, feature_size: int) -> Iterator[Workspace]:
    """Claim `out`, keeping earlier work only if it was for the same files and settings."""
    if source.local_folder and out.resolve().is_relative_to(source.local_folder):
        raise InputError(f"{out} is inside {source.label}, which is never written to. Choose a folder outside it.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give the name of a new or empty folder.")
    workspace, record = Workspace(out), out / WORK_FOLDER / "job.json"
    # Only a digest is kept: a URL may hold a password, and prepared scenes get passed on.
    job = json.dumps({"digest": hashlib.sha256(ascii((source.files, feature_size)).encode()).hexdigest()}) + "\n"

    def same_job() -> bool:
        return record.is_file() and record.read_text() == job

    if children(out) and not same_job():
        what = "a scene from other files or settings" if workspace.ready.is_dir() else "files"
        raise InputError(f"{out} already holds {what}, and nothing is overwritten. Give a new or empty folder.")
    record.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(record.with_name("lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another `nerfw prepare` is writing {out}. Wait for it, or choose another folder.") from error
    try:
        if not same_job():
            if workspace.scratch.is_dir():
                say("The source or settings changed since the unfinished run, so this one starts afresh.")
            for stale in (workspace.scratch, workspace.ready):
                if stale.exists():
                    shutil.rmtree(stale)
            with staged_file(record) as draft:
                draft.write_text(job)
        elif workspace.scratch.is_dir():
            say("Carrying on from the unfinished run.")
        elif workspace.ready.is_dir() and not children(out) and not children(workspace.ready):
            shutil.rmtree(workspace.ready)  # The user deleted the scene, but not the hidden folder.
        yield workspace
    finally:
        lock.release()
