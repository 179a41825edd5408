"""A scene from another program's export, with the poses that it holds."""

from pathlib import Path

import numpy as np
from PIL import Image

from nerfw_ns.capture.photos import UnreadablePhotoError, load_photo, read_header
from nerfw_ns.capture.records import Photo
from nerfw_ns.files import discard, move, new_path
from nerfw_ns.preparation.contents import find_photos
from nerfw_ns.preparation.converters import Export, convert
from nerfw_ns.preparation.intake import Copy, Original, scene_names
from nerfw_ns.preparation.layers import kept_pixels, write_layer
from nerfw_ns.preparation.overlays import mask_overlays, report_overlays
from nerfw_ns.preparation.progress import say, track
from nerfw_ns.preparation.stripping import stripped
from nerfw_ns.preparation.suffixes import as_counted
from nerfw_ns.preparation.verdict import verdict, write_unplaced


def import_export(export: Export, label: str, scratch: Path) -> Path:
    """Build the scene below `scratch`, and return its folder. Photos stay as they are stored, as they were posed so."""
    say(f"{label} has poses from {export.program}, so they are kept.")
    scene, folder = scratch / "scene", scratch / "photos"
    for unfinished in (scene, folder):
        discard(unfinished, scratch)
        unfinished.mkdir()
    originals, unplaced = find_photos(export.photos, label)
    originals.sort(key=lambda original: as_counted(original.name))
    if export.most_photos and len(originals) > export.most_photos:
        say(f"Took {export.most_photos} of its {len(originals):,} frames.")
        originals = [originals[round(at)] for at in np.linspace(0, len(originals) - 1, export.most_photos)]
    copies = list[Copy]()
    for original in track(originals, "Copying"):
        try:
            copies.append(_copy(original, folder / f"{len(copies):06}{original.path.suffix.lower()}"))
        except UnreadablePhotoError as error:
            unplaced[original.name] = error.reason
    mask_overlays(copies)
    report_overlays(copies, ["fixed"], {})

    paths = {copy: Path("images", name) for copy, name in zip(copies, scene_names(copies, False), strict=True)}
    for copy, path in paths.items():
        move(copy.path, new_path(scene / path))
    largest_last = sorted(copies, key=lambda copy: copy.size)  # A thumbnail may have its photo's name.
    posed = convert(export, {copy.original.name: paths[copy] for copy in largest_last}, scene)
    for copy, path in paths.items():
        if path not in posed:
            discard(scene / path, scene)
            unplaced[copy.original.name] = f"{export.program} gave it no pose"
        elif (kept := kept_pixels(copy.path, copy.size, ["mask", "fixed"])) is not None:
            Image.fromarray(kept).save(new_path(scene / "masks" / f"{path.relative_to('images')}.png"))
    write_unplaced(scene, unplaced)
    for line in verdict(scene):
        say(line)
    return scene


def _copy(original: Original, path: Path) -> Copy:
    size, content = read_header(original.path).size(), stripped(original.path)
    if original.mask_path is not None:
        write_layer(
            path, "mask", load_photo(Photo(original.name, original.path, *size, original.mask_path))[..., 3] == 0
        )
    path.write_bytes(content)
    return Copy(original, path, size)
