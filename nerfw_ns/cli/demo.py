"""`nerfw demo`"""

import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import nerfw_ns
from nerfw_ns.files import check_output, output_file
from nerfw_ns.settings import Range


@dataclass
class Demo:
    """Generate a small landmark with changing light and passers-by, train on it and show the result."""

    output_path: Path = Path("outputs/demo")
    """Folder for the scene, the run and the picture."""
    minutes: float = 2.0
    """How long to train."""

    def main(self) -> None:
        from nerfw_ns.demo.generate import generate_scene
        from nerfw_ns.evaluation.pictures import contact_sheet

        Range(1e-6).check("--minutes", self.minutes)
        check_output(self.output_path / "demo.png")
        scene = self.output_path / "scene"
        generate_scene(scene)
        run = nerfw_ns.train(scene, output_dir=self.output_path, experiment_name="runs", max_minutes=self.minutes)
        scores, pipeline = run.score(), run.pipeline
        sheet = contact_sheet([(pipeline.render_photo(photo), pipeline.pixels(photo)) for photo in range(1, 5)])
        with output_file(self.output_path / "demo.png") as draft:
            sheet.save(draft)

        beside_python = Path(sys.executable).parent / "ns-viewer"
        viewer = str(beside_python) if beside_python.exists() and not shutil.which("ns-viewer") else "ns-viewer"
        print(f"Held-out photos, right halves: PSNR {scores['psnr']:.2f} dB, SSIM {scores['ssim']:.3f}")
        print(f"Photo, static, transient, uncertainty and depth: {self.output_path / 'demo.png'}")
        print(f"Look around with:\n  {shlex.join([viewer, '--load-config', str(run.folder / 'config.yml')])}")
