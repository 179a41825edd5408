"""What the trainer shows of a run to the model's parts."""

from collections.abc import Iterable
from functools import cached_property

import torch
from jaxtyping import UInt8
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.utils.rich_utils import CONSOLE
from rich.progress import track
from torch import Tensor

from nerfw_ns.capture.records import Observations
from nerfw_ns.engine import console
from nerfw_ns.engine.budget import Budget
from nerfw_ns.engine.pipeline import NerfwPipeline
from nerfw_ns.fields.parts import Prior, Training
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.models.base import pixel_grid
from nerfw_ns.rendering.views import render_photo, resized, shrunk_into


class TrainingRun(Training):
    def __init__(self, pipeline: NerfwPipeline, budget: Budget) -> None:
        self._pipeline, self._budget = pipeline, budget

    @cached_property
    def photos(self) -> list[int]:
        return self._pipeline.datamanager.train_pixel_sampler.photos.tolist()

    @property
    def progress(self) -> float:
        return self._budget.progress(self._pipeline.model.step)

    @property
    def steps(self) -> int | None:
        unknown = self._budget.max_minutes is not None and not (self._budget.seconds and self._pipeline.model.step)
        return None if unknown else self._budget.expected_steps(self._pipeline.model.step)

    @property
    def stopping(self) -> bool:
        return self._budget.signals_received > 0

    @property
    def observations(self) -> Observations | None:
        return self._pipeline.datamanager.observations

    @property
    def backend(self) -> TorchBackend:
        return self._pipeline.model.kernels()

    def prior(self, photo: int, width: int, height: int) -> Prior | None:
        model = self._pipeline.model
        if model.recognition is None:
            return None
        pixels = pixel_grid(height, width, model.device)
        with model.fusing():
            return model.recognition(torch.full((len(pixels),), photo, device=model.device), pixels)

    def pixels(self, photo: int, side: int | None = None) -> UInt8[Tensor, "height width 4"]:
        if side is None:
            return self._pipeline.pixels(photo)
        camera = shrunk_into(self._pipeline.scene.camera(photo), side, side)
        return torch.tensor(self._pipeline.datamanager.load_photo(photo, (int(camera.width), int(camera.height))))

    def rays(self, photo: int, width: int, height: int) -> RayBundle:
        return resized(self._pipeline.scene.camera(photo), width, height).generate_rays(0, keep_shape=True)

    def render(self, photo: int, side: int) -> dict[str, Tensor]:
        return render_photo(self._pipeline.model, photo, side)

    def say(self, text: str) -> None:
        console.say(text)

    def track(self, photos: list[int], title: str) -> Iterable[int]:
        return track(photos, title, console=CONSOLE, transient=True)
