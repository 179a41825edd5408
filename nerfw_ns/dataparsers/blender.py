"""`nerfw-blender`: synthetic scenes, with the paper's colour changes and occluders."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.plugins.registry_dataparser import DataParserSpecification

from nerfw_ns.capture.collection import DOWNSCALE_FACTORS, Collection, read_collection
from nerfw_ns.capture.names import children
from nerfw_ns.capture.records import Perturbation
from nerfw_ns.dataparsers.outputs import outputs_of
from nerfw_ns.errors import InputError


@dataclass
class NerfwBlenderDataParserConfig(DataParserConfig):
    """A NeRF synthetic scene, on white."""

    _target: type = field(default_factory=lambda: NerfwBlenderDataParser)
    data: Path = Path()
    """The folder with transforms_train.json and transforms_test.json."""
    perturb: tuple[Literal["color", "occluders"], ...] = ()
    """What to do to every training image but the first."""
    downscale_factor: Annotated[float, DOWNSCALE_FACTORS] = 1
    """Use images at width // K and height // K."""
    validation_every: int = 0
    """Hold every Nth training image out, unperturbed, as the val split. With 0, val is the val file or else test."""
    skip_missing: bool = False
    """Go on without frames whose files are absent, test frames included."""


class NerfwBlenderDataParser(DataParser):
    """Reads the folder once, on first use. The scene's usual box, [-1.5, 1.5]³, becomes [-1, 1]³."""

    config: NerfwBlenderDataParserConfig

    @cached_property
    def collection(self) -> Collection:
        config = self.config
        data = Path(config.data).expanduser()
        if data.exists() and "transforms_train.json" not in children(data):
            raise InputError(
                f"{data / 'transforms_train.json'} does not exist. Give a Blender scene's folder, or use `nerfw-data`."
            )
        collection = read_collection(
            data,
            downscale_factor=config.downscale_factor,
            validation_every=config.validation_every,
            skip_missing=config.skip_missing,
            synthetic=True,
        )
        if not config.perturb:
            return collection
        seeds = {name: seed for seed, name in enumerate(collection.listed.train)}
        shots = dict(collection.shots)
        for shot in collection.part("train")[1:]:
            name = shot.photo.name
            perturbation = Perturbation(seeds[name], "color" in config.perturb, "occluders" in config.perturb)
            shots[name] = replace(shot, photo=replace(shot.photo, perturbation=perturbation))
        return replace(collection, shots=shots)

    @property
    def resolved_downscale_factor(self) -> float:
        return self.collection.downscale_factor

    def _generate_dataparser_outputs(self, split: str = "train", **kwargs: Any) -> DataparserOutputs:
        return outputs_of(self.collection, split)


specification = DataParserSpecification(
    config=NerfwBlenderDataParserConfig(),
    description="Blender scenes, with NeRF-W's colour and occluder perturbations.",
)
