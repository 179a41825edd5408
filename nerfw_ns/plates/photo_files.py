"""What plates read from files beside a photo's pixels: the user's masks, and the photo's metadata."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool
from PIL import ExifTags, Image

from nerfw_ns.capture.photos import load_mask, open_image, read_header, resized_mask
from nerfw_ns.capture.records import MaskReading, Photo
from nerfw_ns.capture.tags import harmless_tags
from nerfw_ns.errors import InputError


def find_masks(given: Path | None, stems: Sequence[str]) -> dict[str, Path]:
    """By the stem of their photo's plates. `given` is a folder of PNG files, or one picture for one photo."""
    if given is None:
        return {}
    if given.is_dir():
        found = {stem: given / f"{stem}.png" for stem in stems if (given / f"{stem}.png").is_file()}
        if not found:
            raise InputError(f"{given} has no mask of these photos. Name each as its matte is, like {stems[0]}.png.")
        return found
    if not given.is_file():
        raise InputError(f"{given} does not exist. Give a mask's file, or a folder of masks.")
    if len(stems) != 1:
        raise InputError(f"{given} is one mask, for {len(stems)} photos. Choose one photo, or give a folder of masks.")
    return {stems[0]: given}


def read_mask(path: Path | None, photo: Photo, size: tuple[int, int]) -> Bool[np.ndarray, "height width"]:
    """True where it is painted. It may have any size, and may follow the stored pixels or the upright view."""
    if path is None:
        return np.zeros(size[::-1], bool)
    header = read_header(photo.path)
    mask = load_mask(path, header.size(photo.orientation), header.orientation, photo.orientation, MaskReading())
    return resized_mask(mask, size)


def metadata(photo: Photo, keep_position: bool) -> dict[str, dict[str, Any]]:
    """For `Image.save`, by kind of plate. All are turned as the photo is, and retouched ones get its harmless tags."""
    turn = Image.Exif()
    turn[ExifTags.Base.Orientation] = orientation = read_header(photo.path).orientation if photo.orientation == 1 else 1
    plain = {"exif": turn.tobytes()}
    with open_image(photo.path) as file:
        coloured = plain | {"icc_profile": file.info.get("icc_profile") if file.mode in ("RGB", "RGBA", "P") else None}
        tagged = coloured | {"exif": harmless_tags(file, orientation, keep_position)}
    return {"matte": plain, "unseen": plain, "static": coloured, "cleaned": tagged, "relit": tagged}
