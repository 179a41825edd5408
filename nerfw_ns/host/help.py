"""The host's flags that do nothing here, and a `--help` without them.

tyro can drop a flag but not hide it. So a command that asks for help, and parses nothing, gets classes without them.
"""

import sys
from collections.abc import Callable
from dataclasses import field, fields, is_dataclass, make_dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import tyro

from nerfw_ns.settings import settings_of

Config = TypeVar("Config")

_DATA, _MODEL = "--pipeline.datamanager.", "--pipeline.model."
IDLE_FLAGS = (
    *("--prompt", "--load-scheduler", "--steps-per-eval-batch", "--use-grad-scaler", "--log-gradients"),
    "--gradient-accumulation-steps",
    *(_DATA + name for name in ("masks-on-gpu", "images-on-gpu", "patch-size", "pixel-sampler")),
    *(_DATA + name for name in ("eval-num-rays-per-batch", "eval-image-indices")),
    *(f"{_DATA}{part}-num-images-to-sample-from" for part in ("train", "eval")),
    *(f"{_DATA}{part}-num-times-to-repeat-images" for part in ("train", "eval")),
    *(_MODEL + name for name in ("enable-collider", "collider-params", "prompt")),
)
"""Each stands for the flags below it too."""
_REFUSED = (f"{_DATA}camera-res-scale-factor", f"{_MODEL}loss-coefficients")
_EVERYDAY = (
    *("--data", "--max-minutes", "--max-num-iterations", "--output-dir", "--experiment-name", "--timestamp", "--vis"),
    *("--load-dir", "--load-config", "--machine.seed", "--machine.num-devices", "--machine.device-type"),
    *("--viewer.websocket-port", "--viewer.quit-on-train-completion"),
    *(_DATA + name for name in ("train-num-rays-per-batch", "dataparser")),
    *(_MODEL + name for name in ("use-appearance", "use-transient", "backend", "levels", "log2-entries", "parts")),
)


def for_help(config: Config) -> Config:
    """The configuration itself, unless `ns-train` is asked for help. `--help all` lists all flags with an effect."""
    if not {"-h", "--help"} & set(sys.argv) or Path(sys.argv[0]).stem not in ("ns-train", "train"):
        return config
    if "all" in sys.argv:
        return _showing(config, lambda flag: not _is_among(flag, IDLE_FLAGS + _REFUSED), "--")
    return _showing(
        config, lambda flag: _is_among(flag, _EVERYDAY) or any(_is_among(f, (flag,)) for f in _EVERYDAY), "--"
    )


def idle_flags_set(config: Any, defaults: dict[str, Any]) -> list[str]:
    """Those that are on the command line, or that differ from the method's `defaults`."""
    typed = [word.replace("_", "-").partition("=")[0] for word in sys.argv]
    changed = [
        flag for flag, setting in settings_of(config).items() if defaults and setting.value != defaults.get(flag)
    ]
    return [idle for idle in IDLE_FLAGS if any(_is_among(flag, (idle,)) for flag in typed + changed)]


def _is_among(flag: str, flags: tuple[str, ...]) -> bool:
    return any(flag == other or flag.startswith(f"{other}.") for other in flags)


def _showing(config: Any, shown: Callable[[str], bool], prefix: str) -> Any:
    values, hidden = dict(vars(config)), []
    for name in (member.name for member in fields(config) if not member.name.startswith("_")):
        flag = prefix + name.replace("_", "-")
        if not shown(flag):
            hidden.append((name, Annotated[type(values[name]), tyro.conf.Suppress], field(default=None)))
        elif is_dataclass(values[name]) and name != "dataparser":
            values[name] = _showing(values[name], shown, f"{flag}.")
    kind = type(config)
    if hidden:
        kind = make_dataclass(kind.__name__, hidden, bases=(kind,), namespace={"__doc__": kind.__doc__})
    copy: Any = object.__new__(kind)
    vars(copy).update(values)
    return copy
