"""Clean plates: each photo's static scene, its occluders, the photo without them, and its depth."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image
from rich.console import Console
from rich.progress import track

from nerfw_ns.capture.photos import read_header
from nerfw_ns.capture.records import Photo
from nerfw_ns.capture.stems import output_stems
from nerfw_ns.errors import InputError
from nerfw_ns.files import output_folder
from nerfw_ns.outputs._backdrop import read_upright
from nerfw_ns.outputs._cleaning.cleaner import Cleaner, Subject
from nerfw_ns.outputs._cleaning.photo_files import find_masks, metadata, read_mask
from nerfw_ns.outputs._locating import Locator
from nerfw_ns.outputs._source import Source

_KINDS = ("static", "matte", "cleaned", "unseen", "depth")


def write_plates(
    pipeline: Source,
    photos: Sequence[int],
    folder: Path,
    full_size: bool = False,
    depth_format: Literal["npy", "tiff"] = "npy",
    new_photos: Sequence[Path] = (),
    remove: Path | None = None,
    keep: Path | None = None,
) -> None:
    """New photos that cannot be located are named in an `InputError`, after the others have been written."""
    own, maker, refused = output_stems(pipeline.scene.names), _Maker(pipeline), []
    stems = [*(own[photo] for photo in photos), *output_stems([path.name for path in new_photos])]
    for stem, path in zip(stems[len(photos) :], new_photos, strict=True):
        if stem.casefold() in map(str.casefold, stems[: len(photos)]):
            raise InputError(f"{path} is named like a photo of the run. Rename it, or give it a command of its own.")
    removed, kept = find_masks(remove, stems), find_masks(keep, stems)

    def name(kind: str, stem: str) -> str:
        return f"{kind}/{stem}.{depth_format if kind == 'depth' else 'png'}"

    work: list[tuple[str, int | Path]] = list(zip(stems, [*photos, *new_photos], strict=True))
    with output_folder(folder, [name(kind, stem) for kind in _KINDS for stem in stems]) as draft:
        for stem, photo in track(work, "Making plates", console=Console(stderr=True)):
            try:
                subject, record = maker.subject(photo, full_size)
            except InputError as error:
                if not isinstance(photo, Path):
                    raise
                refused.append(str(error))
                continue
            options = metadata(record)
            for kind, plate in maker.plates(subject, record, removed.get(stem), kept.get(stem)).items():
                _save(plate, draft / name(kind, stem), options.get(kind, {}))
        if len(refused) == len(work) > 0:
            raise InputError("\n".join(refused))
    if refused:
        raise InputError("\n".join([*refused, f"The plates of the other photos are in {folder}."]))


def make_plates(
    pipeline: Source, photo: int | Path, full_size: bool = False, remove: Path | None = None, keep: Path | None = None
) -> dict[str, np.ndarray]:
    """`static`, `matte`, `cleaned`, `unseen` and `depth`, of a photo of the run or of a file from outside it."""
    maker = _Maker(pipeline)
    return maker.plates(*maker.subject(photo, full_size), remove, keep)


class _Maker:
    def __init__(self, source: Source, locator: Locator | None = None) -> None:
        self.source, self.clean, self.locator = source, Cleaner(source), locator or Locator(source.model)

    def subject(self, photo: int | Path, full_size: bool) -> tuple[Subject, Photo]:
        model, data = self.source.model, self.source.datamanager
        if isinstance(photo, Path):
            located, (pixels, size) = self.locator.locate(photo), read_upright(model, photo)
            record = Photo(photo.name, photo, *size, orientation=read_header(photo).orientation)
            return Subject(pixels, located.camera, located.look), record
        pixels = data.load_original(photo) if full_size else data.load_photo(photo)
        return Subject(pixels, self.source.scene.camera(photo), model.look_of(photo), photo), data._photo(photo)

    def plates(self, subject: Subject, record: Photo, remove: Path | None, keep: Path | None) -> dict[str, np.ndarray]:
        size = subject.pixels.shape[1], subject.pixels.shape[0]
        return self.clean(subject._replace(remove=read_mask(remove, record, size), keep=read_mask(keep, record, size)))


def _save(plate: np.ndarray, path: Path, options: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, plate)
    else:  # Harder compression would take longer than making a large plate does.
        Image.fromarray(plate).save(path, compress_level=1, **options)
