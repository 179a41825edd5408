"""A run's configuration, which `config.yml` stores."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import yaml
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.utils.rich_utils import CONSOLE

from nerfw_ns import host
from nerfw_ns.dataparsers.wild import NerfwDataParserConfig
from nerfw_ns.engine.checkpoints import find_checkpoint, read_header
from nerfw_ns.engine.pipeline import NerfwPipelineConfig
from nerfw_ns.engine.trainer import NerfwTrainer
from nerfw_ns.errors import InputError, exit_on_input_error
from nerfw_ns.files import staged_file
from nerfw_ns.storage import load_file


@dataclass
class NerfwTrainerConfig(TrainerConfig):
    _target: type = field(default_factory=lambda: NerfwTrainer)
    pipeline: NerfwPipelineConfig = field(default_factory=NerfwPipelineConfig)
    max_minutes: float | None = None
    """Train for this many minutes of wall clock, in place of max-num-iterations. Every schedule stretches to fit."""

    def checkpoint_to_resume(self) -> Path | None:
        if self.load_dir is None:
            return self.load_checkpoint
        models = self.load_dir / self.relative_model_dir
        return find_checkpoint(models if models.is_dir() else self.load_dir, self.load_step)[1]

    @exit_on_input_error()
    def save_config(self) -> None:
        """Settle everything that depends on the working folder or on a resumed run, then save."""
        if self.max_num_iterations < 1 or (self.max_minutes is not None and not self.max_minutes > 0):
            raise InputError("--max-minutes and --max-num-iterations must be above zero.")
        data = self.pipeline.datamanager
        data.data = Path(data.data or data.dataparser.data).absolute()
        if not data.data.exists():
            raise InputError(f"{data.data} does not exist. Give the scene's folder with --data.")
        data.data = data.data.resolve() if ".." in data.data.parts else data.data
        data.dataparser.data = data.data
        for owner in (self, data.dataparser):
            for name in ("output_dir", "load_dir", "load_checkpoint", "split_file"):
                if getattr(owner, name, None) is not None:
                    setattr(owner, name, getattr(owner, name).resolve())
        self._adopt_resumed_sizes()
        path = self.get_base_dir() / "config.yml"
        if self.machine.machine_rank == 0:
            CONSOLE.log(f"Saving config to: {path}")
            with staged_file(path) as draft:
                draft.write_text(yaml.dump(self), "utf8")

    def _adopt_resumed_sizes(self) -> None:
        """Sizes come from the run, not from the presets of the machine that resumes it."""
        checkpoint = self.checkpoint_to_resume()
        if checkpoint is None:
            return
        header = read_header(load_file(checkpoint, lazily=True).get("pipeline", {}), checkpoint)
        if set(header["sizes"]) != set(self.pipeline.model.SIZES):
            raise InputError(f"{checkpoint} is not a run of {self.method_name}. Resume it with its own method.")
        vars(self.pipeline.model).update(header["sizes"])
        parser = self.pipeline.datamanager.dataparser
        if isinstance(parser, NerfwDataParserConfig) and parser.downscale_factor is None:
            parser.downscale_factor = header["downscale_factor"]

    # The rest exists for the host's sake.

    def get_base_dir(self) -> Path:
        run = self.pipeline.datamanager.opened_run
        if run is None:
            return super().get_base_dir()
        # `ns-viewer` swaps in viewer settings of its own, which listen on every interface, and then asks for this.
        if not host.flag_given("--viewer.websocket-host"):
            self.viewer.websocket_host = "127.0.0.1"
        return run

    @exit_on_input_error()
    def get_checkpoint_dir(self) -> Path:
        """A run is wherever its config.yml is now."""
        opened = host.opened_config()
        if opened is None:
            return super().get_checkpoint_dir()
        run = self.pipeline.datamanager.opened_run = opened.parent
        # Naming the step spares the host a listing of the folder, which any stray file would break.
        self.load_step, checkpoint = find_checkpoint(run / self.relative_model_dir, None)
        read_header(load_file(checkpoint, lazily=True).get("pipeline", {}), checkpoint)
        return checkpoint.parent
