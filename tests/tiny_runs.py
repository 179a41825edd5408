"""Tiny runs of today's models, with their scene. Each is trained once, and a copy opens and resumes in a second."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

SCENE = Path(__file__).parent / "stored" / "scene"
SIZES = {
    "nerfw": {"levels": 2, "log2_entries": 7, "finest_resolution": 32, "hidden_size": 16, "shader_size": 8}
    | {
        "proposal_resolution": 8,
        "proposal_bins": 24,
        "num_samples": 8,
        "transient_log2_entries": 6,
        "loss.depth": 0.03,
    },
    "nerfw-paper": {"trunk_layers": 2, "trunk_width": 16, "head_width": 8, "colour_layers": 1, "transient_layers": 1}
    | {"position_frequencies": 4, "num_coarse_samples": 6, "num_fine_samples": 6},
}


def tiny_run(folder, method="nerfw"):
    """A run of 100 steps with the saved look `dusk`, which finds its photos in the copy `folder / "scene"`."""
    trained = Path(os.environ["NERFW_CACHE_DIR"]) / "tiny-runs"
    if not trained.exists():  # In a process of its own, so that no test sees its output or lends it a patch.
        subprocess.run([sys.executable, __file__, trained], check=True, capture_output=True)
    shutil.copytree(SCENE, folder / "scene", dirs_exist_ok=True)
    run = shutil.copytree(trained / "scene" / method / "run", folder / "outputs" / "scene" / method / "run")
    config = yaml.unsafe_load((run / "config.yml").read_text())
    data = config.pipeline.datamanager
    config.output_dir, data.data, data.dataparser.data = folder / "outputs", folder / "scene", folder / "scene"
    (run / "config.yml").write_text(yaml.dump(config))
    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


if __name__ == "__main__":
    import nerfw_ns

    for method, sizes in SIZES.items():
        settings = sizes | {
            "appearance_size": 4,
            "transient_size": 2,
            "backend": "torch",
            "networks.optimizer.lr": 4e-3,
        }
        place = {"output_dir": sys.argv[1], "timestamp": "run", "device_type": "cpu"}
        run = nerfw_ns.train(
            SCENE, method, settings, max_num_iterations=100, train_num_rays_per_batch=256, seed=7, **place
        )
        run.save_look("dusk", "train_002.png")
        for log in run.folder.glob("events.*"):
            log.unlink()
