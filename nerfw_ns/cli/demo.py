"""`nerfw demo`"""

import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Demo:
    """Generate a small landmark with changing light and passers-by, train on it and show the result."""

    output_path: Path = Path("outputs/demo")
    """Folder for the scene, the run and the picture."""
    minutes: float = 2.0
    """How long to train."""

    def main(self) -> None:
        import torch

        from nerfw_ns.demo.generate import generate_scene
        from nerfw_ns.engine.runs import open_run, train
        from nerfw_ns.evaluation.pictures import contact_sheet
        from nerfw_ns.files import staged_file, staged_folder
        from nerfw_ns.presets import nerfw_config

        scene = self.output_path / "scene"
        with staged_folder(scene) as draft:
            generate_scene(draft)
        config = nerfw_config(torch.cuda.is_available())
        config.pipeline.datamanager.data, config.output_dir, config.experiment_name = scene, self.output_path, "runs"
        config.max_minutes, config.vis = self.minutes, "tensorboard"
        config_path = train(config)

        pipeline = open_run(config_path)
        scores = pipeline.get_average_eval_image_metrics()
        sheet = contact_sheet([(pipeline.render_photo(photo), pipeline.pixels(photo)) for photo in range(1, 5)])
        with staged_file(self.output_path / "demo.png") as draft:
            sheet.save(draft)

        beside_python = Path(sys.executable).parent / "ns-viewer"
        viewer = str(beside_python) if beside_python.exists() and not shutil.which("ns-viewer") else "ns-viewer"
        print(f"Held-out photos, right halves: PSNR {scores['psnr']:.2f} dB, SSIM {scores['ssim']:.3f}")
        print(f"Photo, static, transient, uncertainty and depth: {self.output_path / 'demo.png'}")
        print(f"Look around with:\n  {shlex.join([viewer, '--load-config', str(config_path)])}")
