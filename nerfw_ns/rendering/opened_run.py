"""What plates and reports need of an open run. The pipeline provides it, from the layer above."""

from pathlib import Path
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from nerfw_ns.models.base import WildModel
from nerfw_ns.scene import Scene


class TrainingRecord(NamedTuple):
    steps: int
    seconds: float
    history: list[dict[str, float]]


class OpenedRun(Protocol):
    """The part of `NerfwPipeline` that they use."""

    run: Path | None
    scene: Scene
    protocol: str
    model: WildModel
    datamanager: Any

    def pixels(self, photo: int) -> Tensor: ...

    def training_record(self) -> TrainingRecord: ...

    def get_average_eval_image_metrics(self) -> dict[str, float]: ...
