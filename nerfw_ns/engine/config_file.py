"""Reading a config.yml without running it. It may come from anybody.

nerfstudio stores a configuration as YAML with Python tags, which can name any function and call it. Here a tag can make
a path, a number or a configuration, and a configuration can name only the kind of class that its field is for.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import MISSING, Field, fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import yaml
from nerfstudio.cameras.camera_optimizers import CameraOptimizerConfig
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, MachineConfig, ViewerConfig
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig
from nerfstudio.data.dataparsers.minimal_dataparser import MinimalDataParserConfig
from nerfstudio.data.pixel_samplers import PixelSamplerConfig
from nerfstudio.engine.optimizers import OptimizerConfig
from nerfstudio.engine.schedulers import SchedulerConfig
from nerfstudio.engine.trainer import TrainerConfig

from nerfw_ns.engine.extensions import find_named, is_extension
from nerfw_ns.errors import InputError

Config = TypeVar("Config")
_PYTHON = "tag:yaml.org,2002:python/"
_HOSTS_CONFIGS = (
    *(LoggingConfig, LocalWriterConfig, MachineConfig, ViewerConfig),
    *(PixelSamplerConfig, OptimizerConfig, SchedulerConfig, CameraOptimizerConfig, DataParserConfig),
)
_UNPICKLES_ITS_DATA = MinimalDataParserConfig
_BUILDING_BLOCKS = ("torch.optim.", "torch.nn.modules.", "torch.nn.functional", "nerfw_ns.fields.")
"""A setting may choose any optimiser, layer or part."""
_VALUES: dict[tuple[str, str], Callable[..., Any]] = {
    ("pathlib", "PosixPath"): Path,
    ("pathlib", "WindowsPath"): Path,
    ("collections", "OrderedDict"): OrderedDict,
    ("torch", "device"): torch.device,
    ("numpy", "dtype"): lambda name, *_: str(name),
    ("numpy", "scalar"): lambda kind, data: np.frombuffer(data, kind).item(),
    ("numpy", "_reconstruct"): lambda *call: _array(*call[4:]),
}
"""By package and name, as the modules between differ from version to version."""


def parse_config(text: str, path: Path, kind: type[Config]) -> Config:
    """The configuration of this kind in the text of the file at `path`."""
    loader = _Loader(text, path)
    try:
        root = loader.get_single_node()
        name = root.tag.partition(f"{_PYTHON}object:")[2] if root else ""
        if not (name and issubclass(find_named(name, path), kind)):
            raise InputError(f"{path} is not a nerfw run's config.yml. Give the one that `ns-train nerfw` wrote.")
        return loader.construct_document(root)
    except yaml.constructor.ConstructorError as error:
        raise loader.refusal(f"something else in line {error.problem_mark and error.problem_mark.line + 1}") from error
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy it again from where the run was trained.") from error


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str, path: Path) -> None:
        super().__init__(text)
        self.path, self.deep_construct = path, True

    def refusal(self, what: str) -> InputError:
        return InputError(
            f"{self.path} should hold only settings, but has {what}, which could run code. It was not loaded. "
            "Use the config.yml that `ns-train nerfw` wrote."
        )

    def fixed(self, node: Any) -> tuple:
        return tuple(self.construct_sequence(node))

    def named(self, name: str, node: yaml.Node) -> Any:
        """It is only looked up. The configuration that holds it decides whether it may stay."""
        if not callable(found := find_named(name, self.path)):
            raise self.refusal(name)
        return found

    def configuration(self, name: str, node: yaml.MappingNode) -> Any:
        kind = find_named(name, self.path)
        if not (isinstance(kind, type) and is_dataclass(kind)) or issubclass(kind, _UNPICKLES_ITS_DATA):
            raise self.refusal(name)
        if not (issubclass(kind, _HOSTS_CONFIGS) or is_extension(kind.__module__)):
            raise self.refusal(name)
        stored = {str(key): value for key, value in self.construct_mapping(node).items()}
        declared = {field.name: field for field in fields(kind)}
        # Further attributes could stand in for methods, or for what a trainer's configuration notes about its work.
        derives = _is_users(kind) and not issubclass(kind, TrainerConfig)
        state = {key: value for key, value in stored.items() if key in declared or (derives and not hasattr(kind, key))}
        for key, value in state.items():
            for found in _callables(value):
                if not _suits(found, declared.get(key), kind):
                    raise self.refusal(f"{getattr(found, '__name__', found)} as its {key}")
        config: Any = object.__new__(kind)
        getattr(config, "__setstate__", vars(config).update)(state)
        return config

    def value(self, name: str, node: Any) -> Any:
        """What YAML stores as a call. A sweep from Python leaves numpy's numbers among the settings."""
        listed = node.id == "sequence"
        call: Any = {"args": list(map(self.construct_object, node.value))} if listed else self.construct_mapping(node)
        if (make := _VALUES.get((name.partition(".")[0], name.rpartition(".")[2]))) is not None:
            return make(*call["args"], *call.get("state", ()))
        if isinstance(kind := find_named(name, self.path), type) and issubclass(kind, Enum):
            return kind(call["args"][0])
        raise self.refusal(f"a call of {name}")


_Loader.add_constructor(f"{_PYTHON}tuple", _Loader.fixed)
_Loader.add_multi_constructor(f"{_PYTHON}name:", _Loader.named)
_Loader.add_multi_constructor(f"{_PYTHON}object:", _Loader.configuration)
_Loader.add_multi_constructor(f"{_PYTHON}object/apply:", _Loader.value)


def _array(shape: tuple[int, ...], kind: str, transposed: bool, data: bytes) -> np.ndarray:
    return np.frombuffer(data, kind).reshape(shape, order="F" if transposed else "C").copy()


def _callables(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple | set):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _callables(member)
    elif callable(value):
        yield value


def _suits(value: Any, field: Field[Any] | None, owner: type) -> bool:
    """Whether a configuration may hold this class or function."""
    usual = None if field is None else field.default if field.default_factory is MISSING else field.default_factory()
    usual = getattr(usual, "__func__", usual)
    if value is usual or (isinstance(value, type) and isinstance(usual, type) and issubclass(value, usual)):
        return True
    return str(value.__module__).startswith(_BUILDING_BLOCKS) or (_is_users(owner) and _is_users(value))


def _is_users(value: Any) -> bool:
    return not value.__module__.startswith("nerfw_ns.") and is_extension(value.__module__)
