"""Finding a posed scene's masks, and working out how to read them."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nerfw_ns.capture import colmap
from nerfw_ns.capture.inspection import PhotoFile
from nerfw_ns.capture.layouts import Layout
from nerfw_ns.capture.lenses import Lens
from nerfw_ns.capture.mask_names import is_mask_folder, looks_like_mask, pair_masks, white_is_ignored
from nerfw_ns.capture.names import PHOTO_SUFFIXES, children, walk
from nerfw_ns.capture.photos import UnreadablePhotoError, load_mask, read_header, same_shape
from nerfw_ns.capture.pictures import unused_masks
from nerfw_ns.capture.reconstruction import View
from nerfw_ns.capture.records import MaskChoice, MaskReading
from nerfw_ns.errors import InputError
from nerfw_ns.messages import counted


@dataclass(frozen=True)
class Inversion:
    """When masks are taken to have their colours the wrong way round."""

    sampled_masks: int = 6
    """So many are looked at."""
    most_kept: float = 0.5
    """Masks that keep a larger share of the pixels are right."""
    most_centred: float = 0.7
    """So are they if a larger share of them keep the middle: they cut out a subject."""
    fewest_expected_points: int = 30
    """The sparse points decide only if chance would put this many into the kept pixels."""
    found_share: float = 0.25
    """The masks are inverted if less than this share of those are there. Passers-by and sky hold next to no points."""


_INVERSION = Inversion()
_UNDISTORTION_RATIOS = (0.85, 1.18)
"""Nobody resizes a mask by a few percent, but undistortion does."""
_FLAG = "add `--masks ignore-{}` after `nerfw-data`"


def with_masks(layout: Layout, paths: Mapping[str, Path | None], choice: MaskChoice) -> tuple[list[View], list[str]]:
    """The views with their masks' paths, and a warning about the files that are left over."""
    views = layout.reconstruction.views
    if choice == "none":
        return [replace(view, mask_path=None) for view in views], []
    photos = {path for path in paths.values() if path is not None}
    files = {name: path for name, path in _candidates(layout, photos).items() if path not in photos}
    # A synthetic scene's white background is part of what is learned and scored.
    paired = {} if layout.synthetic else pair_masks([view.name for view in views], list(files))
    views = [replace(v, mask_path=files[paired[v.name]]) if v.name in paired and not v.mask_path else v for v in views]
    used = {os.path.normpath(view.mask_path) for view in views if view.mask_path}
    unused = [name for name, path in files.items() if str(path) not in used]
    unused = [name for name in unused if not name.startswith("masks_true/")]  # The demo scene's ground truth.
    return views, unused_masks([name for name in unused if not (used and re.search(r"(?i)masks?_\d+/", name))])


def _candidates(layout: Layout, photos: set[Path]) -> dict[str, Path]:
    """Files that look like masks, in or beside the folders that lead to the photos. The usual folder's come first."""
    folders = {path.parent for path in photos}
    folders |= {home for folder in folders for home in folder.parents if home.is_relative_to(layout.root)}
    found = []
    for folder in sorted({*folders, layout.root, *([layout.masks.parent] if layout.masks else [])}):
        # Beside the photos, a name starts where the photos' names do.
        start = layout.images if folder.is_relative_to(layout.images) else folder
        for name, path in children(folder).items():
            if "mask" not in name and ".alpha" not in name:
                continue
            if not path.is_dir():
                files = [path] if path.suffix.lower() in PHOTO_SUFFIXES and looks_like_mask(path.name) else []
            else:
                files = [path / file for file in walk(path)] if is_mask_folder(name) and path not in folders else []
            found += [(path != layout.masks, file.relative_to(start).as_posix(), file) for file in files]
    candidates: dict[str, Path] = {}
    for _, name, file in sorted(found):
        candidates.setdefault(name, file)
    return candidates


def mask_readings(
    layout: Layout, files: Mapping[str, PhotoFile], views: Mapping[str, View], train: Sequence[str], choice: MaskChoice
) -> tuple[dict[str, MaskReading], list[str]]:
    """How to read the mask of each photo that has one, and warnings. Only training photos are evidence."""
    masks = {name: file.mask_path for name, file in files.items() if file.mask_path is not None}
    if not masks:
        return {}, []
    readings, warnings = _geometry(layout, masks, files, views)
    for name, path in masks.items():
        inverted = white_is_ignored(path) if choice == "auto" else choice == "ignore-white"
        readings[name] = replace(readings[name], white_ignored=inverted)
    sample = [name for name in train if name in masks]
    sample = sample[:: len(sample) // _INVERSION.sampled_masks + 1]
    if choice != "auto" or not sample:
        return readings, warnings

    kept, centred, expected, found = [], [], 0.0, 0
    for name in sample:
        file, view = files[name], views[name]
        with suppress(UnreadablePhotoError):  # It is reported when all photos are decoded.
            plain = replace(readings[name], undistortion=None)
            counts = load_mask(masks[name], file.size, file.header.orientation, file.orientation, plain)
            size = np.array(counts.shape[::-1])
            columns, rows = np.nan_to_num(view.keypoints / view.lens.size * size).clip(0, size - 1).astype(int).T
            kept.append(counts[::4, ::4].mean())
            centred.append(counts[size[1] // 2, size[0] // 2])
            expected, found = expected + kept[-1] * len(rows), found + counts[rows, columns].sum()
    if not kept or np.mean(kept) > _INVERSION.most_kept or np.mean(centred) > _INVERSION.most_centred:
        return readings, warnings
    ignored, other = ("white", "black") if readings[sample[0]].white_ignored else ("black", "white")
    place = masks[sample[0]].parent
    if expected >= _INVERSION.fewest_expected_points and found < _INVERSION.found_share * expected:
        readings = {name: replace(how, white_ignored=not how.white_ignored) for name, how in readings.items()}
        warnings.append(
            f"The masks in {place} are read with {other} on what to ignore, because nearly all sparse points lie on "
            f"{ignored}. If that is wrong, {_FLAG.format(ignored)}."
        )
    else:
        warnings.append(
            f"The masks in {place} keep only {np.mean(kept):.0%} of the pixels, because {ignored} marks what to "
            f"ignore. If they are inverted, {_FLAG.format(other)}."
        )
    return readings, warnings


def _geometry(
    layout: Layout, masks: Mapping[str, Path], files: Mapping[str, PhotoFile], views: Mapping[str, View]
) -> tuple[dict[str, MaskReading], list[str]]:
    """Masks may have been drawn before the photos were undistorted, or come square from a network."""
    distorted: dict[str, Lens] = {}
    if layout.distorted_model is not None:
        with suppress(InputError):
            distorted = {
                view.name: view.lens for view in colmap.read_model(layout.distorted_model).views if view.is_sound
            }
    readings, warped, stretched, odd = {}, [], [], []
    for name, path in masks.items():
        size, photo, before = read_header(path).size(), files[name].size, distorted.get(name)
        ours = _is_rescaled(size, photo) or _is_rescaled(size[::-1], photo)
        elsewhere = not path.is_relative_to(layout.images.parent)
        readings[name] = MaskReading()
        if before and _is_rescaled(size, (before.width, before.height)) and (elsewhere or not ours):
            readings[name] = MaskReading(undistortion=(before, views[name].lens))
            warped.append(name)
        elif size[0] == size[1] and not same_shape(size, photo):
            readings[name] = MaskReading(stretched=True)
            stretched.append(name)
        elif not ours and same_shape(size, photo):
            odd.append(name)

    def about(names: list[str], text: str) -> list[str]:
        return [
            f"{counted(len(names), 'mask')}, such as {masks[name]}, {'is' if len(names) == 1 else 'are'} "
            f"{'x'.join(map(str, read_header(masks[name]).size()))} for photos of "
            f"{'x'.join(map(str, files[name].size))}. {text}"
            for name in names[:1]
        ]

    return readings, [
        *about(
            warped, f"They were drawn on the distorted photos, so they are undistorted with {layout.distorted_model}."
        ),
        *about(stretched, "They are stretched to fit, which is wrong if the photos were cropped or padded for them."),
        *about(odd, "If they were drawn before the photos were undistorted or cropped, they are some pixels off."),
    ]


def _is_rescaled(mask: Sequence[int], photo: Sequence[int]) -> bool:
    """Whether the mask has the photo's size, or one that plain resizing would give."""
    ratio, (least, most) = mask[0] / photo[0], _UNDISTORTION_RATIOS
    exact = abs(mask[1] - ratio * photo[1]) <= 1.5 * max(ratio, 1) * max(photo[1] / photo[0], 1)
    return exact and (abs(mask[0] - photo[0]) <= 1 or not least < ratio < most)
