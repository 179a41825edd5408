"""`nerfw reframe`"""

from dataclasses import dataclass
from pathlib import Path


@dataclass
class Reframe:
    """Move the point clouds, meshes and cameras that ns-export wrote into the coordinates of the run's input."""

    load_config: Path
    """The run's config.yml."""
    exports: Path
    """The --output-dir of ns-export, run without --save-world-frame."""
    output_path: Path
    """Another folder, for the moved files."""

    def main(self) -> None:
        from nerfw_ns.export.reframe import reframe_exports
        from nerfw_ns.migrations.scene import load_scene

        scene = load_scene(self.load_config if self.load_config.is_dir() else self.load_config.parent)
        print(f"Wrote {', '.join(reframe_exports(scene, self.exports, self.output_path))} to {self.output_path}.")
