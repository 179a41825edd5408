"""Bringing what an earlier release stored up to today's format, one version at a time.

A new setting needs only a default, if that default does what earlier releases did. Otherwise raise
`storage.FORMAT_VERSION`, and add a `_Step` that gives older runs the value under which they were trained.
"""

from dataclasses import MISSING, dataclass, fields, is_dataclass
from typing import Any

from torch import Tensor

from nerfw_ns.settings import settings_of
from nerfw_ns.storage import FORMAT_VERSION


@dataclass(frozen=True)
class _Step:
    """From one version to the next."""

    settings: dict[str, Any]
    """Of the model, by path: the values that make it behave as it did."""
    defaults: dict[str, Any]
    """Of the model: those that have changed since, for a checkpoint that comes without its config.yml."""
    renamed: dict[str, str]
    """The beginnings of weights' names, then and now."""


_STEPS = {
    1: _Step(
        settings={
            "parts.field": "nerfw_ns.fields.static:GridField",
            "parts.response": "nerfw_ns.fields.response:CameraResponse",
            "parts.background": "nerfw_ns.fields.background:SkyShader",
            "parts.ground": "nerfw_ns.fields.ground:OpenGround",
            "parts.occluders": "nerfw_ns.fields.transient:TransientField",
            "loss_coefficients.rgb_loss_coarse": 1.0,  # These were accepted, and had no effect.
            "loss_coefficients.rgb_loss_fine": 1.0,
        },
        defaults={
            "near_share": 0.5,
            "loss.depth": 0.02,
            "loss.distortion": 0.002,
            "loss.open_ground": 0.04,
            "loss.clearing": 6e-4,
        },
        renamed={f"_model.{name}": f"_model.field.{name}" for name in ("geometry.", "proposal", "surface.")},
    ),
}


def upgrade_config(config: Any, version: int) -> None:
    """A trainer's configuration, just read from a config.yml."""
    _fill_in(config)
    upgrade_model_config(config.pipeline.model, version)
    config.format_version = max(version, FORMAT_VERSION)


def upgrade_model_config(model: Any, version: int, with_defaults: bool = False) -> None:
    present = settings_of(model, "")
    for earlier in reversed(range(version, FORMAT_VERSION)):  # The earliest has the last word.
        for path, value in (_STEPS[earlier].settings | (_STEPS[earlier].defaults if with_defaults else {})).items():
            if (setting := present.get(path.replace("_", "-"))) is not None and setting.value != value:
                setting.store[setting.name] = value


def upgrade_weights(state: dict[str, Tensor], version: int) -> dict[str, Tensor]:
    for earlier in range(version, FORMAT_VERSION):
        for then, now in _STEPS[earlier].renamed.items():
            state = {now + name[len(then) :] if name.startswith(then) else name: value for name, value in state.items()}
    return state


def _fill_in(config: Any) -> None:
    """Give the settings that were added since their defaults."""
    for field in fields(config):
        if field.name not in vars(config):
            vars(config)[field.name] = field.default if field.default_factory is MISSING else field.default_factory()
        elif is_dataclass(value := getattr(config, field.name)) and not isinstance(value, type):
            _fill_in(value)
