"""The stages of `nerfw gpu`. Each has a process of its own, so that a crash in one backend costs only its row."""

from __future__ import annotations

import importlib.util
import io
import multiprocessing
import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from rich import box
from rich.console import Console
from rich.table import Table

from nerfw_ns import __version__
from nerfw_ns.cli.gpu_options import GpuOptions
from nerfw_ns.engine.gpu_check import unused_card

STAGE_SECONDS = 600
"""The most that a stage may take beside its training. The first compiles the kernels."""
COLUMNS = ("run", "error, float32", "error, float16", "rays/s, plain", "rays/s", "peak GiB", "PSNR", "SSIM", "note")
Row = dict[str, str]


def report(options: GpuOptions, further: Sequence[tuple[str, Callable[[GpuOptions], Row]]] = ()) -> int:
    """Run every stage, and print the block. Returns the exit status: 1 if there is no GPU or a stage failed."""
    if not options.smoke and not torch.cuda.is_available():
        print("```", *_machine(), unused_card() or "torch finds no CUDA GPU.", "```", sep="\n")
        return 1
    os.environ["NERFW_OFFLINE"] = "1"
    scene, rows = "the generated scene" if options.data is None else options.data.name, []
    with tempfile.TemporaryDirectory() as scratch:
        if options.data is None:
            from nerfw_ns.demo.generate import generate_scene

            generate_scene(Path(scratch) / "scene", num_train=40, num_test=3, width=128)
            options = replace(options, data=Path(scratch) / "scene")
        for backend in ("numba", "torch") if options.smoke else ("triton", "tcnn", "torch"):
            if backend == "tcnn" and importlib.util.find_spec("tinycudann") is None:
                rows.append({"run": "tcnn", "note": "not installed"})
            else:
                rows.append(stage(backend, STAGE_SECONDS, _check_and_time, options, backend))
        if not options.smoke:
            rows.append(stage("auto, four times the batch", STAGE_SECONDS, _check_and_time, options, "auto", 4))
        rows += [stage(name, STAGE_SECONDS, work, options) for name, work in further]
        minutes = 0.02 if options.smoke else options.minutes
        rows.append(stage(f"trained {minutes:g} min", STAGE_SECONDS + 60 * minutes, _train_and_score, options, minutes))
    setting = f"{scene} at 1/{options.downscale_factor}{'; a smoke run on the CPU' * options.smoke}"
    print("```", *_machine(), setting, _table(rows), "```", sep="\n")
    return int(any(row.get("note", "").startswith("FAILED") for row in rows))


def _machine() -> list[str]:
    versions = [f"nerfw-ns {__version__}", f"torch {torch.__version__} (CUDA {torch.version.cuda})"]
    for name in ("triton", "tinycudann", "nerfstudio", "numba"):
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count() * torch.cuda.is_available()))
    return [
        f"{platform.platform()}, Python {platform.python_version()}",
        ", ".join(versions),
        *(f"{card.name}, sm_{card.major}{card.minor}, {card.total_memory / 2**30:.0f} GiB" for card in cards),
    ]


def stage(name: str, seconds: float, work: Callable[..., Row], *arguments: Any) -> Row:
    print(f"{name} ...", file=sys.stderr)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            row = pool.apply_async(_reporting, (work, *arguments)).get(seconds)
        except multiprocessing.TimeoutError:
            row = {"note": f"FAILED: no result in {seconds:.0f} s"}
    return {"run": name, **row}


def _reporting(work: Callable[..., Row], *arguments: Any) -> Row:
    """Standard output is kept for the block."""
    with redirect_stdout(sys.stderr):
        try:
            return work(*arguments)
        except (Exception, SystemExit) as error:
            sys.excepthook(type(error), error, error.__traceback__)
            return {"note": f"FAILED: {' '.join(str(error).split())[:300]}"}


def _check_and_time(options: GpuOptions, backend: str, batches: int = 1) -> Row:
    """Every kernel against the reference at the preset's own sizes, then whole steps, plain and replayed."""
    from nerfw_ns.kernels.check import Sizes, compare

    with tempfile.TemporaryDirectory() as scratch:
        trainer = _trainer(options, backend, Path(scratch), batches=batches)
        model, rays = trainer.pipeline.train().model, trainer.pipeline.datamanager.get_train_rays_per_batch()
        config, compiler = model.config, model.kernels().compiler
        sizes = Sizes(
            256, config.num_samples, config.proposal_bins, config.hidden_size, model.field.geometry.grid.layout
        )
        differences = compare(model.kernels(), model.device, sizes)
        warmup, steps = (1, 2) if options.smoke else (20, 100)
        rates = []
        for first, trainer.config.cuda_graphs in ((0, False), (warmup + steps, True)):
            for step in range(warmup + steps):
                if step == warmup:
                    started = _now(options)
                trainer.train_iteration(first + step)
            rates.append(f"{steps * rays / (_now(options) - started):,.0f}")
    wrong = [kernel for kernel, error, tolerance in differences if error > tolerance]
    wrong += ["the fused step"] * (model.kernels().compiler is not compiler)
    if trainer._replays is not None and not trainer._replays.active:
        wrong.append(f"the CUDA graph ({trainer._replays.failure or 'no step had finite gradients to check it by'})")
    return {
        "error, float32": f"{max(d.error for d in differences if 'float16' not in d.kernel):.1e}",
        "error, float16": f"{max(d.error for d in differences if 'float16' in d.kernel):.1e}",
        "rays/s, plain": rates[0],
        "rays/s": rates[1],
        "peak GiB": _peak(options),
        "note": f"FAILED: {', '.join(wrong)}" if wrong else "",
    }


def _train_and_score(options: GpuOptions, minutes: float) -> Row:
    """The rate is over the whole run, with its logging and saving."""
    with tempfile.TemporaryDirectory() as scratch:
        trainer = _trainer(options, "auto", Path(scratch), minutes)
        trainer.train()
        pipeline, peak = trainer.pipeline.eval(), _peak(options)
        scores = pipeline.get_average_eval_image_metrics(trainer.step)
    scale = f", loss scale {trainer.grad_scaler.get_scale():g}"
    return {
        "rays/s": f"{trainer.step * pipeline.datamanager.get_train_rays_per_batch() / trainer.budget.seconds:,.0f}",
        "peak GiB": peak,
        "PSNR": f"{scores['psnr']:.2f}",
        "SSIM": f"{scores['ssim']:.3f}",
        "note": f"{pipeline.model.kernels().name}, {trainer.step + 1} steps{scale}",
    }


def _trainer(options: GpuOptions, backend: str, output: Path, minutes: float | None = None, batches: int = 1) -> Any:
    from nerfw_ns.presets import nerfw_config

    config: Any = nerfw_config(cuda=not options.smoke)
    config.output_dir, config.timestamp, config.vis, config.max_minutes = output, "run", "tensorboard", minutes
    config.steps_per_eval_image, config.minutes_per_eval_image, config.logging.local_writer.enable = 0, None, False
    config.pipeline.model.backend, data = backend, config.pipeline.datamanager
    data.data, data.dataparser.downscale_factor = options.data, options.downscale_factor
    data.train_num_rays_per_batch *= batches
    config.save_config()
    torch.manual_seed(config.machine.seed)
    trainer = config.setup(local_rank=0, world_size=1)
    trainer.setup("test")
    return trainer


def _now(options: GpuOptions) -> float:
    if not options.smoke:
        torch.cuda.synchronize()
    return time.perf_counter()


def _peak(options: GpuOptions) -> str:
    return "" if options.smoke else f"{torch.cuda.max_memory_allocated() / 2**30:.1f}"


def _table(rows: list[Row]) -> str:
    table, text = Table(*COLUMNS, box=box.MARKDOWN), io.StringIO()
    for row in rows:
        table.add_row(*(row.get(column, "") for column in COLUMNS))
    Console(file=text, width=1000, markup=False).print(table)
    return text.getvalue().strip()
