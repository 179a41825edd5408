"""Writing placed photos and their model as a scene in COLMAP's layout."""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap
from PIL import Image

from nerfw_ns.capture.collection import read_collection
from nerfw_ns.capture.copies import twin_notes
from nerfw_ns.capture.frame_times import TIMES_FILE
from nerfw_ns.capture.splits import write_split
from nerfw_ns.capture.tags import harmless_tags
from nerfw_ns.files import new_path
from nerfw_ns.messages import counted
from nerfw_ns.preparation import panoramas
from nerfw_ns.preparation.intake import Copy, scene_names
from nerfw_ns.preparation.layers import Layer, kept_pixels
from nerfw_ns.preparation.overlays import Box, between_bars, report_overlays
from nerfw_ns.preparation.progress import say, track
from nerfw_ns.preparation.verdict import write_unplaced

_QUALITY: dict[str, Any] = {"quality": 97, "subsampling": 0}
_LEAST_TURN = np.radians(3)
"""If the median camera is turned further from the others, nothing of the place stays where it is in the frame."""


def write_scene(
    scene: Path, model: pycolmap.Reconstruction, placed: Sequence[Copy], unplaced: Mapping[str, str]
) -> None:
    _colour_points(model, placed[0].path.parent)
    images = {image.name: image for image in model.images.values()}
    overlays: list[Layer] = ["fixed", "stamp", "distant"] if _cameras_turn(model) else ["fixed", "stamp"]
    boxes = _crop_bars(model, placed)
    any_masks = report_overlays(placed, overlays, boxes) or any(photo.mask_path.is_file() for photo in placed)
    outputs = [(photo, face) for photo in placed for face in (panoramas.FACES if photo.panorama else [""])]
    names: dict[Copy, dict[str, str]] = defaultdict(dict)
    for (photo, face), name in zip(outputs, scene_names([_as_face(*output) for output in outputs]), strict=True):
        names[photo][face] = name

    for photo in track(placed, "Writing photos"):
        image, own = images[photo.path.name], names[photo]
        if box := boxes.get(photo):
            image.name = own[""]
            with Image.open(photo.path) as whole:
                whole.crop(box).save(new_path(scene / "images" / image.name), exif=harmless_tags(whole), **_QUALITY)
        elif photo.panorama:
            with Image.open(photo.path) as whole:
                for face, pixels in panoramas.cut(np.asarray(whole), image.camera):
                    Image.fromarray(pixels).save(new_path(scene / "images" / own[face]), **_QUALITY)
        else:
            image.name = own[""]
            _link(photo.path, new_path(scene / "images" / image.name))
        if any_masks:  # Other tools want a mask for every photo or for none.
            kept = kept_pixels(photo.path, photo.size, ["mask", *overlays])
            mask = np.full(photo.size[::-1], 255, np.uint8) if kept is None else kept.astype(np.uint8) * 255
            mask = mask[box[1] : box[3], box[0] : box[2]] if box else mask
            for face, pixels in panoramas.cut(mask, image.camera) if photo.panorama else [("", mask)]:
                Image.fromarray((pixels > 127) * np.uint8(255)).save(new_path(scene / "masks" / f"{own[face]}.png"))
    if cut := {images[photo.path.name].image_id: names[photo] for photo in placed if photo.panorama}:
        say(f"Cut {counted(len(cut), 'panorama')} into six views each.")
        model = panoramas.with_faces(model, cut)

    (scene / "sparse" / "0").mkdir(parents=True)
    model.write_binary(scene / "sparse" / "0")
    write_unplaced(scene, unplaced)
    frames = [photo for photo in placed if photo.original.seconds is not None]
    if times := {name: photo.original.seconds for photo in frames for name in names[photo].values()}:
        (scene / TIMES_FILE).write_text(json.dumps(times, indent=1))
    # Reading the scene back proves that the model was written whole, and keeps suspect photos out of the test split.
    split = (collection := read_collection(scene)).listed
    for note in twin_notes(collection.twins):
        say(note)
    write_split(scene / "split.tsv", split.train, split.test)


def _crop_bars(model: pycolmap.Reconstruction, placed: Sequence[Copy]) -> dict[Copy, Box]:
    """Crop the model's cameras, and return what is left of each photo with bars. Scores would count masked ones."""
    images, boxes = {image.name: image for image in model.images.values()}, {}
    for photo in placed:
        if not photo.panorama and (box := between_bars(photo)):
            image, boxes[photo], corner = images[photo.path.name], box, np.array(box[:2])
            for spot in image.points2D:
                spot.xy = spot.xy - corner
            if ((camera := model.camera(image.camera_id)).width, camera.height) == photo.size:
                camera.width, camera.height = box[2] - box[0], box[3] - box[1]
                camera.principal_point_x -= box[0]
                camera.principal_point_y -= box[1]
    if boxes:
        say(f"Cropped the bars or the border off {counted(len(boxes), 'photo')}.")
    return boxes


def _as_face(photo: Copy, face: str) -> Copy:
    stem, suffix = os.path.splitext(photo.original.name)
    return replace(photo, original=replace(photo.original, name=f"{stem}_{face}{suffix}")) if face else photo


def _cameras_turn(model: pycolmap.Reconstruction) -> bool:
    axes = np.array([image.viewing_direction() for image in model.images.values()])
    return bool(np.median(np.linalg.norm(axes - np.median(axes, axis=0), axis=1)) > _LEAST_TURN)


def _colour_points(model: pycolmap.Reconstruction, photos: Path) -> None:
    """From one photo each, at a quarter of its size. COLMAP would decode every photo whole."""
    by_photo = defaultdict(list)
    for point in model.points3D.values():
        photo, spot = min((sight.image_id, sight.point2D_idx) for sight in point.track.elements)
        by_photo[photo].append((point, model.image(photo).point2D(spot).xy))
    for photo, points in by_photo.items():
        with Image.open(photos / model.image(photo).name) as image:
            size = np.array(image.size)
            image.draft("RGB", tuple(size // 4))
            pixels, scale = np.asarray(image.convert("RGB")), image.size / size
        columns, rows = (np.clip([place for _, place in points], 0, size - 1) * scale).astype(int).T
        for (point, _), colour in zip(points, pixels[rows, columns], strict=True):
            point.color = colour


def _link(file: Path, target: Path) -> None:
    try:
        os.link(file, target)
    except OSError:  # FAT and some network disks have no hard links.
        shutil.copyfile(file, target)
