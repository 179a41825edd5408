"""The few EXIF tags that may go into a picture that we write.

All others are left behind. They can hold a position, serial numbers, the owner's name, and in the MakerNote a preview
of the photo with its people.
"""

import struct
from contextlib import suppress

from PIL import ExifTags, Image

_TAG = ExifTags.Base
_OF_THE_FILE = (_TAG.Make, _TAG.Model, _TAG.Artist, _TAG.Copyright)
_OF_THE_SHOT = (
    *(_TAG.ExposureTime, _TAG.FNumber, _TAG.ISOSpeedRatings, _TAG.ExposureBiasValue, _TAG.Flash),
    *(_TAG.LensMake, _TAG.LensModel, _TAG.FocalLength, _TAG.FocalLengthIn35mmFilm),
    *(_TAG.FocalPlaneXResolution, _TAG.FocalPlaneResolutionUnit, _TAG.ExifImageWidth),  # These give the sensor's width.
    *(_TAG.DateTimeOriginal, _TAG.OffsetTimeOriginal, _TAG.ColorSpace),
)
_OF_THE_POSITION = range(ExifTags.GPS.GPSLatitudeRef, ExifTags.GPS.GPSAltitude + 1)


def harmless_tags(image: Image.Image, orientation: int | None = None, position: bool = False) -> bytes:
    """For `Image.save`. Empty if there are none. Of damaged tags, only the `orientation` that is given is left."""
    turn = {} if orientation is None else {_TAG.Orientation: orientation}
    with suppress(OSError, ValueError, SyntaxError, TypeError, LookupError, AttributeError, struct.error):
        exif = image.getexif()
        # Pillow reads text as Latin-1, and would write a question mark for each letter beyond ASCII.
        texts = {tag: exif[tag].encode("latin-1") for tag in _OF_THE_FILE if isinstance(exif.get(tag), str)}
        groups = {ExifTags.IFD.Exif: _OF_THE_SHOT, ExifTags.IFD.GPSInfo: _OF_THE_POSITION if position else ()}
        chosen = {
            group: {tag: value for tag, value in exif.get_ifd(group).items() if tag in tags}
            for group, tags in groups.items()
            if tags
        }
        return _packed({**turn, **texts, **{group: tags for group, tags in chosen.items() if tags}})
    return _packed(turn)


def _packed(tags: dict) -> bytes:
    exif = Image.Exif()
    exif.update(tags)
    return exif.tobytes() if tags else b""
