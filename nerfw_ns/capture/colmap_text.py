"""COLMAP's .txt files. Where the header announces a count, as COLMAP's own does, a lost row is noticed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from nerfw_ns.capture.colmap_tables import ImageRow, PointTable, check_limit, damaged
from nerfw_ns.capture.lenses import Lens, colmap_lens
from nerfw_ns.capture.limits import MAX_MODEL_BYTES, MAX_PHOTOS, MAX_POINTS
from nerfw_ns.capture.text import read_text
from nerfw_ns.errors import InputError

_ANNOUNCED = re.compile(r"^\s*#\s*Number of (?:cameras|images|points)\s*:\s*(\d{1,30})", re.IGNORECASE | re.MULTILINE)


class _Lines:
    """The lines that are no comments. It remembers where it is, for messages."""

    def __init__(self, path: Path, things: str, limit: int) -> None:
        text = read_text(path, MAX_MODEL_BYTES)
        announced = _ANNOUNCED.search(text[:2000])
        self._announced = int(announced[1]) if announced else 0
        self.unfinished = self._announced > 0 and bool(text[text.rfind("\n") + 1 :].strip())
        """The last line has no line break. Scripts write whole files so, but a cut leaves the same."""
        self._path, self._things, self._limit = path, things, limit
        self._lines = enumerate(text.split("\n"), start=1)
        self._number = 0

    def __iter__(self) -> Iterator[str]:
        for self._number, line in self._lines:  # noqa: B020
            if not (line := line.strip()).startswith("#"):
                yield line

    @contextmanager
    def expecting(self, form: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, OverflowError) as error:
            raise damaged(self._path, f"line {self._number} is not of the form {form}") from error

    def finish(self, count: int) -> None:
        check_limit(self._path, count, self._limit, self._things)
        if count < self._announced:
            raise InputError(
                f"{self._path} announces {self._announced:,} {self._things} but holds {count:,}, so it seems cut "
                'short. Copy it again or, if you removed some yourself, correct its "Number of" line.'
            )


def read_image_count(path: Path) -> int:
    return len(read_images(path))


def read_cameras(path: Path) -> dict[int, Lens]:
    lines = _Lines(path, "cameras", MAX_PHOTOS)
    lenses = {}
    with lines.expecting("CAMERA_ID MODEL WIDTH HEIGHT, then the model's parameters"):
        for line in filter(None, lines):
            camera_id, model, width, height, *parameters = line.split()
            numbers = [float(parameter) for parameter in parameters]
            size = int(float(width)), int(float(height))
            lenses[int(camera_id)] = colmap_lens(model.upper(), *size, numbers, path)
    lines.finish(len(lenses))
    return lenses


def read_images(path: Path) -> list[ImageRow]:
    lines = _Lines(path, "photos", MAX_PHOTOS)
    rows: list[ImageRow] = []
    awaits_keypoints = False
    with lines.expecting("IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME, or of X Y POINT3D_ID triples below that"):
        # Blank lines say nothing: a photo without keypoints has one or, from some tools, no second line at all.
        for line in filter(None, lines):
            if awaits_keypoints and _is_number(line.rsplit(maxsplit=1)[-1]) and len(fields := line.split()) != 10:
                triples = np.array(fields, dtype=np.float64).reshape(-1, 3)
                seen = triples[(triples[:, 2] >= 0) & (triples[:, 2] < 2**63)]
                row = rows.pop()
                ids, pixels = seen[:, 2].astype(np.int64), seen[:, :2].astype(np.float32)
                rows.append(ImageRow(row.name, row.camera_id, row.pose, ids, pixels))
                awaits_keypoints = False
            else:
                image_id, qw, qx, qy, qz, tx, ty, tz, camera_id, name = line.split(maxsplit=9)
                int(image_id)
                pose = tuple(map(float, (qw, qx, qy, qz, tx, ty, tz)))
                rows.append(ImageRow(name, int(camera_id), pose, np.zeros(0, np.int64), np.zeros((0, 2), np.float32)))
                awaits_keypoints = True
    lines.finish(len(rows))
    if awaits_keypoints and lines.unfinished and any(len(row.point_ids) for row in rows):
        raise damaged(path, f"it is cut short before the keypoints of {rows[-1].name}")
    return rows


def read_points(path: Path) -> PointTable:
    lines = _Lines(path, "points", MAX_POINTS)
    ids, positions, colors = [], [], []
    with lines.expecting("POINT3D_ID X Y Z R G B ERROR, then pairs of IMAGE_ID POINT2D_IDX"):
        for line in filter(None, lines):
            point_id, x, y, z, red, green, blue, _, *track = line.split()
            if len(track) % 2:
                raise ValueError("half a pair")
            ids.append(int(point_id))
            positions.append((float(x), float(y), float(z)))
            colors.append((int(float(red)), int(float(green)), int(float(blue))))
        table = PointTable(
            np.array(ids, np.int64),
            np.array(positions, np.float64).reshape(-1, 3),
            np.array(colors, np.int64).clip(0, 255).astype(np.uint8).reshape(-1, 3),
        )
    lines.finish(len(ids))
    return table


def _is_number(field: str) -> bool:
    return re.fullmatch(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?", field) is not None
