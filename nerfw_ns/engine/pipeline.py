"""The pipeline joins the photos to the model: training batches, held-out looks, scores and checked loading."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from nerfstudio.pipelines.base_pipeline import Pipeline, VanillaPipeline, VanillaPipelineConfig
from nerfstudio.utils import comms
from nerfstudio.utils.rich_utils import CONSOLE
from PIL import Image
from rich.progress import track
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from nerfw_ns import host
from nerfw_ns.data.datamanager import NerfwDataManager, NerfwDataManagerConfig
from nerfw_ns.engine import checkpoints
from nerfw_ns.engine.process import tune_process
from nerfw_ns.errors import InputError, exit_on_input_error
from nerfw_ns.evaluation.fitting import fit_look, left_half
from nerfw_ns.evaluation.pictures import panels
from nerfw_ns.evaluation.scoring import (
    PROTOCOLS,
    PhotoScore,
    ms_ssim_note,
    score_photo,
    summarise,
    to_uint8,
    write_scores,
)
from nerfw_ns.files import staged_file
from nerfw_ns.models.base import Outputs, WildModel, WildModelConfig


@dataclass
class NerfwPipelineConfig(VanillaPipelineConfig):
    _target: type = field(default_factory=lambda: NerfwPipeline)
    datamanager: NerfwDataManagerConfig = field(default_factory=NerfwDataManagerConfig)
    model: WildModelConfig = field(default_factory=WildModelConfig)


class NerfwPipeline(VanillaPipeline):
    config: NerfwPipelineConfig
    datamanager: NerfwDataManager
    model: WildModel
    _model: Any

    @exit_on_input_error()
    def __init__(
        self,
        config: NerfwPipelineConfig,
        device: str | torch.device,
        test_mode: Literal["test", "val", "inference"] = "val",
        world_size: int = 1,
        local_rank: int = 0,
        grad_scaler: Any = None,
    ) -> None:
        Pipeline.__init__(self)  # The host's own constructor can wrap a model in DDP only on CUDA.
        self.config, self.test_mode, self.world_size = config, test_mode, world_size
        self.run = config.datamanager.opened_run
        tune_process()
        self.datamanager = config.datamanager.setup(
            device=device, test_mode=test_mode, world_size=world_size, local_rank=local_rank
        )
        dataset = self.datamanager.train_dataset
        self.scene = self.datamanager.scene
        model = config.model.setup(scene_box=dataset.scene_box, num_train_data=len(dataset), scene=self.scene)
        model.held_out_look = self.held_out_look
        self._model = model.to(device)
        self._fitted: dict[tuple[int, int], Tensor] = {}
        self._announce_backend()
        if model.device.type == "cpu":
            host.prefer_quick_unwrapping()
        if world_size > 1:
            model.device_indicator_param.requires_grad_(False)  # An unused parameter makes DDP wait for the GPU.
            self._model = DistributedDataParallel(
                model,
                device_ids=[local_rank] if model.device.type == "cuda" else None,
                find_unused_parameters=True,
                broadcast_buffers=False,
            )

    def _announce_backend(self) -> None:
        try:
            backend = self.model.kernels()
        except InputError:
            if self.run is None:
                raise
            self.model.config.backend = "auto"  # The backend that trained a run need not exist where it is opened.
            backend = self.model.kernels()
        if comms.is_main_process():
            CONSOLE.print(f"nerfw backend: {backend.name} on {self.model.device.type}", highlight=False)

    @property
    def appearance_panel(self) -> Any:
        """The host's viewer finds its controls by reading every attribute. Nothing else reads this one."""
        from nerfw_ns.viewer.panel import AppearancePanel

        return AppearancePanel(self.model)

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:  # type: ignore[override]
        return checkpoints.pack_model(self.model)

    @exit_on_input_error()
    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        checkpoints.unpack_model(self.model, loaded_state, f"The checkpoint in {self.run}")
        self.model.update_to_step(step)
        self._fitted = {}

    def pixels(self, photo: int) -> Tensor:
        """uint8 [height, width, 4]"""
        return torch.tensor(self.datamanager.load_photo(photo))

    def held_out_look(self, photo: int) -> Tensor:
        """The look in which the protocol scores a photo. The fit is handed its left half and nothing else."""
        if self.scene.protocol == "whole":
            return self.model.looks.of(0)
        key = (self.model.step, photo)
        if key not in self._fitted:
            self._fitted[key] = fit_look(self.model, self.scene.camera(photo), left_half(self.pixels(photo)))
        return self._fitted[key]

    def render_photo(self, photo: int, normals: bool = False) -> Outputs:
        """A photo's own view in its own look, by its number in the scene."""
        rays = self.scene.camera(photo).generate_rays(camera_indices=0, keep_shape=True)
        return self.model.render(rays, self.model.look_of(photo), photo, normals)

    def get_eval_image_metrics_and_images(self, step: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """For the training log: one held-out photo, and what the model makes of one training photo."""
        turn, held_out = self.datamanager.eval_count, self.datamanager.eval_dataset.photos
        self.datamanager.eval_count += 1
        trained = turn * 7919 % self.model.num_train_data
        images = {f"train {k}": v for k, v in panels(self.render_photo(trained), self.pixels(trained)).items()}
        if not held_out:
            return {}, images
        photo = held_out[turn % len(held_out)]
        outputs, pixels = self.render_photo(photo), self.pixels(photo)
        images["held out"] = torch.cat(list(panels(outputs, pixels).values()), 1)
        return score_photo(outputs["rgb"], pixels, self.scene.protocol), images

    @exit_on_input_error()
    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        """Score every held-out photo. For `ns-eval`, which passes no step, also with LPIPS and a table."""
        photos = self.datamanager.eval_dataset.photos
        if not photos:
            raise InputError(f"{self.datamanager.get_datapath()} has no test photo. Mark some in its split file.")
        notes: list[str] = []
        lpips = self._load_lpips(notes) if step is None else None
        rows = []
        for photo in track(photos, "Scoring", console=CONSOLE, transient=True):
            pixels, name = self.pixels(photo), self.scene.names[photo]
            rgb = self.render_photo(photo)["rgb"]
            scores = score_photo(rgb, pixels, self.scene.protocol, lpips)
            rows.append(PhotoScore(name, pixels.shape[1], pixels.shape[0], scores))
            if output_path is not None:
                with staged_file(output_path / f"eval_img_{len(rows) - 1:04d}.png") as draft:
                    Image.fromarray(torch.cat([pixels[..., :3], to_uint8(rgb)], 1).numpy()).save(draft)
        if step is None:
            self._record(rows, [*notes, *filter(None, [ms_ssim_note(rows)])])
        return summarise(rows, get_std)

    def _load_lpips(self, notes: list[str]) -> Any:
        from nerfw_ns.evaluation.lpips import LpipsUnavailable, load_lpips

        try:
            return load_lpips(self.model.config.lpips_net)
        except LpipsUnavailable as reason:
            notes.append(f"LPIPS is left out: {reason}")
            return None

    def _record(self, rows: list[PhotoScore], notes: list[str]) -> None:
        facts = {
            "protocol": PROTOCOLS[self.scene.protocol],
            "split": self.datamanager.test_split,
            "downscale_factor": self.scene.downscale_factor,
            "step": self.model.step,
            "lpips_net": self.model.config.lpips_net,
            "notes": notes,
        }
        if self.run is not None:
            try:
                write_scores(self.run, rows, facts)
                notes = [*notes, f"Scores per photo: {self.run / 'scores.csv'}"]
            except InputError as error:  # A read-only run can still be scored.
                notes = [*notes, str(error)]
        for note in notes:
            CONSOLE.print(note, markup=False, highlight=False, soft_wrap=True)
