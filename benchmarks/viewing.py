"""How quickly a run answers a change of look, and how long a fly-through takes.

python benchmarks/viewing.py RUN/config.yml
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WIDTH, HEIGHT, FRAMES = 320, 240, 120


def time_look_change(config_path: Path) -> float:
    """Median seconds from a new setting of the viewer's panel to its frame's pixels, before JPEG and the network."""
    from nerfw_ns.engine.runs import open_run
    from nerfw_ns.evaluation.scoring import to_uint8
    from nerfw_ns.rendering.looks import LookBook
    from nerfw_ns.rendering.orbit import Orbit
    from nerfw_ns.viewer.frames import Choice, Frames

    pipeline = open_run(Path(config_path))
    frames, camera = Frames(LookBook(pipeline.model, pipeline.run)), Orbit(pipeline.scene).cameras(1, WIDTH, HEIGHT)
    frames.render(camera, Choice())
    seconds = []
    for change in range(15):
        started = time.perf_counter()
        to_uint8(frames.render(camera, Choice(change % pipeline.model.num_train_data, blend=0.25))["rgb"])
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def time_flythrough(config_path: Path) -> float:
    """Seconds for the whole `nerfw render` command, from starting Python to a finished MP4."""
    with tempfile.TemporaryDirectory() as folder:
        flags = {"load-config": config_path, "output-path": Path(folder) / "flight.mp4", "tour": 3}
        flags |= {"width": WIDTH, "height": HEIGHT, "frames": FRAMES}
        command = [sys.executable, "-m", "nerfw_ns.cli.main", "render", *(f"--{k}={v}" for k, v in flags.items())]
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


if __name__ == "__main__":
    config = Path(sys.argv[1])
    print(f"Change of look at {WIDTH}x{HEIGHT}: {time_look_change(config):.3f} s")
    print(f"{FRAMES}-frame fly-through at {WIDTH}x{HEIGHT}: {time_flythrough(config):.1f} s")
