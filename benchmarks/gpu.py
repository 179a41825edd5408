"""Check, time and score the CUDA path in under eight minutes, with no network. Prints one table.

python benchmarks/gpu.py DATA

Each stage has a process of its own, so that a crash in one backend costs only its row.
"""

import importlib.util
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import tyro

LIMIT_SECONDS = 470
STAGE_SECONDS = 75
"""The most that one backend, or stock nerfacto, may take."""
SCORING_SECONDS = 60
"""Kept back from training, for starting it and for scoring."""
COLUMNS = ("run", "error, float32", "error, float16", "rays/s", "peak GiB", "PSNR", "SSIM", "note")
Row = dict[str, str]


@dataclass
class Options:
    data: tyro.conf.Positional[Path] = Path(__file__).resolve().parents[2] / "shared" / "data" / "brandenburg"
    """The scene's folder."""
    minutes: float = 5.0
    """How long to train. It is cut short if the other stages leave less."""
    downscale_factor: int = 1
    """Of the photos, for every stage."""
    smoke: bool = False
    """Run a few steps of every stage on the CPU. This tries the script; its figures mean nothing."""

    @property
    def stage_seconds(self) -> float:
        return STAGE_SECONDS * (4 if self.smoke else 1)

    @property
    def device(self) -> str:
        return "cpu" if self.smoke else "cuda"


def main(options: Options) -> int:
    """The exit status: 1 if a stage failed."""
    if not options.smoke and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA GPU. `--smoke` tries this script on a CPU.")
    if not options.data.is_dir():
        sys.exit(f"{options.data} is not a folder. Give the scene's folder as the first argument.")
    os.environ["NERFW_OFFLINE"] = "1"
    started = time.monotonic()
    rows = []
    for backend in ("numba", "torch") if options.smoke else ("triton", "tcnn", "torch"):
        if backend == "tcnn" and importlib.util.find_spec("tinycudann") is None:
            rows.append({"run": "nerfw, tcnn", "note": "not installed"})
        else:
            rows.append(stage(f"nerfw, {backend}", options.stage_seconds, check_and_time, options, backend))
    rows.append(stage("stock nerfacto", options.stage_seconds, time_nerfacto, options))
    left = options.stage_seconds if options.smoke else LIMIT_SECONDS - (time.monotonic() - started)
    minutes = 0.02 if options.smoke else min(options.minutes, (left - SCORING_SECONDS) / 60)
    rows.append(stage(f"nerfw, trained {minutes:.1f} min", left, train_and_score, options, minutes))

    device = "CPU, smoke run" if options.smoke else torch.cuda.get_device_name()
    print(f"\n{device}; torch {torch.__version__}; {options.data.name} at 1/{options.downscale_factor}\n")
    print(table(rows))
    return int(any(row.get("note", "").startswith("FAILED") for row in rows))


def stage(name: str, seconds: float, work: Callable[..., Row], *arguments: Any) -> Row:
    print(f"{name} ...", file=sys.stderr)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            row = pool.apply_async(_reporting, (work, *arguments)).get(seconds)
        except multiprocessing.TimeoutError:
            row = {"note": f"FAILED: no result in {seconds:.0f} s"}
    return {"run": name, **row}


def _reporting(work: Callable[..., Row], *arguments: Any) -> Row:
    """Standard output is kept for the table."""
    with redirect_stdout(sys.stderr):
        try:
            return work(*arguments)
        except (Exception, SystemExit) as error:
            sys.excepthook(type(error), error, error.__traceback__)
            return {"note": f"FAILED: {' '.join(str(error).split())[-120:]}"}


def check_and_time(options: Options, backend: str) -> Row:
    """Every kernel against the reference at the preset's own sizes, then whole training steps."""
    from nerfw_ns.kernels.check import Sizes, compare

    with tempfile.TemporaryDirectory() as scratch:
        trainer = _trainer(options, backend, Path(scratch))
        model = trainer.pipeline.model
        config = model.config
        sizes = Sizes(256, config.num_samples, config.proposal_bins, config.hidden_size, model.geometry.grid.layout)
        differences = compare(model.kernels(), model.device, sizes)
        trainer.pipeline.train()
        warmup, steps = (1, 2) if options.smoke else (50, 100)
        for step in range(warmup + steps):
            if step == warmup:
                started = _now(options)
            trainer.train_iteration(step)
        seconds = _now(options) - started
    wrong = [kernel for kernel, error, tolerance in differences if error > tolerance]
    return {
        "error, float32": f"{max(d.error for d in differences if 'float16' not in d.kernel):.1e}",
        "error, float16": f"{max(d.error for d in differences if 'float16' in d.kernel):.1e}",
        "rays/s": f"{steps * trainer.pipeline.datamanager.get_train_rays_per_batch() / seconds:,.0f}",
        "peak GiB": _peak(options),
        "note": f"FAILED: {', '.join(wrong)}" if wrong else "",
    }


def time_nerfacto(options: Options) -> Row:
    line = [sys.executable, str(Path(__file__).with_name("stock.py")), "nerfacto", str(options.data)]
    line += ["--steps", "1" if options.smoke else "100", "--device", options.device]
    line += ["--downscale-factor", str(options.downscale_factor)]
    limit = options.stage_seconds - 10  # Before this stage is ended, which would leave the child running.
    output = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True, timeout=limit).stdout
    rate = json.loads(output.splitlines()[-1])["rays_per_second"]
    kernels = "with" if importlib.util.find_spec("tinycudann") else "without"
    return {"rays/s": f"{rate:,.0f}", "note": f"{kernels} tinycudann"}


def train_and_score(options: Options, minutes: float) -> Row:
    """The rate is over the whole run, with its logging and saving."""
    with tempfile.TemporaryDirectory() as scratch:
        trainer = _trainer(options, "auto", Path(scratch), minutes)
        trainer.train()
        pipeline, peak = trainer.pipeline.eval(), _peak(options)
        scores = pipeline.get_average_eval_image_metrics(trainer.step)
    return {
        "rays/s": f"{trainer.step * pipeline.datamanager.get_train_rays_per_batch() / trainer.budget.seconds:,.0f}",
        "peak GiB": peak,
        "PSNR": f"{scores['psnr']:.2f}",
        "SSIM": f"{scores['ssim']:.3f}",
        "note": f"{pipeline.model.kernels().name}, {trainer.step + 1} steps",
    }


def _trainer(options: Options, backend: str, output: Path, minutes: float | None = None) -> Any:
    from nerfw_ns.presets import nerfw_config

    config = nerfw_config(cuda=not options.smoke)
    config.output_dir, config.timestamp, config.vis, config.max_minutes = output, "run", "tensorboard", minutes
    config.steps_per_eval_image, config.logging.local_writer.enable = 0, False
    config.pipeline.model.backend = backend
    config.pipeline.datamanager.data = options.data
    config.pipeline.datamanager.dataparser.downscale_factor = options.downscale_factor
    config.save_config()
    torch.manual_seed(config.machine.seed)
    trainer = config.setup(local_rank=0, world_size=1)
    trainer.setup("test")
    return trainer


def _now(options: Options) -> float:
    if not options.smoke:
        torch.cuda.synchronize()
    return time.perf_counter()


def _peak(options: Options) -> str:
    return "" if options.smoke else f"{torch.cuda.max_memory_allocated() / 2**30:.1f}"


def table(rows: list[Row]) -> str:
    cells = [COLUMNS, *([row.get(column, "") for column in COLUMNS] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


if __name__ == "__main__":
    sys.exit(main(tyro.cli(Options, description=__doc__)))
