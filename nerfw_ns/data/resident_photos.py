"""Photos that take turns on a card, or in memory, that has no room for them all."""

from __future__ import annotations

import numpy as np
import torch
from jaxtyping import Int64
from torch import Tensor

from nerfw_ns.data.cache import PhotoCache

_BYTES_A_STEP = 4 << 20
"""Uploaded to a GPU at most, on average. The host takes about a millisecond to pin so many."""
_LONGEST_CPU_ROUND = 200
"""Steps in which every photo has a turn. Over a longer absence Adam forgets how large the gradients of a photo's
occluders and clouds were, and their decay then wipes them."""


class Rotation:
    """A few photos of like size share each place, and whichever is there is drawn for all of them.

    The places change hands one after another, so that every photo is drawn equally often in the long run. Who is there
    follows from the step alone, and the tensors stay the same ones, as a CUDA graph needs.
    """

    def __init__(
        self, cache: PhotoCache, sharers: list[np.ndarray], observed: np.ndarray, device: torch.device
    ) -> None:
        """`observed` holds the photo of each observation of a sparse point."""
        self._cache, self._sharers = cache, sharers
        self._starts = np.cumsum([0, *(np.diff(cache.offsets)[photos].max() for photos in sharers)])
        offsets = np.zeros(len(cache.photos), np.int64)
        for start, photos in zip(self._starts, sharers, strict=False):
            offsets[photos] = start
        self._counts = np.array([len(photos) for photos in sharers])
        self._first_draw = np.cumsum([0, *self._counts])
        order = np.argsort(observed, kind="stable")
        self._seen_by = np.split(order, np.searchsorted(observed[order], np.arange(1, len(cache.photos))))
        self._first_sight = np.cumsum([0, *(sum(len(self._seen_by[photo]) for photo in photos) for photos in sharers)])
        self._turns = len(sharers) * int(self._counts.max())
        self._round = self._turns * -(-4 * int(self._starts[-1]) // (len(sharers) * _BYTES_A_STEP))
        if device.type == "cpu":
            self._round = min(self._round, _LONGEST_CPU_ROUND)
        self._present = np.full(len(sharers), -1)

        self.offsets: Int64[Tensor, " photo"] = torch.tensor(offsets, device=device)
        self.pixels = torch.zeros((int(self._starts[-1]), 4), dtype=torch.uint8, device=device)
        self.photos: Int64[Tensor, " readable"] = self.offsets.new_empty(int(self._first_draw[-1]))
        """To be drawn from: each photo that is present, once for each that shares its place."""
        self.observations: Int64[Tensor, " observation"] = self.offsets.new_empty(len(observed))
        """Likewise, those of the photos that are present."""
        self.turn_to(0)

    @staticmethod
    def within(
        room: int, cache: PhotoCache, photos: np.ndarray, observed: np.ndarray, device: torch.device
    ) -> Rotation | None:
        """With as few photos to a place as so many bytes allow, or None if they cannot hold the largest."""
        sizes = np.diff(cache.offsets)
        photos = photos[np.argsort(-sizes[photos], kind="stable")]
        with_points = np.isin(photos, observed)  # One without cannot stand in for one with.
        for count in range(2, len(photos) + 1):
            kinds = (photos[with_points], photos[~with_points])
            sharers = [kind[first : first + count] for kind in kinds for first in range(0, len(kind), count)]
            if 4 * sum(sizes[photos[0]] for photos in sharers) <= room:
                return Rotation(cache, sharers, observed, device)
        return None

    def turn_to(self, step: int) -> None:
        """Queue the uploads, without waiting for the card."""
        places = len(self._sharers)
        due = (step * self._turns // self._round + np.arange(places)) // places % self._counts
        for place in np.flatnonzero(due != self._present):
            photo = int(self._sharers[place][due[place]])
            _upload(self._cache.image(photo).reshape(-1, 4), self.pixels, self._starts[place])
            _upload(np.full(self._counts[place], photo), self.photos, self._first_draw[place])
            first, end = self._first_sight[place : place + 2]
            _upload(np.resize(self._seen_by[photo], end - first), self.observations, first)
        self._present = due


def _upload(values: np.ndarray, target: Tensor, start: int) -> None:
    source = torch.from_numpy(values)
    target[start : start + len(values)].copy_(source.pin_memory() if target.is_cuda else source, non_blocking=True)
