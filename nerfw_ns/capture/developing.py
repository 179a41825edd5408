"""HEIC and camera raw files, which Pillow cannot read, as upright 8-bit sRGB pictures."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from nerfw_ns.capture.limits import MAX_PHOTO_PIXELS
from nerfw_ns.capture.tags import harmless_tags

HEIC_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
_RAW = "3fr arw cr2 cr3 crw dng erf iiq kdc mrw nef nrw orf pef raf rw2 rwl sr2 srw"
RAW_SUFFIXES = frozenset(f".{suffix}" for suffix in _RAW.split())
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypheim", b"ftypheis", b"ftypmif1")


def needs_developing(path: Path) -> bool:
    """HEIC is told by its content, as phones' exports often have the wrong suffix. Most raw files pass for TIFF."""
    head = b""
    with suppress(OSError), path.open("rb") as file:  # Whoever opens it next says what is wrong.
        head = file.read(32)
    is_raw = path.suffix.lower() in RAW_SUFFIXES and head[1:4] != b"PNG"  # A prepared scene keeps its photos' names.
    return is_raw or (head[4:12] in _HEIC_BRANDS and b"avif" not in head)


def develop(path: Path) -> Image.Image:
    """The picture, with its harmless tags and its position. Raises what Pillow would for a damaged file."""
    image, tags = _raw(path) if path.suffix.lower() in RAW_SUFFIXES else _heic(path)
    holder = Image.new("1", (0, 0))
    holder.info["exif"] = tags
    image.info["exif"] = harmless_tags(holder, position=True)
    return image


def _heic(path: Path) -> tuple[Image.Image, bytes]:
    import pillow_heif

    from nerfw_ns.capture.colour import Coding, conversion

    try:
        file = pillow_heif.open_heif(path.read_bytes(), convert_hdr_to_8bit=False)
        _check_size(*file.size)
        pixels = np.atleast_3d(np.asarray(file))
    except RuntimeError as error:
        raise ValueError(str(error).strip()) from error
    rgb, shift = pixels[..., [0, 1, 2] if pixels.shape[2] > 2 else [0, 0, 0]], 8 * (pixels.itemsize - 1)
    codes = file.info.get("nclx_profile") or {}
    coding = Coding(codes.get("color_primaries", 1), codes.get("transfer_characteristics", 1))
    image = Image.fromarray((rgb >> shift).astype(np.uint8) if coding.is_srgb else coding.to_srgb(rgb))
    image.info["icc_profile"] = file.info.get("icc_profile") if coding.is_srgb else None
    convert = conversion(image)
    image = Image.fromarray(convert(np.asarray(image)) if convert else np.asarray(image))
    if file.has_alpha:
        image.putalpha(Image.fromarray((pixels[..., -1] >> shift).astype(np.uint8)))
    return image, file.info.get("exif") or b""


def _raw(path: Path) -> tuple[Image.Image, bytes]:
    """With the camera's white balance, and as bright as leaves one pixel in a hundred clipped."""
    import rawpy

    try:
        with path.open("rb") as file, rawpy.imread(file) as raw:
            _check_size(raw.sizes.width, raw.sizes.height)
            image = Image.fromarray(raw.postprocess(use_camera_wb=True, gamma=(2.4, 12.92)).squeeze())
            file.seek(0)
            return image, file.read(1 << 20)
    except rawpy.LibRawError as error:
        raise ValueError("it is damaged, or from a camera that rawpy does not know, so export it as JPEG") from error


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PHOTO_PIXELS:
        raise Image.DecompressionBombError
