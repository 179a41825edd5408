"""SIFT features of one photo, and the matches between two photos' features."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8
from PIL import Image

from nerfw_ns.preparation.layers import kept_pixels

Spots = Float[np.ndarray, "feature 3"]
"""x and y as COLMAP counts them, with the first pixel's centre at 0.5, and the size of the detector's pixel."""
Descriptors = UInt8[np.ndarray, "feature 128"]
Vocabulary = Float[np.ndarray, "word 128"]
Matches = Int[np.ndarray, "match 2"]
"""A feature's row in the first photo, and its partner's in the second."""

_CONTRAST, _FAINT_CONTRAST = 0.024, 0.012
"""Below the first, OpenCV examines every flat patch of sky, at twice the cost. Pale stone in flat light needs that."""
_RATIO, _LEAST_COSINE = 0.8, 0.76
_MASK_MARGIN = np.ones((5, 5), np.uint8)
"""The outline of what is masked makes corners of its own with the place behind it."""


class Shelf(NamedTuple):
    """Some of a photo's features."""

    rows: Int[np.ndarray, " feature"]
    vectors: Float[np.ndarray, "feature 128"]


class Index(NamedTuple):
    """A photo's features by word of a vocabulary, so that only those which can match need be compared."""

    nearest: list[Shelf]
    """Each feature under its nearest word."""
    near: list[Shelf]
    """Each feature under several."""


def shrunk_grey(image: Image.Image, size: list[int]) -> UInt8[np.ndarray, "height width"]:
    """A JPEG is shrunk as it is decoded."""
    _, box = image.draft("L", (size[0], size[1])) or ("L", None)
    return np.asarray(image.convert("L").resize(size, Image.Resampling.HAMMING, box))


def find_features(path: Path, feature_size: int, count: int, faint: bool = False) -> tuple[Spots, Descriptors]:
    """The `count` strongest features outside the masks. Faint ones are looked for if asked, or if there are few."""
    with Image.open(path) as image:
        size, side = np.array(image.size), max(image.size)
        scale = 1.0 if 2 * side <= feature_size else min(1.0, feature_size / side) / 2  # OpenCV doubles what it gets.
        given = np.maximum(np.rint(size * scale).astype(int), 1)
        grey = shrunk_grey(image, given.tolist())
    kept = kept_pixels(path, tuple(given))
    mask = None if kept is None else cv2.erode(kept.astype(np.uint8), _MASK_MARGIN)
    most = count if mask is None else 4 * count  # OpenCV picks the strongest before it applies the mask.
    for contrast in (_CONTRAST, _FAINT_CONTRAST)[faint:]:
        found, histograms = cv2.SIFT.create(most, 3, contrast).detectAndCompute(grey, mask)  # type: ignore[arg-type]
        if len(found) >= count / 4:
            break
    if not found:
        return np.zeros((0, 3), np.float32), np.zeros((0, 128), np.uint8)
    rows = np.array([(spot.angle, *spot.pt, -spot.response) for spot in found])
    order = np.lexsort(rows.T)[:count]  # OpenCV's threads leave them in any order.
    places = (rows[order, 1:3] + 0.25) * size / given  # It counts from the centre of a doubled picture's pixel.
    spots = np.column_stack([places, np.full(len(order), 0.5 / scale)])
    roots = np.sqrt(histograms[order] / np.maximum(histograms[order].sum(1, keepdims=True), 1))  # RootSIFT
    return spots.astype(np.float32), np.minimum(np.rint(512 * roots), 255).astype(np.uint8)


def learn_vocabulary(samples: Descriptors, words: int) -> Vocabulary:
    if len(samples) < words:
        return np.zeros((1, 128), np.float32)
    cv2.setRNGSeed(0)
    rounds = (cv2.TERM_CRITERIA_MAX_ITER, 8, 0)
    return cv2.kmeans(_unit(samples), words, None, rounds, 1, cv2.KMEANS_PP_CENTERS)[2]  # type: ignore[call-overload]


def index_features(descriptors: Descriptors, vocabulary: Vocabulary, copies: int) -> Index:
    """With as many `copies` as words, matching is exact."""
    vectors = _unit(descriptors)
    distances = (vocabulary**2).sum(1) / 2 - vectors @ vocabulary.T
    ranked = np.sort(distances, axis=1)

    def shelves(words: int) -> list[Shelf]:
        held = distances <= ranked[:, :words][:, -1:]
        return [Shelf(rows, vectors[rows]) for rows in map(np.flatnonzero, held.T)]

    nearest = shelves(1)
    return Index(nearest, nearest if copies == 1 else shelves(copies))


def match(first: Index, second: Index) -> Matches:
    """Features that are each other's nearest, and clearly nearer than the runner-up (Lowe's ratio test)."""
    found = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for ours, theirs in zip(first.nearest, second.near, strict=True):
        if len(ours.rows) and len(theirs.rows) > 1:
            cosines, rows = ours.vectors @ theirs.vectors.T, np.arange(len(ours.rows))
            nearest = cosines.argmax(1)
            best = cosines[rows, nearest]
            cosines[rows, nearest] = -1
            # For unit vectors, 1 - cosine is half the squared distance.
            clear = np.flatnonzero((best > _LEAST_COSINE) & (1 - best < _RATIO**2 * (1 - cosines.max(1))))
            cosines[rows, nearest] = best
            kept = clear[best[clear] >= cosines[:, nearest[clear]].max(0)]
            found.append((ours.rows[kept], theirs.rows[nearest[kept]], best[kept]))
    here, there, likeness = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(-likeness)
    order = order[np.sort(np.unique(there[order], return_index=True)[1])]  # One on several shelves keeps its best.
    return np.column_stack([here[order], there[order]])


def _unit(descriptors: Descriptors) -> Float[np.ndarray, "feature 128"]:
    vectors = descriptors.astype(np.float32)
    return vectors / np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1)[:, None]
