"""Facts that nerfstudio's commands have but do not pass to a plugin, read off the calls in progress.

Nothing in the host is replaced. If a later nerfstudio renames these functions, each answer falls back to "unknown".
"""

import inspect
import sys
from pathlib import Path
from typing import Any

from nerfstudio.utils.rich_utils import CONSOLE


def opened_config() -> Path | None:
    """The config.yml that `eval_setup` is opening."""
    path = _argument("eval_setup", "config_path")
    return None if path is None else Path(path).resolve()


def dataset_render_camera_idx() -> int | None:
    """`ns-render dataset` accepts --camera-idx and then drops it."""
    command = _argument("main", "self")
    return command.camera_idx if type(command).__name__ == "DatasetRender" else None


def viewer_is_drawing_cameras() -> bool:
    return _argument("init_scene", "train_dataset") is not None


def flag_given(flag: str) -> bool:
    return any(word.replace("_", "-").split("=")[0] == flag for word in sys.argv)


def prefer_quick_unwrapping() -> None:
    """The mesh exporters' default tests every face against every texel, which takes hours without a GPU."""
    command = _argument("main", "self")
    if getattr(command, "unwrap_method", None) == "xatlas" and not flag_given("--unwrap-method"):
        command.unwrap_method = "custom"
        CONSOLE.print("No GPU: texturing with --unwrap-method custom. Asking for xatlas takes hours.", soft_wrap=True)


def _argument(function: str, name: str) -> Any:
    """From the innermost call of a host function with this name, or None."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == function and "nerfstudio" in Path(frame.f_code.co_filename).parts:
            return frame.f_locals.get(name)
        frame = frame.f_back
    return None
