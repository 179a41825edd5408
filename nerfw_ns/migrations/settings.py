"""Stored settings: those of a config.yml, and the sizes in a checkpoint's header."""

from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from nerfw_ns.models.objective import Objective
from nerfw_ns.settings import settings_of
from nerfw_ns.storage import FORMAT_VERSION

Values = dict[str, Any]
"""A model's settings by path, such as `parts.field` or `loss.open_ground`."""

TRIANGULATED_SINCE = 3
"""Before this version, poses without sparse points were framed without any. A lone checkpoint needs that frame."""

_FIRST_PARTS = {
    "parts.field": "nerfw_ns.fields.static:GridField",
    "parts.response": "nerfw_ns.fields.response:CameraResponse",
    "parts.background": "nerfw_ns.fields.background:SkyShader",
    "parts.ground": "nerfw_ns.fields.ground:OpenGround",
    "parts.occluders": "nerfw_ns.fields.transient:TransientField",
}
_FIRST_WEIGHTS = {"depth": 0.02, "distortion": 0.002, "open_ground": 0.04, "clearing": 6e-4}
_SECOND_WEIGHTS = {"open_ground": 0.002, "clearing": 0.002}
"""Defaults that suited the terms of the first parts, or of format 2's, and not today's."""
_RENAMED_PARTS = {
    "nerfw_ns.fields.focus:FocusedField": "nerfw_ns.fields.static:GridField",
    "nerfw_ns.fields.response:Exposure": "nerfw_ns.fields.response:CameraResponse",
    "nerfw_ns.fields.sky:OpenSky": "nerfw_ns.fields.sky:Sky",
    "nerfw_ns.fields.background:SkyShader": "nerfw_ns.fields.sky:Sky",
    "nerfw_ns.fields.ground:Paving": "nerfw_ns.fields.ground:GroundPlane",
    "nerfw_ns.fields.ground:OpenGround": "nerfw_ns.fields.ground:GroundPlane",
    "nerfw_ns.fields.recognition:RecognisedLayers": "nerfw_ns.fields.occluders:TransientField",
    "nerfw_ns.fields.transient:TransientField": "nerfw_ns.fields.occluders:PhotoLayers",
}


def upgrade_config(config: Any, version: int) -> None:
    """A trainer's configuration, just read from a config.yml."""
    _fill_in(config)
    stored = {path.replace("-", "_"): setting for path, setting in settings_of(config.pipeline.model, "").items()}
    for path, value in upgrade_values({path: setting.value for path, setting in stored.items()}, version).items():
        if path in stored and stored[path].value != value:
            stored[path].store[stored[path].name] = value
    if version < 3 and isinstance(loss := getattr(config.pipeline.model, "loss", None), Objective):
        vars(loss).pop("haze", None)
    config.format_version = max(version, FORMAT_VERSION)


def upgrade_values(values: Values, version: int) -> Values:
    """All of a model's settings, or only its sizes."""
    for step in (_from_1, _from_2)[version - 1 :]:
        values = step(values)
    return values


def former_defaults(version: int) -> Values:
    """Those that a checkpoint needs to render as it did, if it comes without its config.yml."""
    return {"near_share": 0.5} if version == 1 else {}


def _from_1(values: Values) -> Values:
    inert = {path: 1.0 for path in values if path.startswith("loss_coefficients.")}  # Others are now refused.
    return values | inert | (_FIRST_PARTS if "levels" in values else {})


def _from_2(values: Values) -> Values:
    first = {path for path, name in _FIRST_PARTS.items() if values.get(path) == name}
    values = values | {path: _RENAMED_PARTS.get(values[path], values[path]) for path in _FIRST_PARTS if path in values}
    if "levels" in values:  # Every level was read at every sample, and each interval once.
        values |= {"antialias": False, "max_split": 1}
    if "parts.ground" in first:  # It used the plane from any height.
        values["ground_max_grazing"] = 1e6
    if "parts.occluders" in first:  # Each photo's own grids need more cells, to hold what the shared atlas held.
        values["transient_resolution"] = min(max(values["transient_resolution"] * 3 // 2, 32), 4096)
        values["transient_log2_entries"] = min(max(values["transient_log2_entries"] + 2, 21), 26)
    for name, default in (*_SECOND_WEIGHTS.items(), *(_FIRST_WEIGHTS.items() if first else ())):
        if values.get(f"loss.{name}") == default:
            values[f"loss.{name}"] = getattr(Objective, name)
    return values


def _fill_in(config: Any) -> None:
    """Give the settings that were added since their defaults."""
    for field in fields(config):
        if field.name not in vars(config):
            vars(config)[field.name] = field.default if field.default_factory is MISSING else field.default_factory()
        elif is_dataclass(value := getattr(config, field.name)) and not isinstance(value, type):
            _fill_in(value)
