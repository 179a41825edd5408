"""Thumbnails of looks to click, by kind of light."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import viser

from nerfw_ns.host.viewer import id_of
from nerfw_ns.rendering.data_urls import jpeg_url
from nerfw_ns.rendering.looks import LookBook
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.rendering.photo_names import printable
from nerfw_ns.rendering.views import ViewRenderer
from nerfw_ns.viewer import markdown

EVERY_KIND = "every kind"
PAGE = 8
SIZE = (96, 72)


class Gallery:
    """Adds its widgets to the GUI's current container. `on_choice` takes a photo, and whether it is the second look."""

    def __init__(
        self, gui: viser.GuiApi, book: LookBook, lock: AbstractContextManager, on_choice: Callable[[int, bool], None]
    ) -> None:
        self.book, self.lock, self.on_choice, self.start = book, lock, on_choice, 0
        self.camera, self.renderer = Orbit(book.model.scene).cameras(1, *SIZE), ViewRenderer(book.model, max_views=1)
        self.kind = gui.add_dropdown("Kind of light", [EVERY_KIND])
        self.tiles = gui.add_markdown("")
        self.more = gui.add_button("More looks")
        self.clicks = gui.add_text("Clicked", "")
        self._clicks_id = id_of(gui, self.clicks)
        self.kind.on_update(lambda _: self.show(0))
        self.more.on_click(lambda _: self.show(self.start + PAGE))
        self.clicks.on_update(self._clicked)

    def show(self, start: int = 0) -> None:
        """A page of looks, as the model has them now. After the last page comes the first."""
        model = self.book.model
        with self.lock:
            groups = self.book.groups()
            words = {photo: word for word, photos in groups.by_word.items() for photo in photos}
            photos = groups.by_word.get(self.kind.value) or list(dict.fromkeys([*groups.varied(2 * PAGE), *words]))
            self.start, tiles = start if start < len(photos) else 0, []
            for photo in photos[self.start : self.start + PAGE]:
                picture = self.renderer.picture(self.camera, model.looks.of(photo))
                tiles.append((photo, jpeg_url(picture, max(SIZE)), words[photo], printable(model.scene.names[photo])))
        self.kind.options = list(dict.fromkeys([EVERY_KIND, *groups.by_word, self.kind.value]))
        self.more.visible = len(photos) > PAGE
        place = f"{self.start + 1} to {self.start + len(tiles)} of {len(photos)}. Shift-click sets the second look."
        self.tiles.content = markdown.tiles(tiles, self._clicks_id, place)

    def _clicked(self, _: Any) -> None:
        photo, *rest = self.clicks.value.split() or [""]
        if photo.isdecimal() and int(photo) < len(self.book.model.scene.train_names):
            self.on_choice(int(photo), "true" in rest)
