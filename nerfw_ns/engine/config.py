"""A run's configuration, which `config.yml` stores: settling it when a run starts, and reading it back."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from nerfstudio.utils.rich_utils import CONSOLE

from nerfw_ns.dataparsers.wild import NerfwDataParserConfig
from nerfw_ns.engine import resuming
from nerfw_ns.engine.checkpoints import find_checkpoint, read_header
from nerfw_ns.engine.config_file import parse_config
from nerfw_ns.engine.extensions import check_parts
from nerfw_ns.engine.run_settings import RunSettings
from nerfw_ns.engine.trainer import NerfwTrainer
from nerfw_ns.errors import InputError, exit_on_input_error
from nerfw_ns.files import claim, give_up
from nerfw_ns.host.command_line import check_config_is_whole, flag_given
from nerfw_ns.migrations.settings import upgrade_config
from nerfw_ns.preparation.on_demand import POSED_FOLDER, needs_preparing, prepared
from nerfw_ns.scene import SCENE_FILE
from nerfw_ns.settings import Range, settings_of
from nerfw_ns.storage import check_version, load_file

_CPU_STEPS_A_MINUTE = 450
"""Roughly, on two cores."""
_RUN_FILES = (SCENE_FILE, "split.tsv", "dataparser_transforms.json", "scores.json", "scores.csv", "looks")


@dataclass
class NerfwTrainerConfig(RunSettings):
    _target: type = field(default_factory=lambda: NerfwTrainer)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Whoever reads a config.yml, the host included, comes through here."""
        vars(self).update(state)
        upgrade_config(self, state.get("format_version", 1))

    @exit_on_input_error()
    def save_config(self) -> None:
        """Settle everything that depends on the working folder or on an earlier run, claim a folder, and save."""
        changes = self._settle()
        if changes:
            CONSOLE.print("Changed from the earlier run:", *changes, sep="\n  ", markup=False, soft_wrap=True)
        if self.machine.machine_rank == 0 and not self._resumes_in_place():
            self._claim_folder()
            try:
                self.write()
            except InputError:
                give_up(self._claimed)
                raise
            CONSOLE.log(f"Saving config to: {self.get_base_dir() / 'config.yml'}")
            try:
                read_config(self.get_base_dir() / "config.yml")
            except InputError as error:  # A class of the user's own may hold anything.
                CONSOLE.print(f"Warning: nerfw will not open this run. {error}", markup=False, soft_wrap=True)

    def _settle(self) -> list[str]:
        data, given = self.pipeline.datamanager, resuming.given_flags(self)
        self._suit_device(given)
        named = {flag for flag in given if flag_given(flag) or (self._defaults and flag not in self._defaults)}
        if data.data is None and data.dataparser.data != type(data.dataparser)().data:
            data.data = data.dataparser.data
            given.add("--pipeline.datamanager.data")
        changes: list[str] = []
        inherited = True
        template = self.take_template()
        if template is not None:
            changes = resuming.inherit(self, read_config(template), given, resuming=False)
        elif (run := self.resumed_run()) is not None and (run / "config.yml").exists():
            earlier = read_config(run / "config.yml")
            if type(earlier.pipeline.model) is not type(self.pipeline.model):
                raise InputError(f"{run} is not a run of {self.method_name}. Resume it with {earlier.method_name}.")
            changes = resuming.inherit(self, earlier, given, resuming=True)
        elif (lone := self.checkpoint_to_resume()) is not None:
            inherited = False
            changes = [f"{lone} has no config.yml with it, so all settings but its sizes are this command's"]
        if (checkpoint := self.checkpoint_to_resume()) is not None:
            changes += resuming.fit_to_checkpoint(self, checkpoint, given, inherited, named)
        self.check()
        self.pipeline.keeps_to_cpu = self.machine.device_type == "cpu" and torch.cuda.is_available()
        if self.sized_for_steps is not None and checkpoint is None:
            self._grow_with_budget(given, self.sized_for_steps)
        self._resolve_paths()
        if (run := self.resumed_run()) is not None:
            resuming.check_split_flags(self, run, changes)
        return changes

    def _suit_device(self, given: set[str]) -> None:
        """A method's defaults are for the device that was found. If a flag chose the other kind, take that one's."""
        cuda = self.machine.device_type == "cuda"
        if self._preset is None or self._preset[1] == cuda:
            return
        suited = self._preset[0](cuda)
        ours, theirs = settings_of(self), settings_of(suited)
        for flag in (set(ours) & set(theirs) & set(self._defaults)) - given:
            if self._defaults[flag] != theirs[flag].value:
                ours[flag].store[ours[flag].name] = theirs[flag].value
        self._preset = suited._preset
        self._defaults = {flag: suited._defaults.get(flag, value) for flag, value in self._defaults.items()}

    def _grow_with_budget(self, given: set[str], nominal: int) -> None:
        """Four times the budget can fill twice the table. A run by the clock also has its batch follow that."""
        by_clock, settings, self.sized_for_steps = self.max_minutes is not None, settings_of(self), None
        steps = self.max_num_iterations if self.max_minutes is None else self.max_minutes * _CPU_STEPS_A_MINUTE
        doublings = min(max(round(math.log(steps / nominal, 4)), -2), 2)
        of_batch = max(doublings, -1) if by_clock else 0
        of_table = 0 if "--pipeline.model.log2-entries" in given else doublings
        for flag, grown in (
            ("--pipeline.datamanager.train-num-rays-per-batch", lambda rays: round(rays * 2**of_batch)),
            ("--pipeline.model.log2-entries", lambda size: size + of_table),
            ("--optimizers.grids.optimizer.weight-decay", lambda decay: decay / 2**of_table),
        ):
            if flag not in given:
                settings[flag].store[settings[flag].name] = grown(settings[flag].value)

    def _resolve_paths(self) -> None:
        data = self.pipeline.datamanager
        named = data.data is not None
        data.data = Path(data.data or data.dataparser.data).absolute()
        if (run := self.resumed_run()) is not None:
            self._find_posed_scene(run)
        if not os.path.exists(data.data):
            raise InputError(f"{data.data} does not exist. Give photos, a video or a scene's folder with --data.")
        data.data = data.data.resolve() if ".." in data.data.parts else data.data
        if named and isinstance(data.dataparser, NerfwDataParserConfig) and needs_preparing(data.data):
            data.data = self._pose(data.data)
        if self.posed_from is not None and data.data == self.posed_from[1]:
            self.experiment_name = self.experiment_name or self.posed_from[0].stem
        data.dataparser.data, data.opened_run, data.opened_checkpoint = data.data, None, None
        for owner in (self, data.dataparser):
            for name in ("output_dir", "load_dir", "load_checkpoint", "split_file"):
                if getattr(owner, name, None) is not None:
                    setattr(owner, name, Path(os.path.realpath(getattr(owner, name))))

    def _pose(self, source: Path) -> Path:
        if self.machine.num_machines > 1:
            raise InputError(f"{source} has no poses. Run `nerfw prepare` once, and give every machine that scene.")
        self.posed_from = (source.resolve(), prepared(source, Path(os.path.realpath(self.output_dir))))
        return self.posed_from[1]

    def _find_posed_scene(self, run: Path) -> None:
        """A run keeps the poses that were found for it, whatever became of the source, and if its folder has moved."""
        data = self.pipeline.datamanager
        if self.posed_from is not None and data.data is not None and data.data.resolve() in self.posed_from:
            source, scene = self.posed_from
            places = (scene, *(folder / POSED_FOLDER / scene.name for folder in run.resolve().parents))
            data.data = next((place for place in places if place.is_dir()), data.data)
            self.posed_from = (source, data.data) if data.data in places else self.posed_from

    def _resumes_in_place(self) -> bool:
        """Only from the latest checkpoint: the ones after it would be another run's."""
        checkpoint, folder = self.checkpoint_to_resume(), Path(os.path.realpath(self.get_checkpoint_dir()))
        return checkpoint is not None and checkpoint.parent == folder and checkpoint == find_checkpoint(folder, None)[1]

    def _claim_folder(self) -> None:
        """Runs that start in the same second get numbered folders. A name that the user chose is never changed."""
        stamp, attempt = self.timestamp, 1
        while True:
            run = self.get_base_dir()
            used = any(os.path.lexists(run / name) for name in (*_RUN_FILES, self.relative_model_dir))
            if not used and run / "config.yml" in vars(self).get("_claimed", ()):
                return
            if not used and (made := claim(run / "config.yml")) is not None:
                self._claimed = made
                return
            if not self.stamped_by_clock:
                raise InputError(
                    f"{run} already holds a run, and nothing is overwritten. Give another --timestamp, or add "
                    f"`--load-dir {run}` to go on with that run."
                )
            attempt += 1
            self.timestamp = f"{stamp}-{attempt}"

    def open_at(self, run: Path) -> Path:
        self.pipeline.datamanager.opened_run = run
        self._find_posed_scene(run)
        # Naming the step spares the host a listing of the folder, which any stray file would break.
        self.load_step, checkpoint = find_checkpoint(run / self.relative_model_dir, None)
        self.pipeline.datamanager.opened_checkpoint = checkpoint
        read_header(load_file(checkpoint, lazily=True).get("pipeline", {}), checkpoint)
        Range(1).check("--eval-num-rays-per-chunk", self.pipeline.model.eval_num_rays_per_chunk)
        return checkpoint.parent


def read_config(path: Path) -> NerfwTrainerConfig:
    """A run's config.yml, whoever wrote it. No code that it names is run, but for extensions that the user has."""
    try:
        text = path.read_text("utf8", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the config.yml of a run.") from error
    check_config_is_whole(path, text)
    config = parse_config(text, path, NerfwTrainerConfig)
    check_version(config.format_version, path)
    check_parts({flag: setting.value for flag, setting in settings_of(config).items()}, path)
    return config
