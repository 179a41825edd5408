"""Clean plates: each photo's static scene, its occluders, the photo without them, and its depth."""

import hashlib
import io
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
from nerfw_ns.files import Resumable, check_output, file_state, output_folder
from nerfw_ns.localization.locator import Locator
from nerfw_ns.localization.static_view import read_upright
from nerfw_ns.models.base import WildModel
from nerfw_ns.plates.cleaner import Cleaner, Subject
from nerfw_ns.plates.photo_files import find_masks, metadata, read_mask
from nerfw_ns.rendering.opened_run import Source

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
    keep_position: bool = False,
) -> None:
    """Each photo's plates appear when they are made, and a rerun of unfinished work leaves those as they are.

    New photos that cannot be located are named in an `InputError`, after the others have been written.
    """
    own, maker, refused = output_stems(pipeline.scene.names), PlateMaker(pipeline), []
    stems = [*(own[photo] for photo in photos), *output_stems([path.name for path in new_photos])]
    for stem, path in zip(stems[len(photos) :], new_photos, strict=True):
        if stem.casefold() in map(str.casefold, stems[: len(photos)]):
            raise InputError(f"{path} is named like a photo of the run. Rename it, or give it a command of its own.")
    removed, kept = find_masks(remove, stems), find_masks(keep, stems)

    def names(stem: str) -> dict[str, str]:
        return {kind: f"{kind}/{stem}.{depth_format if kind == 'depth' else 'png'}" for kind in _KINDS}

    def recipe(stem: str, photo: int | Path) -> str:
        own = None if isinstance(photo, Path) else pipeline.datamanager._photo(photo)
        files = (photo,) if own is None else (own.path, own.mask_path)
        return repr([stem, *map(file_state, (*files, removed.get(stem), kept.get(stem)))])

    check_output(folder, [name for stem in stems for name in names(stem).values()])
    for photo in photos:  # A missing file is better found now than in an hour.
        read_header(pipeline.datamanager._photo(photo).path)
    progress = Resumable(folder, repr([_digest(pipeline.model), full_size, keep_position]))
    asked: list[tuple[str, int | Path]] = list(zip(stems, [*photos, *new_photos], strict=True))
    work = [(stem, photo) for stem, photo in asked if not progress.is_done(names(stem).values(), recipe(stem, photo))]
    console = Console(stderr=True)
    if len(work) < len(asked):
        console.print(f"Carrying on: {len(asked) - len(work)} of {len(asked)} photos are done.", highlight=False)
    for stem, subject_of in track(work, "Making plates", console=console):
        made_from = recipe(stem, subject_of)
        try:
            subject, record = maker.subject(subject_of, full_size)
        except InputError as error:
            if not isinstance(subject_of, Path):
                raise
            refused.append(str(error))
            continue
        plates = maker.plates(subject, record, removed.get(stem), kept.get(stem))
        options = metadata(record, keep_position)
        with output_folder(folder) as draft:
            for kind, plate in plates.items():
                _save(plate, draft / names(stem)[kind], options.get(kind, {}))
        progress.note_done(names(stem).values(), made_from)
    if refused:
        others = [f"The plates of the other photos are in {folder}."] * (len(refused) < len(asked))
        raise InputError("\n".join([*refused, *others]))
    progress.finish()


def _digest(model: WildModel) -> str:
    digest = hashlib.sha256(model.scene.cameras.width.cpu().numpy().tobytes())
    for values in model.state_dict().values():
        digest.update(values.cpu().numpy().tobytes())
    return digest.hexdigest()


def make_plates(
    pipeline: Source, photo: int | Path, full_size: bool = False, remove: Path | None = None, keep: Path | None = None
) -> dict[str, np.ndarray]:
    """`static`, `matte`, `cleaned`, `unseen` and `depth`, of a photo of the run or of a file from outside it."""
    maker = PlateMaker(pipeline)
    return maker.plates(*maker.subject(photo, full_size), remove, keep)


class PlateMaker:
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
    content = io.BytesIO()  # Python does the writing, as the libraries' own errors hide the cause.
    if path.suffix == ".npy":
        np.save(content, plate)
    else:  # Harder compression would take longer than making a large plate does.
        Image.fromarray(plate).save(content, path.suffix[1:], compress_level=1, **options)
    path.write_bytes(content.getbuffer())
