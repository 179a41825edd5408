"""The Export tab's commands, which export what is on the screen."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import viser

from nerfw_ns.errors import InputError
from nerfw_ns.host.viewer import crop_flags, emptied_export_tab
from nerfw_ns.rendering.looks import LookBook, LookMix
from nerfw_ns.viewer import markdown
from nerfw_ns.viewer.dialogs import tell

KINDS = {"Page": ".html", "Splats (.ply)": ".ply", "Splats (.spz)": ".spz", "Mesh": ".glb"}
_MOST_LOOKS = 5


def add_export_buttons(
    gui: viser.GuiApi, panel: Any, book: LookBook, on_screen: Callable[[], LookMix], lock: Any
) -> None:
    """`panel` is the host's, which holds the crop. `lock` guards the model."""

    def show(suffix: str, event: viser.GuiEvent) -> None:
        assert event.client is not None
        try:
            with lock:
                command = export_command(book, on_screen(), suffix, crop_flags(panel))
        except InputError as error:
            tell(event.client, "Cannot export", str(error))
        else:
            tell(event.client, "Export", "This exports the look and the crop that are on the screen:", *command)

    with emptied_export_tab(gui):
        with gui.add_folder("As on the screen", order=-2):
            for label, suffix in KINDS.items():
                gui.add_button(label).on_click(partial(show, suffix))
        gui.add_markdown(markdown.note("nerfstudio's point cloud is always in the default look."), order=-1)


def export_command(book: LookBook, mix: LookMix, suffix: str, crop: list[str]) -> list[str | Path]:
    """A blend has no name, so it is saved under one. A page also gets the run's kinds of light."""
    name = mix.first
    if mix.blend or any(mix.shifts) or name.startswith("-"):  # That name would pass for a flag.
        look = book.mix(mix)
        book.save(name := f"mix-{zlib.crc32(look.cpu().numpy().tobytes()):08x}", look)
    looks = list(dict.fromkeys([name, *(book.words() if suffix == ".html" else ())]))[:_MOST_LOOKS]
    config = book.folder.parent / "config.yml"
    return [
        "nerfw",
        "export",
        "--load-config",
        config,
        "--looks",
        *looks,
        *crop,
        "--output-path",
        f"exports/scene{suffix}",
    ]
