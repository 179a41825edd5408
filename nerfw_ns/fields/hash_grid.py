"""A hash grid's parameters."""

from typing import Any

import torch
from torch import nn

from nerfw_ns.kernels.layout import GridLayout


class HashGrid(nn.Module):
    """Checkpoints carry the layout, because another machine may round a level's resolution differently."""

    def __init__(self, levels: int, features: int, coarsest: int, finest: int, log2_entries: int) -> None:
        super().__init__()
        growth = (finest / coarsest) ** (1 / max(levels - 1, 1))
        self.layout = GridLayout.build(levels, features, coarsest, growth, log2_entries)
        self.table = nn.Parameter(torch.empty(self.layout.num_parameters).uniform_(-1e-4, 1e-4))
        self.register_buffer("scales", torch.tensor(self.layout.scales))
        self.register_buffer("offsets", torch.tensor(self.layout.offsets))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        scales, offsets = state_dict.get(prefix + "scales"), state_dict.get(prefix + "offsets")
        if scales is not None and offsets is not None and len(scales) == self.layout.levels:
            self.layout = GridLayout(tuple(scales.tolist()), tuple(offsets.tolist()), self.layout.features)
            if len(self.table) != self.layout.num_parameters:
                self.table.data = self.table.new_empty(self.layout.num_parameters)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
