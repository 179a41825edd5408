"""Posing for a training command that was given loose photos or a video.

It runs in a process of its own: COLMAP takes over signals, and brings a second OpenMP runtime beside torch's.
"""

import sys
from pathlib import Path

from filelock import FileLock, Timeout

from nerfw_ns.capture.names import children, walk
from nerfw_ns.errors import InputError
from nerfw_ns.preparation.contents import has_poses
from nerfw_ns.preparation.pipeline import DEFAULT_FEATURE_SIZE, prepare_scene
from nerfw_ns.preparation.progress import say
from nerfw_ns.preparation.sources import open_source
from nerfw_ns.preparation.suffixes import MEDIA_SUFFIXES, suffix_of
from nerfw_ns.preparation.verdict import verdict
from nerfw_ns.preparation.workers import worker
from nerfw_ns.preparation.workspace import Workspace, job_digest

POSED_FOLDER = "posed"
_ARCHIVES = frozenset({".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz"})
_REFUSED, _INTERRUPTED = 3, 130


def needs_preparing(data: Path) -> bool:
    """A folder that shows any sign of poses is a scene, whose reader can tell what is wrong with it."""
    if not data.is_dir():
        return suffix_of(data.name) in MEDIA_SUFFIXES | _ARCHIVES
    if children(data).keys() & {"sparse", "dense", "colmap"}:
        return False
    found = False
    for name in walk(data):
        if has_poses([name]):
            return False
        found = found or suffix_of(name) in MEDIA_SUFFIXES
    return found


def prepared(data: Path, output_dir: Path) -> Path:
    """The scene that is made of `data`, below `output_dir`. It is made anew only if the files have changed."""
    if output_dir.resolve().is_relative_to(data.resolve()):
        raise InputError(
            f"The output folder {output_dir} is inside {data}, where results would be taken for photos of the place. "
            "Give an --output-dir outside it."
        )
    digest = job_digest([open_source(str(data))], DEFAULT_FEATURE_SIZE, None)
    scene = output_dir / POSED_FOLDER / f"{data.stem[:50]}-{digest[:10]}"
    try:
        scene.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(scene.with_name(f".{scene.name}.lock"))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            say(f"Waiting for another process that is posing {data}.")
            lock.acquire()
    except OSError as error:
        raise InputError(f"Cannot write {scene}: {error.strerror}. Choose another --output-dir.") from error
    try:
        if Workspace(scene).ready.is_dir() and children(scene) and not children(Workspace(scene).ready):
            say(f"{data} was prepared earlier, as {scene}.")
            for line in verdict(scene):
                say(line)
        else:
            say(f"{data} is not a posed scene, so it is prepared first, as {scene}.")
            _prepare_in_another_process(data, scene)
    finally:
        lock.release()
    return scene


def _prepare_in_another_process(data: Path, scene: Path) -> None:
    refusal = list[str]()
    try:
        with worker(__name__, str(data.absolute()), str(scene.absolute())) as child:
            for text in (raw.decode(errors="replace").rstrip("\r\n") for raw in child.stdout or ()):
                if refusal or text.startswith("\0"):
                    refusal.append(text.removeprefix("\0"))
                else:
                    say(text)
    except KeyboardInterrupt:
        say("Stopped. Run the same command again to carry on.")
        raise SystemExit(_INTERRUPTED) from None
    if child.returncode == _REFUSED:
        raise InputError("\n".join(refusal))
    if child.returncode:
        raise InputError(f"Posing {data} ended with status {child.returncode}. Run the command again to carry on.")


if __name__ == "__main__":
    try:
        prepare_scene([sys.argv[1]], Path(sys.argv[2]), DEFAULT_FEATURE_SIZE)
    except InputError as refused:
        say(f"\0{refused}")
        sys.exit(_REFUSED)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
