"""SOAP (Vyas et al. 2024): Adam, along the principal axes of each weight matrix's gradients."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.engine.optimizer_step import adam_state

_STEPS_PER_TURN = 20
"""After the first few steps the axes drift slowly, and finding them costs more than all the rest."""
_MEMORY = 0.95
"""Decay rate of the gradients' covariances."""


class Soap(torch.optim.Optimizer):
    """The inputs of a small network are strongly correlated, which Adam alone takes many steps to see through.

    What is not a matrix keeps its own axes. The state is Adam's with more tensors, so a run can go on with either.
    """

    def __init__(self, params: Any, lr: float, betas: tuple[float, float], eps: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        first, second = group["betas"]
        for value in group["params"]:
            if value.grad is None:
                continue
            state = adam_state(self, value)
            step = int(state["step"].add_(1))
            gradient = value.grad.add(value, alpha=group["weight_decay"])
            mean = state["exp_avg"].lerp_(gradient, 1 - first)
            square = state["exp_avg_sq"].lerp_(gradient.square(), 1 - second)
            if value.ndim == 2:
                left, right = _axes(state, "left", gradient, step), _axes(state, "right", gradient.T, step)
                if "turned_squares" not in state:
                    state["turned_squares"] = square.clone()
                square = state["turned_squares"].lerp_((left.T @ gradient @ right).square(), 1 - second)
                mean = left.T @ mean @ right
            # The squares stay as they are when the axes turn, so for a while some are far too small.
            move = (mean / (square / (1 - second**step)).sqrt_().add_(group["eps"])).clamp_(-1, 1)
            value.sub_(left @ move @ right.T if value.ndim == 2 else move, alpha=group["lr"] / (1 - first**step))


def _axes(
    state: dict[str, Tensor], side: str, rows: Float[Tensor, "row column"], step: int
) -> Float[Tensor, "row row"]:
    """Take in a gradient, and return the principal axes of its rows, the weakest first."""
    if side not in state:
        state[side] = torch.eye(len(rows), device=rows.device)
        state[f"{side}_covariance"] = torch.zeros_like(state[side])
    covariance = state[f"{side}_covariance"].addmm_(rows, rows.T, beta=_MEMORY, alpha=1 - _MEMORY)
    if (step < 4 or step % _STEPS_PER_TURN == 0) and covariance.isfinite().all():
        state[side] = torch.linalg.eigh(covariance.cpu().double()).eigenvectors.to(covariance)
    return state[side]
