"""The one table of moved names: every import path that a release offered, and where it leads today.

Programs and stored `config.yml` files name modules by path, so a row is never removed.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_CAPTURE = """assignment collection colmap colmap_binary colmap_tables colmap_text framing inspection layouts lenses
limits names perturbations photos picture ply reconstruction records splits text transforms"""

MODULES = {f"dataparsers.{name}": f"capture.{name}" for name in _CAPTURE.split()} | {
    "data.dataset": "host._dataset",
    "data.stems": "capture.stems",
    "fields.shading": "fields.response",
    "models.looks": "fields.looks",
    "models.losses": "fields.losses",
    "models.open_ground": "fields.ground",
}
"""Whole modules."""
NAMES: dict[str, dict[str, str]] = {
    "fields.response": {"SurfaceShader": "fields.static", "SkyShader": "fields.background"},
    "models.nerfw": {"GROUND_THICKNESS": "fields.static", "CLOUD_NOISE": "fields.transient"},
    "models.objective": {
        "SKY_TOLERANCE": "fields.background",
        "DOUBT_RANGE": "fields.transient",
        "DOUBT_RAMP": "fields.transient",
    },
}
"""Names that left a module which still exists: that module, then each name's new one."""


def moved_names(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module that has rows in `NAMES`."""

    def find(name: str) -> Any:
        if (home := NAMES[module.removeprefix("nerfw_ns.")].get(name)) is None:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module(f"nerfw_ns.{home}"), name)

    return find


class MovedModules(MetaPathFinder, Loader):
    """Makes an old path import the very module that the new one does."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, rest = fullname.partition(".")
        return ModuleSpec(fullname, self) if package == "nerfw_ns" and rest in MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(f"nerfw_ns.{MODULES[module.__name__.partition('.')[2]]}")
