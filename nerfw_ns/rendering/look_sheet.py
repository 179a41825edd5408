"""A labelled sheet of a run's looks, all from one view."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from matplotlib import font_manager
from nerfstudio.cameras.cameras import Cameras
from PIL import Image, ImageDraw, ImageFont

from nerfw_ns.errors import InputError
from nerfw_ns.files import output_file
from nerfw_ns.messages import counted
from nerfw_ns.rendering.looks import DEFAULT, LookBook
from nerfw_ns.rendering.photo_names import printable
from nerfw_ns.rendering.progress import with_progress
from nerfw_ns.rendering.views import ViewRenderer

COLUMNS = 6
GAP, HEADING, CAPTION = 8, 34, 22


class _Row(NamedTuple):
    title: str
    names: list[str]
    pictures: list[UInt8[np.ndarray, "height width 3"]]


def write_sheet(book: LookBook, camera: Cameras, path: Path, per_group: int) -> None:
    """A row for the default and the saved looks, and one for each kind of light, led by its word's look."""
    scene, groups, renderer = book.model.scene, book.groups(), ViewRenderer(book.model)
    with output_file(path) as draft:
        saved, problems = book.readable()
        for problem in problems.values():
            print(f"Warning: {problem}")
        titled = {"default and saved looks" if saved else DEFAULT: [DEFAULT, *saved]}
        for word, photos in book.words().items():
            shown = groups.farthest(photos[:1], photos, per_group)
            titled[f"{word}: {counted(len(photos), 'photo')}"] = [scene.names[photo] for photo in shown]
        rows = [
            _Row(title, names, [renderer.picture(camera, book.find(name)) for name in names])
            for title, names in with_progress(titled.items(), "Rendering looks", transient=True)
        ]
        try:
            _laid_out(rows).save(draft, quality=92)
        except ValueError as error:
            raise InputError(f"Cannot write {path} as a picture. End it in .png or .jpg.") from error


def _laid_out(rows: list[_Row]) -> Image.Image:
    """In matplotlib's font, because Pillow's own has no accents."""
    large, small = (ImageFont.truetype(font_manager.findfont("DejaVu Sans"), size) for size in (18, 12))
    height, width = rows[0].pictures[0].shape[:2]
    columns, across, down = min(COLUMNS, max(len(row.names) for row in rows)), width + GAP, height + CAPTION
    tall = [HEADING + down * -(-len(row.names) // columns) for row in rows]
    sheet, top = Image.new("RGB", (GAP + across * columns, sum(tall) + GAP), "white"), 0
    pen = ImageDraw.Draw(sheet)
    for row, step in zip(rows, tall, strict=True):
        pen.text((GAP, top + HEADING - GAP), row.title, "black", large, anchor="ls")
        for at, (name, picture) in enumerate(zip(row.names, row.pictures, strict=True)):
            x, y, label = GAP + across * (at % columns), top + HEADING + down * (at // columns), printable(name)
            while small.getlength(label) > width and len(label) > 2:
                label = f"…{label[2:]}"
            sheet.paste(Image.fromarray(picture), (x, y))
            pen.text((x, y + height + 3), label, "#444", small)
        top += step
    return sheet
