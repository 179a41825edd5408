"""The pipeline joins the photos to the model: training batches, held-out looks, scores and checked loading."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
import tyro
from nerfstudio.pipelines.base_pipeline import Pipeline, VanillaPipeline, VanillaPipelineConfig
from nerfstudio.utils import comms
from nerfstudio.utils.rich_utils import CONSOLE
from PIL import Image
from rich.progress import track
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from nerfw_ns import host
from nerfw_ns.capture.records import Protocol
from nerfw_ns.data.datamanager import NerfwDataManager, NerfwDataManagerConfig
from nerfw_ns.engine import checkpoints
from nerfw_ns.engine.process import tune_process
from nerfw_ns.errors import InputError, exit_on_input_error
from nerfw_ns.evaluation.aligning import align_pose
from nerfw_ns.evaluation.fitting import fit_look, left_half
from nerfw_ns.evaluation.pictures import panels
from nerfw_ns.evaluation.scoring import (
    PROTOCOLS,
    PhotoScore,
    ms_ssim_note,
    score_photo,
    summarise,
    tabulate_scores,
    to_uint8,
    write_scores,
)
from nerfw_ns.files import check_output, output_file
from nerfw_ns.models.base import Outputs, WildModel, WildModelConfig
from nerfw_ns.rendering.camera_path import read_look
from nerfw_ns.rendering.looks import LookBook
from nerfw_ns.rendering.opened_run import TrainingRecord
from nerfw_ns.rendering.views import rays_of, shrunk_into
from nerfw_ns.storage import load_file

LOGGED_SIDE = 512
_NO_LPIPS = "LPIPS is left out"
"""The reason is printed and not stored, as it names folders of this machine."""
_ALIGNED = "; training poses refined, and each test pose aligned on columns [0, W // 2)"


@dataclass
class NerfwPipelineConfig(VanillaPipelineConfig):
    _target: type = field(default_factory=lambda: NerfwPipeline)
    datamanager: NerfwDataManagerConfig = field(default_factory=NerfwDataManagerConfig)
    model: WildModelConfig = field(default_factory=WildModelConfig)
    protocol: Protocol | None = None
    """How test photos are scored. By default as is published for the scene's layout: whole-image for Blender and LLFF,
    first-look for perturbed Blender, and else right-half. Only right-half fits anything to a test photo."""
    keeps_to_cpu: tyro.conf.Suppress[bool] = False
    """The run was trained on the CPU although there was a GPU, so it is opened there too."""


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
        device = "cpu" if config.keeps_to_cpu else device
        host.refuse_splat_export()
        tune_process()
        self.datamanager = config.datamanager.setup(
            device=device, test_mode=test_mode, world_size=world_size, local_rank=local_rank
        )
        dataset = self.datamanager.train_dataset
        self.scene = self.datamanager.scene
        self.protocol: str = config.protocol or self.scene.protocol
        model = config.model.setup(
            scene_box=dataset.scene_box,
            num_train_data=len(dataset),
            scene=self.scene,
            held_out_look=self.held_out_look,
            held_out_pose=self._held_out_pose,
        )
        self._model = model.to(device)
        model.cast_rays = partial(rays_of, model)
        self._fitted: dict[tuple[int, int], Tensor] = {}
        self._aligned: dict[tuple[int, int], Tensor] = {}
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
                gradient_as_bucket_view=True,
            )
            if model.device.type == "cuda" and torch.cuda.get_device_capability(model.device)[0] >= 8:
                from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook

                self._model.register_comm_hook(None, bf16_compress_hook)  # It has float32's range, so the scale fits.

    def _announce_backend(self) -> None:
        if self.run is None and self.config.model.backend != "torch" and comms.is_main_process():
            CONSOLE.print("Loading the kernels. The first run on a machine compiles them, which can take a minute.")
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
        self._fitted, self._aligned = {}, {}
        if (path := host.rendered_camera_path()) and self.run and (mix := read_look(path)):
            self.model.path_look = LookBook(self.model, self.run).mix(mix)

    def training_record(self) -> TrainingRecord:
        """From the checkpoint of an opened run."""
        assert self.config.datamanager.opened_checkpoint is not None
        state = load_file(self.config.datamanager.opened_checkpoint, lazily=True)
        return TrainingRecord(state["step"] + 1, state["seconds"], json.loads(state["history"]))

    def pixels(self, photo: int) -> Tensor:
        """uint8 [height, width, 4]"""
        return torch.tensor(self.datamanager.load_photo(photo))

    def held_out_look(self, photo: int) -> Tensor:
        """The look in which the protocol scores a photo. A fit is handed its left half and nothing else."""
        if self.protocol == "first-look":
            return self.model.looks.of(0)
        if self.protocol == "whole-image":
            places = self.scene.cameras.camera_to_worlds[:, :, 3]
            return self.model.looks.of(int((places[: self.model.num_train_data] - places[photo]).norm(dim=-1).argmin()))
        key = (self.model.step, photo)
        if key not in self._fitted:
            self._fitted[key] = fit_look(self.model, self.scene.camera(photo), left_half(self.pixels(photo)))
        return self._fitted[key]

    def _held_out_pose(self, photo: int) -> Tensor:
        """As its look, a held-out photo's pose is fitted to its left half and nothing else."""
        if self.protocol != "right-half":
            return torch.zeros(1, 6, device=self.model.device)
        key = (self.model.step, photo)
        if key not in self._aligned:
            pixels, look = left_half(self.pixels(photo)), self.held_out_look(photo)
            self._aligned[key] = align_pose(self.model, self.scene.camera(photo), pixels, look)
        return self._aligned[key]

    def render_photo(self, photo: int, normals: bool = False) -> Outputs:
        """A photo's own view in its own look, by its number in the scene."""
        rays = rays_of(self.model, self.scene.camera(photo))
        return self.model.render(rays, self.model.look_of(photo), photo, normals)

    def get_eval_image_metrics_and_images(self, step: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """For the training log: one held-out photo, and what the model makes of one training photo."""
        turn, held_out = self.datamanager.eval_count, self.datamanager.eval_dataset.photos
        self.datamanager.eval_count += 1
        trained = turn * 7919 % self.model.num_train_data
        images = {f"train {name}": picture for name, picture in panels(*self._preview(trained)).items()}
        if not held_out:
            return {}, images
        outputs, pixels = self._preview(held_out[turn % len(held_out)])
        images["held out"] = torch.cat(list(panels(outputs, pixels).values()), 1)
        return score_photo(outputs["rgb"], pixels, self.protocol), images

    def preview_score(self, photo: int) -> dict[str, float]:
        outputs, pixels = self._preview(photo)
        return score_photo(outputs["rgb"], pixels, self.protocol)

    def _preview(self, photo: int) -> tuple[Outputs, Tensor]:
        """`render_photo` and `pixels`, at a size that no photo can make too large for memory."""
        camera = self.scene.camera(photo)
        if max(int(camera.width), int(camera.height)) <= LOGGED_SIDE:
            return self.render_photo(photo), self.pixels(photo)
        camera = shrunk_into(camera, LOGGED_SIDE, LOGGED_SIDE)
        pixels = torch.tensor(self.datamanager.load_photo(photo, (int(camera.width), int(camera.height))))
        fitted = photo >= self.model.num_train_data and self.protocol == "right-half"
        look = fit_look(self.model, camera, left_half(pixels)) if fitted else self.model.look_of(photo)
        return self.model.render(rays_of(self.model, camera), look, photo), pixels

    @exit_on_input_error()
    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        """Score every held-out photo. For `ns-eval`, which passes no step, also with LPIPS and a table."""
        photos = self.datamanager.eval_dataset.photos
        if not photos:
            raise InputError(f"{self.datamanager.get_datapath()} has no test photo. Mark some in its split file.")
        if output_path is not None:
            for number in range(len(photos)):
                check_output(output_path / f"eval_img_{number:04d}.png")
        notes: list[str] = []
        lpips = self._load_lpips(notes) if step is None else None
        rows = []
        for photo in track(photos, "Scoring", console=CONSOLE, transient=True):
            pixels, name = self.pixels(photo), self.scene.names[photo]
            rgb = self.render_photo(photo)["rgb"]
            scores = score_photo(rgb, pixels, self.protocol, lpips)
            rows.append(PhotoScore(name, pixels.shape[1], pixels.shape[0], scores))
            if output_path is not None:
                with output_file(output_path / f"eval_img_{len(rows) - 1:04d}.png") as draft:
                    Image.fromarray(torch.cat([pixels[..., :3], to_uint8(rgb)], 1).numpy()).save(draft)
        if step is None:
            self._record(rows, [*notes, *filter(None, [ms_ssim_note(rows)])])
        return summarise(rows, get_std)

    def _load_lpips(self, notes: list[str]) -> Any:
        from nerfw_ns.evaluation.lpips import LpipsUnavailable, load_lpips

        try:
            lpips = load_lpips(self.model.config.lpips_net)
        except LpipsUnavailable as reason:
            notes.append(f"{_NO_LPIPS}: {reason}")
            return None
        notes.append(f"LPIPS is version 0.1 on {self.model.config.lpips_net}, for images scaled to [-1, 1].")
        return lpips

    def _record(self, rows: list[PhotoScore], notes: list[str]) -> None:
        protocol = self.protocol
        facts = {
            "protocol": PROTOCOLS[protocol] + (_ALIGNED if self.model.poses and protocol == "right-half" else ""),
            "split": self.datamanager.test_split,
            "downscale_factor": self.scene.downscale_factor,
            "step": self.model.step,
            "lpips_net": self.model.config.lpips_net,
            "notes": [f"{_NO_LPIPS}." if note.startswith(_NO_LPIPS) else note for note in notes],
        }
        if self.run is not None:
            try:
                write_scores(self.run, rows, facts)
                notes = [*notes, f"Scores per photo: {self.run / 'scores.csv'}"]
            except InputError as error:  # A read-only run can still be scored.
                notes = [*notes, str(error)]
        for note in (tabulate_scores(rows), f"Protocol: {protocol} ({facts['protocol']}).", *notes):
            CONSOLE.print(note, markup=False, highlight=False, soft_wrap=True)
