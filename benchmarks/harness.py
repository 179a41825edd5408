"""Running the real commands, and measuring them from outside."""

import json
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
import yaml

from nerfw_ns.engine.checkpoints import find_checkpoint


@dataclass
class Usage:
    seconds: float
    peak_gb: float
    """Resident memory, mapped files included."""
    private_gb: float
    """Resident memory that no file backs."""


def run_command(name: str, *arguments: object, log: Path) -> Usage:
    line = [str(Path(sys.executable).parent / name), *map(str, arguments)]
    peak = private = 0
    started = time.perf_counter()
    with log.open("w") as output:
        process = psutil.Popen(line, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            memory = process.memory_info()
            peak, private = max(peak, memory.rss), max(private, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.25)
    if process.returncode:
        raise SystemExit(f"{' '.join(line)} failed. See {log}")
    return Usage(time.perf_counter() - started, peak / 1e9, private / 1e9)


def train(folder: Path, data: Path, *flags: object, parser: tuple[object, ...]) -> dict[str, Any]:
    """`ns-train nerfw` into `folder`, with its speed over the whole run: data, logs, pictures and saves included."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(folder / "nerfw", ignore_errors=True)  # This case's earlier run.
    place = ("--output-dir", folder, "--experiment-name", ".", "--timestamp", ".", "--vis", "tensorboard")
    usage = run_command("ns-train", "nerfw", "--data", data, *place, *flags, *parser, log=folder / "train.log")
    config_path = folder / "nerfw" / "config.yml"
    rays = yaml.load(config_path.read_text(), yaml.Loader).pipeline.datamanager.train_num_rays_per_batch
    step, path = find_checkpoint(config_path.parent / "nerfstudio_models", None)
    seconds = torch.load(path, map_location="cpu", mmap=True)["seconds"]
    return {
        "steps": step + 1,
        "step_ms": 1000 * seconds / step,
        "rays_per_second": step * rays / seconds,
        "overhead_seconds": usage.seconds - seconds,
        "peak_gb": usage.peak_gb,
        "private_gb": usage.private_gb,
    }


def evaluate(folder: Path) -> dict[str, Any]:
    places = ("--load-config", folder / "nerfw" / "config.yml", "--output-path", folder / "eval.json")
    usage = run_command("ns-eval", *places, log=folder / "eval.log")
    return json.loads((folder / "eval.json").read_text())["results"] | {"eval_seconds": usage.seconds}
