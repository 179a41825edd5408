"""Optimisers, and schedules that follow a run's progress so that they stretch to any budget."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from nerfstudio.configs.base_config import PrintableConfig
from nerfstudio.engine.optimizers import AdamOptimizerConfig

from nerfw_ns.engine.optimizer_step import TouchedAdam
from nerfw_ns.engine.soap import Soap
from nerfw_ns.settings import Range


@dataclass
class FusedAdamConfig(AdamOptimizerConfig):
    """One pass over the parameters, and no wait for the GPU when a step is skipped."""

    lr: Annotated[float, Range(0.0, 1.0)] = 0.0005
    """The learning rate, before the schedule lowers it."""
    eps: Annotated[float, Range(1e-20, 1.0)] = 1e-08
    """Added to the size of the gradient, by which Adam divides."""
    max_norm: Annotated[float | None, Range(0.0)] = None
    """Clip the gradient to this length."""
    weight_decay: Annotated[float, Range(0.0, 1.0)] = 0
    """Weight of a penalty on the parameters' squares."""
    betas: Annotated[tuple[float, float], Range(0.0, 0.999999)] = (0.9, 0.99)
    """Decay rates of Adam's two averages."""
    touched_only: bool = False
    """Read and write only the entries that have a gradient. It saves time on a GPU, where a step reaches few."""
    soap: bool = False
    """Run Adam along the principal axes of each matrix's gradients. Small networks then learn in fewer steps."""

    def setup(self, params: Any) -> torch.optim.Optimizer:
        if self.soap:
            return Soap(params, self.lr, self.betas, self.eps, self.weight_decay)
        if self.touched_only:
            return TouchedAdam(params, self.lr, self.betas, self.eps, self.weight_decay)
        params = list(params)
        fused = torch.__version__ >= "2.4" or all(value.is_cuda for value in params)  # Before, only CUDA has it.
        return torch.optim.Adam(params, self.lr, self.betas, self.eps, self.weight_decay, fused=fused)


@dataclass
class Schedule(PrintableConfig):
    """How a learning rate changes over the whole run."""

    shape: Literal["cosine", "exponential", "plateau"] = "cosine"
    """How it falls. A plateau holds the first rate for 60% of the run, and then falls in a straight line. In a short
    run that learns more than a cosine does."""
    final: Annotated[float, Range(0.0, 1.0)] = 0.02
    """The last rate as a share of the first; 1 keeps it constant."""
    warmup_steps: Annotated[int, Range(0)] = 30
    """Steps over which it first rises from zero."""

    def factor(self, step: int, progress: float) -> float:
        warmup = min(1.0, (step + 1) / (self.warmup_steps + 1))
        if self.shape == "exponential":
            return warmup * self.final**progress
        left = min(1.0, (1 - progress) / 0.4) if self.shape == "plateau" else (1 + math.cos(math.pi * progress)) / 2
        return warmup * (self.final + (1 - self.final) * left)
