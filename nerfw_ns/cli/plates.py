"""`nerfw plates`"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass
class Plates:
    """For each photo: the static render, the occluder matte, the photo with its occluders replaced, and depth."""

    load_config: Path
    """The run's config.yml."""
    output_path: Path
    """A folder. It gets static/, matte/, cleaned/ and depth/."""
    photos: tuple[str, ...] = ()
    """Only these photos, by name."""
    full_size: bool = False
    """Work at the size of the photos' files, not at the size that was trained on."""
    depth_format: Literal["npy", "tiff"] = "npy"
    """Either holds 32-bit floats: distance along the camera's axis in the input's units, and 0 for sky."""

    def main(self) -> None:
        from nerfw_ns.dataparsers.text import counted
        from nerfw_ns.engine.runs import open_run
        from nerfw_ns.outputs.naming import find_photo
        from nerfw_ns.outputs.plates import write_plates

        pipeline = open_run(self.load_config)
        scene = pipeline.scene
        photos = sorted({find_photo(scene, name) for name in self.photos or scene.names})
        write_plates(pipeline, photos, self.output_path, self.full_size, self.depth_format)
        print(f"Wrote plates of {counted(len(photos), 'photo')} to {self.output_path}.")
