"""Labelled photos from three public data sets. None of them labels every kind, so a label can be unknown."""

import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw

MOVABLE, SKY, GROUND = range(3)
UNKNOWN = np.nan
_COCO_MOVABLE = {
    *("person", "bicycle", "car", "motorcycle", "bus", "truck", "dog", "horse"),
    *("backpack", "umbrella", "handbag", "tie", "suitcase", "skateboard"),
}
_COCO_FIXED = {"furniture", "appliance", "indoor", "outdoor", "food"}
"""Supercategories. Of the remaining things, such as a racket or a boat, it depends."""


class Labelled(NamedTuple):
    picture: UInt8[np.ndarray, "height width 3"]
    labels: Float[np.ndarray, "height width kind"]
    """From 0 to 1, or `UNKNOWN`."""


def camvid(folder: Path) -> list[Labelled]:
    """Every third frame, as neighbouring ones are alike. The classes are SegNet's eleven."""
    sky, road, pavement, car, pedestrian, cyclist, void = 0, 3, 4, 8, 9, 10, 11
    found = []
    for path in sorted(folder.glob("*annot/*.png"))[::3]:
        classes = np.array(Image.open(path))
        kinds = [np.isin(classes, of) for of in ((car, pedestrian, cyclist), sky, (road, pavement))]
        labels = np.where(classes[..., None] == void, UNKNOWN, np.stack(kinds, -1))
        found.append(Labelled(_read(folder / path.parent.name.removesuffix("annot") / path.name), labels))
    return found


def ade20k(skies: Path, rooms: Path) -> list[Labelled]:
    """`skies` has `*/original` and `*/mask`. `rooms` labels the walls, floors, windows and ceilings of some, 1 to 4."""
    floor, found = 2, []
    for path in sorted(skies.glob("*/original/*.jpg")):
        name, picture = f"{path.stem}.png", _read(path)
        if not (mask := path.parents[1] / "mask" / name).exists():
            continue
        labels = np.full(picture.shape, UNKNOWN)
        labels[..., SKY] = sky = np.array(Image.open(mask).convert("L")) > 127
        labels[sky] = (0, 1, 0)
        if (rooms / name).exists() and ((classes := np.array(Image.open(rooms / name))) == floor).any():
            labels[..., GROUND] = classes == floor
        found.append(Labelled(picture, labels))
    return found


def coco(images: Path, instances: Path) -> tuple[list[Labelled], list[Image.Image]]:
    """Its photos, and the whole people in them as cut-outs with an alpha channel."""
    data, things = json.loads(instances.read_text(encoding="utf-8")), defaultdict(list)
    categories = {category["id"]: category for category in data["categories"]}
    for thing in data["annotations"]:
        things[thing["image_id"]].append(thing)
    found, people = [], []
    for image in data["images"]:
        picture = _read(images / image["file_name"])
        labels = np.full(picture.shape, (0, UNKNOWN, UNKNOWN))
        for thing in sorted(things[image["id"]], key=lambda thing: -thing["area"]):
            category, mask = categories[thing["category_id"]], _outline(thing, picture.shape[1::-1])
            inside, (_, _, wide, tall) = np.array(mask) > 0, thing["bbox"]
            if category["name"] in _COCO_MOVABLE and not thing["iscrowd"]:
                labels[inside] = (1, 0, 0)
            elif category["supercategory"] in _COCO_FIXED:
                labels[inside, SKY:] = 0
            else:
                labels[inside] = (UNKNOWN, 0, UNKNOWN)
            if category["name"] == "person" and not thing["iscrowd"] and tall > max(90, 1.3 * wide):
                people.append(Image.fromarray(np.dstack([picture, mask])).crop(mask.getbbox()))
        found.append(Labelled(picture, labels))
    return found, people


def _outline(thing: dict, size: tuple[int, ...]) -> Image.Image:
    """A crowd's is its box."""
    mask, (left, top, wide, tall) = Image.new("L", (size[0], size[1])), thing["bbox"]
    box = [left, top, left + wide, top, left + wide, top + tall, left, top + tall]
    for polygon in [box] if thing["iscrowd"] else thing["segmentation"]:
        ImageDraw.Draw(mask).polygon(polygon, 255)
    return mask


def _read(path: Path) -> np.ndarray:
    return np.array(Image.open(path).convert("RGB"))
