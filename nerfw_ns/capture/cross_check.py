"""What a few training photos say about poses and points, without trusting either."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from nerfw_ns.capture.inspection import PhotoFile, colour_correlation
from nerfw_ns.capture.photos import UnreadablePhotoError, load_preview
from nerfw_ns.capture.reconstruction import Reconstruction, View

MOST_POINTS = 4096
"""Of a larger cloud, only a sample is projected."""


@dataclass(frozen=True)
class Matching:
    """How photos are compared with each other and with the points. Errors are shares of a photo's longer side."""

    side: int = 640
    """Photos are shrunk to this many pixels."""
    colour_photos: int = 5
    """Photos whose colours are compared with the points'."""
    cells: int = 48
    """A photo is cut into this many rows and columns, and only the nearest point in each cell counts as visible."""
    fewest_points: int = 20
    """A photo with fewer visible points says nothing about colours."""
    tried_pairs: int = 8
    """Pairs of photos that are tried, at most."""
    pairs: int = 4
    """Pairs that match, after which no more are tried."""
    neighbours: int = 8
    """A photo's partner is one of its nearest so many."""
    good_gap: float = 0.3
    """The `pose_gaps` between two photos that both match and show parallax."""
    features: int = 1000
    """ORB features in each photo."""
    ratio_test: float = 0.8
    """Lowe's: the best match's distance over the second best's, at most."""
    least_motion: float = 0.01
    """What moves less between two photos is a watermark, or the room behind a turntable."""
    ransac_pixels: float = 2.0
    """How far a match may lie from its epipolar line."""
    fewest_matches: int = 30
    """Fewer say nothing."""
    exact_error: float = 0.0025
    """If a pair's median rays miss each other by more, its poses are too rough to give depths."""
    outlier_error: float = 0.01
    """A match whose rays miss each other by more gives no depth."""
    least_parallax_degrees: float = 3
    """Nor does one whose rays are more nearly parallel."""
    sight_error: float = 0.02
    """A point this near to a feature is in its line of sight."""
    depth_error: float = 0.08
    """And it lies at the feature's depth if the logarithms of their distances differ by less."""


_MATCHING = Matching()


class Pair(NamedTuple):
    """Two photos, by their place among the reconstruction's views, and features that both show."""

    photos: tuple[int, int]
    rays: Float[np.ndarray, "2 match 3"]
    """Unit vectors in each camera's own space."""
    field: float
    """The first photo's longer side over its focal length."""


class PhotoSample:
    """Training photos to check a reconstruction against. Each is read only when needed, and only once."""

    def __init__(self, views: Sequence[View], files: Mapping[str, PhotoFile]) -> None:
        """`files` has the photos that may be looked at."""
        self._views, self._files = views, files
        self.photos = [number for number, view in enumerate(views) if view.name in files]
        self._pictures: dict[int, UInt8[np.ndarray, "h w 3"] | None] = {}
        self.featured_pairs = 0
        """How many of the pairs that were tried had enough features to match."""

    def spread(self, count: int) -> list[int]:
        """So many of the photos, evenly spaced."""
        count = min(count, len(self.photos))
        return [self.photos[(2 * at + 1) * len(self.photos) // (2 * count)] for at in range(count)]

    def colour_agreement(self, reconstruction: Reconstruction) -> float | None:
        """The median photo's correlation between the points' colours and its own where they land, if that is known."""
        correlations = []
        for photo in self.spread(_MATCHING.colour_photos):
            view = reconstruction.views[photo]
            seen, places = in_view(view, reconstruction.points, view.point_indices)
            # Of the points in one cell of the photo, those behind the nearest may well be hidden.
            order = np.argsort(np.linalg.norm(reconstruction.points[seen] - view.pose[:, 3], axis=1))
            front = order[
                np.unique((places[order] * _MATCHING.cells).astype(int) @ [1, _MATCHING.cells], return_index=True)[1]
            ]
            expected = reconstruction.colors[seen[front]].astype(float)
            if len(front) < _MATCHING.fewest_points or not np.ptp(expected, axis=0).any():
                continue
            if (picture := self._picture(photo)) is not None:
                columns, rows = (places[front] * picture.shape[1::-1]).astype(int).T
                correlations.append(colour_correlation(picture[rows, columns].astype(float), expected))
        return (
            float(np.median(correlations))
            if 2 * len(correlations) > len(self.spread(_MATCHING.colour_photos))
            else None
        )

    def pose_agreement(self, poses: Float[np.ndarray, "photo 3 4"], tolerance: float) -> list[float]:
        """For each pair, the share of its matches whose rays meet ahead, within this share of the photo's side."""
        misses = (meet(pair.rays, poses[list(pair.photos)]).misses / pair.field for pair in self.pairs)
        return [float(np.mean(miss < tolerance)) for miss in misses]

    def depth_agreement(self, reconstruction: Reconstruction) -> float | None:
        """Of the matched features that have a sparse point in their line of sight, the share that lie at its depth."""
        poses, ratios = np.array([view.pose for view in reconstruction.views]), []
        for pair in self.pairs:
            view, meeting = reconstruction.views[pair.photos[0]], meet(pair.rays, poses[list(pair.photos)])
            if np.median(meeting.misses) > _MATCHING.exact_error * pair.field:
                continue
            sound = meeting.misses < _MATCHING.outlier_error * pair.field
            sound &= meeting.parallax > np.radians(_MATCHING.least_parallax_degrees)
            seen = reconstruction.points[in_view(view, reconstruction.points)[0]]
            offsets = (seen - view.pose[:, 3]) @ view.pose[:, :3]
            if len(offsets) and sound.any():
                distances = np.linalg.norm(offsets, axis=1)
                cosines = pair.rays[0, sound] @ (offsets.T / distances)
                covered = cosines.max(axis=1) > np.cos(_MATCHING.sight_error * pair.field)
                ratios += (distances[cosines.argmax(axis=1)] / meeting.distances[sound])[covered].tolist()
        if len(ratios) < _MATCHING.fewest_matches:
            return None
        return float(np.mean(np.abs(np.log(ratios)) < _MATCHING.depth_error))

    @cached_property
    def pairs(self) -> list[Pair]:
        """Neighbouring photos that match. Neighbours stay neighbours in whatever convention the poses are."""
        if len(self.photos) < 2:
            return []
        poses = np.array([self._views[photo].pose for photo in self.photos])
        pairs: dict[frozenset[int], Pair | None] = {}
        anchors = self.spread(_MATCHING.tried_pairs)
        for first in anchors[::2] + anchors[1::2]:
            gaps = pose_gaps(poses, self.photos.index(first))
            near = [at for at in np.argsort(gaps)[: _MATCHING.neighbours + 1] if self.photos[at] != first]
            second = self.photos[min(near, key=lambda at: abs(gaps[at] - _MATCHING.good_gap))]
            if (key := frozenset((first, second))) not in pairs and sum(map(bool, pairs.values())) < _MATCHING.pairs:
                pairs[key] = self._match(first, second)
        return [pair for pair in pairs.values() if pair is not None]

    def _match(self, first: int, second: int) -> Pair | None:
        import cv2

        detector, places, descriptors = cv2.ORB.create(_MATCHING.features, fastThreshold=10), [], []
        for photo in (first, second):
            if (picture := self._picture(photo)) is None or min(picture.shape[:2]) < 2 * detector.getEdgeThreshold():
                return None
            grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
            features, described = detector.compute(grey, detector.detect(grey))
            if len(features) < 2 * _MATCHING.fewest_matches:
                return None
            places.append((np.array([feature.pt for feature in features]) + 0.5) / picture.shape[1::-1])
            descriptors.append(described)
        self.featured_pairs += 1
        nearest = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(descriptors[0], descriptors[1], k=2)
        clear = {
            best.trainIdx: best.queryIdx
            for best, other in nearest
            if best.distance < _MATCHING.ratio_test * other.distance
        }
        matched = np.stack([places[0][list(clear.values())], places[1][list(clear)]])
        matched = matched[:, np.abs(matched[0] - matched[1]).max(axis=1) > _MATCHING.least_motion]
        if matched.shape[1] < _MATCHING.fewest_matches:
            return None
        first_pixels, second_pixels = matched * _MATCHING.side
        fundamental, rigid = cv2.findFundamentalMat(
            first_pixels, second_pixels, cv2.FM_RANSAC, _MATCHING.ransac_pixels, 0.99
        )
        if fundamental is None or rigid.sum() < _MATCHING.fewest_matches:
            return None
        lenses = [self._views[photo].lens for photo in (first, second)]
        rays = np.stack([lens.rays(at[rigid[:, 0] > 0] * lens.size) for lens, at in zip(lenses, matched, strict=True)])
        return Pair((first, second), rays, float(lenses[0].size.max() / lenses[0].fx))

    def _picture(self, photo: int) -> UInt8[np.ndarray, "h w 3"] | None:
        if photo not in self._pictures:
            file = self._files[self._views[photo].name]
            try:
                self._pictures[photo] = load_preview(file.path, file.orientation, _MATCHING.side)
            except UnreadablePhotoError:  # It is reported when all photos are decoded.
                self._pictures[photo] = None
        return self._pictures[photo]


def pose_gaps(poses: Float[np.ndarray, "photo 3 4"], photo: int) -> Float[np.ndarray, " photo"]:
    """How far each camera is from one of them: in radians, plus a share of the cameras' spread."""
    spread = np.median(np.linalg.norm(poses[:, :, 3] - np.median(poses[:, :, 3], axis=0), axis=1)) + 1e-12
    apart = poses - poses[photo]
    return np.linalg.norm(apart[:, :, :3], axis=(1, 2)) / 2**0.5 + np.linalg.norm(apart[:, :, 3], axis=1) / spread / 2


def in_view(
    view: View, points: Float[np.ndarray, "point 3"], among: np.ndarray | None = None
) -> tuple[np.ndarray, Float[np.ndarray, "seen 2"]]:
    """Of a sample of the points, the indices of those inside the photo, and where they land, from 0 to 1."""
    if among is None or not len(among):
        among = np.arange(0, len(points), len(points) // MOST_POINTS + 1)
    places = view.project(points[among]) / view.lens.size
    inside = ((places >= 0) & (places < 1)).all(axis=1)
    return among[inside], places[inside]


class Meeting(NamedTuple):
    misses: Float[np.ndarray, " match"]
    """The angle by which a ray would have to turn for the two to meet in front of both cameras."""
    parallax: Float[np.ndarray, " match"]
    distances: Float[np.ndarray, " match"]
    """From the first camera."""


def meet(rays: Float[np.ndarray, "2 match 3"], both: Float[np.ndarray, "2 3 4"]) -> Meeting:
    """Two rays meet if they leave the line between the cameras on the same side, the second more steeply.

    Each ray is in its own camera's space, and `both` are the cameras' poses.
    """
    baseline = both[1, :, 3] - both[0, :, 3]
    length = np.linalg.norm(baseline)
    axis = baseline / length if length > 0 else np.array([1.0, 0, 0])
    with np.errstate(all="ignore"):
        rays = rays @ both[:, :, :3].swapaxes(1, 2)
        along = rays @ axis
        across = rays - along[..., None] * axis
        sines = np.linalg.norm(across, axis=2)
        aside = np.linalg.norm(across[0] / sines[0, :, None] - across[1] / sines[1, :, None], axis=1) * sines.min(
            axis=0
        )
        parallax = np.diff(np.arctan2(sines, along), axis=0)[0]
        return Meeting(np.hypot(aside, np.minimum(parallax, 0)), parallax, length * sines[1] / np.sin(parallax))
