"""The steps of `nerfw prepare`, in order. Each skips what an interrupted run has finished."""

import shutil
from pathlib import Path

from nerfw_ns.dataparsers.collection import Collection, read_collection
from nerfw_ns.errors import InputError
from nerfw_ns.preparation.contents import has_poses, unwrap
from nerfw_ns.preparation.progress import say, track
from nerfw_ns.preparation.sources import Source, fetch, list_files, open_source
from nerfw_ns.preparation.workspace import open_workspace

_FEATURE_SIZES = range(256, 8193)


def prepare_scene(source_name: str, out: Path, feature_size: int) -> Collection:
    """Make `out` a scene from the source, and read it back as training would."""
    if feature_size not in _FEATURE_SIZES:
        raise InputError(f"--feature-size is {feature_size}. Give {_FEATURE_SIZES[0]} to {_FEATURE_SIZES[-1]} pixels.")
    try:
        source = open_source(source_name)
        with open_workspace(out, source, feature_size) as workspace:
            if not workspace.ready.is_dir():
                workspace.scratch.mkdir(exist_ok=True)
                _build(source, workspace.scratch, feature_size).rename(workspace.ready)
            workspace.publish()
    except OSError as error:
        raise InputError(
            f"Cannot prepare {out}: {error}. Check free space and permissions, then run the same command again."
        ) from error
    return read_collection(out)


def _build(source: Source, scratch: Path, feature_size: int) -> Path:
    """A finished scene's folder, somewhere below `scratch`."""
    root = unwrap(fetch(source, scratch))
    names = list_files(root)
    if not has_poses(names):
        from nerfw_ns.preparation.posing import pose_photos

        return pose_photos(root, source.label, scratch, feature_size)
    say(f"{source.label} has poses already, so they are kept.")
    if not source.local_folder:
        return root
    for name in track(names, "Copying"):
        original, copy = root / name, scratch / "scene" / name
        if not (copy.is_file() and copy.stat().st_size == original.stat().st_size):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, copy)
    return scratch / "scene"
