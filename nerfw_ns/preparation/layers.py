"""The masks of a photo while it is posed: one file beside it for each reason to ignore pixels."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from jaxtyping import Bool
from PIL import Image

from nerfw_ns.capture.photos import resized_mask
from nerfw_ns.files import staged_file

Layer = Literal["mask", "fixed", "distant", "stamp", "moving"]
"""The user's mask or alpha; what is fixed in the frame of most photos; what is fixed too, but may be the far distance;
what is fixed in only some photos; and people and vehicles."""
LAYERS: tuple[Layer, ...] = get_args(Layer)
Pixels = Bool[np.ndarray, "height width"]


def layer_path(photo: Path, layer: Layer) -> Path:
    return photo.with_suffix(f".{layer}.png")


def write_layer(photo: Path, layer: Layer, ignored: Pixels) -> None:
    """At any size. There is no file if nothing is ignored."""
    if ignored.any():
        with staged_file(layer_path(photo, layer)) as draft:
            Image.fromarray(~ignored).save(draft)


def kept_pixels(photo: Path, size: tuple[int, int], layers: Iterable[Layer] = LAYERS) -> Pixels | None:
    """Those that none of the layers ignores, or None if the photo has no such layer."""
    kept = None
    for path in filter(Path.is_file, (layer_path(photo, layer) for layer in layers)):
        with Image.open(path) as mask:
            own = resized_mask(np.asarray(mask) > 0, size)
        kept = own if kept is None else kept & own
    return kept
