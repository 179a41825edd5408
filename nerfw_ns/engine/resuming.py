"""Which settings a run takes from an earlier one: all but those that were given for it, and those of its machine."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from nerfw_ns import host
from nerfw_ns.dataparsers.outputs import records_of
from nerfw_ns.dataparsers.wild import NerfwDataParserConfig
from nerfw_ns.engine.checkpoints import read_header
from nerfw_ns.engine.extensions import check_parts
from nerfw_ns.engine.run_settings import RunSettings
from nerfw_ns.errors import InputError
from nerfw_ns.migrations.scene import load_scene
from nerfw_ns.migrations.settings import TRIANGULATED_SINCE, former_defaults, upgrade_values
from nerfw_ns.settings import settings_of
from nerfw_ns.storage import load_file

_MODEL = "--pipeline.model."
_SOURCE = ("--load-dir", "--load-checkpoint", "--load-step")
_PLACE = ("--output-dir", "--experiment-name", "--relative-model-dir", "--start-paused")
_DEVICE = (
    "--pipeline.model.backend",
    "--mixed-precision",
    "--pipeline.model.eval-num-rays-per-chunk",
    "--optimizers.networks.optimizer.soap",
)
_AUDIENCE = ("--viewer.websocket-host", "--viewer.make-share-url")
"""Who can reach the viewer is not for a stored run to say."""
_SPLIT = {"--split-file", "--train-every", "--validation-every"}


def given_flags(config: RunSettings) -> set[str]:
    """Those on the command line, and those that a program has changed from the method's defaults."""
    defaults, parser = config._defaults or {}, config.pipeline.datamanager.dataparser
    if defaults and type(parser) is not NerfwDataParserConfig:  # Naming a dataparser gives none of its flags.
        defaults = defaults | {flag: setting.value for flag, setting in settings_of(type(parser)()).items()}
    return {
        flag
        for flag, setting in settings_of(config).items()
        if host.flag_given(flag) or flag not in defaults or setting.value != defaults[flag]
    }


def inherit(config: RunSettings, earlier: RunSettings, given: set[str], resuming: bool) -> list[str]:
    """Make `config` the `earlier` one, but for the `given` flags. Returns a line for each setting that they change."""
    data, earlier_data = config.pipeline.datamanager, earlier.pipeline.datamanager
    if type(data.dataparser) not in (type(earlier_data.dataparser), NerfwDataParserConfig):
        earlier_data.dataparser = data.dataparser
    ours, theirs = settings_of(config), settings_of(earlier)
    kept = {"--timestamp", *(flag for flag in ours if flag.startswith("--machine.") and flag != "--machine.seed")}
    kept |= {*(_PLACE if resuming else ()), *_SOURCE, *_AUDIENCE}
    if config.machine.device_type != earlier.machine.device_type:
        kept |= set(_DEVICE)
    if "--max-num-iterations" in given:
        given = given | {"--max-minutes"}  # The earlier run's minutes would overrule the steps.
    changes = []
    if earlier.method_name != config.method_name:
        changes.append(f"The method stays {earlier.method_name}")
    if not resuming and (earlier.load_dir or earlier.load_checkpoint) and not given.intersection(_SOURCE):
        changes.append("That run was a resumed one, but this starts afresh unless you add --load-dir")
    for flag in sorted((given | kept) & set(ours)):
        if flag in theirs:
            if flag not in kept and flag != "--data" and theirs[flag].value != ours[flag].value:
                changes.append(f"{flag}: {theirs[flag].value} -> {ours[flag].value}")
            theirs[flag].store[theirs[flag].name] = ours[flag].value
        elif flag in given:
            raise InputError(f"{flag} does not apply to the earlier run's method or dataparser. Leave it out.")
    if "--max-side" in given and "--downscale-factor" not in given:
        vars(earlier_data.dataparser)["downscale_factor"] = None
    vars(config).update(vars(earlier))
    return changes


def fit_to_checkpoint(
    config: RunSettings, checkpoint: Path, given: set[str], inherited: bool, named: set[str]
) -> list[str]:
    """Take the settings that shape the weights from the checkpoint. Returns a line for each that this changes.

    One that was `named`, on the command line or to `nerfw_ns.train`, is refused instead.
    """
    header = read_header(load_file(checkpoint, lazily=True).get("pipeline", {}), checkpoint)
    present, version = settings_of(config.pipeline.model, _MODEL), header["format_version"]
    sizes, defaults = (
        {_MODEL + path.replace("_", "-"): value for path, value in values.items()}
        for values in (upgrade_values(header["sizes"], version), {} if inherited else former_defaults(version))
    )
    if not set(sizes) <= set(present):
        raise InputError(f"{checkpoint} is not a run of {config.method_name}. Resume it with its own method.")
    check_parts(sizes, checkpoint)
    changes = []
    for flag, value in ({flag: value for flag, value in defaults.items() if flag not in given} | sizes).items():
        if (setting := present[flag]).value != value:
            if flag in named:
                raise InputError(f"{flag} cannot change on resuming, as {checkpoint} has {value}. Leave it out.")
            changes.append(f"{flag}: {value}, as in the checkpoint")
            setting.store[setting.name] = value
    parser: Any = config.pipeline.datamanager.dataparser
    if isinstance(parser, NerfwDataParserConfig) and parser.downscale_factor is None and "--max-side" not in given:
        parser.downscale_factor = header["downscale_factor"]
    if isinstance(parser, NerfwDataParserConfig) and not inherited and version < TRIANGULATED_SINCE:
        parser.triangulate = False
    return changes


def check_split_flags(config: RunSettings, run: Path, changes: list[str]) -> None:
    """The stored split rules, so a flag that asks for another is refused."""
    if flags := _SPLIT.intersection(change.partition(":")[0] for change in changes):
        scene, parser = load_scene(run), config.pipeline.datamanager.dataparser.setup()
        for split in ("train", "test"):
            asked = {photo.name for photo in records_of(parser.get_dataparser_outputs(split)).photos}
            if asked != {scene.names[photo] for photo in scene.splits[split]}:
                raise InputError(f"{min(flags)} asks for another split, but a resumed run keeps its own. Leave it out.")
