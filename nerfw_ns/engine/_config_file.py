"""Reading a config.yml without running it. It may come from anybody.

nerfstudio stores a configuration as YAML with Python tags, which can name any function and call it. Here a tag can make
a path, a number or a configuration, and a configuration can name only the kind of class that its field is for.
"""

from collections.abc import Iterator
from dataclasses import MISSING, Field, fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import yaml
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, MachineConfig, ViewerConfig
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig
from nerfstudio.data.dataparsers.minimal_dataparser import MinimalDataParserConfig
from nerfstudio.data.pixel_samplers import PixelSamplerConfig
from nerfstudio.engine.optimizers import OptimizerConfig

from nerfw_ns.engine._extensions import find_named, is_extension
from nerfw_ns.errors import InputError

Config = TypeVar("Config")
_PYTHON = "tag:yaml.org,2002:python/"
_HOSTS_CONFIGS = (
    *(LoggingConfig, LocalWriterConfig, MachineConfig, ViewerConfig),
    *(PixelSamplerConfig, OptimizerConfig, DataParserConfig),
)
_UNPICKLES_ITS_DATA = MinimalDataParserConfig
_TORCHS_CLASSES = ("torch.optim.", "torch.nn.modules.")
"""A setting may choose any optimiser or layer."""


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
        stored = self.construct_mapping(node)
        # Other attributes could stand in for methods, or for what a configuration notes about its own work.
        state = {field.name: stored[field.name] for field in fields(kind) if field.name in stored}
        for field in fields(kind):
            for value in _callables(state.get(field.name)):
                if not _suits(field, value):
                    raise self.refusal(f"{getattr(value, '__name__', value)} as its {field.name}")
        config: Any = object.__new__(kind)
        getattr(config, "__setstate__", vars(config).update)(state)
        return config

    def value(self, name: str, node: Any) -> Any:
        """What YAML stores as a call. A sweep from Python leaves numpy's numbers among the settings."""
        listed = isinstance(node, yaml.SequenceNode)
        arguments = self.construct_sequence(node) if listed else self.construct_mapping(node)["args"]
        package, last = name.partition(".")[0], name.rpartition(".")[2]
        if package == "pathlib" and last.endswith("Path"):
            return Path(*arguments)
        if (package, last) == ("numpy", "dtype"):
            return str(arguments[0])
        if (package, last) == ("numpy", "scalar"):
            return np.frombuffer(arguments[1], arguments[0]).item()
        if isinstance(kind := find_named(name, self.path), type) and issubclass(kind, Enum):
            return kind(arguments[0])
        raise self.refusal(f"a call of {name}")


_Loader.add_constructor(f"{_PYTHON}tuple", lambda loader, node: tuple(loader.construct_sequence(node)))
_Loader.add_multi_constructor(f"{_PYTHON}name:", _Loader.named)
_Loader.add_multi_constructor(f"{_PYTHON}object:", _Loader.configuration)
_Loader.add_multi_constructor(f"{_PYTHON}object/apply:", _Loader.value)


def _callables(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple | set):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _callables(member)
    elif callable(value):
        yield value


def _suits(field: Field[Any], value: Any) -> bool:
    usual = field.default if field.default_factory is MISSING else field.default_factory()
    usual = getattr(usual, "__func__", usual)
    if not isinstance(value, type):
        return value is usual
    return (isinstance(usual, type) and issubclass(value, usual)) or value.__module__.startswith(_TORCHS_CLASSES)
