"""The points at which the host's commands call a trainer's configuration, bent to what a run needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nerfstudio.engine.trainer import TrainerConfig

from nerfw_ns.errors import exit_on_input_error
from nerfw_ns.host.calls import opened_config
from nerfw_ns.host.command_line import flag_given


@dataclass
class HostedTrainerConfig(TrainerConfig):
    data: Path | None = None
    """A scene with poses, a folder of photos without any, or a video."""
    load_dir: Path | None = None
    """Resume the run in this folder."""
    load_config: Path | None = None
    """Start a new run with the settings in this config.yml, and any flags beside them."""

    def __post_init__(self) -> None:
        # If `ns-train` saw --load-config it would drop all other flags, and train in the stored run's folder.
        self._template, self.load_config = self.load_config, None

    def take_template(self) -> Path | None:
        """The path that --load-config gave, once."""
        template, self.load_config = self.load_config or vars(self).pop("_template", None), None
        return template

    def set_timestamp(self) -> None:
        before = self.timestamp
        super().set_timestamp()
        self._by_clock = self.timestamp != before

    @property
    def stamped_by_clock(self) -> bool:
        return vars(self).get("_by_clock", False)

    def print_to_terminal(self) -> None:
        """The host prints two hundred lines before any is checked or inherited. config.yml has the true ones."""
        self._by_command = True

    @property
    def started_by_command(self) -> bool:
        """Whether by `ns-train`, and not by a program."""
        return vars(self).get("_by_command", False)

    def open_at(self, run: Path) -> Path:
        """Prepare to open the finished run in this folder, set `load_step`, and return the checkpoint's folder."""
        raise NotImplementedError

    def get_base_dir(self) -> Path:
        data: Any = self.pipeline.datamanager
        if data.opened_run is None:
            return super().get_base_dir()
        # `ns-viewer` swaps in viewer settings of its own, which listen on every interface, and then asks for this.
        if not flag_given("--viewer.websocket-host"):
            self.viewer.websocket_host = "127.0.0.1"
        return data.opened_run

    @exit_on_input_error()
    def get_checkpoint_dir(self) -> Path:
        """A run is wherever its config.yml is now, not where it was trained."""
        opened = opened_config()
        return super().get_checkpoint_dir() if opened is None else self.open_at(opened.parent)
