"""The appearance panel's widgets."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import chain, repeat
from typing import Any

import viser

from nerfw_ns.errors import InputError
from nerfw_ns.rendering.data_urls import data_url
from nerfw_ns.rendering.looks import DEFAULT, LookBook, LookMix
from nerfw_ns.rendering.photo_names import printable
from nerfw_ns.viewer import markdown
from nerfw_ns.viewer.dialogs import tell
from nerfw_ns.viewer.frames import Choice, Layer
from nerfw_ns.viewer.gallery import Gallery
from nerfw_ns.viewer.saving import save_look

MENU_PHOTOS = 200
"""The browser lays out every entry of a menu, so a larger collection's photos are listed only when searched for."""
DIRECTIONS = 4
"""How many of the looks' principal axes get a slider."""
FREE_VIEW = "free view"
LAYERS: dict[str, Layer] = {
    "photo: static": "static",
    "photo: transient": "transient",
    "photo: full": "full",
    "photo: β": "beta",
}


class Controls:
    """Adds the widgets to the GUI's current container. The callbacks run on viser's threads.

    `lock` guards the model, which the gallery renders.
    """

    def __init__(
        self,
        gui: viser.GuiApi,
        book: LookBook,
        on_change: Callable[[], None],
        on_save: Callable[[str], None],
        on_go: Callable[[viser.ClientHandle | None, int | None], None],
        lock: AbstractContextManager,
    ) -> None:
        self.book, self.scene = book, book.model.scene
        self.on_change, self.on_save, self.on_go = on_change, on_save, on_go
        config, photos = book.model.config, len(self.scene.train_names)
        self.labels = [printable(name) for name in self.scene.train_names]
        self.photos = {label: photo for photo, label in enumerate(self.labels)}
        self._listing = threading.RLock()
        self._lock = lock
        varied = config.use_appearance

        self.status = gui.add_markdown("", visible=False)
        self.gallery = Gallery(gui, book, lock, self._choose) if varied else None
        self.search = gui.add_text(
            "Find photo", "", visible=photos > MENU_PHOTOS, hint="Puts photos into the menus, by name"
        )
        self.first = gui.add_dropdown("Look", [DEFAULT], hint="A kind of light, a photo or a saved look")
        self.second = gui.add_dropdown("Second look", [DEFAULT], visible=varied)
        self.cards = gui.add_markdown("")
        self.blend = gui.add_slider("Blend", 0.0, 1.0, 0.01, 0.0, visible=varied, hint="Towards the second look")
        layers = [label for label, layer in LAYERS.items() if config.use_transient or layer == "static"]
        self.layer = gui.add_dropdown("Show", [FREE_VIEW, *layers], hint="A photo's layers, from its own camera")
        # Not a button group: that ignores a second click on the same button.
        to_photo, home = gui.add_button("Go to photo"), gui.add_button("Go home")
        with gui.add_folder("Adjust", expand_by_default=False, visible=varied):
            hint = "Along a main direction in which the photos' looks differ, in standard deviations"
            count = min(DIRECTIONS, photos - 1, config.appearance_size)
            self.shifts = [gui.add_slider(f"Direction {n + 1}", -3.0, 3.0, 0.05, 0.0, hint=hint) for n in range(count)]
            reset = gui.add_button("Reset")
        with gui.add_folder("Save", expand_by_default=False, visible=varied):
            self.name = gui.add_text("Look name", "")
            save = gui.add_button("Save look")

        self._list_looks()
        self._describe()
        self.search.on_update(lambda _: self._list_looks())
        self.first.on_update(self._first_changed)
        self.second.on_update(self._menu_changed)
        self.layer.on_update(self._layer_changed)
        for slider in (self.blend, *self.shifts):
            slider.on_update(lambda _: on_change())
        reset.on_click(lambda _: self._reset_shifts())
        save.on_click(lambda event: self._save(event.client))
        to_photo.on_click(lambda event: on_go(event.client, self._photo()))
        home.on_click(lambda event: on_go(event.client, None))

    def read(self) -> Choice:
        first, second = (self.photos.get(label, label) for label in (self.first.value, self.second.value))
        shifts = tuple(slider.value for slider in self.shifts)
        return Choice(first, second, self.blend.value, shifts, LAYERS.get(self.layer.value))

    def choose_photo(self, photo: int) -> None:
        self._show(self.labels[photo])

    def show_mix(self, mix: LookMix) -> None:
        first, second = printable(mix.first), printable(mix.second)
        with self._listing:
            self._list_looks(first, second)
            for slider, shift in zip(self.shifts, chain(mix.shifts, repeat(0.0)), strict=False):
                slider.value = shift
            self.blend.value, self.second.value, self.first.value = mix.blend, second, first

    def _show(self, label: str) -> None:
        """Just this look, with no blend and no adjustment."""
        with self._listing:
            self._list_looks(label)
            self._reset_shifts()
            self.blend.value, self.first.value = 0.0, label

    def _choose(self, photo: int, second: bool) -> None:
        if not second:
            self.choose_photo(photo)
            return
        with self._listing:
            self._list_looks(self.labels[photo])
            self.blend.value, self.second.value = self.blend.value or 0.5, self.labels[photo]

    def say(self, message: str) -> None:
        self.status.content, self.status.visible = markdown.note(message), bool(message)

    def _list_looks(self, *also: str) -> None:
        wanted = self.search.value.strip().casefold()
        found = [label for label in self.labels if wanted in label.casefold()]
        named = found if len(found) <= MENU_PHOTOS else found[: MENU_PHOTOS * bool(wanted)]
        words = self.gallery.words if self.gallery else {}
        listed = [DEFAULT, *self.book.saved_names(), *words, *named, *also]
        with self._listing:
            for menu in (self.first, self.second):
                menu.options = list(dict.fromkeys([*listed, menu.value]))
        if len(self.labels) > MENU_PHOTOS:
            self.say(
                f"The menus list {len(named):,} of the {len(found):,} photos with that in their name." * bool(wanted)
            )

    def refresh(self) -> None:
        """Group the looks as they are now."""
        if self.gallery is not None:
            self.gallery.show()
            self._list_looks()

    def _first_changed(self, event: viser.GuiEvent) -> None:
        """Whoever chooses a look wants to see it, and an earlier blend could hide it altogether."""
        if event.client is not None:
            self._show(self.first.value)
        if self.first.value not in self.photos and self.layer.value != FREE_VIEW:
            self.layer.value = FREE_VIEW  # Only a photo has layers.
        self._menu_changed(event)

    def _layer_changed(self, _: Any) -> None:
        if self.layer.value != FREE_VIEW and self.first.value not in self.photos:
            label = self.labels[self._photo()]
            with self._listing:
                self._list_looks(label)
                self.first.value = label
        self.on_change()

    def _photo(self) -> int:
        """The one under Look. If that is no photo, a kind of light's own, or else the most crowded."""
        photo = self.photos.get(self.first.value, self.gallery.words.get(self.first.value) if self.gallery else None)
        if photo is None:
            with self._lock:
                photo = next(iter(self.book.groups().crowds))
        return photo

    def _menu_changed(self, _: Any) -> None:
        self._describe()
        self.say("")
        if self.gallery is not None:
            self.gallery.mark(self.photos.get(self.first.value, self.first.value))
        self.on_change()

    def _describe(self) -> None:
        cards = []
        for menu in (self.first, self.second):
            if menu.visible:
                photo = self.photos.get(menu.value)
                jpeg = None if photo is None else self.scene.thumbnails[photo].numpy().tobytes()
                cards.append((None if jpeg is None else data_url(jpeg, "image/jpeg"), menu.value))
        self.cards.content, self.cards.visible = markdown.cards(cards), any(url for url, _ in cards)

    def _reset_shifts(self) -> None:
        for slider in self.shifts:
            slider.value = 0.0

    def _save(self, client: viser.ClientHandle | None) -> None:
        assert client is not None
        name = self.name.value.strip()

        def write() -> None:
            self.on_save(name)
            self._show(name)

        try:
            self.book.check_name(name)
        except InputError as error:
            tell(client, "Not saved", str(error))
        else:
            save_look(client, self.book.folder / f"{name}.pt", name, write)
