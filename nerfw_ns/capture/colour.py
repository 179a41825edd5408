"""From wide-gamut and HDR pixels to 8-bit sRGB, in which the model works and every output is saved."""

import io
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageCms

Pixels = UInt8[np.ndarray, "height width 3"]

_LINEAR, _PQ, _HLG = 8, 16, 18
_FROM_P3 = [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]]
_FROM_PRIMARIES = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],  # BT.2020
    11: _FROM_P3,
    12: _FROM_P3,
}
"""Linear light in these primaries to linear sRGB. Those of BT.601 and BT.709 count as sRGB's."""
_WHITE_NITS = 203
"""How bright white paper is in an HDR signal (ITU-R BT.2408)."""
_KNEE = 0.6
"""HDR light up to this share of white is kept as it is. All that is brighter is squeezed into the rest."""


class Coding(NamedTuple):
    """The code points of ITU-T H.273, by which videos, HEIC, AVIF and PNG files say what their numbers mean."""

    primaries: int
    transfer: int

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (_PQ, _HLG)

    @property
    def is_srgb(self) -> bool:
        return self.primaries not in _FROM_PRIMARIES and self.transfer not in (_LINEAR, _PQ, _HLG)

    def to_srgb(self, pixels: np.ndarray) -> Pixels:
        """`pixels` are uint8 or uint16. The tone curve is fixed, so that all frames of a video agree."""
        light = _to_light(np.linspace(0, 1, np.iinfo(pixels.dtype).max + 1), self.transfer).astype(np.float32)[pixels]
        if self.transfer == _HLG:  # As a display of 1,000 nits shows it.
            light *= 1000 / _WHITE_NITS * (light @ np.array([0.2627, 0.678, 0.0593], np.float32))[..., None] ** 0.2
        if self.primaries in _FROM_PRIMARIES:
            light = cv2.transform(light, np.array(_FROM_PRIMARIES[self.primaries], np.float32))
        if self.is_hdr:  # One factor for all channels keeps the hue.
            excess = np.maximum(np.maximum.reduce(cv2.split(light)) - _KNEE, 0)[..., None]
            light *= (_KNEE + excess / (1 + excess / (1 - _KNEE))) / (_KNEE + excess)
        levels = np.linspace(0, 1, 1 << 14)
        curve = np.where(levels < 0.0031308, 12.92 * levels, 1.055 * levels ** (1 / 2.4) - 0.055)
        return np.rint(255 * curve).astype(np.uint8)[(light.clip(0, 1) * (len(levels) - 1) + 0.5).astype(np.uint16)]


def conversion(image: Image.Image) -> Callable[[Pixels], Pixels] | None:
    """What brings an opened photo's RGB pixels to sRGB. None if they are sRGB, or if the file does not say."""
    if (coding := _coding_of(image)) is not None and not coding.is_srgb:
        return coding.to_srgb
    transform = _from_profile(profile) if (profile := image.info.get("icc_profile")) else None
    return None if transform is None else partial(_apply, transform)


def _to_light(signal: Float[np.ndarray, " level"], transfer: int) -> Float[np.ndarray, " level"]:
    """The inverse curves of ITU-R BT.2100 and of sRGB. White is 1, but for HLG, whose peak is."""
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        return (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610) * 1e4 / _WHITE_NITS
    if transfer == _HLG:
        return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    if transfer == _LINEAR:
        return signal
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _coding_of(image: Image.Image) -> Coding | None:
    """Pillow passes the code points over, so they are looked up in the file's head."""
    if image.format not in ("PNG", "AVIF"):
        return None
    with open(image.filename, "rb") as file:  # type: ignore[attr-defined]
        head = file.read(1 << 16)
    if image.format == "PNG":
        codes = head.partition(b"IDAT")[0].partition(b"\0\0\0\4cICP")[2][:2]
    else:
        codes = head.partition(b"mdat")[0].partition(b"colrnclx")[2][1:4:2]
    return Coding(*codes) if len(codes) == 2 else None


@lru_cache(64)
def _from_profile(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """None for one of the many profiles of sRGB itself, and for one that is damaged or not for RGB."""
    try:
        source, flags = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.Flags.NOCACHE  # Threads share it.
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB", flags=flags)
    except (OSError, ImageCms.PyCMSError):
        return None
    swatch = np.array([list(product((40, 120, 220), repeat=3))], np.uint8)
    return transform if np.abs(_apply(transform, swatch) - swatch.astype(int)).max() > 3 else None


def _apply(transform: ImageCms.ImageCmsTransform, pixels: Pixels) -> Pixels:
    return np.asarray(transform.apply(Image.fromarray(pixels)))
