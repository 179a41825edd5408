"""Facts that nerfstudio's commands have but do not pass to a plugin, read off the calls in progress.

Nothing in the host is replaced. If a later nerfstudio renames these functions, each answer falls back to "unknown".
"""

import inspect
import shlex
import sys
from pathlib import Path
from typing import Any

from nerfstudio.utils.rich_utils import CONSOLE

from nerfw_ns.errors import InputError
from nerfw_ns.host.command_line import flag_given

_TRIAL_RAYS = 200_000
_HOPELESS_RAYS = 1e10
"""Hours of work, even on a GPU."""


def opened_config() -> Path | None:
    """The config.yml that `eval_setup` is opening."""
    path = _argument("eval_setup", "config_path")
    return None if path is None else Path(path).resolve()


def dataset_render_camera_idx() -> int | None:
    """`ns-render dataset` accepts --camera-idx and then drops it."""
    command = _argument("main", "self")
    return command.camera_idx if type(command).__name__ == "DatasetRender" else None


def rendered_camera_path() -> Path | None:
    """The file that `ns-render camera-path` follows."""
    return getattr(_argument("main", "self"), "camera_path_filename", None)


def refuse_splat_export() -> None:
    """`ns-export gaussian-splat` asserts that the model is the host's own, with no message."""
    command = _argument("main", "self")
    if type(command).__name__ == "ExportGaussianSplat":
        line = ["nerfw", "export", "--load-config", command.load_config, "--output-path"]
        line.append(command.output_dir / command.output_filename)
        for name in ("center", "rotation", "scale"):
            if (values := getattr(command, f"obb_{name}")) is not None:
                line += [f"--obb-{name}", *values]
        raise InputError(f"This run is a field, so its splats have to be baked. Run: {shlex.join(map(str, line))}")


def viewer_is_drawing_cameras() -> bool:
    return _argument("init_scene", "train_dataset") is not None


def crop_background() -> Any:
    """The colour [3] that the viewer or a camera path wants behind its crop, or None. The host keeps it in a global."""
    return getattr(sys.modules.get("nerfstudio.model_components.renderers"), "BACKGROUND_COLOR_OVERRIDE", None)


def check_export_can_end(rays_per_batch: int) -> None:
    """The exporters draw batches of rays until enough hit a surface inside the crop, however long that takes."""
    batches = _argument("generate_point_cloud", "points") or []
    drawn, kept = len(batches) * rays_per_batch, sum(map(len, batches))
    if drawn >= _TRIAL_RAYS and (
        not kept or drawn / kept * _argument("generate_point_cloud", "num_points") > _HOPELESS_RAYS
    ):
        raise InputError(
            f"Only {kept} of {drawn:,} rays hit a surface inside the crop, so the export would never end. "
            "Move --obb-center or raise --obb-scale; both are in scene space, where the place lies around the origin."
        )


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
