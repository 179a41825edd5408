"""Telling that two files hold one picture, although one was saved again, resized, toned or cropped."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
from jaxtyping import Float, UInt8

from nerfw_ns.capture.inspection import PhotoFile
from nerfw_ns.capture.photos import UnreadablePhotoError, load_preview, same_shape
from nerfw_ns.capture.reconstruction import View
from nerfw_ns.messages import counted, some

Picture = UInt8[np.ndarray, "height width 3"]


@dataclass(frozen=True)
class Likeness:
    """When two pictures are one."""

    side: int = 192
    """They are compared at this size, at which compression leaves hardly a trace."""
    levels: float = 7
    """With their tones matched, no patch of a copy is further from the original, out of 255."""
    least_contrast: float = 0.6
    """Anything agrees with a flat picture if it is given its tones, so that needs this share of the contrast."""
    candidates: int = 3
    """A picture is compared with so many others at most."""
    outline_side: int = 16
    outline_correlation: float = 0.95
    """Only pictures that correlate so well at `outline_side` are candidates."""
    same_spot: float = 0.03
    """Of posed photos, only those that were taken within this share of the distance to the place."""
    twin_share: float = 0.9
    """A twin agrees in this share of its patches. The others may hold a watermark."""
    crop_side: int = 512
    """A crop is located at this size..."""
    crop_slack: float = 0.005
    """...and reaches beyond its original by no more than this share of it."""


LIKENESS = Likeness()
_BLOCK = 512


def outline(picture: Picture) -> Float[np.ndarray, " cell"]:
    """A unit vector, by which likely copies are found without comparing every pair of pictures."""
    import cv2

    cells = cv2.resize(_grey(picture), (LIKENESS.outline_side,) * 2, interpolation=cv2.INTER_AREA).ravel()
    return (cells - cells.mean()) / (np.linalg.norm(cells - cells.mean()) + 1e-3)


def find_copies(outlines: Float[np.ndarray, "photo cell"], picture: Callable[[int], Picture]) -> dict[int, int]:
    """For each photo that is a copy of an earlier one, that one."""
    originals: dict[int, int] = {}
    is_original = np.ones(len(outlines), bool)
    for start in range(0, len(outlines), _BLOCK):
        for photo, row in enumerate(outlines[start : start + _BLOCK] @ outlines.T, start):
            alike = np.flatnonzero((row[:photo] > LIKENESS.outline_correlation) & is_original[:photo])
            for other in alike[np.argsort(-row[alike])[: LIKENESS.candidates]].tolist():
                if _agreeing_share(picture(photo), picture(other)) == 1:
                    originals[photo], is_original[photo] = other, False
                    break
    return originals


def twins_of(
    held_out: Sequence[str],
    train: Sequence[str],
    views: Mapping[str, View],
    files: Mapping[str, PhotoFile],
    points: Float[np.ndarray, "point 3"],
) -> dict[str, str]:
    """For each training photo that shows the very picture of a held-out one, that one."""

    @cache
    def picture(name: str) -> Picture:
        return load_preview(files[name].path, files[name].orientation, LIKENESS.crop_side)

    train, twins = [name for name in train if name in files], {}
    poses = np.reshape([views[name].pose for name in train], (-1, 3, 4))
    middle = np.median(points if len(points) else poses[:, :, 3], axis=0) if train else 0
    for name in filter(files.__contains__, held_out):
        gaps = np.linalg.norm(poses[:, :, 3] - views[name].pose[:, 3], axis=1)
        distance = np.linalg.norm(views[name].pose[:, 3] - middle)
        near = np.flatnonzero((gaps <= LIKENESS.same_spot * distance) & (poses[:, :, 2] @ views[name].pose[:, 2] > 0.9))
        patience = LIKENESS.candidates
        for other in (train[at] for at in near[np.argsort(gaps[near])]):
            with suppress(UnreadablePhotoError):  # It is reported when all photos are decoded.
                if _are_twins(picture(name), picture(other)):
                    twins[other] = name
            if not (patience := patience - (other not in twins)):
                break
        picture.cache_clear()
    return twins


def twin_notes(twins: Mapping[str, str]) -> list[str]:
    """A warning, if there are any."""
    pairs = [f"{name} ({held_out})" for name, held_out in sorted(twins.items())]
    text = f"Not training on {counted(len(twins), 'photo')} with a held-out photo's picture: {some(pairs, 5)}."
    return [text] if twins else []


def _are_twins(first: Picture, second: Picture) -> bool:
    if _agreeing_share(first, second) >= LIKENESS.twin_share:
        return True
    crops = _as_crops(first, second)
    return crops is not None and _agreeing_share(*crops) >= LIKENESS.twin_share


def _as_crops(first: Picture, second: Picture) -> tuple[Picture, Picture] | None:
    """If one lies inside the other: that one, and the same part of the other."""
    import cv2

    detector = cv2.SIFT.create(200)
    (here, ours), (there, theirs) = (detector.detectAndCompute(each, None) for each in (first, second))  # type: ignore[call-overload]
    matches = cv2.BFMatcher(crossCheck=True).match(ours, theirs) if here and there else ()
    if len(matches) < 10:
        return None
    places = np.array([[here[it.queryIdx].pt for it in matches], [there[it.trainIdx].pt for it in matches]], np.float32)
    forward, _ = cv2.estimateAffinePartial2D(places[0], places[1], ransacReprojThreshold=1.5)
    if forward is None:
        return None
    for part, whole, move in ((first, second, forward), (second, first, cv2.invertAffineTransform(forward))):
        corners = np.array([(x, y, 1) for x in (0, part.shape[1] - 1) for y in (0, part.shape[0] - 1)]) @ move.T
        if (np.abs((corners + 0.5) / whole.shape[1::-1] - 0.5) <= 0.5 + LIKENESS.crop_slack).all():
            flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
            return part, cv2.warpAffine(whole, move, part.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return None


def _agreeing_share(first: Picture, second: Picture) -> float:
    """Of the patches that are not plain, after one picture has been given the other's tones."""
    import cv2

    if not same_shape((len(first), first.shape[1]), (len(second), second.shape[1])):
        return 0.0
    scale = min(LIKENESS.side, max(first.shape[:2]), max(second.shape[:2])) / max(first.shape[:2])
    size = [max(round(side * scale), 1) for side in first.shape[1::-1]]
    # A curve acts on each channel by itself, but a grey copy has only the mix of all.
    coloured = all(np.any(each[..., 0] != each[..., 2]) for each in (first, second))
    planes = (each[..., 1].astype(np.float32) if coloured else _grey(each) for each in (first, second))
    small = (cv2.resize(each, size, interpolation=cv2.INTER_AREA) for each in planes)
    flat, rich = sorted((cv2.GaussianBlur(each, (0, 0), 1) for each in small), key=np.std)
    # Tones that one picture has clipped can be carried only from the other.
    ways = [(flat, rich), (rich, flat)][: 1 + (flat.std() > LIKENESS.least_contrast * rich.std())]
    misses = [cv2.blur(np.abs(goal - _toned(picture, goal)), (5, 5)) for picture, goal in ways]
    plain = cv2.morphologyEx(rich, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) < LIKENESS.levels
    return max(1 - np.sum(miss >= LIKENESS.levels) / max(np.sum(~plain), 1) for miss in misses)


def _toned(picture: np.ndarray, goal: np.ndarray) -> Float[np.ndarray, "height width"]:
    """Through the rising curve that gives it the goal's histogram."""
    shares = np.linspace(0.002, 0.998, 33)
    ours, theirs = (np.append(np.insert(np.quantile(each, shares), 0, -1), 256) for each in (picture, goal))
    return np.interp(picture, ours, theirs)


def _grey(picture: Picture) -> Float[np.ndarray, "height width"]:
    return picture @ np.array([0.299, 0.587, 0.114], np.float32)
