"""What a fetched folder holds: a scene that has poses already, or loose photos."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from nerfw_ns.capture.limits import MAX_PHOTOS
from nerfw_ns.capture.llff import LLFF_FILE
from nerfw_ns.capture.names import children
from nerfw_ns.capture.pictures import sort_pictures
from nerfw_ns.errors import InputError
from nerfw_ns.preparation.intake import Original
from nerfw_ns.preparation.progress import say
from nerfw_ns.preparation.sources import list_files
from nerfw_ns.preparation.suffixes import MEDIA_SUFFIXES, PICTURE_SUFFIXES, UNDECODABLE_SUFFIXES, suffix_of

_POSE_FILES = frozenset(
    {"cameras.bin", "images.bin", "points3d.txt", "points3d.ply", "transforms.json", "transforms_train.json", LLFF_FILE}
)
_LAYOUT_FOLDERS = frozenset({"dense", "sparse", "colmap", "images"})


def unwrap(folder: Path) -> Path:
    """Step through the lone folders that archives put round their contents."""
    while True:
        entries = children(folder)
        folders = [name for name, path in entries.items() if path.is_dir()]
        holds_data = any(name in _POSE_FILES or suffix_of(name) in MEDIA_SUFFIXES | {".tsv"} for name in entries)
        if len(folders) != 1 or holds_data or folders[0] in _LAYOUT_FOLDERS or entries[folders[0]].is_symlink():
            return folder
        folder = entries[folders[0]]


def has_poses(names: Sequence[str]) -> bool:
    return any(PurePosixPath(name).name.lower() in _POSE_FILES for name in names)


def find_photos(root: Path, label: str) -> tuple[list[Original], dict[str, str]]:
    """The photos with their masks; and by name, why other pictures cannot be used."""
    names, masks, warnings = sort_pictures(
        root, [name for name in list_files(root) if suffix_of(name) in PICTURE_SUFFIXES]
    )
    for warning in warnings:
        say(f"Warning: {warning}")
    images = children(root).get("images")
    prefix = images.name + "/" if images and all(name.startswith(images.name + "/") for name in names) else ""
    if len(names) > MAX_PHOTOS:
        raise InputError(f"{label} holds {len(names):,} photos, over the limit of {MAX_PHOTOS:,}. Give fewer.")
    originals = [Original(n.removeprefix(prefix), root / n, root / masks[n] if n in masks else None) for n in names]
    rejected = {
        original.name: "its format cannot be read, so export it as JPEG"
        for original in originals
        if suffix_of(original.name) in UNDECODABLE_SUFFIXES
    }
    return [original for original in originals if original.name not in rejected], rejected
