"""From loose photos to a scene in COLMAP's layout. Importing this module imports pycolmap."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import pycolmap
from PIL import Image

from nerfw_ns.capture.collection import read_collection
from nerfw_ns.capture.splits import write_split
from nerfw_ns.errors import InputError
from nerfw_ns.files import discard
from nerfw_ns.messages import counted, some
from nerfw_ns.preparation.features import thread_count
from nerfw_ns.preparation.gathering import gather
from nerfw_ns.preparation.intake import Copy, scene_names, take_in
from nerfw_ns.preparation.mapping import MIN_PLACED
from nerfw_ns.preparation.placing import place
from nerfw_ns.preparation.progress import say
from nerfw_ns.preparation.verdict import verdict, write_unplaced


def pose_sources(
    roots: Sequence[Path], labels: Sequence[str], scratch: Path, feature_size: int, frames: int | None
) -> Path:
    """Build a scene below `scratch` from the photos and videos in `roots`, and return its folder."""
    label = some(labels, 3)
    originals, unplaced = gather(roots, labels, scratch / "frames", frames)
    copies, unreadable = take_in(originals, scratch / "photos", thread_count())
    unplaced |= unreadable
    if len(copies) < MIN_PLACED:
        raise InputError(
            f"{label} holds {counted(len(copies), 'usable photo')} and no poses. "
            f"Give at least {MIN_PLACED} overlapping photos, or a video in which the camera moves."
            + (f" Unusable: {some(_with_reasons(unplaced), 5)}." if unplaced else "")
        )

    try:
        models = place(copies, scratch, feature_size)
    except RuntimeError as error:
        raise InputError(
            f"COLMAP failed in {scratch}: {error}. If the disk is full, free some space and run the same command "
            f"again. Otherwise delete {scratch} first."
        ) from error
    if not models:
        raise InputError(
            f"Fewer than {MIN_PLACED} of the {len(copies)} photos in {label} fit together. "
            "Add sharp photos that overlap, taken from different spots, or raise `nerfw prepare --feature-size`."
        )

    groups = [{model.image(image_id).name for image_id in model.reg_image_ids()} for model in models]
    for copy in copies:
        if copy.path.name not in groups[0]:
            unplaced[copy.original.name] = _why_unplaced(copy.path.name, groups)
    placed = [copy for copy in copies if copy.path.name in groups[0]]
    scene = scratch / "scene"
    discard(scene, scratch)
    _write_scene(scene, models[0], placed, unplaced)
    for line in verdict(scene):
        say(line)
    return scene


def _why_unplaced(name: str, groups: Sequence[set[str]]) -> str:
    group = next((group for group in groups if name in group), None)
    return f"it is in a separate group of {len(group)} photos" if group else "it shares too little with the others"


def _with_reasons(unplaced: Mapping[str, str]) -> list[str]:
    return [f"{name} ({reason})" for name, reason in sorted(unplaced.items())]


def _write_scene(
    scene: Path, model: pycolmap.Reconstruction, placed: Sequence[Copy], unplaced: Mapping[str, str]
) -> None:
    images = {image.name: image for image in model.images.values()}
    any_masks = any(copy.mask_path.is_file() for copy in placed)
    for copy, name in zip(placed, scene_names(placed), strict=True):
        images[copy.path.name].name = name
        _link(copy.path, scene / "images" / name)
        if any_masks:  # Other tools want a mask for every photo or for none.
            mask = scene / "masks" / f"{name}.png"
            if copy.mask_path.is_file():
                _link(copy.mask_path, mask)
            else:
                mask.parent.mkdir(parents=True, exist_ok=True)
                Image.new("L", copy.size, 255).save(mask)
    (scene / "sparse" / "0").mkdir(parents=True)
    model.write_binary(scene / "sparse" / "0")
    write_unplaced(scene, unplaced)
    # Reading the scene back proves that the model was written whole, and keeps suspect photos out of the test split.
    split = read_collection(scene).listed
    write_split(scene / "split.tsv", split.train, split.test)


def _link(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(file, target)
    except OSError:  # FAT and some network disks have no hard links.
        shutil.copyfile(file, target)
