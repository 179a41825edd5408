"""The ranges of settings. Each is stated in its field's annotation, and `check_settings` checks them all."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from numbers import Integral, Real
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

from nerfw_ns.errors import InputError


@dataclass(frozen=True)
class Range:
    """Finite numbers from `low` to `high`. If both are written as whole numbers, so must the value be."""

    low: float
    high: float = math.inf

    def check(self, flag: str, value: Any) -> None:
        whole = isinstance(self.low, int) and (isinstance(self.high, int) or self.high == math.inf)
        is_number: bool = isinstance(value, Integral if whole else Real)
        if not (is_number and self.low <= value <= self.high and value < math.inf):
            low, high = (f"{end:,}" if whole else f"{end:g}" for end in (self.low, self.high))
            span = f"of at least {low}" if self.high == math.inf else f"from {low} to {high}"
            raise InputError(f"{flag} is {value}, but must be a {'whole ' * whole}number {span}.")


@dataclass(frozen=True)
class OneOf:
    choices: tuple[Any, ...]

    def check(self, flag: str, value: Any) -> None:
        if value not in self.choices:
            raise InputError(f"{flag} is {value}, but must be one of {', '.join(map(str, self.choices))}.")


SIZE = "size"
"""Marks a setting that shapes the weights. A resumed run takes it from its checkpoint."""
Weight = Annotated[float, Range(0.0, 1e3)]
"""Of a term of the loss. 0 switches it off."""
Share = Annotated[float, Range(0.0, 1.0)]
Positive = Annotated[float, Range(1e-3, 1.0)]
"""A share that something is divided by."""


class Setting(NamedTuple):
    store: dict[str, Any]
    """The attributes of the configuration that holds it."""
    name: str
    annotation: Any

    @property
    def value(self) -> Any:
        return self.store[self.name]

    @property
    def is_size(self) -> bool:
        return SIZE in getattr(self.annotation, "__metadata__", ())


def settings_of(config: Any, prefix: str = "--") -> dict[str, Setting]:
    """Every setting in a tree of configurations, by its flag. A dataparser's flags follow its name, with no prefix."""
    return dict(_walk(config, prefix))


def check_settings(config: Any, inherited: Mapping[str, Range]) -> None:
    """`inherited` has the ranges, by flag, of fields that are declared in nerfstudio."""
    for flag, setting in settings_of(config).items():
        annotation = setting.annotation
        plain = annotation.__origin__ if get_origin(annotation) is Annotated else annotation
        if setting.value is None and type(None) in get_args(plain):
            continue
        choices = OneOf(get_args(annotation)) if get_origin(annotation) is Literal else None
        for rule in (inherited.get(flag), choices, *getattr(annotation, "__metadata__", ())):
            if isinstance(rule, Range | OneOf):
                for value in setting.value if isinstance(setting.value, tuple) else [setting.value]:
                    rule.check(flag, value)


def _walk(config: Any, prefix: str) -> Iterator[tuple[str, Setting]]:
    store = config if isinstance(config, dict) else vars(config)
    for name, annotation in (dict.fromkeys(store) if store is config else _annotations(config.__class__)).items():
        flag, value = prefix + name.replace("_", "-"), store.get(name)
        if isinstance(value, dict) or (is_dataclass(value) and not isinstance(value, type)):
            yield from _walk(value, "--" if name == "dataparser" else f"{flag}.")
        elif name in store:
            yield flag, Setting(store, name, annotation)


@cache
def _annotations(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in fields(kind) if not field.name.startswith("_")}
