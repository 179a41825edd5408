"""Writing the plates of many photos into a folder, so that work that is stopped can be carried on."""

import hashlib
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from nerfw_ns.capture.photos import read_header
from nerfw_ns.capture.stems import output_stems
from nerfw_ns.errors import InputError
from nerfw_ns.files import Resumable, check_output, file_state, output_folder
from nerfw_ns.messages import counted
from nerfw_ns.models.base import WildModel
from nerfw_ns.plates.cleaner import Cleaner
from nerfw_ns.plates.photo_files import find_masks, metadata
from nerfw_ns.rendering.progress import with_progress
from nerfw_ns.rendering.views import Look

_KINDS = ("static", "matte", "cleaned", "unseen", "depth")
_CONCERNS = "Warning"
"""The keyword under which a matte's file says why its plate needs a look. Work that is carried on reads it there."""


def write_plates(
    cleaner: Cleaner,
    photos: Sequence[int],
    folder: Path,
    full_size: bool,
    depth_format: Literal["npy", "tiff"],
    new_photos: Sequence[Path],
    remove: Path | None,
    keep: Path | None,
    keep_position: bool,
    light: Look | None,
) -> None:
    """Each photo's plates appear when they are made, and a rerun of unfinished work leaves those as they are.

    It ends by printing which plates need a look. New photos that cannot be located are then named in an `InputError`.
    """
    own, refused = output_stems(cleaner.scene.names), {}
    kinds = _KINDS if light is None else (*_KINDS, "relit")
    stems = [*(own[photo] for photo in photos), *output_stems([path.name for path in new_photos])]
    for stem, path in zip(stems[len(photos) :], new_photos, strict=True):
        if stem.casefold() in map(str.casefold, stems[: len(photos)]):
            raise InputError(f"{path} is named like a photo of the run. Rename it, or give it a command of its own.")
    removed, kept = find_masks(remove, stems), find_masks(keep, stems)

    def names(stem: str) -> dict[str, str]:
        return {kind: f"{kind}/{stem}.{depth_format if kind == 'depth' else 'png'}" for kind in kinds}

    def recipe(stem: str, photo: int | Path) -> str:
        own = None if isinstance(photo, Path) else cleaner.record(photo)
        files = (photo,) if own is None else (own.path, own.mask_path)
        return repr([stem, *map(file_state, (*files, removed.get(stem), kept.get(stem)))])

    check_output(folder, [name for stem in stems for name in names(stem).values()])
    for photo in photos:  # A missing file is better found now than in an hour.
        read_header(cleaner.record(photo).path)
    flags = [full_size, keep_position, cleaner.networks, None if light is None else light.tolist()]
    progress = Resumable(folder, repr([_digest(cleaner.model), *flags]))
    asked: list[tuple[str, int | Path]] = list(zip(stems, [*photos, *new_photos], strict=True))
    work = [(stem, photo) for stem, photo in asked if not progress.is_done(names(stem).values(), recipe(stem, photo))]
    if len(work) < len(asked):
        print(f"Carrying on: {len(asked) - len(work)} of {len(asked)} photos are done.", file=sys.stderr)
    for stem, given in with_progress(work, "Making plates"):
        made_from = recipe(stem, given)
        try:
            loaded = cleaner.read(given, full_size)
        except InputError as error:
            if not isinstance(given, Path):
                raise
            refused[stem] = str(error)
            continue
        layers, concerns = cleaner.plates(loaded, removed.get(stem), kept.get(stem), light)
        options, note = metadata(loaded.record, keep_position), PngInfo()
        if concerns:
            note.add_text(_CONCERNS, "\n".join(concerns))
        options["matte"] = options["matte"] | {"pnginfo": note}
        with output_folder(folder) as draft:
            for kind, plate in layers.items():
                _save(plate, draft / names(stem)[kind], options.get(kind, {}))
        progress.note_done(names(stem).values(), made_from)
    if written := [names(stem) for stem in stems if stem not in refused]:
        print(_summary(folder, written))
    if refused:
        raise InputError("\n".join(refused.values()))
    progress.finish()


def _summary(folder: Path, written: Sequence[dict[str, str]]) -> str:
    """A line for each plate that needs a look, or one for all where they have the same reason."""
    reasons: dict[str, list[str]] = {}
    for files in written:
        with Image.open(folder / files["matte"]) as matte:
            reasons[files["cleaned"]] = matte.info.get(_CONCERNS, "").splitlines()
    start = f"Wrote plates of {counted(len(written), 'photo')} to {folder}."
    if not (count := sum(map(bool, reasons.values()))):
        return f"{start} The checks found no fault."
    first = next(iter(reasons.values())) if len(reasons) > 1 else []
    common = [one for one in first if all(one in own for own in reasons.values())]
    reasons = {"each": common} | {name: [one for one in own if one not in common] for name, own in reasons.items()}
    lines = [f"  {name}: {'; '.join(own)}." for name, own in reasons.items() if own]
    return "\n".join([f"{start} {count:,} {'needs' if count == 1 else 'need'} a look:", *lines])


def _digest(model: WildModel) -> str:
    digest = hashlib.sha256(model.scene.cameras.width.cpu().numpy().tobytes())
    for values in model.state_dict().values():
        digest.update(values.cpu().numpy().tobytes())
    return digest.hexdigest()


def _save(plate: np.ndarray, path: Path, options: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    content = io.BytesIO()  # Python does the writing, as the libraries' own errors hide the cause.
    if path.suffix == ".npy":
        np.save(content, plate)
    else:  # Harder compression would take longer than making a large plate does.
        Image.fromarray(plate).save(content, path.suffix[1:], compress_level=1, **options)
    path.write_bytes(content.getbuffer())
