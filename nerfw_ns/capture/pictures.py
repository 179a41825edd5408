"""Sorting the pictures in a folder into photos, their masks, and reduced copies and depth maps, which are no photos."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nerfw_ns.capture.mask_names import is_mask_folder, looks_like_mask, pair_masks
from nerfw_ns.capture.names import without_suffix
from nerfw_ns.capture.photos import UnreadablePhotoError, open_image, read_header, same_shape
from nerfw_ns.messages import counted, some

_DEPTH = re.compile(r"depth|disparit|(?<![a-z])conf(idence)?s?(?![a-z])", re.IGNORECASE)
_REDUCED = re.compile(r"(.+?)_x?(\d+)x?")


class Pictures(NamedTuple):
    photos: list[str]
    masks: dict[str, str]
    """By photo."""
    warnings: list[str]
    """About the pictures that are neither."""


def sort_pictures(root: Path, names: Sequence[str]) -> Pictures:
    """`names` are paths below `root`. A photo of a carnival mask is a photo, whatever it is called."""
    copies = _reduced_copies(root, names)
    maps = [name for name in names if _is_depth_map(root, name)]
    names = sorted(set(names) - copies - set(maps))
    suspects = [name for name in names if looks_like_mask(name)]
    plain = sorted(set(names) - set(suspects))
    masks, stems = pair_masks(plain, suspects), {_stem(name) for name in plain}
    folders = {folder for name in suspects if _stem(name) in stems for folder in _mask_folders(name)}
    folders |= {"mask", "masks", *(folder for name in masks.values() for folder in _mask_folders(name))}
    others = {name for name in suspects if folders & _mask_folders(name) or _stem(name) == "mask"} | {*masks.values()}
    photos = [name for name in names if name not in others]
    masks = pair_masks(photos, sorted(others))

    warnings = unused_masks(sorted(others - set(masks.values())))
    if copies:
        places = sorted({str(PurePosixPath(name).parent) for name in copies})
        warnings.append(f"Leaving out the reduced copies in {some(places)}: {counted(len(copies), 'file')}.")
    if maps:
        warnings.append(f"Leaving out {counted(len(maps), 'map')} of depth or confidence: {some(maps, 3)}.")
    return Pictures(photos, masks, warnings)


def unused_masks(names: Sequence[str]) -> list[str]:
    """A warning, if there are any."""
    return [
        f"Not using {counted(len(names), 'file')} named like a mask: {some(names, 3)}. A photo takes one mask, which "
        "is a picture with its name, such as masks/a.png or a_mask.png for a.jpg."
    ] * bool(names)


def _is_depth_map(root: Path, name: str) -> bool:
    """By its name and by having one channel. A photo of the depths of a forest is a photo."""
    with suppress(UnreadablePhotoError):
        if _DEPTH.search(name):
            with open_image(root / name) as image:
                return len(image.getbands()) == 1 and image.format != "JPEG"
    return False


def _stem(name: str) -> str:
    return without_suffix(name.rpartition("/")[2]).lower()


def _mask_folders(name: str) -> set[str]:
    return {folder.lower() for folder in name.split("/")[:-1] if is_mask_folder(folder)}


def _reduced_copies(root: Path, names: Sequence[str]) -> set[str]:
    """Those in folders such as `images_4`, if another of the family has the same pictures larger."""
    twins: dict[tuple[str, ...], list[tuple[int, str]]] = defaultdict(list)
    for name in names:
        parts = [
            (match[1], int(match[2])) if (match := _REDUCED.fullmatch(p)) else (p, 1) for p in name.split("/")[:-1]
        ]
        factor = max((factor for _, factor in parts), default=1)
        twins[(*(folder.lower() for folder, _ in parts), _stem(name))].append((factor, name))
    copies = set()
    for (factor, largest), *rest in map(sorted, twins.values()):
        for other_factor, name in rest:
            with suppress(UnreadablePhotoError):
                if other_factor > factor and _is_smaller(root / name, root / largest):
                    copies.add(name)
    return copies


def _is_smaller(copy: Path, original: Path) -> bool:
    small, large = (sorted(read_header(path).size()) for path in (copy, original))
    return small[1] < 0.7 * large[1] and same_shape((small[0], small[1]), (large[0], large[1]))
