"""Where a CPU step's time goes, beside the least that this machine's arithmetic and memory would allow."""

import timeit
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch.profiler import record_function

from nerfw_ns.kernels.numba_cpu import rowwise, sampling

STEPS = 20
EVENTS = {
    "sampling": ("sampling", "ProposalLoss"),
    "grid": ("Encode", "EncodeBackward"),
    "density": ("Integrate", "IntegrateBackward"),
    "products": ("aten::mm", "aten::addmm"),
    "fused": ("fused",),
    "adam": ("aten::_fused_adam_",),
}


def profile(trainer: Any, step_ms: Callable[[int], float], whole_ms: float) -> dict[str, float]:
    moved = []

    def labelled(owner: Any, name: str, label: str) -> Any:
        return mock.patch.object(owner, name, record_function(label)(getattr(owner, name)))

    def counting(parts: int, code: int, length: int, *rest: int, run: Any = rowwise._interpret) -> None:
        moved.append(length * rest[3])
        run(parts, code, length, *rest)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(rowwise, "_interpret", counting))
        for target in ((sampling, "sample", "sampling"), *((rowwise, f, "fused") for f in ("_interpret", "_add_up"))):
            stack.enter_context(labelled(*target))
        profiler = stack.enter_context(torch.profiler.profile(with_flops=True))
        step_ms(STEPS)
    events = {event.key: event for event in profiler.key_averages()}
    spent = {part: sum(events[name].cpu_time_total for name in names) / 1000 / STEPS for part, names in EVENTS.items()}
    products = sum(events[name].flops for name in EVENTS["products"]) / STEPS
    limits = _limits(trainer, products, sum(moved) / STEPS)
    spent["rest"] = whole_ms - sum(spent.values())
    return {f"{part}_ms": ms for part, ms in spent.items()} | {f"{part}_limit_ms": ms for part, ms in limits.items()}


def _limits(trainer: Any, products: float, instructions: float) -> dict[str, float]:
    """Arithmetic at the rate of a large matrix product, and memory at the rate of a large copy."""
    matrix, source, target = torch.randn(1024, 1024), torch.ones(1 << 24), torch.ones(1 << 24)
    flop = 1000 * min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5)) / (2 * 1024**3)
    byte = 1000 * min(timeit.repeat(lambda: target.copy_(source), number=1, repeat=5)) / (2 * source.nbytes)
    model, rays = trainer.pipeline.model, trainer.pipeline.datamanager.get_train_rays_per_batch()
    config, table = model.config, model.geometry.grid.table
    points, encoding = rays * config.num_samples, config.levels * config.features_per_level
    trained = sum(value.nbytes for value in model.parameters()) - model.proposal.nbytes * (
        1 - 1 / config.proposal_interval
    )
    return {
        "sampling": rays * config.proposal_bins * (1 + 2 / config.proposal_interval) * 8 * 4 * byte,
        "grid": (3 * table.nbytes + 2 * 4 * points * encoding) * byte,
        "density": 3 * 2 * points * encoding * config.hidden_size * flop,
        "products": products * flop,
        "fused": 2 * instructions * flop,
        "adam": 7 * trained * byte,
    }
