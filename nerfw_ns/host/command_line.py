"""What the host's commands take from the command line without telling a plugin, or without checking it."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import get_args, get_type_hints

import yaml

from nerfw_ns.errors import InputError, exit_on_input_error
from nerfw_ns.settings import Range

HOST_RANGES = {
    "--machine.seed": Range(0, 2**31),
    "--machine.num-devices": Range(1, 1024),
    "--machine.num-machines": Range(1, 1024),
    "--machine.machine-rank": Range(0, 1023),
    "--logging.steps-per-log": Range(1),
    "--logging.max-buffer-size": Range(1),
    "--viewer.num-rays-per-chunk": Range(1),
    "--viewer.websocket-port": Range(0, 65535),
    "--viewer.jpeg-quality": Range(1, 100),
}
"""Of fields in classes that are wholly the host's."""


def flag_given(flag: str) -> bool:
    return any(word.replace("_", "-").split("=")[0] == flag for word in sys.argv)


def check_config_is_whole(path: Path, text: str) -> None:
    """The keys of a config.yml are sorted, so a cut anywhere loses `vis`, the last, or a part of its value."""
    from nerfstudio.configs.experiment_config import ExperimentConfig

    with suppress(yaml.YAMLError):
        document = yaml.compose(text)
        pairs = document.value if isinstance(document, yaml.MappingNode) else []
        if any(k.value == "vis" and v.value in get_args(get_type_hints(ExperimentConfig)["vis"]) for k, v in pairs):
            return
    raise InputError(f"{path} is cut short or is no run's config.yml. Copy it again from where the run was trained.")


@exit_on_input_error()
def check_opened_config() -> None:
    """The host parses a run's config.yml with no handler, before any call to us but the import of our methods."""
    words = [part for word in sys.argv for part in word.split("=", 1)]
    if words and Path(words[0]).name.startswith("ns-"):
        for flag, path in zip(words, map(Path, words[1:]), strict=False):
            if flag.replace("_", "-") == "--load-config":
                with suppress(OSError):
                    text = path.read_text("utf8", errors="replace")
                    if text.startswith("!!python/object:nerfw_ns.") or path.with_name("scene.pt").exists():
                        check_config_is_whole(path, text)
