"""Recognising what a data folder holds: its poses, photos, masks and split files."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nerfw_ns.capture import colmap
from nerfw_ns.capture.llff import LLFF_FILE, read_llff
from nerfw_ns.capture.names import PHOTO_SUFFIXES, children, descend, locate, or_reduced, photo_files
from nerfw_ns.capture.photos import UnreadablePhotoError, load_photo
from nerfw_ns.capture.reconstruction import Reconstruction
from nerfw_ns.capture.records import Photo
from nerfw_ns.capture.side_points import with_ply_points, with_side_points
from nerfw_ns.capture.splits import LIST_FILES, Split
from nerfw_ns.capture.transforms import read_blender, read_transforms, with_extras
from nerfw_ns.errors import InputError

_MODEL_PLACES = ("dense/sparse", "dense/0/sparse", "sparse", "colmap/sparse", "colmap", ".")
"""In order of preference: undistorted photos come first."""
_LARGEST_SHRINKING, _OFF_CENTRE = 16, 0.08
"""Sizes were shrunk if all principal points are within this share of a whole multiple of their photos' centres."""
_WHITE_LEVEL = 250
_AIMED_COSINE = 0.8
"""A camera points at the origin if its axis is this nearly parallel to the line to it."""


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
    distorted_model: Path | None = None
    """The model of the same photos before they were undistorted."""

    @property
    def synthetic(self) -> bool:
        return self.kind == "Blender"


def read_layout(data: Path, synthetic: bool | None = None) -> Layout:
    """Read the poses that `data` holds. It is a scene's folder, or a transforms file itself.

    Blender's files hold renders of an object if `synthetic`, and photos if not. By default their pictures tell.
    """
    layout = _recognised(data, synthetic)
    return replace(layout, reconstruction=_at_stated_size(layout.reconstruction))


def _at_stated_size(reconstruction: Reconstruction) -> Reconstruction:
    """A script that shrinks photos may rewrite their size and nothing else. The principal points give that away."""
    lenses = [view.lens for view in reconstruction.views if view.lens.is_sound]
    ratios = np.array([(2 * lens.cx / lens.width, 2 * lens.cy / lens.height) for lens in lenses] or [(1, 1)])
    factor = round(float(np.median(ratios)))
    if not 2 <= factor <= _LARGEST_SHRINKING or np.abs(ratios / factor - 1).max() > _OFF_CENTRE:
        return reconstruction
    views = [
        replace(view, lens=replace(view.lens, width=factor * view.lens.width, height=factor * view.lens.height))
        for view in reconstruction.views
    ]
    return replace(reconstruction, views=views).warned(
        f"The focal lengths and principal points of {reconstruction.source} are for photos {factor} times as large as "
        "it says, so they are scaled to match."
    )


def _recognised(data: Path, synthetic: bool | None) -> Layout:
    data = Path(os.path.abspath(data.expanduser()))
    if not data.exists():
        raise InputError(f"{data} does not exist. Give the folder that holds the scene's photos and poses.")
    if data.is_file() and data.suffix.lower() != ".json":
        raise InputError(f"{data} is a file. Give the scene's folder; `nerfw prepare` unpacks an archive.")
    root = data if data.is_dir() else data.parent
    entries = children(root)
    if "transforms_train.json" in entries and (data == root or data.name.lower().startswith("transforms_")):
        return _blender_layout(root, synthetic)
    if data != root or "transforms.json" in entries:
        reconstruction, images, own = read_transforms(data if data != root else entries["transforms.json"])
        images = or_reduced(images)
        return Layout("nerfstudio", root, reconstruction, images, _masks(images, root), own, _split_files(root))
    if LLFF_FILE in entries and not any(_models_in(descend(root, place)) for place in _MODEL_PLACES):
        images = images if (images := or_reduced(descend(root, "images"))).is_dir() else root
        reconstruction = with_side_points(read_llff(entries[LLFF_FILE], images), None)
        return Layout("LLFF", root, reconstruction, images, _masks(images, root), None, _split_files(root))
    return _colmap_layout(root)


def _blender_layout(root: Path, synthetic: bool | None) -> Layout:
    reconstruction, split = read_blender(root)
    rendered = _shows_an_object(reconstruction, split, root)
    if not (rendered if synthetic is None else synthetic):
        return Layout("photos in Blender's files", root, with_extras(reconstruction), root, _masks(root, root), split)
    note = (
        f"The pictures that {reconstruction.source} lists do not show an object at the origin on a clear or white "
        "background, but only [-1.5, 1.5]³ is learned. For photos of a place, train a new run with `nerfw-data`."
    )
    return Layout("Blender", root, reconstruction, root, split=split, notes=() if rendered else (note,))


def _shows_an_object(reconstruction: Reconstruction, split: Split, root: Path) -> bool:
    """Whether training cameras point along a line near the origin, and their photos have clear or white corners."""
    train = set(split.train)
    views = [view for view in reconstruction.views if view.name in train and view.is_sound]
    views = views[:: len(views) // 3 + 1]
    votes = []
    for view, path in zip(views, locate([view.name for view in views], root), strict=True):
        with suppress(UnreadablePhotoError):
            pixels = load_photo(Photo(view.name, path or root / view.name, 32, 32))
            corners = pixels[::31, ::31].reshape(4, 4)
            bare = (corners[:, 3] == 0) | (corners[:, :3] >= _WHITE_LEVEL).all(axis=1)
            aimed = abs(view.pose[:, 2] @ view.pose[:, 3]) > _AIMED_COSINE * np.linalg.norm(view.pose[:, 3])
            votes.append(aimed and (bare.sum() >= 3 or not pixels[..., 3].all()))
    return 2 * sum(votes) >= len(votes)


def _colmap_layout(root: Path) -> Layout:
    found = [(place, models) for place in _MODEL_PLACES if (models := _models_in(descend(root, place)))]
    if not found:
        raise _no_model(root)
    if len(found) > 1 and found[0][0].startswith("dense"):
        undistorted_images = descend(root, found[0][0].replace("sparse", "images"))
        found = found if or_reduced(undistorted_images).is_dir() else found[1:]
    place, models = found[0]
    model, notes = _largest(models)
    if len(found) > 1:
        notes.append(f"Using the model in {model}, not the one in {descend(root, found[1][0])}.")
    reconstruction = colmap.read_model(model)
    if not len(reconstruction.points):
        reconstruction = with_ply_points(reconstruction, model, descend(root, place), root)
    before = (
        found[1][1] if len(found) > 1 and place.startswith("dense") else _models_in(descend(root, "distorted/sparse"))
    )
    images = _images_folder(root, model, undistorted=place.startswith("dense"), first=reconstruction.views[0].name)
    split_files = _split_files(root) or _split_files(images.parent if images != root else root)
    if not split_files and root.name.lower() == "dense":
        split_files = _split_files(root.parent)
    if any(path.name.lower() in (*LIST_FILES, "nerfw_split.csv") for path in split_files):
        kind = "nerfbaselines"
    else:
        kind = "Phototourism" if place.startswith("dense") else "COLMAP"
    masks, distorted = _masks(images, root), before[0] if before else None
    return Layout(kind, root, reconstruction, images, masks, None, split_files, tuple(notes), distorted)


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
        if (images := or_reduced(descend(home, "images"))).is_dir():
            return images
    for folder in (root, *children(root).values()):
        if not folder.name.lower().startswith(("mask", "depth")) and os.path.isfile(folder / first):
            return folder
    expected = descend(root, "dense/images" if undistorted else "images")
    raise InputError(f"{expected} does not exist. Put the photos that {model} poses, such as {first}, into it.")


def _masks(images: Path, root: Path) -> Path | None:
    homes = (images.parent, root) if images != root else (root,)
    folders = (or_reduced(descend(home, name)) for home in homes for name in ("masks", "mask"))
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
        signs = {"dense", "sparse", "transforms.json", "transforms_train.json", LLFF_FILE}
        if path.name.lower() not in ("dense", "colmap") and os.access(path, os.R_OK) and signs & children(path).keys():
            return InputError(f"{root} holds no scene itself, but {path} seems to be one. Give that folder.")
    expected = next((place for place in _MODEL_PLACES[:-1] if descend(root, place).is_dir()), None)
    expected = expected or ("dense/sparse" if "dense" in entries else "sparse/0")
    has_photos = any(Path(name).suffix in PHOTO_SUFFIXES for name in entries) or photo_files(descend(root, "images"))
    return InputError(
        f"{root} has no camera poses: there is no COLMAP model (cameras.bin, images.bin and points3D.bin, or .txt) "
        f"in {root / expected}, and no transforms.json or {LLFF_FILE}. "
        + (
            f"To pose the photos, run `nerfw prepare {root} OUT`."
            if has_photos
            else "Restore the model, or check the path."
        )
    )
