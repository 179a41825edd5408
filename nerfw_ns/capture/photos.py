"""From a photo's file to its pixels."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import ExifTags, Image, UnidentifiedImageError

from nerfw_ns.capture.developing import develop, needs_developing
from nerfw_ns.capture.lenses import Lens
from nerfw_ns.capture.limits import MAX_PHOTO_PIXELS
from nerfw_ns.capture.mask_names import white_is_ignored
from nerfw_ns.capture.perturbations import perturb
from nerfw_ns.capture.records import MaskReading, Photo
from nerfw_ns.errors import InputError

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF", "JPEG2000", "TGA")
_ASPECT_TOLERANCE = 0.02
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow reports damage with any of these, depending on the format and the place.
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, IndexError, KeyError, TypeError, struct.error)


class UnreadablePhotoError(InputError):
    """A photo or mask that gives no pixels."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"Cannot read {self.path}: {self.reason}. Replace the file, or take the photo out of the split."


@dataclass(frozen=True)
class Header:
    """What a file says of itself without being decoded."""

    width: int
    height: int
    orientation: int
    """EXIF's: 1 is upright as stored, and 5 to 8 swap width and height."""
    panorama: bool = False
    """A 360° camera marked it as one."""

    def size(self, orientation: int = 1) -> tuple[int, int]:
        return (self.height, self.width) if orientation >= 5 else (self.width, self.height)


def read_header(path: Path) -> Header:
    with open_image(path) as image:
        panorama = same_shape(image.size, (2 * image.height, image.height)) and "equirectangular" in str(
            image.info.get("xmp")
        )
        return Header(image.width, image.height, _orientation(image), panorama)


def same_shape(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Whether one size can be the other one resized, with each side rounded."""
    slack = _ASPECT_TOLERANCE + 1 / min(*first, *second)
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= slack


def load_photo(photo: Photo) -> UInt8[np.ndarray, "h w 4"]:
    """RGB at the photo's size, and a fourth channel that is 255 where a pixel counts and 0 where it is ignored."""
    size = (photo.width, photo.height)
    with open_image(photo.path) as file:
        tag = _orientation(file)
        image = _turned(eight_bit(file), photo.orientation)
    if photo.perturbation is not None:
        image = Image.fromarray(perturb(np.asarray(image.convert("RGBA")), photo.perturbation))

    counts = np.ones((photo.height, photo.width), bool)
    if image.mode == "RGBA" and photo.background is not None:
        backdrop = Image.new("RGBA", size, photo.background)
        image = Image.alpha_composite(backdrop, image.resize(size, Image.Resampling.LANCZOS)).convert("RGB")
    elif image.mode == "RGBA":
        counts = resized_mask(np.asarray(image.getchannel("A")) > 127, size)
        image = image.convert("RGB")
    if photo.mask_path is not None:
        reading = photo.mask_reading or MaskReading(white_is_ignored(photo.mask_path))
        mask = load_mask(photo.mask_path, image.size, tag, photo.orientation, reading)
        counts &= _undistorted(mask, *reading.undistortion, size) if reading.undistortion else resized_mask(mask, size)
    rgb = np.asarray(image.resize(size, Image.Resampling.LANCZOS))
    return np.dstack([rgb, counts.astype(np.uint8) * 255])


def load_preview(path: Path, orientation: int, side: int) -> UInt8[np.ndarray, "h w 3"]:
    """A quick look, at most `side` pixels long. A large JPEG is not even decoded whole."""
    with open_image(path) as file:
        file.draft("RGB", (side // 2, side // 2))
        image = _turned(eight_bit(file), orientation).convert("RGB")
    image.thumbnail((side, side), Image.Resampling.BILINEAR)
    return np.asarray(image)


@cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    too_large = f"it is over the limit of {MAX_PHOTO_PIXELS:,} pixels"
    try:
        if not path.is_file():
            raise UnreadablePhotoError(path, "there is no such file")
        with develop(path) if needs_developing(path) else Image.open(path, formats=_formats()) as image:
            if image.width * image.height > MAX_PHOTO_PIXELS:
                raise UnreadablePhotoError(path, too_large)
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadablePhotoError(path, too_large) from error
    except UnidentifiedImageError as error:
        raise UnreadablePhotoError(path, "it is empty, damaged or not in a known image format") from error
    except _DECODING_ERRORS as error:
        raise UnreadablePhotoError(path, str(getattr(error, "strerror", None) or error)) from error


def _orientation(image: Image.Image) -> int:
    """Read from `info`, because `getexif` decodes a whole PNG. Pillow turns a TIFF by itself."""
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
        tag = exif.get(ExifTags.Base.Orientation)
    except _DECODING_ERRORS:
        return 1
    return int(tag) if tag in _TURNS else 1


def _turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def eight_bit(image: Image.Image) -> Image.Image:
    """Decode to RGB, or to RGBA if anything may be transparent. Pillow's own conversion clips deep greys to white."""
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = 65535 if image.mode != "F" else 1 if values.max() < 2 else 255
        image = Image.fromarray(np.rint(np.clip(values * (255 / white), 0, 255)).astype(np.uint8))
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def load_mask(
    path: Path, size: tuple[int, int], photo_tag: int, photo_turn: int, reading: MaskReading
) -> Bool[np.ndarray, "h w"]:
    """True where pixels count, turned like its photo: a mask may follow the stored pixels or the upright view."""
    with open_image(path) as file:
        tag = _orientation(file)
        if file.mode == "F" or file.mode.startswith("I"):
            counts = np.asarray(file) > 0
        else:
            rgba = np.asarray(file.convert("RGBA"))
            counts = rgba[..., :3].max(axis=2) > (127 if file.format == "JPEG" else 0)
            opaque = rgba[..., 3] > 127
            counts = opaque if not counts.any() and not opaque.all() else counts & opaque
    counts = counts != reading.white_ignored
    if reading.undistortion:
        return counts
    mask = Image.fromarray(counts)
    if reading.stretched:
        mask = mask.resize(size)
    if tag == photo_turn:
        mask = _turned(mask, tag)
    if not same_shape(mask.size, size) and photo_tag >= 5:
        undo = {6: 8, 8: 6}.get(photo_tag, photo_tag)
        mask = _turned(mask, photo_turn if photo_turn > 1 else undo)
    if not same_shape(mask.size, size):
        shapes = f"{counts.shape[1]}x{counts.shape[0]}, but its photo is {size[0]}x{size[1]}"
        raise UnreadablePhotoError(path, f"the mask is {shapes}")
    return np.asarray(mask)


def _undistorted(
    mask: Bool[np.ndarray, "H W"], drawn_on: Lens, lens: Lens, size: tuple[int, int]
) -> Bool[np.ndarray, "h w"]:
    """Each pixel takes the mask's value where the distorted photo saw the same ray."""
    centres = np.stack(np.meshgrid(np.arange(size[0]), np.arange(size[1])), axis=-1).reshape(-1, 2) + 0.5
    places = drawn_on.resized(*mask.shape[::-1]).project(lens.resized(*size).rays(centres))
    columns, rows = np.nan_to_num(places).clip(0, np.array(mask.shape[::-1]) - 1).astype(int).T
    return mask[rows, columns].reshape(size[::-1])


def resized_mask(mask: Bool[np.ndarray, "H W"], size: tuple[int, int]) -> Bool[np.ndarray, "h w"]:
    return np.asarray(Image.fromarray(mask.astype(np.uint8) * 255).resize(size, Image.Resampling.BOX)) > 127
