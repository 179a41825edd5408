"""Every workaround for nerfstudio, the host. None of its code is patched; `tests/test_host.py` fails if it changes."""

from nerfw_ns.host.calls import (
    check_export_can_end,
    crop_background,
    dataset_render_camera_idx,
    opened_config,
    prefer_quick_unwrapping,
    refuse_splat_export,
    rendered_camera_path,
    viewer_is_drawing_cameras,
)
from nerfw_ns.host.command_line import flag_given

__all__ = [
    "check_export_can_end",
    "crop_background",
    "dataset_render_camera_idx",
    "flag_given",
    "opened_config",
    "prefer_quick_unwrapping",
    "refuse_splat_export",
    "rendered_camera_path",
    "viewer_is_drawing_cameras",
]
