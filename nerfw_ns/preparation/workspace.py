"""The output folder. Work happens in a hidden folder inside it, and only a whole scene is moved out of there.

`job.json` says which source the work belongs to. `scratch/` holds what is unfinished. `ready/` appears in one
rename when the scene is complete, and stays, empty, as the mark of a finished run.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from nerfw_ns.capture.names import children, is_litter
from nerfw_ns.errors import InputError
from nerfw_ns.files import discard, move, staged_file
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
        for entry in sorted(self.ready.iterdir()):
            if is_litter(entry.name):
                discard(entry, self.ready)
            else:
                move(entry, self.out / entry.name)
        with suppress(OSError):
            discard(self.scratch, self.out / WORK_FOLDER)


@contextmanager
def open_workspace(out: Path, sources: Sequence[Source], feature_size: int, frames: int | None) -> Iterator[Workspace]:
    """Claim `out`, keeping earlier work only if it was for the same files and settings."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give the name of a new or empty folder.")
    workspace, work, record = Workspace(out), out / WORK_FOLDER, out / WORK_FOLDER / "job.json"
    for each in sources:
        if each.local_folder and out.resolve().is_relative_to(each.local_folder):
            raise InputError(f"{out} is inside {each.label}, which is never written to. Choose a folder outside it.")
        if not each.remote and any(Path(f.path).resolve().is_relative_to(work.resolve()) for f in each.files.values()):
            raise InputError(f"{each.label} has files in {work}, which would be cleared. Choose another output folder.")
    if not record.is_file() and children(work).keys() - {"lock"}:
        raise InputError(f"{work} holds files that `nerfw prepare` did not make. Move it away, or give another folder.")
    job = json.dumps({"digest": job_digest(sources, feature_size, frames)}) + "\n"

    def same_job() -> bool:
        return record.is_file() and record.read_text() == job

    if children(out) and not same_job():
        what = "a scene from other files or settings" if workspace.ready.is_dir() else "files"
        raise InputError(f"{out} already holds {what}, and nothing is overwritten. Give a new or empty folder.")
    work.mkdir(parents=True, exist_ok=True)
    lock = FileLock(work / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another `nerfw prepare` is writing {out}. Wait for it, or choose another folder.") from error
    try:
        if not same_job():
            if workspace.scratch.is_dir():
                say("The source or settings changed since the unfinished run, so this one starts afresh.")
            discard(workspace.scratch, work)
            discard(workspace.ready, work)
            with staged_file(record) as draft:
                draft.write_text(job)
        elif workspace.scratch.is_dir():
            say("Carrying on from the unfinished run.")
        elif workspace.ready.is_dir() and not children(out) and not children(workspace.ready):
            discard(workspace.ready, work)  # The user deleted the scene, but not the hidden folder.
        yield workspace
    finally:
        lock.release()


def job_digest(sources: Sequence[Source], feature_size: int, frames: int | None) -> str:
    """Only this is kept of a job: a URL may hold a password, and prepared scenes get passed on."""
    job = (*(source.files for source in sources), feature_size, *([] if frames is None else [frames]))
    return hashlib.sha256(ascii(job).encode()).hexdigest()
