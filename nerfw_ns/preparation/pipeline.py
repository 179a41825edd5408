"""The steps of `nerfw prepare`, in order. Each skips what an interrupted run has finished."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from nerfw_ns.capture.collection import Collection, read_collection
from nerfw_ns.capture.limits import MAX_PHOTOS
from nerfw_ns.capture.photos import UnreadablePhotoError
from nerfw_ns.errors import InputError
from nerfw_ns.files import discard, move, staged_file
from nerfw_ns.messages import some
from nerfw_ns.preparation.contents import has_poses, unwrap
from nerfw_ns.preparation.converters import find_export
from nerfw_ns.preparation.progress import say, track
from nerfw_ns.preparation.sources import Source, fetch, list_files, open_source
from nerfw_ns.preparation.stripping import stripped
from nerfw_ns.preparation.suffixes import (
    PICTURE_SUFFIXES,
    UNDECODABLE_SUFFIXES,
    VIDEO_SUFFIXES,
    suffix_of,
    twins_among,
)
from nerfw_ns.preparation.workspace import open_workspace

_FEATURE_SIZES, DEFAULT_FEATURE_SIZE = range(256, 8193), 1600
_OLDEST_PYCOLMAP = (4, 2)
_UNREAD = {".db", ".db-wal", ".db-shm", ".xmp", ".srt", ".gpx", ".thm", ".aae", *VIDEO_SUFFIXES, *UNDECODABLE_SUFFIXES}
"""COLMAP's database, what cameras and editors write beside a photo, and media. Training reads none of them."""


def prepare_scene(source_names: list[str], out: Path, feature_size: int, frames: int | None = None) -> Collection:
    """Make `out` a scene from one source or several, and read it back as training would."""
    if feature_size not in _FEATURE_SIZES:
        raise InputError(f"--feature-size is {feature_size}. Give {_FEATURE_SIZES[0]} to {_FEATURE_SIZES[-1]} pixels.")
    if frames is not None and not 1 <= frames <= MAX_PHOTOS:
        raise InputError(f"--frames is {frames}. Give 1 to {MAX_PHOTOS:,}.")
    try:
        sources = list({source.location: source for source in map(open_source, source_names)}.values())
        if not sources:
            raise InputError(f"There is no source for {out}. Give photos or a video first, and then the new folder.")
        with open_workspace(out, sources, feature_size, frames) as workspace:
            if not workspace.ready.is_dir():
                workspace.scratch.mkdir(exist_ok=True)
                move(_build(sources, workspace.scratch, feature_size, frames), workspace.ready)
            workspace.publish()
    except OSError as error:
        raise InputError(
            f"Cannot prepare {out}: {error}. Check free space and permissions, then run the same command again."
        ) from error
    return read_collection(out)


def _build(sources: Sequence[Source], scratch: Path, feature_size: int, frames: int | None) -> Path:
    """A finished scene's folder, somewhere below `scratch`."""
    roots = []
    for number, source in enumerate(sources):
        home = scratch / f"source-{number}" if number else scratch
        home.mkdir(exist_ok=True)
        roots.append(root := unwrap(fetched := fetch(source, home)))
        if not root.is_dir():
            continue
        posed = has_poses(names := list_files(root))
        export = None if posed else find_export(fetched)
        if (posed or export) and (len(sources) > 1 or frames is not None):
            raise InputError(
                f"{source.label} has poses already, so it takes no other source and no --frames. "
                "To pose its photos anew, give a folder that holds only them."
            )
        if posed:
            return _keep_poses(source, root, names, scratch)
        if export:
            from nerfw_ns.preparation.importing import import_export

            return import_export(export, source.label, scratch)
    labels = [source.label for source in sources]
    _require_pycolmap(labels[0])
    from nerfw_ns.preparation.posing import pose_sources

    return pose_sources(roots, labels, scratch / "posing", feature_size, frames)


def _require_pycolmap(label: str) -> None:
    """Installing nerfw-ns leaves an older one alone, as other tools may depend on it."""
    try:
        from pycolmap import __version__ as version
    except ImportError:
        version = ""
    if not version or tuple(map(int, version.split(".")[:2])) < _OLDEST_PYCOLMAP:
        raise InputError(
            f"{label} has no poses, and finding them needs pycolmap 4.2 or newer, but {version or 'none'} is "
            "installed. Run `pip install --upgrade pycolmap`, which leaves torch alone. If it has no wheel for this "
            "machine, or hloc needs the old one, pose the photos with `ns-process-data` and train on its output."
        )


def _keep_poses(source: Source, root: Path, names: Sequence[str], scratch: Path) -> Path:
    say(f"{source.label} has poses already, so they are kept.")
    scene = scratch / "scene" if source.local_folder else root
    left_out = {name for name in names if suffix_of(name) in _UNREAD}.union(twins_among(names))
    for name in track([name for name in names if name not in left_out], "Copying"):
        original, copy = root / name, scene / name
        if copy != original and copy.is_file():
            continue
        try:
            content = stripped(original) if suffix_of(name) in PICTURE_SUFFIXES else None
        except UnreadablePhotoError as error:
            say(f"Left out {some([name])}: {error.reason}.")
            discard(copy, scratch)
            continue
        if content is not None or copy != original:
            with staged_file(copy, scratch) as draft:
                shutil.copyfile(original, draft) if content is None else draft.write_bytes(content)
    for name in left_out if scene == root else ():
        discard(root / name, scratch)
    if left_out:
        say(f"Left out, as they can hold positions and serial numbers: {some(sorted(left_out))}.")
    return scene
