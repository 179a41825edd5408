"""Where a hash grid keeps its parameters. The rules are tiny-cuda-nn's, so one table serves every backend."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

HASH_PRIMES = (1, 2654435761, 805459861)


@dataclass(frozen=True)
class GridLayout:
    """The table is one flat vector ordered by level, entry, feature.

    A position x in [0, 1]³ falls in cell floor(scale · x + 0.5) of a level. Corner (i, j, k) has index
    i + j·res + k·res² where the level fits, else i ^ j·2654435761 ^ k·805459861, in uint32 and modulo the entries.
    """

    scales: tuple[float, ...]
    offsets: tuple[int, ...]
    """First entry of each level, then the total."""
    features: int

    @staticmethod
    def build(levels: int, features: int, base_resolution: int, growth: float, log2_entries: int) -> GridLayout:
        """Scales are worked in float32, as tiny-cuda-nn does: float64 can round a resolution the other way."""
        if features not in (1, 2, 4, 8):
            raise ValueError(f"a hash grid has 1, 2, 4 or 8 features a level, not {features}")
        exponents = np.arange(levels, dtype=np.float32) * np.log2(np.float32(growth))
        scales = np.exp2(exponents) * np.float32(base_resolution) - np.float32(1)
        entries = [min(-(-(_resolution(scale) ** 3) // 8) * 8, 2**log2_entries) for scale in scales]
        return GridLayout(tuple(map(float, scales)), (0, *accumulate(entries)), features)

    @property
    def levels(self) -> int:
        return len(self.scales)

    @property
    def resolutions(self) -> tuple[int, ...]:
        return tuple(_resolution(scale) for scale in self.scales)

    @property
    def entries(self) -> tuple[int, ...]:
        return tuple(stop - start for start, stop in zip(self.offsets, self.offsets[1:], strict=False))

    @property
    def hashed(self) -> tuple[bool, ...]:
        return tuple(res**3 > count for res, count in zip(self.resolutions, self.entries, strict=True))

    @property
    def num_parameters(self) -> int:
        return self.offsets[-1] * self.features


def _resolution(scale: float) -> int:
    return int(np.ceil(scale)) + 1
