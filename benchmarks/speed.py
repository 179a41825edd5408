"""Timing a training step in each way of running the `@fused` functions, beside stock nerfstudio.

A shared machine's speed drifts by a third within a minute. So the ways take turns in short blocks of steps, and each
block is compared with the fused one of its round.
"""

import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, Literal

import stock
import torch
from cases import Budget, Result

from nerfw_ns.kernels import fusion

Mode = Literal["fused", "plain", "compiled"]
BLOCK = 4
"""Steps. The proposal grid trains at every fourth, so all blocks do the same work."""


class Steps:
    """A run at the default settings. Make it before anything imports the model, whose `@fused` it replaces."""

    def __init__(self, folder: Path, scene: Path) -> None:
        assert "nerfw_ns.fields" not in sys.modules, "The model is imported already, so it would not be compiled."
        self.mode: Mode = "fused"
        self._fused, fusion.fused = fusion.fused, self._switchable
        from nerfw_ns.presets import PRESETS

        self.config = config = PRESETS["nerfw"](False)
        config.pipeline.datamanager.data, config.output_dir, config.vis = scene, folder, "tensorboard"
        config.set_timestamp()
        config.save_config()
        self.trainer = config.setup(local_rank=0, world_size=1)
        self.trainer.setup()
        self.trainer.pipeline.train()
        self._backend = self.trainer.pipeline.model.kernels()
        self._compiler, self._numbers = self._backend.compiler, itertools.count()

    def _switchable(self, function: Callable[..., Any]) -> Callable[..., Any]:
        ours, compiled = self._fused(function), torch.compile(function)

        @wraps(function)
        def call(*arguments: Any, **shared: Any) -> Any:
            if self.mode != "compiled":
                return ours(*arguments, **shared)
            return (function if torch.compiler.is_compiling() else compiled)(*arguments, **shared)

        return call

    def seconds(self, mode: Mode, steps: int = BLOCK) -> float:
        self.mode, self._backend.compiler = mode, self._compiler if mode == "fused" else None
        started = time.perf_counter()
        try:
            for step in itertools.islice(self._numbers, steps):
                self.trainer.train_iteration(step)
            return time.perf_counter() - started
        finally:
            self.mode, self._backend.compiler = "fused", self._compiler


def measure(folder: Path, scene: Path, budget: Budget) -> Result:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        steps = Steps(folder, scene)
        result = time_steps(steps, budget)
    rays = steps.config.pipeline.datamanager.train_num_rays_per_batch
    factor = steps.trainer.pipeline.scene.downscale_factor
    return result | {
        "rays_per_second": 1000 * rays / result["fused_ms"],
        "stock_rays_per_second": stock.rays_per_second("phototourism", scene, budget.stock_steps, "cpu", factor),
    }


def time_steps(steps: Steps, budget: Budget) -> Result:
    steps.seconds("fused", budget.warm_up_steps)
    result: Result = {}
    blocks: dict[Mode, list[float]] = {"fused": [], "plain": []}
    if budget.compiles:
        torch._dynamo.config.cache_size_limit = 64  # Past its limit of forms, a function would run uncompiled.
        try:
            result["compile_seconds"] = steps.seconds("compiled", 2 * BLOCK) - steps.seconds("compiled", 2 * BLOCK)
            blocks["compiled"] = []
        except RuntimeError as error:
            print(f"torch.compile is left out. It needs a C++ compiler. {error}")
    for _ in range(budget.rounds):
        for mode, seconds in blocks.items():
            seconds.append(steps.seconds(mode))
    for mode, seconds in blocks.items():
        result[f"{mode}_ms"] = 1000 * statistics.median(seconds) / BLOCK
        if mode != "fused":
            ratios = [own / fused for own, fused in zip(seconds, blocks["fused"], strict=True)]
            result[f"{mode}_quartiles"] = [round(ratio, 3) for ratio in statistics.quantiles(ratios)]
    return result
