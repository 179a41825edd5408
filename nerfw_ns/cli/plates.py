"""`nerfw plates`"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import nerfw_ns
from nerfw_ns.files import check_output


@dataclass
class Plates:
    """For each photo: the static render, the occluder matte, the photo with its occluders replaced, and depth."""

    load_config: Path
    """The run's config.yml."""
    output_path: Path
    """A folder. It gets static/, matte/, cleaned/, unseen/ and depth/."""
    photos: tuple[str, ...] = ()
    """Only these photos, by name."""
    full_size: bool = False
    """Work at the size of the photos' files, not at the size that was trained on."""
    depth_format: Literal["npy", "tiff"] = "npy"
    """Either holds 32-bit floats: distance along the camera's axis in the input's units, and 0 for sky."""
    new_photos: tuple[Path, ...] = ()
    """Files of photos from outside the run. They need no pose, and are cleaned at their own size."""
    remove: Path | None = None
    """A mask that is white on more things to remove, or a folder of masks that are named as the mattes are."""
    keep: Path | None = None
    """The same, for things that must stay."""
    keep_position: bool = False
    """Copy each photo's GPS position into its cleaned plate."""
    relight: str | None = None
    """The name of a look. Each cleaned photo is also written in that light, into relit/."""

    def main(self) -> None:
        check_output(self.output_path, [])
        nerfw_ns.open_run(self.load_config).write_plates(
            self.output_path,
            photos=self.photos,
            full_size=self.full_size,
            depth_format=self.depth_format,
            new_photos=self.new_photos,
            remove=self.remove,
            keep=self.keep,
            keep_position=self.keep_position,
            relight=self.relight,
        )
