"""NeRF in the Wild for nerfstudio. `train` and `open_run` give a `Run`; docs/python.md is their manual.

They are loaded on first use, because nerfstudio imports this package while it is half imported itself.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nerfw_ns.errors import InputError

if TYPE_CHECKING:
    from nerfw_ns.api import Run, open_run, train

__version__ = "0.2.0"
__all__ = ["InputError", "Run", "__version__", "open_run", "train"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_module("nerfw_ns.host.warnings").silence_deprecations()
    return getattr(import_module("nerfw_ns.api"), name)
