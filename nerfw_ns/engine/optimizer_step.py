"""From gradients to new parameters, in few launches and with no wait for the GPU."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from nerfw_ns.kernels.reference import TorchBackend, Touched


class TouchedAdam(torch.optim.Optimizer):
    """Adam for grids of which a step reaches few entries: only those are read and written.

    An entry moves at once as far as momentum would carry it over the next steps, and then catches up on the decay of
    its value and of its average. Its state is Adam's with one more tensor, so a run can go on with either.
    """

    _step_supports_amp_scaling = True
    backend = TorchBackend()

    def __init__(self, params: Any, lr: float, betas: tuple[float, float], eps: float, weight_decay: float) -> None:
        # `fused` makes torch load the count of steps onto the parameters' device.
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "fused": True})

    def step(self) -> None:  # type: ignore[override]
        self.update(getattr(self, "grad_scale", None), getattr(self, "found_inf", None))

    @torch.no_grad()
    def update(self, scale: Tensor | None, skip: Tensor | None) -> None:
        (group,) = self.param_groups
        settings = (group["lr"], -math.log(max(group["betas"][1], 1e-9)), group["eps"], group["weight_decay"])
        states = [(value, adam_state(self, value)) for value in group["params"] if value.grad is not None]
        for value, state in states:
            if "last_step" not in state:
                state["last_step"] = state["step"].expand_as(value).clone(memory_format=torch.contiguous_format)
        if states:
            torch._foreach_add_([state["step"] for _, state in states], 1)
        for value, state in states:
            grid = Touched(value.data, value.grad.contiguous(), state["exp_avg_sq"], state["last_step"])
            scale, skip = value.new_ones(()) if scale is None else scale, value.new_zeros(()) if skip is None else skip
            self.backend.update_touched(grid, state["step"], scale, skip, *settings)


class _Together:
    """To a gradient scaler, one optimiser. It then looks for overflow once, and all groups skip the same steps."""

    _step_supports_amp_scaling = True
    grad_scale: Tensor | None
    found_inf: Tensor

    def __init__(self, optimizers: Iterable[Any]) -> None:
        self.optimizers = list(optimizers)
        # `TouchedAdam` passes over what is not finite by itself, and to look would read and write all its gradients.
        dense = [optimizer for optimizer in self.optimizers if not isinstance(optimizer, TouchedAdam)]
        self.param_groups = [group for optimizer in dense or self.optimizers for group in optimizer.param_groups]

    @torch.no_grad()
    def step(self) -> None:
        """Each optimiser's own `step` would spend two more launches on counting."""
        adams = [optimizer for optimizer in self.optimizers if not isinstance(optimizer, TouchedAdam)]
        work = [
            (group, trained, [adam_state(optimizer, value) for value in trained])
            for optimizer in adams
            for group in optimizer.param_groups
            if (trained := [value for value in group["params"] if value.grad is not None])
        ]
        if steps := [state["step"] for *_, states in work for state in states]:
            torch._foreach_add_(steps, [1 - self.found_inf] * len(steps))
        for group, trained, states in work:
            firsts, seconds, counts = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step"))
            torch._fused_adam_(
                trained, [value.grad for value in trained], firsts, seconds, [], counts,
                lr=group["lr"], beta1=group["betas"][0], beta2=group["betas"][1], weight_decay=group["weight_decay"],
                eps=group["eps"], amsgrad=False, maximize=False, grad_scale=self.grad_scale, found_inf=self.found_inf,
            )  # fmt: skip
        for optimizer in self.optimizers:
            if isinstance(optimizer, TouchedAdam):
                optimizer.update(self.grad_scale, self.found_inf)


def adam_state(optimizer: torch.optim.Optimizer, value: Tensor) -> dict[str, Tensor]:
    state = optimizer.state[value]
    if not state:
        state.update(step=value.new_zeros(()), exp_avg=torch.zeros_like(value), exp_avg_sq=torch.zeros_like(value))
    return state


def _joins_in(optimizer: torch.optim.Optimizer) -> bool:
    plain = type(optimizer) is torch.optim.Adam and not (
        optimizer.defaults["amsgrad"] or optimizer.defaults["maximize"]
    )
    return isinstance(optimizer, TouchedAdam) or bool(plain and optimizer.defaults["fused"])


def update(optimizers: Iterable[tuple[torch.optim.Optimizer, float | None]], scaler: Any) -> None:
    """Step each optimiser that has a gradient. Each comes with the length to which that is clipped, if any."""
    together = []
    for optimizer, max_norm in optimizers:
        parameters = [value for group in optimizer.param_groups for value in group["params"]]
        if all(value.grad is None for value in parameters):
            continue
        if max_norm is not None:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(parameters, max_norm)
        elif scaler.is_enabled() and _joins_in(optimizer):
            together.append(optimizer)
            continue
        scaler.step(optimizer)
    if together:
        scaler.step(_Together(together))
    scaler.update()
