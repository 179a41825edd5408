"""Records for the outputs of any dataparser, so that nerfstudio's own work with our methods."""

import os
from pathlib import Path

from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs

from nerfw_ns.dataparsers.records import RECORDS_KEY, Photo, SplitRecords


def records_of(outputs: DataparserOutputs) -> SplitRecords:
    """The records that our dataparsers attach, or the like for any other dataparser's outputs."""
    metadata = outputs.metadata or {}
    if isinstance(records := metadata.get(RECORDS_KEY), SplitRecords):
        return records
    paths = [Path(path).absolute() for path in outputs.image_filenames]
    shared = Path(os.path.commonpath([path.parent for path in paths])) if paths else Path()
    background = None
    if outputs.alpha_color is not None:
        red, green, blue = (round(255 * float(value)) for value in outputs.alpha_color)
        background = (red, green, blue)
    masks = [Path(path).absolute() for path in outputs.mask_filenames or []] or [None] * len(paths)
    widths, heights = outputs.cameras.width.flatten().tolist(), outputs.cameras.height.flatten().tolist()
    photos = [
        Photo(path.relative_to(shared).as_posix(), path, width, height, mask, background=background)
        for path, width, height, mask in zip(paths, widths, heights, masks, strict=False)
    ]
    points = metadata.get("points3D_xyz")
    synthetic = background == (255, 255, 255)
    return SplitRecords(
        photos=photos,
        points=points.float() if points is not None and len(points) else None,
        bounded=synthetic,
        protocol="whole" if synthetic else "right-half",
    )
