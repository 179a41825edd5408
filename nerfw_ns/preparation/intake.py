"""From photos as people save them to upright 8-bit sRGB JPEG and PNG files, which every tool reads alike."""

import os
import re
import struct
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import ExifTags, Image

from nerfw_ns.capture.colour import conversion
from nerfw_ns.capture.developing import needs_developing
from nerfw_ns.capture.names import fold
from nerfw_ns.capture.photos import UnreadablePhotoError, load_photo, open_image, read_header
from nerfw_ns.capture.records import Photo
from nerfw_ns.capture.tags import harmless_tags
from nerfw_ns.files import discard, staged_file
from nerfw_ns.preparation.layers import layer_path
from nerfw_ns.preparation.progress import progress_bar
from nerfw_ns.preparation.stripping import stripped

_MIN_SIDE = 32
_MAX_ASPECT = 20
_SUFFIXES = {"JPEG": (".jpg", ".jpeg"), "PNG": (".png",)}
_TAGS = ExifTags.Base
_FOCAL_TAGS = (
    _TAGS.FocalLength,
    _TAGS.FocalLengthIn35mmFilm,
    _TAGS.FocalPlaneXResolution,
    _TAGS.FocalPlaneResolutionUnit,
    _TAGS.ExifImageWidth,
)


@dataclass(frozen=True)
class Original:
    name: str
    path: Path
    mask_path: Path | None
    seconds: float | None = None
    """When a video shows it, if it is a frame."""


@dataclass(frozen=True)
class Copy:
    """A photo as COLMAP sees it: under a number, because not every name is safe with it."""

    original: Original
    path: Path
    size: tuple[int, int]
    panorama: bool = False
    """It shows all directions, by longitude and latitude."""

    @property
    def mask_path(self) -> Path:
        """Exists only if some pixels are to be ignored."""
        return layer_path(self.path, "mask")

    @property
    def folder(self) -> str:
        """Each video's frames have one to themselves."""
        return os.path.dirname(self.original.name)


def take_in(originals: Sequence[Original], folder: Path, threads: int) -> tuple[list[Copy], dict[str, str]]:
    """Copy or convert the photos into `folder`, unless they are there. Also returns why, by name, any are unusable."""
    copies, rejected = [], {}
    pool = ThreadPoolExecutor(min(threads, 8))
    try:
        jobs = [pool.submit(_copy, original, folder / f"{number:06}") for number, original in enumerate(originals)]
        with progress_bar("Reading photos", len(jobs)) as report:
            for done, (original, job) in enumerate(zip(originals, jobs, strict=True), start=1):
                try:
                    copies.append(job.result())
                except UnreadablePhotoError as error:
                    whose = "" if error.path == original.path else f"its mask {error.path.name}: "
                    rejected[original.name] = whose + error.reason
                report(done)
    finally:
        pool.shutdown(cancel_futures=True)
    return copies, rejected


def scene_names(copies: Sequence[Copy], converted: bool = True) -> list[str]:
    """Each photo's own name, changed only to fit its new format, to be valid text, or to differ from another's."""
    names, taken = [], set()
    for copy in copies:
        name = re.sub(r"[\x00-\x1f\\\ufffd]", "_", os.fsencode(copy.original.name).decode(errors="replace"))
        stem, suffix = os.path.splitext(name)
        if converted and suffix.lower() not in _SUFFIXES["PNG" if copy.path.suffix == ".png" else "JPEG"]:
            suffix = copy.path.suffix
        name, attempt = stem + suffix, 1
        while fold(name) in taken:
            attempt += 1
            name = f"{stem}-{attempt}{suffix}"
        taken.add(fold(name))
        names.append(name)
    return names


def _copy(original: Original, stem: Path) -> Copy:
    for path in (stem.with_suffix(".jpg"), stem.with_suffix(".png")):
        if path.is_file():
            return Copy(original, path, read_header(path).size())
    if not needs_developing(original.path):
        return _convert(original, stem)
    with open_image(original.path) as image:
        developed = stem.with_suffix(".developed.png" if image.has_transparency_data else ".developed.jpg")
        with staged_file(developed) as draft:
            image.save(draft, quality=97, subsampling=0, exif=harmless_tags(image))
    try:
        return replace(_convert(replace(original, path=developed), stem), original=original)
    except UnreadablePhotoError as error:
        raise UnreadablePhotoError(original.path if error.path == developed else error.path, error.reason) from error
    finally:
        discard(developed, stem.parent)


def _convert(original: Original, stem: Path) -> Copy:
    header = read_header(original.path)
    width, height = header.size(header.orientation)
    if min(width, height) < max(_MIN_SIDE, max(width, height) / _MAX_ASPECT):
        raise UnreadablePhotoError(original.path, f"at {width}x{height} it is too small or too narrow")
    with Image.open(original.path) as image:
        file_format = "JPEG" if image.format == "MPO" else image.format  # Phones append a second picture.
        is_plain = image.mode in ("RGB", "L") and not image.has_transparency_data and header.orientation == 1
        if (
            width > 2 * height
            and not header.panorama
            and re.search("equirectangular|cylindrical", str(image.info.get("xmp")))
        ):
            raise UnreadablePhotoError(original.path, "it is only a strip of a panorama, which no lens describes")
        has_focal, exif, to_srgb = bool(focal_exif(image)), harmless_tags(image), conversion(image)
    # COLMAP reads a focal length only from a JPEG.
    target_format = "JPEG" if file_format == "JPEG" or has_focal else "PNG"
    copy = Copy(original, stem.with_suffix(_SUFFIXES[target_format][0]), (width, height))

    plain = stripped(original.path) if is_plain and file_format == target_format and not to_srgb else None
    if plain and original.mask_path is None:
        with open_image(original.path) as image:  # Only to find damage, for which a JPEG's smallest size will do.
            image.draft("L", (1, 1))
            image.load()
        with staged_file(copy.path) as draft:
            draft.write_bytes(plain)
        return copy

    pixels = load_photo(Photo(original.name, original.path, width, height, original.mask_path, header.orientation))
    if not pixels[..., 3].all():
        with staged_file(copy.mask_path) as draft:
            Image.fromarray(pixels[..., 3]).save(draft)
    rgb = to_srgb(pixels[..., :3]) if to_srgb else pixels[..., :3]
    with staged_file(copy.path) as draft:
        if plain:
            draft.write_bytes(plain)
        elif target_format == "JPEG":
            Image.fromarray(rgb).save(draft, quality=97, subsampling=0, exif=exif)
        else:
            Image.fromarray(rgb).save(draft, compress_level=3, exif=exif)
    return copy


def focal_exif(image: Image.Image) -> bytes:
    """The tags from which COLMAP works out a focal length, and no others. Empty if they are absent or damaged."""
    with suppress(OSError, ValueError, SyntaxError, TypeError, KeyError, struct.error):
        original, kept = image.getexif(), Image.Exif()
        tags = original.get_ifd(ExifTags.IFD.Exif)
        if _TAGS.FocalLength in tags or _TAGS.FocalLengthIn35mmFilm in tags:
            kept.update({tag: original[tag] for tag in (_TAGS.Make, _TAGS.Model) if tag in original})
            kept[ExifTags.IFD.Exif] = {tag: tags[tag] for tag in _FOCAL_TAGS if tag in tags}
            return kept.tobytes()
    return b""
