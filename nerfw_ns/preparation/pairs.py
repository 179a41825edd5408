"""Which photos to match: a bounded number each, chosen by how alike their features are overall.

Likeness is the dot product of VLAD vectors (Jégou et al. 2010). Their vocabulary is learned from the
collection itself, so nothing is downloaded.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from nerfw_ns.preparation.progress import track
from nerfw_ns.preparation.sift import Descriptors, Vocabulary, index_features, learn_vocabulary

_RANKS = (*range(16), 20, 28, 40, 56, 80, 112)
"""Places in a photo's list of most alike. The far ones tie together groups taken from one spot."""
_SEQUENCE_STEPS = (1, 2)
"""Photos next to each other by name are often frames of one walk."""
PAIRS_PER_PHOTO = len(_RANKS) + len(_SEQUENCE_STEPS)
_WORDS = 32
_VOCABULARY_SAMPLES = 20_000
_BLOCK = 512


def select_pairs(count: int, descriptors: Callable[[int], Descriptors]) -> list[tuple[int, int]]:
    """At most `PAIRS_PER_PHOTO * count` sorted pairs (i, j), i < j, among photos numbered in name order."""
    if count <= 2 * PAIRS_PER_PHOTO + 1:
        return [(first, second) for first in range(count) for second in range(first + 1, count)]
    pairs = {(photo, photo + step) for step in _SEQUENCE_STEPS for photo in range(count - step)}
    vocabulary = _learn_vocabulary(count, descriptors)
    summaries = np.stack([_vlad(descriptors(photo), vocabulary) for photo in track(range(count), "Choosing pairs")])
    summaries = _unit_rows(summaries - summaries.mean(0))
    ranks = [rank for rank in _RANKS if rank < count - 1]
    for start in range(0, count, _BLOCK):
        likeness = summaries[start : start + _BLOCK] @ summaries.T
        np.fill_diagonal(likeness[:, start:], -np.inf)
        for photo, partners in enumerate(np.argsort(-likeness)[:, ranks].tolist(), start):
            pairs.update((min(photo, partner), max(photo, partner)) for partner in partners)
    return sorted(pairs)


def _learn_vocabulary(count: int, descriptors: Callable[[int], Descriptors]) -> Vocabulary:
    rng, share = np.random.default_rng(0), _VOCABULARY_SAMPLES // count + 1
    return learn_vocabulary(np.vstack([rng.permutation(descriptors(photo))[:share] for photo in range(count)]), _WORDS)


def _vlad(descriptors: Descriptors, vocabulary: Vocabulary) -> Float[np.ndarray, " summary"]:
    shelves = index_features(descriptors, vocabulary, 1).nearest
    residuals = np.stack([(shelf.vectors - word).sum(0) for shelf, word in zip(shelves, vocabulary, strict=True)])
    # Normalising word by word stops a repeated texture, such as foliage, from outvoting the rest.
    return _unit_rows(residuals).ravel()


def _unit_rows(matrix: Float[np.ndarray, "row column"]) -> Float[np.ndarray, "row column"]:
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
