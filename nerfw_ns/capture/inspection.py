"""Comparing each posed photo with its file and with the sparse points, to find what is wrong with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float

from nerfw_ns.capture.layouts import Layout
from nerfw_ns.capture.names import locate
from nerfw_ns.capture.photos import Header, UnreadablePhotoError, load_photo, read_header, same_shape
from nerfw_ns.capture.reconstruction import Reconstruction, View
from nerfw_ns.capture.records import Photo

Kind = Literal["missing", "unreadable", "wrong_shape", "tiny", "badly_posed"]


@dataclass(frozen=True)
class Thresholds:
    """What makes a photo suspect."""

    reprojection_error: float = 0.01
    """A point must land within this share of the photo's longer side from its keypoint."""
    least_error_pixels: float = 2
    """However small the photo, a point may be off by so much."""
    rescaled_agreement: float = 0.9
    """The share of the keypoints that must agree, if they first have to be rescaled."""
    far: float = 50
    """Times the median camera's distance from the middle of the cameras and their subject."""
    fewest_observations: int = 10
    """A photo should see this many points..."""
    usual_observations: int = 50
    """...if the median photo sees more than this."""
    tiny_share: float = 1 / 3
    """A photo is tiny if its shorter side is under this share of the median photo's..."""
    tiny_pixels: tuple[int, int] = (16, 100)
    """...but always under the first of these sides, and never from the second."""
    turned_lead: float = 0.15
    """By so much must the turned photo's colours correlate better with the points' than the stored one's."""


_LIMITS = Thresholds()


@dataclass(frozen=True)
class Problem:
    kind: Kind
    name: str
    detail: str
    unusable: bool = True
    """False for a photo that is only suspect."""


@dataclass(frozen=True)
class PhotoFile:
    """A view's file, known to open and to fit its camera."""

    path: Path
    header: Header
    orientation: int
    """What turns the stored pixels into those that were posed."""
    mask_path: Path | None

    @property
    def size(self) -> tuple[int, int]:
        return self.header.size(self.orientation)


def unreadable(name: str, path: Path, error: UnreadablePhotoError) -> Problem:
    """The photo at `path`, or its mask, could not be read."""
    return Problem("unreadable", name, error.reason if error.path == path else f"{error.path}: {error.reason}")


def photo_paths(layout: Layout) -> dict[str, Path | None]:
    """The file of each posed photo, if it is there."""
    names = [view.name for view in layout.reconstruction.views]
    return dict(zip(names, locate(names, layout.images), strict=True))


def inspect_files(
    layout: Layout, views: Sequence[View], paths: dict[str, Path | None]
) -> tuple[dict[str, PhotoFile], list[Problem]]:
    """Find the views' files and read their headers."""
    files, problems, sizes = {}, [], {}
    for view in views:
        path, mask = paths[view.name], view.mask_path
        if path is None:
            problems.append(Problem("missing", view.name, f"no file {layout.images / view.name}"))
            continue
        try:
            header = read_header(path)
            if mask is not None:
                read_header(mask)
            sizes[view.name] = header.size()
            if not view.is_sound:
                problems.append(Problem("badly_posed", view.name, "its pose or camera holds impossible numbers"))
            elif orientation := _posed_orientation(view, path, header, layout.reconstruction):
                files[view.name] = PhotoFile(path, header, orientation, mask)
                if header.panorama:
                    detail = "it is a 360° panorama, but is posed as an ordinary photo"
                    problems.append(Problem("badly_posed", view.name, detail, unusable=False))
            else:
                shapes = f"{header.width}x{header.height}, but posed as {view.lens.width}x{view.lens.height}"
                problems.append(Problem("wrong_shape", view.name, shapes))
        except UnreadablePhotoError as error:
            problems.append(unreadable(view.name, path, error))
    least = np.clip(np.median([min(size) for size in sizes.values()] or [0]) * _LIMITS.tiny_share, *_LIMITS.tiny_pixels)
    problems += [
        Problem("tiny", name, f"{width}x{height}", unusable=False)
        for name, (width, height) in sizes.items()
        if min(width, height) < least
    ]
    return files, problems


def inspect_poses(views: Sequence[View], points: Float[np.ndarray, "point 3"]) -> tuple[dict[str, View], list[Problem]]:
    """Each view with only the observations that agree with its pose; and the views whose pose is suspect."""
    if not views:
        return {}, []
    positions = np.array([view.pose[:, 3] for view in views])
    middle = np.median(points if len(points) >= _LIMITS.fewest_observations else positions, axis=0)
    distances = np.linalg.norm(positions - middle, axis=1)
    usual_distance = np.median(distances)
    usual_count = np.median([len(view.keypoints) for view in views])

    # The views that are cut from a panorama hold each other in place, though one may show only sky.
    spots = np.unique((positions / (usual_distance + 1e-30)).round(6), axis=0, return_inverse=True)[1].ravel()
    seen_from_spot = np.bincount(spots, [len(view.keypoints) for view in views])[spots]

    verified, problems = {}, []
    for view, distance, seen_here in zip(views, distances, seen_from_spot, strict=True):
        verified[view.name] = with_agreeing_keypoints(view, points)
        seen = len(view.keypoints)
        if seen and not len(verified[view.name].keypoints):
            detail = f"most of its {seen} points do not land where it saw them"
        elif distance > _LIMITS.far * usual_distance > 0:
            detail = f"{distance / usual_distance:,.0f} times as far away as most cameras"
        elif seen_here < _LIMITS.fewest_observations and usual_count > _LIMITS.usual_observations:
            detail = f"it sees only {seen} of the sparse points"
        elif view.lens.folds_over and not view.lens.fisheye:
            detail = "its distortion is too strong to undo in the corners"
        else:
            continue
        problems.append(Problem("badly_posed", view.name, detail, unusable=False))
    return verified, problems


def with_agreeing_keypoints(view: View, points: Float[np.ndarray, "point 3"]) -> View:
    """Keep the observations that the pose reproduces, or none if those are the minority."""
    tolerance = max(_LIMITS.reprojection_error * max(view.lens.width, view.lens.height), _LIMITS.least_error_pixels)
    projected, keypoints = view.project(points[view.point_indices]), view.keypoints
    with np.errstate(all="ignore"):
        agrees = np.hypot(*(projected - keypoints).T) < tolerance
        if 2 * agrees.sum() < len(agrees):
            # Scripts that resize a scene often rewrite its cameras and leave the keypoints at the old size.
            ratio = np.median(np.nan_to_num(np.hypot(*projected.T) / np.hypot(*keypoints.T)))
            keypoints = (keypoints * ratio).astype(np.float32)
            agrees = np.hypot(*(projected - keypoints).T) < tolerance
            agrees &= agrees.sum() >= max(_LIMITS.rescaled_agreement * len(agrees), _LIMITS.fewest_observations)
    return replace(view, point_indices=view.point_indices[agrees], keypoints=keypoints[agrees])


def _posed_orientation(view: View, path: Path, header: Header, reconstruction: Reconstruction) -> int | None:
    """COLMAP poses the stored pixels, but other tools pose the upright photo. None if neither fits the camera.

    The shape usually tells which it was. For a half turn or a square photo, the colours of the sparse points do.
    """
    posed = (view.lens.width, view.lens.height)
    fitting = [turn for turn in sorted({1, header.orientation}) if same_shape(header.size(turn), posed)]
    if len(fitting) < 2 or len(view.keypoints) < _LIMITS.fewest_observations:
        return fitting[0] if fitting else None
    side = 128
    columns, rows = np.nan_to_num(view.keypoints / posed * side).clip(0, side - 1).astype(int).T
    expected = reconstruction.colors[view.point_indices].astype(float)
    likeness = []
    for turn in fitting:
        seen = load_photo(Photo(view.name, path, side, side, orientation=turn))[rows, columns, :3].astype(float)
        likeness.append(colour_correlation(seen, expected))
    return fitting[1] if likeness[1] > likeness[0] + _LIMITS.turned_lead else fitting[0]


def colour_correlation(found: Float[np.ndarray, "point 3"], expected: Float[np.ndarray, "point 3"]) -> float:
    first, second = found - found.mean(axis=0), expected - expected.mean(axis=0)
    return float(np.sum(first * second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))
