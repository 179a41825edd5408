"""From loose photos to a scene in COLMAP's layout. Importing this module imports pycolmap."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nerfw_ns.errors import InputError
from nerfw_ns.files import discard
from nerfw_ns.messages import counted, some
from nerfw_ns.preparation.duplicates import duplicates_among
from nerfw_ns.preparation.features import thread_count
from nerfw_ns.preparation.gathering import gather
from nerfw_ns.preparation.intake import take_in
from nerfw_ns.preparation.mapping import MIN_PLACED
from nerfw_ns.preparation.panoramas import with_panoramas_marked
from nerfw_ns.preparation.placing import Placing
from nerfw_ns.preparation.progress import say
from nerfw_ns.preparation.refusals import Unposable
from nerfw_ns.preparation.verdict import verdict
from nerfw_ns.preparation.writing import write_scene


def pose_sources(
    roots: Sequence[Path], labels: Sequence[str], scratch: Path, feature_size: int, frames: int | None
) -> Path:
    """Build a scene below `scratch` from the photos and videos in `roots`, and return its folder."""
    label = some(labels, 3)
    originals, unplaced = gather(roots, labels, scratch / "frames", frames)
    copies, unreadable = take_in(originals, scratch / "photos", thread_count())
    unplaced |= unreadable | duplicates_among(copies, thread_count())
    copies = with_panoramas_marked([copy for copy in copies if copy.original.name not in unplaced])
    if len(copies) < MIN_PLACED:
        raise InputError(
            f"{label} holds {counted(len(copies), 'usable photo')} and no poses. "
            f"Give at least {MIN_PLACED} overlapping photos, or a video in which the camera moves."
            + (f" Unusable: {some(_with_reasons(unplaced), 5)}." if unplaced else "")
        )

    placing = Placing(copies, scratch, feature_size)
    try:
        models = placing.run()
    except Unposable as cause:
        raise InputError(f"{label} cannot be posed. {cause}") from None
    except RuntimeError as error:
        raise InputError(
            f"COLMAP failed in {scratch}: {error}. If the disk is full, free some space and run the same command "
            f"again. Otherwise delete {scratch} first."
        ) from error
    if not models:
        raise InputError(
            f"Fewer than {MIN_PLACED} of the {len(copies)} photos in {label} fit together. "
            "Add sharp photos that overlap, taken from different spots, or raise `nerfw prepare --feature-size`."
        )

    groups = [{model.image(image_id).name for image_id in model.reg_image_ids()} for model in models]
    for copy in copies:
        if copy.path.name in placing.disagreeing:
            unplaced[copy.original.name] = "its pose contradicts what it shares with the others"
        elif copy.path.name not in groups[0]:
            unplaced[copy.original.name] = _why_unplaced(copy.path.name, groups)
    placed = [copy for copy in copies if copy.path.name in groups[0]]
    scene = scratch / "scene"
    discard(scene, scratch)
    write_scene(scene, models[0], placed, unplaced)
    for line in verdict(scene):
        say(line)
    return scene


def _why_unplaced(name: str, groups: Sequence[set[str]]) -> str:
    group = next((group for group in groups if name in group), None)
    return f"it is in a separate group of {len(group)} photos" if group else "it shares too little with the others"


def _with_reasons(unplaced: Mapping[str, str]) -> list[str]:
    return [f"{name} ({reason})" for name, reason in sorted(unplaced.items())]
