"""What a fetched folder holds: a scene that has poses already, or loose photos."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from nerfw_ns.dataparsers.limits import MAX_PHOTOS
from nerfw_ns.dataparsers.names import PHOTO_SUFFIXES, children, locate
from nerfw_ns.errors import InputError
from nerfw_ns.preparation.intake import Original
from nerfw_ns.preparation.sources import list_files

_POSE_FILES = frozenset({"cameras.bin", "images.bin", "points3d.txt", "transforms.json", "transforms_train.json"})
_LAYOUT_FOLDERS = frozenset({"dense", "sparse", "colmap", "images"})
_MASK_FOLDERS = ("masks", "mask")
_UNDECODABLE = frozenset({".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"})
_PICTURES = PHOTO_SUFFIXES | _UNDECODABLE


def unwrap(folder: Path) -> Path:
    """Step through the lone folders that archives put round their contents."""
    while True:
        entries = children(folder)
        folders = [name for name, path in entries.items() if path.is_dir()]
        holds_data = any(name in _POSE_FILES or _suffix(name) in _PICTURES | {".tsv"} for name in entries)
        if len(folders) != 1 or holds_data or folders[0] in _LAYOUT_FOLDERS or entries[folders[0]].is_symlink():
            return folder
        folder = entries[folders[0]]


def has_poses(names: Sequence[str]) -> bool:
    return any(PurePosixPath(name).name.lower() in _POSE_FILES for name in names)


def find_photos(root: Path, label: str) -> tuple[list[Original], dict[str, str]]:
    """The photos with their masks; and by name, why other pictures cannot be used."""
    entries = children(root)
    masks = next((entries[name] for name in _MASK_FOLDERS if name in entries and entries[name].is_dir()), None)
    names = [name for name in list_files(root) if _suffix(name) in _PICTURES]
    if masks:
        names = [name for name in names if not name.startswith(masks.name + "/")]
    if (images := entries.get("images")) and all(name.startswith(images.name + "/") for name in names):
        root, names = images, [name.partition("/")[2] for name in names]
    if len(names) > MAX_PHOTOS:
        raise InputError(f"{label} holds {len(names):,} photos, over the limit of {MAX_PHOTOS:,}. Give fewer.")
    rejected = {
        name: "its format cannot be read, so export it as JPEG" for name in names if _suffix(name) in _UNDECODABLE
    }
    names = [name for name in names if name not in rejected]
    mask_paths = locate(names, masks) if masks else [None] * len(names)
    return [Original(name, root / name, mask) for name, mask in zip(names, mask_paths, strict=True)], rejected


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()
