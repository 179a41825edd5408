"""`nerfw-data`: a folder of posed photos, in any layout that `layouts` knows."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.plugins.registry_dataparser import DataParserSpecification

from nerfw_ns.capture.collection import DEFAULT_MAX_SIDE, DOWNSCALE_FACTORS, MAX_SIDES, Collection, read_collection
from nerfw_ns.capture.records import MaskChoice
from nerfw_ns.capture.splits import Split
from nerfw_ns.dataparsers.outputs import outputs_of
from nerfw_ns.host.warnings import silence_deprecations

silence_deprecations()  # This is the first of our modules that the host's commands import.


@dataclass
class NerfwDataParserConfig(DataParserConfig):
    """Posed photos in Phototourism, nerfbaselines, COLMAP, nerfstudio, LLFF or Blender layout."""

    _target: type = field(default_factory=lambda: NerfwDataParser)
    data: Path = Path()
    """The scene's folder."""
    downscale_factor: Annotated[float | None, DOWNSCALE_FACTORS] = None
    """Use photos at width // K and height // K. By default K follows from max-side."""
    max_side: Annotated[int, MAX_SIDES] = DEFAULT_MAX_SIDE
    """Without a downscale factor, take the smallest whole one that brings the median photo's longer side to this."""
    split_file: Path | None = None
    """A table of photo names with train or test. By default the one in the folder, else a generated split."""
    train_every: int = 1
    """Train on every Nth training photo. The others become the val split, unless validation-every is set."""
    validation_every: int = 0
    """Hold every Nth training photo out as the val split. With 0, val is the test split."""
    skip_missing: bool = False
    """Go on without posed photos whose files are absent, test photos included."""
    masks: MaskChoice = "auto"
    """Which colour of a mask marks pixels to ignore. `auto` takes black, unless names or sparse points say white."""
    triangulate: bool = True
    """Find sparse points in the training photos, if the poses come without any."""


class NerfwDataParser(DataParser):
    """Reads the folder once, on first use."""

    config: NerfwDataParserConfig
    stored_split: Split | None = None
    """Set it before first use to read the folder with a run's own split."""
    stored_synthetic: bool | None = None
    """Likewise, whether the run took Blender's files for renders of an object."""

    @cached_property
    def collection(self) -> Collection:
        config = self.config
        return read_collection(
            Path(config.data),
            split_file=None if config.split_file is None else Path(config.split_file),
            downscale_factor=config.downscale_factor,
            max_side=config.max_side,
            train_every=config.train_every,
            validation_every=config.validation_every,
            skip_missing=config.skip_missing,
            stored_split=self.stored_split,
            masks=config.masks,
            synthetic=self.stored_synthetic,
            triangulate=config.triangulate,
        )

    @property
    def resolved_downscale_factor(self) -> float:
        return self.collection.downscale_factor

    def _generate_dataparser_outputs(self, split: str = "train", **kwargs: Any) -> DataparserOutputs:
        return outputs_of(self.collection, split)


specification = DataParserSpecification(
    config=NerfwDataParserConfig(), description="Posed photos in the wild; the folder's layout is recognised."
)
