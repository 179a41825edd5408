"""Saving looks and camera paths from the viewer. Each asks before it replaces anything, and ends with a command."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import viser

from nerfw_ns.errors import InputError
from nerfw_ns.files import output_file
from nerfw_ns.viewer.dialogs import ask_to_replace, tell

_NO_LAYER = (
    "The photo's layer on the screen is not part of it: a layer exists only from that photo's camera, and "
    "ns-render dataset renders it. The path follows the free view. "
)


def save_look(client: viser.ClientHandle, file: Path, name: str, write: Callable[[], None]) -> None:
    flags = ("--looks", name, "--output-path", f"{name}.mp4")
    _save(client, file, f"The look {name!r}", write, file.parents[1], flags)


def save_path(
    client: viser.ClientHandle, run: Path, folder: Path, name: str, document: dict[str, Any] | None, layered: bool
) -> None:
    """It is `layered` if a photo's layer is on the screen."""
    if document is None:
        tell(client, "Not saved", "A path needs two keyframes. Move the camera, and click Add Keyframe.")
        return
    if not name or Path(name).name != name or not name.isprintable():
        tell(client, "Not saved", "Give a Render name, with no slash in it.")
        return
    file = folder / f"{name}.json"

    def write() -> None:
        with output_file(file) as draft:
            draft.write_text(json.dumps(document), "utf8")

    flags = ("--camera-path", file, "--output-path", f"renders/{name}.mp4")
    _save(client, file, f"The path {name!r}", write, run, flags, _NO_LAYER * layered)


def _save(
    client: viser.ClientHandle, file: Path, what: str, write: Callable[[], None], run: Path, flags: tuple,
    remark: str = "",
) -> None:  # fmt: skip
    def go_ahead() -> None:
        try:
            write()
        except InputError as error:
            tell(client, "Not saved", str(error))
        else:
            command = ("nerfw", "render", "--load-config", run / "config.yml", *flags)
            tell(client, "Saved", f"{what} is saved. {remark}This makes a video of it:", *command)

    if os.path.exists(file):
        ask_to_replace(client, what, go_ahead)
    else:
        go_ahead()
