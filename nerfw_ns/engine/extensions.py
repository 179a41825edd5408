"""Finding the classes that a stored run names. Importing a module runs it, so a run cannot name just any."""

import re
import sys
from collections.abc import Mapping
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from inspect import isclass
from pathlib import Path
from typing import Any

from nerfw_ns.errors import InputError

_IMPORTS = re.compile(rb"^\s*(?:from|import)\s(.*)", re.MULTILINE)
_OURS = {"nerfw_ns", "nerfstudio"}


def find_named(name: str, origin: Path) -> Any:
    """What `module.Class` or `module:Class` stands for, in the file at `origin`.

    A module is imported for it only if it extends nerfw-ns or nerfstudio, and did not come in a folder with that file.
    """
    module, _, attribute = name.rpartition(":" if ":" in name else ".")
    package = module.partition(".")[0]
    try:
        if module not in sys.modules and package not in _OURS:
            if any(origin.resolve().is_relative_to(folder.resolve()) for folder in _folders(package)):
                raise InputError(
                    f"{origin} names {name}, which came in one folder with it, and so was not run. If that code is "
                    f"yours, move the run out of {package}."
                )
            if "__main__" in module.split(".") or not is_extension(module):
                raise InputError(
                    f"{origin} names {name}, which is no part for nerfw-ns, and could run code. It was not loaded. "
                    "Use the files that `ns-train nerfw` wrote."
                )
        return reduce(getattr, attribute.split("."), import_module(module))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{origin} names what is not installed here: {name} ({error}). Install it, or put its folder on PYTHONPATH."
        ) from error


def check_parts(settings: Mapping[str, Any], origin: Path) -> None:
    """Vet the classes of a model's parts, among the values by flag that the file at `origin` holds."""
    for flag, name in settings.items():
        if flag.startswith("--pipeline.model.parts.") and name != "off" and not isclass(find_named(str(name), origin)):
            raise InputError(f"{origin} gives {name} as a part, which is no class. Use the files that nerfw wrote.")


def is_extension(module: str) -> bool:
    """Whether it is ours, or the user's own script, or in a package that imports us. That is read, and not run."""
    package = module.partition(".")[0]
    if package in (*_OURS, "__main__"):
        return package != "nerfstudio"
    files = [file for folder in _folders(package) for file in folder.rglob("*.py")]
    spec = find_spec(package)
    if not files and spec is not None and spec.has_location:  # One file, whose base class may be in one beside it.
        file = Path(str(spec.origin))
        files = [file, *(file.with_name(f"{name}.py") for name in _imports(file))]
    return any(file.is_file() and _OURS & _imports(file) for file in files)


def _folders(package: str) -> list[Path]:
    if (spec := find_spec(package)) is None:
        raise ImportError(f"there is no module {package}")
    return [Path(folder) for folder in spec.submodule_search_locations or ()]


def _imports(file: Path) -> set[str]:
    """Every word of its import statements."""
    return {word.decode() for line in _IMPORTS.findall(file.read_bytes()) for word in re.findall(rb"\w+", line)}
