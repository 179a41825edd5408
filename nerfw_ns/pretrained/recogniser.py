"""What one picture seems to show, by a small head on DINOv2's features. `recogniser/fit.py` fits the head."""

from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from nerfw_ns.pretrained.dino import WIDTH, Dino, load_dino

KINDS = ("movable", "sky", "ground")
"""People, their animals, vehicles and bags; the open sky; and roads, paving and floors."""
CELLS_PER_PATCH = 4
"""Along each side."""
_LEAST_PATCH = 7
"""In pixels. A picture that is enlarged further shows no more."""
HEAD_FILE = Path(__file__).with_name("recogniser.safetensors")


class Head(nn.Module):
    def __init__(self, width: int = 96) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(WIDTH, width, 1)
        self.around = nn.Sequential(nn.GELU(), nn.Conv2d(width, width, 3, padding=1, padding_mode="replicate"))
        self.cells = nn.Sequential(
            nn.GELU(), nn.Conv2d(width, len(KINDS) * CELLS_PER_PATCH**2, 1), nn.PixelShuffle(CELLS_PER_PATCH)
        )

    def forward(
        self, features: Float[Tensor, "picture feature row column"]
    ) -> Float[Tensor, "picture kind down across"]:
        narrow = self.narrow(features)
        return self.cells(narrow + self.around(narrow))


class Recogniser:
    def __init__(self, dino: Dino, head: Head) -> None:
        self.dino, self.head = dino, head

    @torch.no_grad()
    def __call__(self, picture: UInt8[np.ndarray, "height width 3"], patches: int) -> Float[Tensor, "kind row column"]:
        """The log odds of each of `KINDS`, on the CPU. Its time goes with the number of patches."""
        patches = min(patches, picture[..., 0].size // _LEAST_PATCH**2)
        return self.head(self.dino(picture, patches)[None])[0].cpu()


def load_recogniser(device: torch.device, fetch: bool = False) -> Recogniser | str:
    """The recogniser, or the reason why it cannot be had. DINOv2 is downloaded only with `fetch`."""
    if isinstance(dino := load_dino(device, fetch), str):
        return dino
    from safetensors.torch import load_file

    with torch.random.fork_rng([]):
        head = Head()
    head.load_state_dict(load_file(HEAD_FILE))
    return Recogniser(dino, head.to(device))
