"""The viewer's Render and Export tabs.

The Render tab writes into the data folder, over any file, and loads only a path's keyframes. Its widgets are local to
one function, so they are found by their labels. Its buttons then get callbacks of ours, which run copies of the host's
with another folder in the place of the data.
"""

import json
import math
import os
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import viser

PathHandler = Callable[[viser.ClientHandle, str, dict[str, Any] | None], None]
"""Takes the browser tab, the path's name, and its JSON, or None if there are too few keyframes."""
_SETTINGS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "default_fov": ("Default FOV", float),
    "fps": ("FPS", float),
    "is_cycle": ("Loop", bool),
    "smoothness_value": ("Spline tension", float),
}
"""The keys of a path's JSON that the host writes and does not read, each with its widget's label and type."""


def inputs_of(gui: Any) -> dict[str, Any]:
    """A GUI's input widgets by their ids, which viser 1.0 calls uuids."""
    return next(found for name, found in vars(gui).items() if name.startswith("_gui_input_handle_from_"))


def id_of(gui: Any, widget: Any) -> str:
    return next(key for key, other in inputs_of(gui).items() if other is widget)


def _by_label(gui: Any) -> dict[str, Any]:
    latest_first = reversed(inputs_of(gui).values())  # The Export tab repeats some labels.
    return {getattr(it._impl, "props", it._impl).label: it for it in latest_first}


def emptied_export_tab(gui: Any) -> Any:
    """Of the host's exports, only the point cloud stays. Its splats are refused, and its mesh knows no look."""
    containers = next(found for name, found in vars(gui).items() if name.startswith("_container_handle_from_"))
    tab = containers[_by_label(gui)["Use Crop"]._impl.parent_container_id]
    crop, splats, _, mesh = tab._children.values()
    for widget in (crop, splats, mesh):
        widget.remove()
    return tab


def crop_flags(panel: Any) -> list[str]:
    """For the crop of the host's control panel, if that is on."""
    widgets = {"center": panel._crop_center, "rotation": panel._crop_rot, "scale": panel._crop_scale}
    flags = ([f"--obb-{name}", *(f"{x:.4f}" for x in widget.value)] for name, widget in widgets.items())
    return [word for words in flags for word in words] if panel.crop_viewport else []


class RenderTab:
    def __init__(
        self, server: viser.ViserServer, run: Path, on_path: PathHandler, on_load: Callable[[viser.ClientHandle], None]
    ) -> None:
        self._widgets = _by_label(server.gui)
        self.folder = (run if os.access(run, os.W_OK) else Path.cwd()) / "camera_paths"
        self._name, self._on_path = self._widgets["Render name"], on_path
        loading, generating = (self._widgets[label]._impl.update_cb for label in ("Load Path", "Generate Command"))
        self._read, loading[0] = loading[0], lambda event: on_load(event.client)
        self._write, generating[0] = generating[0], self._generate

    def set_fov(self, degrees: float) -> None:
        """Of the video, which would otherwise be 75° whatever is on the screen. Every browser tab follows it."""
        self._widgets["Default FOV"].value = degrees

    def load(self, name: str, document: dict[str, Any], lens: str, size: tuple[int, int]) -> None:
        """Put a path into the tab. A fault in its keyframes or settings is raised before anything has changed."""
        values = {label: kind(document[key]) for key, (label, kind) in _SETTINGS.items() if key in document}
        values |= {"Camera type": lens.capitalize(), "Resolution": size}
        for frame in document["keyframes"]:
            if not math.isfinite(np.reshape(frame["matrix"], 16).sum() + frame["fov"] + frame["aspect"]):
                raise ValueError("the numbers of its keyframes must be finite")
        for label, value in values.items():
            _set_and_wait(self._widgets[label], value)
        page = _Page()
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "camera_paths").mkdir()
            Path(scratch, "camera_paths", "path.json").write_text(json.dumps(document))
            _with(self._read, datapath=Path(scratch))(page.event)
            page.clicks["Load"](None)
        self._name.value = name

    def _generate(self, event: viser.GuiEvent) -> None:
        assert event.client is not None
        with tempfile.TemporaryDirectory() as scratch:
            _with(self._write, datapath=Path(scratch), render_name_text=SimpleNamespace(value="path"))(_Page().event)
            written = [json.loads(path.read_text()) for path in Path(scratch).rglob("path.json")]
        self._on_path(event.client, self._name.value.strip(), next((p for p in written if p["camera_path"]), None))


class _Page:
    """Stands in for a browser tab, and takes the host's dialogs."""

    def __init__(self) -> None:
        self.clicks: dict[str, Callable[[Any], None]] = {}
        self.event = SimpleNamespace(client=SimpleNamespace(gui=self))

    def add_modal(self, title: str) -> Any:
        return nullcontext(SimpleNamespace(close=lambda: None))

    def add_markdown(self, content: str) -> None:
        pass

    def add_dropdown(self, initial_value: str, **_: Any) -> Any:
        return SimpleNamespace(value=initial_value)

    def add_button(self, label: str) -> Any:
        return SimpleNamespace(on_click=lambda callback: self.clicks.update({label: callback}))


def show_crop(panel: Any, crop: dict[str, Any] | None) -> None:
    """Set the host's control panel to the crop in a path's JSON."""
    if crop is not None:
        panel._crop_center.value, panel._crop_scale.value, panel._crop_rot.value = (
            tuple(map(float, crop.get(key, (0, 0, 0)))) for key in ("crop_center", "crop_scale", "crop_rot")
        )
        if colour := crop.get("crop_bg_color"):
            panel.background_color = tuple(int(float(colour[channel])) for channel in "rgb")
    panel.crop_viewport = crop is not None


def _set_and_wait(widget: Any, value: Any) -> None:
    """viser 0.2 would run the callbacks in other threads, where a redraw puts old keyframes among the new."""
    callbacks, widget._impl.update_cb = widget._impl.update_cb, []
    try:
        widget.value = value
    finally:
        widget._impl.update_cb = callbacks
    for callback in callbacks:
        callback(viser.GuiEvent(None, None, widget))


def _with(function: Any, **values: Any) -> Callable[[Any], None]:
    """A copy of a nested function, in which some variables of the enclosing one have other values."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
    closure = tuple(CellType(values[name]) if name in values else cell for name, cell in cells.items())
    return FunctionType(function.__code__, function.__globals__, closure=closure)
