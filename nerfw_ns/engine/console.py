"""What a person sees of a training run: the scene, how far it has got, and what to do next."""

from __future__ import annotations

import math
import shlex
import shutil
import sys
import time
from datetime import timedelta
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from nerfstudio.utils.rich_utils import CONSOLE

from nerfw_ns.capture.collection import Collection
from nerfw_ns.engine.budget import Budget
from nerfw_ns.engine.pipeline import LOGGED_SIDE, NerfwPipeline
from nerfw_ns.engine.run_settings import RunSettings
from nerfw_ns.messages import counted, some
from nerfw_ns.rendering.progress import with_progress
from nerfw_ns.report.misfits import disagreeing_photos

_LINES = 10
"""Of progress that stay on the screen, unless they would be further apart than `_QUIET_SECONDS`."""
_QUIET_SECONDS = 60
_RECORDS = 8
"""Of the history, over which the PSNR that is shown is averaged. One batch's is too noisy to be seen rising."""
_SCORING_SECONDS = 10
"""After this long, the last message's score makes do with the held-out photos that it has got to."""
_CHECK_SHARE = 0.1
"""So does the check of the poses, or after this share of the training's time if that is longer."""


def describe(config: RunSettings, pipeline: NerfwPipeline) -> None:
    scene, data = pipeline.scene, pipeline.datamanager
    collection: Collection | None = getattr(data.dataparser, "collection", None)
    counts = [f"{counted(len(scene.train_names), 'photo')} to train on", f"{len(scene.splits['test']):,} to test on"]
    if collection is not None:
        if masks := sum(shot.photo.mask_path is not None for shot in collection.shots.values()):
            counts.append(counted(masks, "mask"))
        counts.append(counted(len(collection.point_indices), "sparse point"))
        if unused := len(collection.layout.reconstruction.views) - len(set(scene.names)):
            counts.append(f"{counted(unused, 'posed photo')} unused")

    middle = int((scene.cameras.width * scene.cameras.height).flatten().median(0).indices)
    size, factor = f"{int(scene.cameras.width[middle])}x{int(scene.cameras.height[middle])}", scene.downscale_factor
    size += " for the median photo, " + ("which is its own size." if factor == 1 else f"1/{factor:g} of its own.")
    if factor > 1 and collection is not None:
        parser = "nerfw-data" if hasattr(data.config.dataparser, "max_side") else "nerfw-blender"
        size += f" For more detail, end the command with `{parser} --downscale-factor {math.ceil(factor / 2)}`."

    rays = f"{data.get_train_rays_per_batch():,} rays"
    budget = f"{config.max_num_iterations:,} steps of {rays}. `--max-minutes M` sets a time instead."
    device = pipeline.model.device
    rows = {
        "Scene": f"{data.get_datapath()}: {', '.join(counts)}.",
        "Size": size,
        "Budget": budget if config.max_minutes is None else f"{config.max_minutes:g} minutes, at {rays} a step.",
        "Device": f"{torch.cuda.get_device_name(device)}."
        if device.type == "cuda"
        else f"{device.type.upper()}, {counted(torch.get_num_threads(), 'thread')}.",
    }
    for title, text in rows.items():
        say(f"{title:<8}{text}")


class Progress:
    """Lines that suit a log file. A terminal also gets one that is rewritten in between."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._stage, self._seconds, self._width = budget, -1, 0.0, 0

    def show(self, steps_done: int, history: list[dict[str, float]]) -> None:
        share, seconds = self._budget.progress(steps_done), self._budget.seconds
        left = f"{_duration(seconds * (1 - share) / share)} left" if seconds and share else "starting"
        psnr = -10 * math.log10(fmean(10 ** (-record["psnr"] / 10) for record in history[-_RECORDS:]))
        line = f"{share:4.0%}  step {steps_done:>7,}  {left:>13}  PSNR {psnr:5.2f} dB on the training photos"
        if int(share * _LINES) > self._stage or seconds - self._seconds >= _QUIET_SECONDS:
            self._stage, self._seconds = int(share * _LINES), seconds
            print(line, flush=True)
        elif sys.stdout.isatty():
            self._width = min(len(line), shutil.get_terminal_size().columns - 1)
            print(line[: self._width], end="\r", flush=True)

    def clear(self) -> None:
        if self._width:
            print(" " * self._width, end="\r", flush=True)


def conclude(config: RunSettings, steps_done: int, budget: Budget) -> None:
    run = config.get_base_dir() / "config.yml"
    say(f"Trained {counted(steps_done, 'step')} in {_duration(budget.seconds)}. The run is {run}")


def score_briefly(pipeline: NerfwPipeline) -> None:
    photos, scores, started = pipeline.datamanager.eval_dataset.photos, [], time.monotonic()
    pipeline.eval()
    for photo in photos:
        scores.append(pipeline.preview_score(photo))
        if time.monotonic() - started > _SCORING_SECONDS:
            break
    if scores:
        cameras = pipeline.scene.cameras[torch.tensor(photos[: len(scores)])]
        shrunk = f", shrunk to {LOGGED_SIDE} px" * bool(
            torch.maximum(cameras.width, cameras.height).max() > LOGGED_SIDE
        )
        which = f"{len(scores)} of " * (len(scores) < len(photos)) + counted(len(photos), "held-out photo")
        psnr, ssim = (fmean(row.get(name, math.nan) for row in scores) for name in ("psnr", "ssim"))
        say(f"Score: PSNR {psnr:.2f} dB and SSIM {ssim:.3f} on {which}{shrunk}.")


def name_misfits(pipeline: NerfwPipeline, budget: Budget) -> None:
    count, ends = (
        len(pipeline.scene.train_names),
        time.monotonic() + max(_SCORING_SECONDS, _CHECK_SHARE * budget.seconds),
    )
    photos = takewhile(lambda _: time.monotonic() < ends, with_progress(range(count), "Checking poses", transient=True))
    pipeline.eval()
    if names := disagreeing_photos(pipeline.model, pipeline.pixels, photos):
        say(
            f"Warning: their neighbours contradict {counted(len(names), 'photo')}: {some(names, 30)}. Their poses "
            "are probably wrong, which leaves scraps in the scene. Leave their rows out of a copy of the run's "
            "split.tsv, and train anew with that as `nerfw-data --split-file`."
        )


def suggest_commands(config: RunSettings, budget: Budget) -> None:
    run = config.get_base_dir()
    load = ("--load-config", run / "config.yml")
    longer = (
        ("--max-minutes", f"{3 * config.max_minutes:g}")
        if config.max_minutes
        else ("--max-num-iterations", 3 * budget.max_steps)
    )
    commands: dict[str, tuple[Any, ...]] = {
        "Look around": ("ns-viewer", *load),
        "Make a video in changing light": ("nerfw", "render", *load, "--output-path", "flight.mp4", "--tour", 3),
        "Make a page to send to others": ("nerfw", "export", *load, "--output-path", "scene.html"),
        "Get the photos without their crowds": ("nerfw", "plates", *load, "--output-path", "plates"),
        "Score every test photo": ("ns-eval", *load),
        "Train further": ("ns-train", config.method_name, "--load-dir", run, *longer),
    }
    for title, (program, *arguments) in commands.items():
        beside_python = Path(sys.executable).parent / program
        program = beside_python if beside_python.exists() and not shutil.which(program) else program
        say(f"{title}:\n  {shlex.join(map(str, (program, *arguments)))}")


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def say(text: str) -> None:
    CONSOLE.print(
        text.encode(errors="backslashreplace").decode(), markup=False, highlight=False, emoji=False, soft_wrap=True
    )
