"""tiny-cuda-nn's hash grid, reading the same flat table as every other backend."""

import sys
import threading
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nerfw_ns.kernels.check import WrongKernel, relative_error
from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.reference import DensityNetwork, Proposal, TorchBackend
from nerfw_ns.kernels.spacing import Samples, Spacing

LAYOUT_TOLERANCE = 0.05
"""The last digit of a fine level's scale moves a random table's values by a hundredth; a wrong index, wholly."""


class TcnnBackend(TorchBackend):
    """Only the hash grid is tinycudann's; `rest` runs the other kernels.

    It works in float32: in float16 it would copy the table at every call, and add up gradients in float16.
    """

    name = "tcnn"

    def __init__(self, tinycudann: ModuleType, rest: TorchBackend) -> None:
        self._library, self._rest = tinycudann, rest
        self.compiler = rest.compiler
        self._encodings: dict[tuple[GridLayout, torch.device], nn.Module | None] = {}
        # An encoding borrows the table for one call at a time, and the viewer renders from its own threads.
        self._lock = threading.Lock()

    def encode(self, positions: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
        with self._lock, torch.cuda.device_of(table):
            key = (layout, table.device)
            if key not in self._encodings:
                self._encodings[key] = self._find_encoding(*key)
            encoding = self._encodings[key]
            if encoding is None or not len(positions):
                return self._rest.encode(positions, table, layout)
            return _call(encoding, positions, table, layout)

    def composite(self, static: Tensor, transient: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        return self._rest.composite(static, transient)

    def sample(self, spacing: Spacing, proposal: Proposal, jitter: Tensor, count: int, together: int = 1) -> Samples:  # type: ignore[override]
        return self._rest.sample(spacing, proposal, jitter, count, together)

    def proposal_loss(
        self, spacing: Spacing, proposal: Proposal, jitter: Tensor, edges: Tensor, weights: Tensor
    ) -> Tensor:
        return self._rest.proposal_loss(spacing, proposal, jitter, edges, weights)

    def integrate(self, encoded: Tensor, lengths: Tensor, net: DensityNetwork) -> tuple[Tensor, Tensor]:
        return self._rest.integrate(encoded, lengths, net)

    def update_touched(self, *arguments: Any) -> None:  # type: ignore[override]
        self._rest.update_touched(*arguments)

    def _find_encoding(self, layout: GridLayout, device: torch.device) -> nn.Module | None:
        """tinycudann works out the levels itself, and may round one the other way. Such a grid goes to `rest`.

        The first grid is the start-up check's, which no rounding affects, so a failure there is the library's.
        """
        problem = ""
        for config in _configs(layout):
            encoding = self._library.Encoding(3, config, dtype=torch.float32)
            count, encoding.params.data = encoding.params.numel(), encoding.params.new_empty(0)
            if count != layout.num_parameters:
                problem = problem or f"has {count} parameters where {layout.num_parameters} are expected"
            elif _error(encoding, layout, device) > LAYOUT_TOLERANCE:
                problem = problem or "reads other entries than the reference"
            else:
                return encoding
        if not self._encodings:
            raise WrongKernel(f"its hash grid {problem}")
        print(f"nerfw: one of tinycudann's grids {problem}, so {self._rest.name} runs that grid.", file=sys.stderr)
        return None


def _configs(layout: GridLayout) -> list[dict[str, object]]:
    """A layout does not keep its growth factor. These have the nearest float32 values, likeliest first."""
    base, log2_entries = round(layout.scales[0] + 1), (max(layout.entries) - 1).bit_length()
    estimate = np.float32(((layout.scales[-1] + 1) / base) ** (1 / max(layout.levels - 1, 1)))
    growths = [float(estimate + step * np.spacing(estimate)) for step in (0, -1, 1, -2, 2)]
    growths.sort(key=lambda x: GridLayout.build(layout.levels, layout.features, base, x, log2_entries) != layout)
    shared = {
        "otype": "HashGrid",
        "n_levels": layout.levels,
        "n_features_per_level": layout.features,
        "log2_hashmap_size": log2_entries,
        "base_resolution": base,
        "interpolation": "Linear",
    }
    return [{**shared, "per_level_scale": growth} for growth in growths]


def _call(encoding: nn.Module, positions: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
    encoded = torch.func.functional_call(encoding, {"params": table}, (positions,))
    if encoded.requires_grad:
        encoded.register_hook(Tensor.contiguous)  # The bindings ignore the strides of a gradient.
    return encoded.unflatten(1, (layout.levels, layout.features))


@torch.no_grad()
def _error(encoding: nn.Module, layout: GridLayout, device: torch.device) -> float:
    """Equal counts do not prove equal layouts: a level of exactly the table's size may be dense or hashed."""
    generator = torch.Generator(device).manual_seed(0)
    positions = torch.rand(256, 3, generator=generator, device=device)
    table = torch.rand(layout.num_parameters, generator=generator, device=device)
    return relative_error(_call(encoding, positions, table, layout), TorchBackend().encode(positions, table, layout))
