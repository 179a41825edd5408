"""The settings of a training run, as the trainer reads them. `config.py` settles them before it starts."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import torch
import tyro
import yaml

from nerfw_ns.engine.checkpoints import find_checkpoint
from nerfw_ns.engine.pipeline import NerfwPipelineConfig
from nerfw_ns.engine.schedule import FusedAdamConfig
from nerfw_ns.errors import InputError
from nerfw_ns.files import staged_file
from nerfw_ns.host.command_line import HOST_RANGES
from nerfw_ns.host.trainer_config import HostedTrainerConfig
from nerfw_ns.scene import SCENE_FILE
from nerfw_ns.settings import Range, check_settings, settings_of
from nerfw_ns.storage import FORMAT_VERSION


@dataclass
class RunSettings(HostedTrainerConfig):
    pipeline: NerfwPipelineConfig = field(default_factory=NerfwPipelineConfig)
    max_num_iterations: Annotated[int, Range(1)] = 1_000_000
    """Train for this many steps."""
    max_minutes: Annotated[float | None, Range(1e-6)] = None
    """Train for this many minutes of wall clock, in place of max-num-iterations. Every schedule stretches to fit."""
    steps_per_save: Annotated[int, Range(0)] = 1000
    """Steps between checkpoints. With 0, there is only the last."""
    steps_per_eval_image: Annotated[int, Range(0)] = 500
    """Steps between the pictures in the log. With 0, there are only the last."""
    minutes_per_save: Annotated[float | None, Range(1e-6)] = None
    """Also save this often by the clock."""
    minutes_per_eval_image: Annotated[float | None, Range(1e-6)] = None
    """Also log pictures this often by the clock."""
    cuda_graphs: bool = True
    """On one GPU, replay the step as a CUDA graph, once that is shown to give what a plain step gives."""
    steps_per_eval_all_images: Annotated[int, Range(0)] = 25_000
    """Steps between the scores of all held-out photos in the log, or 0 for none."""
    sized_for_steps: tyro.conf.Suppress[int | None] = None
    """The budget for which a preset chose its sizes, if those of a new run are to follow its own budget."""
    posed_from: tyro.conf.Suppress[tuple[Path, Path] | None] = None
    """The loose photos or the video that the run was given, and the scene that was made of them."""
    format_version: tyro.conf.Suppress[int] = FORMAT_VERSION
    _defaults: tyro.conf.Suppress[Any] = None
    """The method's own value of each flag, by which a resumed run tells those that were given. Never stored."""
    _preset: tyro.conf.Suppress[Any] = None
    """The function that made this configuration, and whether for CUDA. Never stored."""

    def __post_init__(self) -> None:
        if self._defaults is None:
            complete = self.load_dir or self.load_checkpoint or self.load_config  # Then all values are meant.
            self._defaults = {} if complete else {flag: setting.value for flag, setting in settings_of(self).items()}
        super().__post_init__()

    def checkpoint_to_resume(self) -> Path | None:
        if self.load_dir is None:
            return self.load_checkpoint
        models = self.load_dir / self.relative_model_dir
        return find_checkpoint(models if models.is_dir() else self.load_dir, self.load_step)[1]

    def resumed_run(self) -> Path | None:
        """The folder of the run that is resumed, unless its checkpoint has been taken out of it."""
        checkpoint = self.checkpoint_to_resume()
        run = None if checkpoint is None else checkpoint.resolve().parent.parent
        return run if run is not None and (run / SCENE_FILE).is_file() else None

    def check(self) -> None:
        """Raise `InputError` for the first setting that cannot work."""
        check_settings(self, HOST_RANGES)
        self.pipeline.model.check(self.pipeline.datamanager.train_num_rays_per_batch)
        for name, group in self.optimizers.items():
            if isinstance(adam := group["optimizer"], FusedAdamConfig) and adam.soap and adam.touched_only:
                raise InputError(f"--optimizers.{name}.optimizer.soap and touched-only are both on. Switch one off.")
        if self.relative_model_dir.is_absolute() or ".." in self.relative_model_dir.parts:
            raise InputError(
                f"--relative-model-dir is {self.relative_model_dir}, but must lie inside the run's folder."
            )
        machine = self.machine
        present: dict[str, Any] = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available}
        if machine.device_type in present and not present[machine.device_type]():
            raise InputError(f"--machine.device-type is {machine.device_type}, but torch finds no such device here.")
        if machine.num_devices * machine.num_machines > 1 and machine.num_devices > torch.cuda.device_count():
            raise InputError(
                f"--machine.num-devices and num-machines ask for more than the {torch.cuda.device_count()} GPUs here."
            )

    def write(self) -> None:
        """Write config.yml into the folder that `save_config` claimed."""
        stored = object.__new__(type(self))
        vars(stored).update({name: value for name, value in vars(self).items() if name == "_target" or name[0] != "_"})
        with staged_file(self.get_base_dir() / "config.yml") as draft:
            draft.write_text(yaml.dump(stored), "utf8")
