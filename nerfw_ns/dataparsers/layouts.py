"""Recognising what a data folder holds: its poses, photos, masks and split files."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from nerfw_ns.dataparsers import colmap
from nerfw_ns.dataparsers.names import PHOTO_SUFFIXES, children, photo_files
from nerfw_ns.dataparsers.reconstruction import Reconstruction
from nerfw_ns.dataparsers.splits import LIST_FILES, Split
from nerfw_ns.dataparsers.transforms import read_blender, read_transforms
from nerfw_ns.errors import InputError

_MODEL_PLACES = ("dense/sparse", "dense/0/sparse", "sparse", "colmap/sparse", "colmap", ".")
"""In order of preference: undistorted photos come first."""


@dataclass(frozen=True)
class Layout:
    kind: str
    root: Path
    reconstruction: Reconstruction
    images: Path
    masks: Path | None = None
    split: Split | None = None
    """The split that came with the poses."""
    split_files: tuple[Path, ...] = ()
    """Files that may hold a split."""
    notes: tuple[str, ...] = ()
    """Choices that the user should know of."""

    @property
    def synthetic(self) -> bool:
        return self.kind == "Blender"


def read_layout(data: Path) -> Layout:
    """Read the poses that `data` holds. It is a scene's folder, or a transforms file itself."""
    data = Path(os.path.abspath(data.expanduser()))
    if not data.exists():
        raise InputError(f"{data} does not exist. Give the folder that holds the scene's photos and poses.")
    if data.is_file() and data.suffix.lower() != ".json":
        raise InputError(f"{data} is a file. Give the scene's folder; `nerfw prepare` unpacks an archive.")
    root = data if data.is_dir() else data.parent
    entries = children(root)
    if "transforms_train.json" in entries and (data == root or data.name.lower().startswith("transforms_")):
        reconstruction, split = read_blender(root)
        return Layout("Blender", root, reconstruction, root, split=split)
    if data != root or "transforms.json" in entries:
        reconstruction, images, own = read_transforms(data if data != root else entries["transforms.json"])
        images = _or_reduced(images)
        return Layout("nerfstudio", root, reconstruction, images, _masks(images, root), own, _split_files(root))
    return _colmap_layout(root)


def _colmap_layout(root: Path) -> Layout:
    found = [(place, models) for place in _MODEL_PLACES if (models := _models_in(_descend(root, place)))]
    if not found:
        raise _no_model(root)
    if len(found) > 1 and found[0][0].startswith("dense"):
        undistorted_images = _descend(root, found[0][0].replace("sparse", "images"))
        found = found if _or_reduced(undistorted_images).is_dir() else found[1:]
    place, models = found[0]
    model, notes = _largest(models)
    if len(found) > 1:
        notes.append(f"Using the model in {model}, not the one in {_descend(root, found[1][0])}.")
    reconstruction = colmap.read_model(model)
    images = _images_folder(root, model, undistorted=place.startswith("dense"), first=reconstruction.views[0].name)
    split_files = _split_files(root) or _split_files(images.parent if images != root else root)
    if not split_files and root.name.lower() == "dense":
        split_files = _split_files(root.parent)
    if any(path.name.lower() in (*LIST_FILES, "nerfw_split.csv") for path in split_files):
        kind = "nerfbaselines"
    else:
        kind = "Phototourism" if place.startswith("dense") else "COLMAP"
    return Layout(kind, root, reconstruction, images, _masks(images, root), None, split_files, tuple(notes))


def _descend(folder: Path, path: str) -> Path:
    """`folder / path`, in whatever letter case is on the disk."""
    for part in Path(path).parts:
        folder = children(folder).get(part, folder / part)
    return folder


def _models_in(folder: Path) -> list[Path]:
    """The folder if it holds a model, and its numbered folders that do."""
    numbered = sorted((int(name), path) for name, path in children(folder).items() if name.isdecimal())
    return [path for path in (folder, *(path for _, path in numbered)) if colmap.holds_model(path)]


def _largest(models: list[Path]) -> tuple[Path, list[str]]:
    if len(models) == 1:
        return models[0], []
    counts = {model: colmap.count_photos(model) for model in models}
    best = max(models, key=counts.__getitem__)
    others = ", ".join(f"{model.name} has {counts[model]}" for model in models if model != best)
    return best, [f"Using the largest of {len(models)} models: {best} has {counts[best]} photos; {others}."]


def _images_folder(root: Path, model: Path, undistorted: bool, first: str) -> Path:
    """The `images` nearest to the model. Failing that, whichever folder holds the first photo."""
    homes = [home for home in (model, *model.parents) if home.is_relative_to(root)]
    if model == root and "sparse" in (root.name.lower(), root.parent.name.lower()):
        homes += root.parents[:2]
    for home in homes:
        if (images := _or_reduced(_descend(home, "images"))).is_dir():
            return images
    for folder in (root, *children(root).values()):
        if not folder.name.lower().startswith(("mask", "depth")) and os.path.isfile(folder / first):
            return folder
    expected = _descend(root, "dense/images" if undistorted else "images")
    raise InputError(f"{expected} does not exist. Put the photos that {model} poses, such as {first}, into it.")


def _or_reduced(images: Path) -> Path:
    """The folder or, if only smaller copies such as `images_4` were kept, the largest of those."""
    if images.is_dir():
        return images
    pattern = re.compile(re.escape(images.name.lower()) + r"_(\d+)")
    copies = [
        (int(match[1]), path) for name, path in children(images.parent).items() if (match := pattern.fullmatch(name))
    ]
    return min(copies)[1] if copies else images


def _masks(images: Path, root: Path) -> Path | None:
    homes = (images.parent, root) if images != root else (root,)
    folders = (_or_reduced(_descend(home, name)) for home in homes for name in ("masks", "mask"))
    return next((folder for folder in folders if folder.is_dir()), None)


def _split_files(folder: Path) -> tuple[Path, ...]:
    entries = {name: path for name, path in children(folder).items() if not path.is_dir()}
    lists = [entries[name] for name in LIST_FILES if name in entries]
    tables = [
        path
        for name, path in entries.items()
        if name.endswith((".tsv", ".csv", ".tsv.txt", ".csv.txt")) or ("split" in name and name.endswith(".txt"))
    ]
    return (*tables, *lists[:1])


def _no_model(root: Path) -> InputError:
    entries = children(root)
    for path in entries.values():
        signs = {"dense", "sparse", "transforms.json", "transforms_train.json"}
        if path.name.lower() not in ("dense", "colmap") and os.access(path, os.R_OK) and signs & children(path).keys():
            return InputError(f"{root} holds no scene itself, but {path} seems to be one. Give that folder.")
    expected = next((place for place in _MODEL_PLACES[:-1] if _descend(root, place).is_dir()), None)
    expected = expected or ("dense/sparse" if "dense" in entries else "sparse/0")
    has_photos = any(Path(name).suffix in PHOTO_SUFFIXES for name in entries) or photo_files(_descend(root, "images"))
    return InputError(
        f"{root} has no camera poses: there is no COLMAP model (cameras.bin, images.bin and points3D.bin, or .txt) "
        f"in {root / expected}, and no transforms.json. "
        + (
            f"To pose the photos, run `nerfw prepare {root} OUT`."
            if has_photos
            else "Restore the model, or check the path."
        )
    )
