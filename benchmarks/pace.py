"""Time whichever nerfw_ns Python finds: its start, its steps and its frames. The last line printed is JSON.

python benchmarks/pace.py STEPS ARGUMENTS OF ns-train ...

With 0 steps it ends at the first. It uses only names that release 0.1 has too, so that one script measures both.
"""

import json
import os
import statistics
import sys
import time
from typing import Any

import psutil

WARM_UP = 110
"""The first hundred steps all train the proposal grid."""
WIDTH, HEIGHT, FRAMES = 320, 240, 8


def main() -> None:
    steps, sys.argv = int(sys.argv[1]), ["ns-train", *sys.argv[2:]]
    from nerfstudio.scripts.train import entrypoint

    from nerfw_ns.engine.trainer import NerfwTrainer

    result = {"import_seconds": since_launch()}

    def train(trainer: Any) -> None:
        trainer._step(0)
        result["start_seconds"] = since_launch()
        if steps:
            result.update(measure(trainer, steps))
        print(f"\n{json.dumps(result)}", flush=True)
        os._exit(0)

    NerfwTrainer.train = train
    entrypoint()


def since_launch() -> float:
    return time.time() - psutil.Process().create_time()


def measure(trainer: Any, steps: int) -> dict[str, float]:
    import torch

    from nerfw_ns import kernels
    from nerfw_ns.rendering.orbit import Orbit
    from nerfw_ns.rendering.views import ViewRenderer

    numbers = iter(range(1, sys.maxsize))

    def step_ms(count: int) -> float:
        started = time.perf_counter()
        for _ in range(count):
            trainer._step(next(numbers))
        return 1000 * (time.perf_counter() - started) / count

    step_ms(WARM_UP)
    result = {"step_ms": step_ms(steps), "threads": torch.get_num_threads()}
    result["rays_per_second"] = 1000 * trainer.pipeline.datamanager.get_train_rays_per_batch() / result["step_ms"]
    if os.path.isdir(os.path.join(*kernels.__path__, "_fusion")):
        from step_profile import profile

        result |= profile(trainer, step_ms, result["step_ms"])
    torch.set_num_threads(1)
    result["one_thread_step_ms"] = step_ms(steps // 4)
    torch.set_num_threads(result["threads"])

    model, seconds = trainer.pipeline.model.eval(), []
    cameras, renderer = Orbit(trainer.pipeline.scene).cameras(FRAMES, WIDTH, HEIGHT), ViewRenderer(model, 0)
    for frame in range(FRAMES):
        started = time.perf_counter()
        renderer.render(cameras[frame : frame + 1], model.looks.default())
        seconds.append(time.perf_counter() - started)
    return result | {"frame_ms": 1000 * statistics.median(seconds)}


if __name__ == "__main__":
    main()
