"""A photo's file with the same pixels, and without what else it tells: only `harmless_tags` and its colours stay."""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from PIL import ExifTags, Image

from nerfw_ns.capture.photos import eight_bit, open_image, read_header
from nerfw_ns.capture.tags import harmless_tags

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
"""What ends a JPEG's compressed data, and begins each of its segments."""
_END, _COMMENT, _APPLICATIONS = 0xD9, 0xFE, range(0xE0, 0xF0)
_JPEG_COLOURS = {0xE2: b"ICC_PROFILE\0", 0xEE: b"Adobe"}
_PNG_CHUNKS = b"IHDR PLTE IDAT IEND tRNS cICP iCCP sRGB gAMA cHRM sBIT pHYs".split()
_PANORAMA = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" '
    b'GPano:ProjectionType="equirectangular"/></rdf:RDF></x:xmpmeta>'
)
"""The XMP that marks a 360° photo."""


def stripped(path: Path) -> bytes:
    """JPEG and PNG files are not even decoded. What cannot be written again without loss becomes a PNG of the pixels
    that training reads."""
    header = read_header(path)
    xmp = _PANORAMA if header.panorama else b""
    with open_image(path) as image:
        exif = harmless_tags(image, None if header.orientation == 1 else header.orientation)
        if image.format in ("JPEG", "MPO"):
            return b"".join(_jpeg(path.read_bytes(), exif, xmp))
        if image.format == "PNG":
            return b"".join(_png(path.read_bytes(), exif, xmp))
        if image.format in ("BMP", "PPM") or (image.format == "WEBP" and not {"exif", "xmp"} & image.info.keys()):
            return path.read_bytes()
        deep = len(image.getbands()) > 1 and image.getexif().get(ExifTags.Base.BitsPerSample, (8,))[0] > 8
        if image.format in ("WEBP", "TIFF") and not deep and getattr(image, "n_frames", 1) == 1:
            return _saved_again(image, exif, xmp)
        eight_bit(image).save(file := io.BytesIO(), "PNG", compress_level=3)
        return b"".join(_png(file.getvalue(), exif, xmp))


def _saved_again(image: Image.Image, exif: bytes, xmp: bytes) -> bytes:
    """From a copy of the pixels alone, as Pillow would carry a TIFF's own tags over."""
    bare, tags, file = image.copy(), Image.Exif(), io.BytesIO()
    bare.info = {}
    tags.load(exif)
    tags.update({tag: text.encode("latin-1") for tag, text in tags.items() if isinstance(text, str)})
    profile = image.info.get("icc_profile")
    bare.save(file, image.format, exif=tags, xmp=xmp, icc_profile=profile, lossless=True, exact=True)
    return file.getvalue()


def _jpeg(content: bytes, exif: bytes, xmp: bytes) -> Iterator[bytes]:
    """It stops where the first picture ends. Phones append others, and whole clips."""
    notes = [note for note in (exif, xmp and b"http://ns.adobe.com/xap/1.0/\0" + xmp) if 0 < len(note) < 65534]
    at = 0
    while marker := _MARKER.search(content, at):
        yield content[at : marker.start()]
        kind, start = marker[0][1], marker.end()
        if kind == _END:
            yield marker[0]
            return
        at = start + int.from_bytes(content[start : start + 2], "big")
        body = content[start + 2 : at]
        if kind == 0xE0 and body.startswith(b"JFIF\0"):
            yield _segment(kind, body[:12] + b"\0\0")  # With no thumbnail.
            continue
        yield from (_segment(0xE1, note) for note in notes)
        notes = []
        if kind not in (*_APPLICATIONS, _COMMENT) or (kind in _JPEG_COLOURS and body.startswith(_JPEG_COLOURS[kind])):
            yield _segment(kind, body)
    yield content[at:]


def _segment(kind: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, kind, len(body) + 2) + body


def _png(content: bytes, exif: bytes, xmp: bytes) -> Iterator[bytes]:
    notes = [b"eXIf" + exif.removeprefix(b"Exif\0\0")] * bool(exif)
    notes += [b"iTXtXML:com.adobe.xmp\0\0\0\0\0" + xmp] * bool(xmp)
    at, kind = 8, b""
    yield content[:at]
    while at < len(content) and kind != b"IEND":
        end, kind = at + 12 + int.from_bytes(content[at : at + 4], "big"), content[at + 4 : at + 8]
        if kind in _PNG_CHUNKS:
            yield content[at:end]
        if kind == b"IHDR":
            yield from (struct.pack(">I", len(note) - 4) + note + struct.pack(">I", zlib.crc32(note)) for note in notes)
        at = end
