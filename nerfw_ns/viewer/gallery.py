"""Thumbnails to click: looks by kind of light, or the most crowded photos."""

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

EVERY_KIND, CROWDED = "every kind", "most crowded photos"
PAGE = 8
SIZE = (96, 72)


class Gallery:
    """Adds its widgets to the GUI's current container. `on_choice` takes a photo, and whether it is the second look."""

    def __init__(
        self, gui: viser.GuiApi, book: LookBook, lock: AbstractContextManager, on_choice: Callable[[int, bool], None]
    ) -> None:
        self.book, self.lock, self.on_choice, self.start = book, lock, on_choice, 0
        self.camera, self.renderer = Orbit(book.model.scene).cameras(1, *SIZE), ViewRenderer(book.model, max_views=1)
        self.words: dict[str, int] = {}
        """The photo that each kind of light stands for."""
        self._shown: tuple[list[markdown.Tile], str] = ([], "")
        self._chosen: int | str | None = None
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
        model, crowded = self.book.model, self.kind.value == CROWDED
        with self.lock:
            groups = self.book.groups()
            if crowded:
                captions = {photo: f"{share:.0%} hidden" for photo, share in groups.crowds.items()}
                photos = list(captions)
            else:
                captions = {photo: word for word, photos in groups.by_word.items() for photo in photos}
                photos = groups.by_word.get(self.kind.value) or [*dict.fromkeys([*groups.varied(2 * PAGE), *captions])]
            self.start, tiles = start if start < len(photos) else 0, []
            for photo in photos[self.start : self.start + PAGE]:
                look, name = model.looks.of(photo), printable(model.scene.names[photo])
                picture = model.scene.thumbnail(photo) if crowded else self.renderer.picture(self.camera, look)
                tiles.append(markdown.Tile(photo, jpeg_url(picture, max(SIZE)), captions[photo], name))
        self.words = {word: photos[0] for word, photos in groups.by_word.items()}
        kinds = [EVERY_KIND, *self.words, *[CROWDED] * model.config.use_transient, self.kind.value]
        self.kind.options, self.more.visible = list(dict.fromkeys(kinds)), len(photos) > PAGE
        place = f"{self.start + 1} to {self.start + len(tiles)} of {len(photos)}. Shift-click sets the second look."
        self._shown = (tiles, place)
        self.mark(self._chosen)

    def mark(self, chosen: int | str | None) -> None:
        """The tile of a photo, or of a kind of light."""
        self._chosen, (tiles, place) = chosen, self._shown
        photo = self.words.get(chosen) if isinstance(chosen, str) else chosen
        self.tiles.content = markdown.tiles(tiles, photo, self._clicks_id, place)

    def _clicked(self, _: Any) -> None:
        photo, *rest = self.clicks.value.split() or [""]
        if photo.isdecimal() and int(photo) < len(self.book.model.scene.train_names):
            self.on_choice(int(photo), "true" in rest)
