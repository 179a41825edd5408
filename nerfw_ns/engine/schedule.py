"""Optimisers, and schedules that follow a run's progress so that they stretch to any budget."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from nerfstudio.configs.base_config import PrintableConfig
from nerfstudio.engine.optimizers import AdamOptimizerConfig


@dataclass
class FusedAdamConfig(AdamOptimizerConfig):
    """One pass over the parameters, and no wait for the GPU when a step is skipped."""

    betas: tuple[float, float] = (0.9, 0.99)
    """Decay rates of Adam's two averages."""

    def setup(self, params: Any) -> torch.optim.Optimizer:
        return torch.optim.Adam(params, self.lr, self.betas, self.eps, self.weight_decay, fused=True)


@dataclass
class Schedule(PrintableConfig):
    """A learning rate's course over the whole run."""

    shape: Literal["cosine", "exponential"] = "cosine"
    """How it falls."""
    final: float = 0.02
    """The last rate as a share of the first; 1 keeps it constant."""
    warmup_steps: int = 30
    """Steps over which it first rises from zero."""

    def factor(self, step: int, progress: float) -> float:
        warmup = min(1.0, (step + 1) / (self.warmup_steps + 1))
        if self.shape == "exponential":
            return warmup * self.final**progress
        return warmup * (self.final + (1 - self.final) * (1 + math.cos(math.pi * progress)) / 2)
