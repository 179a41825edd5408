"""The grid's layout against values worked by hand from tiny-cuda-nn's rules."""

import pytest
import torch

from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.reference import TorchBackend


def test_levels_are_rounded_up_to_eights_and_capped():
    layout = GridLayout.build(levels=4, features=2, base_resolution=5, growth=1.5, log2_entries=10)
    assert layout.scales == pytest.approx([4, 6.5, 10.25, 15.875])  # 5 · 1.5^l − 1
    # 5³ = 125 → 128, 8³ = 512, and 12³ and 17³ over the cap.
    assert layout.resolutions == (5, 8, 12, 17)
    assert layout.offsets == (0, 128, 640, 1664, 2688)
    assert layout.hashed == (False, False, True, True)
    assert layout.num_parameters == 5376


def test_a_level_that_exactly_fills_the_table_is_dense():
    layout = GridLayout.build(levels=3, features=1, base_resolution=4, growth=2.0, log2_entries=9)
    assert (layout.scales, layout.entries, layout.hashed) == ((3, 7, 15), (64, 512, 512), (False, False, True))


LAYOUT = GridLayout.build(levels=2, features=2, base_resolution=5, growth=2.0, log2_entries=8)
"""Scales 4 and 9. The first level is dense in 128 entries, the second hashed into 256."""


@pytest.mark.parametrize(
    ("level", "scaled", "entry"),
    [
        (0, (1, 2, 3), 1 + 2 * 5 + 3 * 25),
        (0, (4, 5, 4), 129 - 128),  # Nothing is clamped: past a face, the index runs on and wraps.
        (0, (-1, 0, 0), 127),  # As uint32, 2³² − 1.
        # The primes end in the bytes B1 and 95. 2 · B1 = 162 and 3 · 95 = 1BF, and 01 ^ 62 ^ BF = DC.
        (1, (1, 2, 3), 128 + 0xDC),
        (0, (1.25, 2, 3.5), 86 + 0.25 + 0.5 * 25),  # Weights are linear.
    ],
)
def test_a_position_reads_the_entry_that_the_rules_give(level, scaled, entry):
    """`scaled` is scale · x + 0.5. Each parameter holds its own index, which is 2 · entry + feature."""
    position = (torch.tensor([scaled], dtype=torch.float64) - 0.5) / (4, 9)[level]
    table = torch.arange(2 * (128 + 256), dtype=torch.float64)
    encoded = TorchBackend().encode(position, table, LAYOUT).flatten(1)
    assert encoded[0, 2 * level : 2 * level + 2].tolist() == pytest.approx([2 * entry, 2 * entry + 1])
