"""What our dataparsers hand on, beside nerfstudio's own `DataparserOutputs` fields.

Scene space has z up, the landmark centred, and most of it inside [-1, 1]³.
Pixel coordinates are continuous, with (0.5, 0.5) the centre of the top left pixel.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # `nerfw check` starts seconds sooner without torch.
    from jaxtyping import Float, Int64
    from torch import Tensor

    from nerfw_ns.capture.lenses import Lens

RECORDS_KEY = "nerfw"
"""Where `DataparserOutputs.metadata` holds the `SplitRecords`."""
Protocol = Literal["right-half", "whole-image", "first-look"]
"""How test photos are scored: see `evaluation.scoring.PROTOCOLS`."""
MaskChoice = Literal["auto", "ignore-black", "ignore-white", "none"]


@dataclass(frozen=True)
class Perturbation:
    """The paper's damage to one synthetic image."""

    seed: int
    color: bool
    occluder: bool


@dataclass(frozen=True)
class MaskReading:
    """How a mask's file maps to its photo's pixels."""

    white_ignored: bool = False
    stretched: bool = False
    """It covers the whole photo, though its shape is another."""
    undistortion: tuple[Lens, Lens] | None = None
    """The lens of the photo on which it was drawn, and that of the undistorted photo."""


@dataclass(frozen=True)
class Photo:
    """All that is needed to produce one photo's pixels."""

    name: str
    """Path below the images folder, with forward slashes. Unique in a scene."""
    path: Path
    width: int
    """Size after downscaling, equal to its camera's."""
    height: int
    mask_path: Path | None = None
    orientation: int = 1
    """The EXIF orientation to apply to the stored pixels. 1 leaves them, as COLMAP does."""
    background: tuple[int, int, int] | None = None
    """The colour to blend transparent pixels on. Without one they are ignored."""
    perturbation: Perturbation | None = None
    mask_reading: MaskReading | None = None
    """Without one, black marks pixels to ignore, unless the mask's name says otherwise."""


@dataclass(frozen=True)
class Observations:
    """Where training photos saw sparse points."""

    photo: Int64[Tensor, " observation"]
    """Index into the training photos."""
    pixel: Float[Tensor, "observation 2"]
    """(x, y) in the downscaled photo, inside it."""
    distance: Float[Tensor, " observation"]
    """From the camera's centre to the point, in scene space."""


@dataclass(frozen=True)
class SplitRecords:
    """One split of a scene."""

    photos: list[Photo]
    """In the order of the cameras."""
    points: Float[Tensor, "point 3"] | None = None
    """Sparse points in scene space. Training split only."""
    observations: Observations | None = None
    """Training split only."""
    bounded: bool = False
    """Everything lies inside [-1, 1]³, before a white background."""
    protocol: Protocol = "right-half"
    """`right-half` fits a held-out photo's look on its left half; `whole` scores it in training photo 0's look."""
    warnings: tuple[str, ...] = ()
    transform: Float[Tensor, "3 4"] | None = None
    """The host's `dataparser_transform`, in float64."""
    seconds: dict[str, float] = field(default_factory=dict)
    """When a video shows each frame of the scene, by its name, where that is known."""

    def __deepcopy__(self, memo: dict[int, object]) -> SplitRecords:
        """The host deep-copies metadata for every dataset. Nothing here ever changes, so they can share it."""
        return self
