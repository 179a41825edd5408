"""This code against release 0.1, one straight after the other on the same machine."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import harness

RELEASE = "f98863f"
HERE = Path(__file__).resolve().parent
STEPS = 120


@contextmanager
def running(side: str) -> Iterator[None]:
    """Commands that start within this run the `release`'s code, or the `current` code."""
    with tempfile.TemporaryDirectory() as folder:
        if side == "release":
            archive = Path(folder) / "code.tar"
            subprocess.run(["git", "archive", "-o", archive, RELEASE, "nerfw_ns"], cwd=HERE.parent, check=True)
            shutil.unpack_archive(archive, folder)
        with mock.patch.dict(os.environ, PYTHONPATH=folder if side == "release" else str(HERE.parent)):
            yield


def last_line(script: str, *arguments: object) -> dict[str, Any]:
    line = [sys.executable, HERE / script, *map(str, arguments)]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1])


def pace(folder: Path, data: Path) -> dict[str, Any]:
    """A cold start has no compiled kernels and no decoded photos."""
    result = {}
    for side in ("release", "current"):
        with running(side), tempfile.TemporaryDirectory() as scratch:
            os.environ.update(NUMBA_CACHE_DIR=f"{scratch}/kernels", NERFW_CACHE_DIR=f"{scratch}/photos")
            flags = ("--data", data, "--output-dir", scratch, "--vis", "tensorboard", "--max-num-iterations", 400)
            train = ("nerfw", *flags, "nerfw-data", "--downscale-factor", 2)
            result[f"{side}_cold_seconds"] = last_line("pace.py", 0, *train)["start_seconds"]
            result |= {f"{side}_{key}": value for key, value in last_line("pace.py", STEPS, *train).items()}
    stock = last_line("stock.py", "phototourism", data, "--steps", 4)
    return result | {"stock_rays_per_second": stock["rays_per_second"]}


def score(folder: Path, data: Path, downscale: int, side: str, minutes: float) -> dict[str, Any]:
    with running(side):
        result = harness.train(
            folder, data, "--max-minutes", minutes, parser=("nerfw-data", "--downscale-factor", downscale)
        )
        return result | harness.evaluate(folder)
