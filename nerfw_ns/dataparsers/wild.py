"""`nerfw-data`: a folder of posed photos, in any layout that `layouts` knows."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.plugins.registry_dataparser import DataParserSpecification

from nerfw_ns.dataparsers.collection import DEFAULT_MAX_SIDE, Collection, read_collection
from nerfw_ns.dataparsers.outputs import outputs_of


@dataclass
class NerfwDataParserConfig(DataParserConfig):
    """Posed photos in Phototourism, nerfbaselines, COLMAP, nerfstudio or Blender layout."""

    _target: type = field(default_factory=lambda: NerfwDataParser)
    data: Path = Path()
    """The scene's folder."""
    downscale_factor: float | None = None
    """Use photos at width // K and height // K. By default K follows from max-side."""
    max_side: int = DEFAULT_MAX_SIDE
    """Without a downscale factor, take the smallest whole one that brings the median photo's longer side to this."""
    split_file: Path | None = None
    """A table of photo names with train or test. By default the one in the folder, else a generated split."""
    train_every: int = 1
    """Train on every Nth training photo. The others become the val split, unless validation-every is set."""
    validation_every: int = 0
    """Hold every Nth training photo out as the val split. With 0, val is the test split."""
    skip_missing: bool = False
    """Go on without posed photos whose files are absent, test photos included."""


class NerfwDataParser(DataParser):
    """Reads the folder once, on first use."""

    config: NerfwDataParserConfig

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
        )

    @property
    def resolved_downscale_factor(self) -> float:
        return self.collection.downscale_factor

    def _generate_dataparser_outputs(self, split: str = "train", **kwargs: Any) -> DataparserOutputs:
        return outputs_of(self.collection, split)


specification = DataParserSpecification(
    config=NerfwDataParserConfig(), description="Posed photos in the wild; the folder's layout is recognised."
)
