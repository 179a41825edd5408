"""Questions and messages, in the middle of one browser tab."""

import shlex
from collections.abc import Callable

import viser

from nerfw_ns.viewer import markdown


def tell(client: viser.ClientHandle, title: str, message: str, *command: object) -> None:
    with client.gui.add_modal(title) as modal:
        client.gui.add_markdown(markdown.note(message))
        if command:
            client.gui.add_markdown(markdown.command(shlex.join(map(str, command))))
        client.gui.add_button("Close").on_click(lambda _: modal.close())


def ask_to_replace(client: viser.ClientHandle, what: str, replace: Callable[[], None]) -> None:
    def agree(_: object) -> None:
        modal.close()
        replace()

    with client.gui.add_modal("That name is taken") as modal:
        client.gui.add_markdown(markdown.note(f"{what} exists already. Replace it?"))
        client.gui.add_button("Replace", color="red").on_click(agree)
        client.gui.add_button("Cancel").on_click(lambda _: modal.close())


def ask_to_load(
    client: viser.ClientHandle, title: str, label: str, names: list[str], load: Callable[[str], None]
) -> None:
    def agree(_: object) -> None:
        name = menu.value
        modal.close()
        load(name)

    with client.gui.add_modal(title) as modal:
        menu = client.gui.add_dropdown(label, names)
        client.gui.add_button("Load").on_click(agree)
        client.gui.add_button("Cancel").on_click(lambda _: modal.close())
