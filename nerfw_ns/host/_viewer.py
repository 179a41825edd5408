"""The viewer's Render tab. It writes into the data folder, over any file, and knows nothing of looks.

Its widgets are local to one function, so they are found by their labels. Its buttons then get callbacks of ours, which
run copies of the host's with another folder in the place of the data.
"""

import json
import os
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

import viser

PathHandler = Callable[[viser.ClientHandle, str, dict[str, Any] | None], None]
"""Takes the browser tab, the path's name, and its JSON, or None if there are too few keyframes."""


class RenderTab:
    def __init__(self, server: viser.ViserServer, run: Path, on_path: PathHandler) -> None:
        latest_first = reversed(server.gui._gui_input_handle_from_id.values())  # The Export tab repeats some labels.
        widgets: dict[str, Any] = {widget._impl.label: widget for widget in latest_first}
        self.folder = (run if os.access(run, os.W_OK) else Path.cwd()) / "camera_paths"
        self._fov, self._name, self._on_path = widgets["Default FOV"], widgets["Render name"], on_path
        loading, generating = (widgets[label]._impl.update_cb for label in ("Load Path", "Generate Command"))
        loading[0] = _with(loading[0], datapath=self.folder.parent)
        self._write, generating[0] = generating[0], self._generate

    def set_fov(self, degrees: float) -> None:
        """Of the video, which would otherwise be 75° whatever is on the screen. Every browser tab follows it."""
        self._fov.value = degrees

    def _generate(self, event: viser.GuiEvent) -> None:
        assert event.client is not None
        button = SimpleNamespace(on_click=lambda _: None)
        nowhere = SimpleNamespace(add_modal=nullcontext, add_markdown=lambda _: None, add_button=lambda _: button)
        with tempfile.TemporaryDirectory() as scratch:
            write = _with(self._write, datapath=Path(scratch), render_name_text=SimpleNamespace(value="path"))
            write(SimpleNamespace(client=SimpleNamespace(gui=nowhere)))
            written = [json.loads(path.read_text()) for path in Path(scratch).rglob("path.json")]
        self._on_path(event.client, self._name.value.strip(), next((p for p in written if p["camera_path"]), None))


def _with(function: Any, **values: Any) -> Callable[[Any], None]:
    """A copy of a nested function, in which some variables of the enclosing one have other values."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
    closure = tuple(CellType(values[name]) if name in values else cell for name, cell in cells.items())
    return FunctionType(function.__code__, function.__globals__, closure=closure)
