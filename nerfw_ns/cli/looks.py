"""`nerfw looks`"""

from dataclasses import dataclass
from pathlib import Path

import nerfw_ns
from nerfw_ns.errors import InputError
from nerfw_ns.files import check_output


@dataclass
class Looks:
    """Draw one view in the run's looks, grouped by kind of light, with the names that other commands take."""

    load_config: Path
    """The run's config.yml."""
    output_path: Path
    """The sheet to write: a .png or a .jpg."""
    per_group: int = 6
    """How many photos' looks to show of each kind of light."""
    camera: str = "home"
    """The view: `home`, or where this photo was taken."""

    def main(self) -> None:
        if self.output_path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
            raise InputError(f"Cannot tell what to write to {self.output_path}. End it in .png or .jpg.")
        if not 1 <= self.per_group <= 100:
            raise InputError(f"--per-group is {self.per_group}. Give a number from 1 to 100.")
        check_output(self.output_path)
        run = nerfw_ns.open_run(self.load_config)
        run.write_looks(self.output_path, self.per_group, self.camera)

        from nerfw_ns.messages import counted
        from nerfw_ns.rendering.photo_names import printable

        for name, photos in run.look_groups().items():
            print(printable(f"{name}: {counted(len(photos), 'photo')}, such as {photos[0]}"))
        print(f"Wrote {self.output_path}.")
