"""Sparse points for poses that come without any. They frame the scene, tell walls from sky, and give depth."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from rich.console import Console
from rich.progress import track

from nerfw_ns.capture.cross_check import meet, pose_gaps
from nerfw_ns.capture.inspection import PhotoFile
from nerfw_ns.capture.photos import UnreadablePhotoError, load_preview
from nerfw_ns.capture.reconstruction import Reconstruction, View


@dataclass(frozen=True)
class Triangulation:
    """A feature becomes a point if two other photos put it at one depth. A passer-by or a false match fails that."""

    photos: int = 128
    """Evenly spaced training photos that are looked at, at most."""
    side: int = 1024
    """They are shrunk to this many pixels."""
    features: int = 3000
    """SIFT features in each."""
    contrast: float = 0.01
    """SIFT's least contrast. It is a quarter of OpenCV's, so that ceilings and plain walls get points too."""
    neighbours: int = 12
    partners: int = 4
    good_gap: float = 0.3
    """Of a photo's nearest so many, its partners are those whose `pose_gaps` are closest to this."""
    ratio_test: float = 0.85
    """Lowe's: the best match's distance over the second best's, at most."""
    ray_error: float = 0.002
    """Two rays meet if they miss each other by less than this share of the photo's longer side."""
    least_parallax_degrees: float = 1.0
    depth_error: float = 0.02
    """Two depths agree if their logarithms differ by less."""
    fewest_points: int = 100
    """Fewer would frame the scene worse than the cameras do, and are dropped."""


_RULE = Triangulation()


class _Features(NamedTuple):
    pixels: Float[np.ndarray, "feature 2"]
    """At the size of the photo's lens."""
    rays: Float[np.ndarray, "feature 3"]
    colours: UInt8[np.ndarray, "feature 3"]
    descriptors: Float[np.ndarray, "feature 128"]
    """Of unit length."""


def with_triangulated_points(reconstruction: Reconstruction, files: Mapping[str, PhotoFile]) -> Reconstruction:
    """`files` has the photos that may be looked at. Each point is seen by the one photo whose feature it is."""
    usable = [view for view in reconstruction.views if view.name in files and view.is_sound]
    chosen = usable[:: -(-len(usable) // _RULE.photos) or 1]
    shown = track(chosen, "Triangulating sparse points", console=Console(stderr=True), transient=True)
    found = [(view, features) for view in shown if (features := _detect(view, files[view.name]))]
    if len(found) < 3:
        return reconstruction
    poses = np.array([view.pose for view, _ in found])
    seeing, points, colours = {}, np.zeros((0, 3)), np.zeros((0, 3), np.uint8)
    for number, (view, features) in enumerate(found):
        gaps = pose_gaps(poses, number)
        near = [other for other in np.argsort(gaps)[: _RULE.neighbours + 1] if other != number]
        partners = sorted(near, key=lambda other: abs(gaps[other] - _RULE.good_gap))[: _RULE.partners]
        distances = _agreed(np.stack([_distances(view, features, *found[other]) for other in partners]))
        kept = np.isfinite(distances)
        indices, keypoints = len(points) + np.arange(kept.sum()), features.pixels[kept].astype(np.float32)
        seeing[view.name] = replace(view, point_indices=indices, keypoints=keypoints)
        offsets = (distances[kept, None] * features.rays[kept]) @ view.pose[:, :3].T
        points, colours = np.vstack([points, view.pose[:, 3] + offsets]), np.vstack([colours, features.colours[kept]])
    if len(points) < _RULE.fewest_points:
        return reconstruction
    views = [seeing.get(view.name, view) for view in reconstruction.views]
    return replace(reconstruction, views=views, points=points, colors=colours)


def _detect(view: View, file: PhotoFile) -> _Features | None:
    import cv2

    try:
        picture = load_preview(file.path, file.orientation, _RULE.side)
    except UnreadablePhotoError:  # It is reported when all photos are decoded.
        return None
    sift = cv2.SIFT.create(_RULE.features, contrastThreshold=_RULE.contrast)
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    keypoints, descriptors = sift.detectAndCompute(grey, np.ones_like(grey))
    if len(keypoints) < 2:
        return None
    # OpenCV's SIFT puts a pixel's centre at +0.25, as it starts by doubling the picture.
    places = np.array([keypoint.pt for keypoint in keypoints]) + 0.25
    columns, rows = np.minimum(places.astype(int), np.array(picture.shape[1::-1]) - 1).T
    pixels, roots = places / picture.shape[1::-1] * view.lens.size, np.sqrt(np.asarray(descriptors, np.float32))
    roots /= np.linalg.norm(roots, axis=1, keepdims=True).clip(1e-9)
    return _Features(pixels, view.lens.rays(pixels), picture[rows, columns], roots)


def _distances(view: View, ours: _Features, other: View, theirs: _Features) -> Float[np.ndarray, " feature"]:
    """How far off one other photo puts each feature, or NaN."""
    cosines, rows = ours.descriptors @ theirs.descriptors.T, np.arange(len(ours.rays))
    matches = cosines.argmax(axis=1)
    best, cosines[rows, matches] = cosines[rows, matches], 0
    clear = 1 - best < _RULE.ratio_test**2 * (1 - cosines.max(axis=1))
    meeting = meet(np.stack([ours.rays, theirs.rays[matches]]), np.stack([view.pose, other.pose]))
    sound = meeting.misses < _RULE.ray_error * view.lens.size.max() / view.lens.fx
    sound &= meeting.parallax > np.radians(_RULE.least_parallax_degrees)
    return np.where(clear & sound & (meeting.distances > 0), meeting.distances, np.nan)


def _agreed(distances: Float[np.ndarray, "partner feature"]) -> Float[np.ndarray, " feature"]:
    """The middle of the two distances that agree best, or NaN if no two do."""
    ordered = np.sort(np.log(distances), axis=0)
    apart = np.nan_to_num(np.diff(ordered, axis=0), nan=np.inf)
    best, features = apart.argmin(axis=0), np.arange(distances.shape[1])
    gap = apart[best, features]
    return np.where(gap < _RULE.depth_error, np.exp(ordered[best, features] + gap / 2), np.nan)
